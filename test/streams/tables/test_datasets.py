import cv2
import hdf5plugin
import numpy as np
import pytest
from support.column_files import COLUMNS, EVENTS, TABLE, WRITERS, save_hdf5
from support.recordings import events_in, frames_in, same

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ImuBatch
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.read_report import ReadReport


def write_frames(folder, image_folder, names):
    (folder / image_folder).mkdir(parents=True)
    for index, name in enumerate(names):
        cv2.imwrite(str(folder / image_folder / name), np.full((260, 346, 3), index, np.uint8))
    return folder


FRAMES_US = [3_000_000 + 20_000 * index for index in range(11)]
TRUTH = "0 3.0 10 20\n0 3.1 11 21\n"


def check_contents(folder, frames_us=FRAMES_US):
    recording = open_recording(folder)
    items = list(recording.items())
    assert same(events_in(items), EVENTS)
    assert [(f.t_us, f.image.max()) for f in frames_in(items)] == [
        (t_us, index) for index, t_us in enumerate(frames_us)
    ]
    assert recording.report == ReadReport()
    return recording, items


def test_an_event_camera_dataset_folder(tmp_path):
    names = [f"frame_{index}.png" for index in range(11)]
    folder = write_frames(tmp_path / "shapes", "images", names)
    WRITERS["text"](folder / "events.txt")
    rows = (
        f"{t_us / 1e6:.9f} images/{name}\n" for t_us, name in zip(FRAMES_US, names, strict=True)
    )
    (folder / "images.txt").write_text("".join(rows))
    (folder / "imu.txt").write_text("3.01 0 9.8 0 0.1 0.2 0.3\n")
    (folder / "calib.txt").write_text("250 251 170 131 -0.3 0.1 0 0 0\n")
    recording, items = check_contents(folder)
    (imu,) = (item for item in items if isinstance(item, ImuBatch))
    assert imu.samples["gyro_rad_s"].tolist() == [[0.1, 0.2, 0.3]]
    assert (recording.calibration.d[0], recording.true_tracks()) == (-0.3, None)
    check_contents(folder / "events.txt")


@pytest.mark.parametrize("data_set", ["ec", "eds"])
def test_a_sub_sequence_is_trimmed_to_its_frames_and_finds_its_ground_truth(tmp_path, data_set):
    names = [f"frame_{index:08}.png" for index in range(11)]
    folder = write_frames(tmp_path / f"{data_set}_subseq/boxes_8_18", "images_corrected", names)
    all_events = np.vstack([[100, 1, 1, 1], TABLE, [9_000_000, 1, 1, 1]])
    if data_set == "ec":
        np.savetxt(folder / "events_corrected.txt", all_events / [1e6, 1, 1, 1], "%.9f %d %d %d")
        np.savetxt(folder / "images.txt", np.divide(FRAMES_US, 1e6))
        (folder / "calib.txt").write_text("250 251 170 131 -0.3 0.1 0 0 0\n")
    else:
        arrays = dict(zip("txyp", (all_events - [0, 0.4, 0.4, 0]).T, strict=True))
        save_hdf5(folder / "events_corrected.h5", arrays, **hdf5plugin.Blosc())
        np.savetxt(folder / "images_timestamps.txt", FRAMES_US, "%i")
    (tmp_path / "gt_tracks").mkdir()
    (tmp_path / "gt_tracks/boxes_8_18.gt.txt").write_text(TRUTH)
    recording, _ = check_contents(folder)
    assert recording.true_tracks().tolist() == [[0, 3.0, 10, 20, 1], [0, 3.1, 11, 21, 1]]
    assert not (recording.calibration and any(recording.calibration.d))
    (folder / "images_corrected" / names[4]).unlink()
    with pytest.raises(GostopError, match="11 times for 10 frames"):
        open_recording(folder)


def test_a_multitrack_sequence(tmp_path):
    folder = write_frames(tmp_path / "a_7", "images", [f"{index:06}.png" for index in range(4)])
    for name in ("events", "tracks"):
        (folder / name).mkdir()
    (folder / "config.yaml").write_text("seed: 7")
    save_hdf5(
        folder / "events/events.h5", COLUMNS | {"ms_to_idx": np.arange(9)}, compression="gzip"
    )
    np.savetxt(folder / "tracks/a.gt.txt", [[0, 0, 10, 20, 1], [0, 0.01, 11, 21, -1]])
    recording, _ = check_contents(folder, [0, 10_000, 20_000, 30_000])
    assert recording.true_tracks().tolist() == [[0, 0, 10, 20, 1], [0, 0.01, 11, 21, 0]]


@pytest.mark.parametrize("scale", [0.5, 1.5])
def test_frames_of_another_size_are_left_out(tmp_path, caplog, scale):
    save_hdf5(
        tmp_path / "events.h5",
        COLUMNS | {"x": COLUMNS["x"] // 2, "y": COLUMNS["y"] // 2},
        {"time_unit": "us"},
    )
    cv2.imwrite(str(tmp_path / "0.png"), np.zeros((int(130 * scale), int(173 * scale)), np.uint8))
    (tmp_path / "images.txt").write_text("3.1 0.png\n")
    recording = open_recording(tmp_path)
    assert (recording.size, recording.has_frames) == ((173, 130), False)
    assert len(events_in(recording.items())) == len(EVENTS)
    assert "frames are left out" in caplog.text


def test_events_in_a_part_of_the_frames_keep_them(tmp_path):
    write_frames(tmp_path, "images", ["0.png"])
    save_hdf5(
        tmp_path / "events.h5", COLUMNS | {"x": 50 + COLUMNS["x"] // 2, "y": COLUMNS["y"] // 2}
    )
    (tmp_path / "images.txt").write_text("3.1 images/0.png\n")
    recording = open_recording(tmp_path)
    assert (recording.size, recording.has_frames) == ((346, 260), True)


def test_the_frames_of_an_original_eds_folder_are_left_out(tmp_path, caplog):
    write_frames(tmp_path, "images", [f"frame_{index:010}.png" for index in range(11)])
    save_hdf5(tmp_path / "events.h5", COLUMNS)
    np.savetxt(tmp_path / "images_timestamps.txt", FRAMES_US, "%i")
    check_contents(tmp_path)
    (tmp_path / "stamped_groundtruth.txt").touch()
    check_contents(tmp_path, [])
    assert "another camera's" in caplog.text
