"""The files of jAER and of Prophesee's cameras."""

import numpy as np
import pytest
from support import wire
from support.recordings import events_in

from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.read_report import ReadReport


def columns_of(events):
    return (events[name].astype(np.int64) for name in events.dtype.names)


@pytest.mark.parametrize(
    ("chip", "size"),
    [("Davis346red", (346, 260)), ("", (240, 180)), ("DVS128", (128, 128)), ("", (128, 128))],
)
def test_aedat2_is_upright_and_its_clock_may_wrap(tmp_path, chip, size):
    events = wire.random_events(20_000, size=size, start_us=2**31 - 70_000)
    t_us, x, y, on = columns_of(events)
    x = size[0] - 1 - x
    y = size[1] - 1 - y
    if size == (128, 128):
        records = np.column_stack([y << 8 | x << 1 | 1 - on, t_us])
    else:
        records = np.column_stack([y << 22 | x << 12 | on << 11, t_us])
        records = np.insert(records, 50, [1 << 31 | 3 << 10, t_us[50]], axis=0)  # from the IMU
    header = "#!AER-DAT2.0\r\n" + (f"# AEChip: eu.seebetter.{chip}\r\n" if chip else "")
    (tmp_path / "a.aedat").write_bytes(header.encode() + records.astype(">u4").tobytes())
    recording = open_recording(tmp_path / "a.aedat")
    assert np.array_equal(events_in(recording.items()), events)
    assert (recording.size, recording.report) == (size, ReadReport())


def prophesee_bytes(kind, events):
    t_us, x, y, on = columns_of(events)
    if kind == "evt3":
        return b"% evt 3.0\n% geometry 640x480\n% end\n" + wire.evt3(events, 0)
    if kind == "evt2":
        words = [8 << 28 | t_us >> 6, on << 28 | (t_us & 63) << 22 | x << 11 | y]
        header = b"% format EVT2;height=480;width=640\n% evt 2.0\n% end\n"
    else:
        words = [t_us, on << 28 | y << 14 | x]
        header = (
            b"% Data file containing CD events\n% Version 2\n% Width 640\n% Height 480\n\x0c\x08"
        )
    return header + np.column_stack(words).astype("<u4").tobytes()


@pytest.mark.parametrize("kind", ["evt2", "evt3", "dat"])
def test_prophesee_files_and_a_little_damage_in_them(tmp_path, kind):
    events = wire.random_events(100_000, 500_000, (300, 200), start_us=1000)
    data = prophesee_bytes(kind, events)
    (tmp_path / "file").write_bytes(data)
    recording = open_recording(tmp_path / "file")
    assert np.array_equal(events_in(recording.items()), events)
    assert (recording.size, recording.report) == ((640, 480), ReadReport())

    events["y"][50_000] = 2000
    (tmp_path / "file").write_bytes(prophesee_bytes(kind, events))
    recording = open_recording(tmp_path / "file")
    found = events_in(recording.items())
    assert len(found) > 90_000
    assert np.array_equal(found[-40_000:], events[-40_000:])
    assert recording.warnings()
