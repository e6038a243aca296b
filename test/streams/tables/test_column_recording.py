from pathlib import Path

import h5py
import numpy as np
import pytest
from support import wire
from support.column_files import COLUMNS, EVENTS, TABLE, WRITERS, P, T, X, Y, save_hdf5, save_npz
from support.recordings import events_in, frames_in, same

from gostop_ros.core.errors import GostopError
from gostop_ros.settings import InputSettings
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables.column_recording import ColumnRecording
from gostop_ros.streams.tables.columns import from_unnamed_table


@pytest.mark.parametrize("kind", WRITERS)
def test_every_layout_opens_without_flags_or_a_suffix(tmp_path, kind):
    WRITERS[kind](path := tmp_path / "file")
    recording = open_recording(path)
    assert same(events_in(recording.items()), EVENTS)
    assert (recording.size, recording.report) == (wire.SIZE, ReadReport())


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
def test_an_ambiguous_unit_or_size_names_the_flag(tmp_path, changes, flag, settings):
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
    assert (len(found) > 89_000, recording.report.cut_short) == (True, True)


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
    assert (recording.report.bad_packets, recording.report.stray_events) == (3, 1)


def read_npz(tmp_path, **columns):
    save_npz(tmp_path / "a.npz", **COLUMNS | columns)
    return events_in(open_recording(tmp_path / "a.npz").items())


@pytest.mark.parametrize("step_us", [1000, 40_000, 2_000_000])
@pytest.mark.parametrize("key", ["y", "on"])
def test_rows_that_are_unsorted_within_each_step_are_all_read(tmp_path, step_us, key):
    if (key, step_us) == ("on", 2_000_000):
        key = "x"  # two long runs would be a reset of the clock
    events = wire.random_events(90_000, 1_500_000, start_us=0)
    stored = events[np.lexsort((events[key], events["t_us"] // step_us))]
    table = np.column_stack([stored[name] for name in stored.dtype.names])
    np.save(tmp_path / "a.npy", table / [1e6, 1, 1, 1])
    recording = open_recording(tmp_path / "a.npy")
    assert np.array_equal(np.sort(events_in(recording.items())), np.sort(events))
    assert recording.report == ReadReport()


@pytest.mark.parametrize(("off", "on"), [(1, 2), (255, 1), (0, 255), (-0.2, 0.2)])
def test_polarities(tmp_path, off, on):
    assert np.array_equal(read_npz(tmp_path, p=np.where(P, on, off)), EVENTS)


def test_a_polarity_that_first_appears_late_decides(tmp_path):
    is_on = np.arange(len(T)) > 70_000
    assert np.array_equal(read_npz(tmp_path, p=1 + is_on)["on"], is_on)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"p": P + 2}, "polarities of 2, 3"),
        ({"t": T // 1000}, "--time-unit"),
        ({"t": (T - T[0]) // 8, "x": np.where(P, 9, X), "y": np.where(P, 9, Y)}, "--time-unit"),
        ({"t": (T - T[0]) // 20 / 1000}, "--time-unit"),
        ({"t": (T / 1e6 + 1.6e9).astype("f4")}, "all equal, because float32"),
        ({"t": (T + 1.6e15).astype("f4").astype("f8")}, "float32"),
    ],
)
def test_columns_that_would_be_misread_are_refused(tmp_path, columns, cause):
    with pytest.raises(GostopError, match=cause):
        read_npz(tmp_path, **columns)


def test_what_is_inferred_is_logged(tmp_path, caplog):
    read_npz(tmp_path, p=P + 1)
    assert all(text in caplog.text for text in ("346 x 260 px", "times in us", "2 for ON"))


def test_arrays_in_memory_follow_the_same_rules():
    columns = from_unnamed_table("events", lambda report: iter([TABLE[:, [1, 2, 0, 3]]]))
    recording = ColumnRecording(Path("events"), columns, InputSettings())
    assert np.array_equal(events_in(recording.items()), EVENTS)


@pytest.mark.parametrize("has_own_size", [False, True])
def test_another_cameras_size_and_frames_are_not_taken(tmp_path, has_own_size):
    arrays = {f"dvs/left/{name}": values for name, values in COLUMNS.items()}
    for camera, side in (("a_camera", 800), ("dvs/right", 700)):
        arrays[f"{camera}/calib/resolution"] = [1280, side]
        arrays[f"{camera}/images"] = np.zeros((2, 260, 346), np.uint8)
        arrays[f"{camera}/images_ts"] = T[:2]
    if has_own_size:
        arrays["dvs/left/calib/resolution"] = [400, 300]
    save_hdf5(tmp_path / "a.h5", arrays)
    recording = open_recording(tmp_path / "a.h5")
    assert recording.size == ((400, 300) if has_own_size else wire.SIZE)
    assert not recording.has_frames


@pytest.mark.parametrize("layout", ["stack", "npz of floats", "one by one"])
def test_frames_beside_the_events_are_read(tmp_path, layout):
    images = np.random.default_rng(0).integers(0, 256, (3, 260, 346), np.uint8)
    times_us = T[[10, 40_000, 80_000]]
    path = tmp_path / "file"
    if layout == "stack":
        save_hdf5(path, COLUMNS | {"image_raw": images, "image_raw_ts": times_us}, chunks=True)
    elif layout == "npz of floats":
        save_npz(path, **COLUMNS, frames=images / 255, frame_t_s=times_us / 1e6)
    else:
        save_hdf5(path, {f"events/{name}s": values for name, values in COLUMNS.items()})
        with h5py.File(path, "a") as file:
            for index, image in enumerate(images):
                file.create_dataset(f"images/image{index}", data=image)
                file[f"images/image{index}"].attrs["timestamp"] = times_us[index]
    frames = frames_in(open_recording(path).items())
    assert [frame.t_us for frame in frames] == times_us.tolist()
    assert np.array_equal([frame.image for frame in frames], images)


def test_a_damaged_hdf5_chunk_costs_only_its_rows(tmp_path):
    save_hdf5(path := tmp_path / "a.h5", COLUMNS, chunks=(5000,), compression="gzip")
    with h5py.File(path) as file:
        position = file["x"].id.get_chunk_info(3).byte_offset
    with path.open("r+b") as file:
        file.seek(position + 100)
        file.write(bytes(512))
    recording = open_recording(path)
    items = list(recording.items())
    assert np.array_equal(events_in(items), np.delete(EVENTS, range(15_000, 20_000)))
    assert [item.events["t_us"][0] for item in items if item.after_gap] == [T[20_000]]
    assert (recording.report.bad_packets, recording.report.cut_short) == (1, False)


def test_rows_that_are_declared_but_were_never_written_are_not_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, values in COLUMNS.items():
            file.create_dataset(name, (10**11,), values.dtype, chunks=(30_000,))[: len(T)] = values
    recording = open_recording(tmp_path / "a.h5")
    assert np.array_equal(events_in(recording.items()), EVENTS)
    assert recording.report.cut_short


def test_an_hdf5_chunk_past_the_limit_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("events", (10**8, 4), "i8", chunks=(10**8, 1), compression="gzip")
    with pytest.raises(GostopError, match="limit is 256"):
        open_recording(tmp_path / "a.h5")
