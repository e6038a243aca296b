import numpy as np
import pytest
from support import wire
from support.column_files import COLUMNS, EVENTS, WRITERS, T, X, save_hdf5, save_npz
from support.recordings import events_in, same

from gostop_ros.core.errors import GostopError
from gostop_ros.settings import InputSettings
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.read_report import ReadReport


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
