import cv2
import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import wire
from support.recordings import events_in, frames_in, same

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ImuBatch
from gostop_ros.settings import InputSettings
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables.text_table import TextTable

EVENTS = wire.random_events(100_000, 200_000, start_us=3_000_000)
T, X, Y, P = (EVENTS[name] for name in EVENTS.dtype.names)
COLUMNS = {"t": T, "x": X, "y": Y, "p": P}
TABLE = np.column_stack([T, X, Y, P])


def save_hdf5(path, arrays, attributes=(), **options):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **(options if np.ndim(values) else {}))


def save_npy(path, values):
    with path.open("wb") as file:
        np.save(file, values)


def save_npz(path, **arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


WRITERS = {
    "HDF5": lambda path: save_hdf5(path, COLUMNS),
    "HDF5 in a group, with an offset": lambda path: save_hdf5(
        path,
        {f"events/{k}": v for k, v in (COLUMNS | {"t": (T - 77).astype("u4")}).items()}
        | {"t_offset": 77, "ms_to_idx": np.arange(9)},
        **hdf5plugin.Blosc(),
    ),
    "HDF5 in seconds, with signs": lambda path: save_hdf5(
        path, {"ts": T / 1e6, "xs": X + 0.3, "ys": Y, "ps": 2 * P - 1}
    ),
    "HDF5 that states its unit": lambda path: save_hdf5(
        path, COLUMNS | {"t": T / 1000}, {"time_unit": "ms"}
    ),
    "HDF5 of records": lambda path: save_hdf5(path, {"CD/events": EVENTS}),
    "HDF5 table": lambda path: save_hdf5(path, {"left/events": TABLE[:, [1, 2, 0, 3]]}),
    "npy of records": lambda path: save_npy(
        path, np.rec.fromarrays([X, Y, P > 0, T], names="x,y,p,t")
    ),
    "npy table": lambda path: save_npy(path, TABLE),
    "npy table by columns": lambda path: save_npy(path, np.stack([X, Y, P, T]).T),
    "npy table on its side": lambda path: save_npy(path, np.stack([T / 1e6, X, Y, P])),
    "npz": lambda path: save_npz(path, **COLUMNS, notes=np.array([{}])),
    "npz in nanoseconds": lambda path: save_npz(path, **COLUMNS | {"t": T * 1000}),
    "text": lambda path: np.savetxt(path, TABLE / [1e6, 1, 1, 1], "%.9f %d %d %d"),
    "text with exponents": lambda path: np.savetxt(path, TABLE / [1e6, 1, 1, 1]),
    "text with an index column": lambda path: np.savetxt(
        path, np.column_stack([np.arange(len(T)), TABLE]), "%d", ",", header=",t,x,y,p", comments=""
    ),
    "text with a header": lambda path: np.savetxt(
        path,
        TABLE[:, ::-1],
        "%d,%d,%d,%d",
        newline="\r\n",
        header="Run 3\np,y,x,t [us]",
        comments="",
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_files_open_with_no_flags_whatever_their_names(tmp_path, kind):
    WRITERS[kind](path := tmp_path / "file")
    recording = open_recording(path)
    assert same(events_in(recording.items()), EVENTS)
    assert (recording.size, recording.damage) == (wire.SIZE, ReadReport())


@given(st.lists(st.floats(-1e12, 1e12), min_size=4, max_size=4), st.sampled_from("feg"))
def test_text_numbers_round_trip(tmp_path_factory, numbers, style):
    cells = [format(number, f".9{style}") for number in numbers]
    (path := tmp_path_factory.getbasetemp() / "numbers.txt").write_text(" ".join(cells))
    ((row,),) = TextTable(path, 4).blocks(ReadReport())
    assert row.tolist() == pytest.approx(list(map(float, cells)), rel=1e-14)


@pytest.mark.parametrize(
    ("changes", "flag", "settings"),
    [
        (
            {"t": T * 1000 + np.arange(len(T)) % 2 * (np.diff(T, append=0) > 0)},
            "--time-unit",
            {"time_unit": "ns"},
        ),
        ({"t": T / 1000}, "--time-unit", {"time_unit": "ms"}),
        ({"x": X // 2}, "--size", {"size": "200 x 260"}),
    ],
)
def test_what_cannot_be_known_is_asked_for(tmp_path, changes, flag, settings):
    save_npz(path := tmp_path / "a.npz", **COLUMNS | changes)
    with pytest.raises(GostopError, match=f"does not say .* {flag}"):
        open_recording(path)
    assert (events_in(open_recording(path, InputSettings(**settings)).items())["t_us"] == T).all()


def test_a_stated_size_need_not_be_a_known_one_but_has_limits(tmp_path):
    save_hdf5(path := tmp_path / "a.h5", COLUMNS, {"width": 1001, "height": 333})
    assert open_recording(path).size == (1001, 333)
    save_hdf5(path, COLUMNS, {"width": 50_000, "height": 333})
    with pytest.raises(GostopError, match="sides must be 32 to 2048"):
        open_recording(path)


def test_two_groups_are_listed(tmp_path):
    both = {
        f"{side}/{k}": v[:n] for side, n in (("l", None), ("r", 50_000)) for k, v in COLUMNS.items()
    }
    save_hdf5(path := tmp_path / "a.h5", both)
    with pytest.raises(GostopError, match=r"--events-topic .*: l, r"):
        open_recording(path)
    assert len(events_in(open_recording(path, InputSettings(events_topic="r")).items())) == 50_000


@pytest.mark.parametrize("kind", ["HDF5 of records", "npy of records", "npy table", "text"])
def test_a_file_that_is_cut_short_gives_what_is_before_the_cut(tmp_path, kind):
    WRITERS[kind](path := tmp_path / "file")
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b".", len(data) * 9 // 10) if kind == "text" else -9999])
    recording = open_recording(path)
    found = events_in(recording.items())
    assert same(found, EVENTS[: len(found)])
    assert (len(found) > 89_000, recording.damage.cut_short) == (True, True)


def test_bad_rows_of_text_are_skipped_and_counted(tmp_path):
    rows = [
        "n/a;1;2;0",
        "0.1;5;6;1",
        "0,2;7;8;0;",
        "0,3;nan;8;0",
        "0,4;7;8",
        "",
        "# note",
        "0,5;9;99;1",
    ]
    (path := tmp_path / "a.csv").write_text("\ufeff40 40\n" + "\r\n".join(rows))
    recording = open_recording(path)
    assert events_in(recording.items()).tolist() == [(100_000, 5, 6, 1), (200_000, 7, 8, 0)]
    assert (recording.damage.bad_packets, recording.damage.stray_events) == (3, 1)


def sequence(folder, pictures, names):
    (folder / pictures).mkdir(parents=True)
    for index, name in enumerate(names):
        cv2.imwrite(str(folder / pictures / name), np.full((260, 346, 3), index, np.uint8))
    return folder


FRAMES_US = [3_000_000 + 20_000 * index for index in range(11)]
TRUTH = "0 3.0 10 20\n0 3.1 11 21\n"


def check(folder, frames_us=FRAMES_US):
    recording = open_recording(folder)
    items = list(recording.items())
    assert same(events_in(items), EVENTS)
    assert [(f.t_us, f.image.max()) for f in frames_in(items)] == [
        (t_us, index) for index, t_us in enumerate(frames_us)
    ]
    assert recording.damage == ReadReport()
    return recording, items


def test_an_event_camera_dataset_folder(tmp_path):
    names = [f"frame_{index}.png" for index in range(11)]
    folder = sequence(tmp_path / "shapes", "images", names)
    WRITERS["text"](folder / "events.txt")
    rows = (
        f"{t_us / 1e6:.9f} images/{name}\n" for t_us, name in zip(FRAMES_US, names, strict=True)
    )
    (folder / "images.txt").write_text("".join(rows))
    (folder / "imu.txt").write_text("3.01 0 9.8 0 0.1 0.2 0.3\n")
    (folder / "calib.txt").write_text("250 251 170 131 -0.3 0.1 0 0 0\n")
    recording, items = check(folder)
    (imu,) = (item for item in items if isinstance(item, ImuBatch))
    assert imu.samples["gyro_rad_s"].tolist() == [[0.1, 0.2, 0.3]]
    assert (recording.calibration.d[0], recording.true_tracks()) == (-0.3, None)
    check(folder / "events.txt")


@pytest.mark.parametrize("data_set", ["ec", "eds"])
def test_a_clip_keeps_to_its_frames_span_and_finds_its_truth(tmp_path, data_set):
    names = [f"frame_{index:08}.png" for index in range(11)]
    folder = sequence(tmp_path / f"{data_set}_subseq/boxes_8_18", "images_corrected", names)
    whole = np.vstack([[100, 1, 1, 1], TABLE, [9_000_000, 1, 1, 1]])
    if data_set == "ec":
        np.savetxt(folder / "events_corrected.txt", whole / [1e6, 1, 1, 1], "%.9f %d %d %d")
        np.savetxt(folder / "images.txt", np.divide(FRAMES_US, 1e6))
        (folder / "calib.txt").write_text("250 251 170 131 -0.3 0.1 0 0 0\n")
    else:
        arrays = dict(zip("txyp", (whole - [0, 0.4, 0.4, 0]).T, strict=True))
        save_hdf5(folder / "events_corrected.h5", arrays, **hdf5plugin.Blosc())
        np.savetxt(folder / "images_timestamps.txt", FRAMES_US, "%i")
    (tmp_path / "gt_tracks").mkdir()
    (tmp_path / "gt_tracks/boxes_8_18.gt.txt").write_text(TRUTH)
    recording, _ = check(folder)
    assert recording.true_tracks().tolist() == [[0, 3.0, 10, 20, 1], [0, 3.1, 11, 21, 1]]
    assert not (recording.calibration and any(recording.calibration.d))
    (folder / "images_corrected" / names[4]).unlink()
    with pytest.raises(GostopError, match="11 times for 10 frames"):
        open_recording(folder)


def test_a_multitrack_sequence(tmp_path):
    folder = sequence(tmp_path / "a_7", "images", [f"{index:06}.png" for index in range(4)])
    for name in ("events", "tracks"):
        (folder / name).mkdir()
    (folder / "config.yaml").write_text("seed: 7")
    save_hdf5(
        folder / "events/events.h5", COLUMNS | {"ms_to_idx": np.arange(9)}, compression="gzip"
    )
    np.savetxt(folder / "tracks/a.gt.txt", [[0, 0, 10, 20, 1], [0, 0.01, 11, 21, -1]])
    recording, _ = check(folder, [0, 10_000, 20_000, 30_000])
    assert recording.true_tracks().tolist() == [[0, 0, 10, 20, 1], [0, 0.01, 11, 21, 0]]
