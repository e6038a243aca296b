import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import wire
from support.clips import events_of
from support.commands import PROJECT
from support.recordings import CONTAINERS, packets, same, write_bag

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import MAX_PACKET_BYTES, Frame, batch_of
from gostop_ros.streams.aedat import write_recording
from gostop_ros.streams.codecs import evt3
from gostop_ros.streams.codecs.event_messages import EventDecoder
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES

LARGEST = (2048, 2048)
coordinates = st.one_of(st.integers(0, 3), st.integers(0, 2047))
starts_us = st.sampled_from([1, wire.START_US, 791_624 * (1 << 31) - 1000])  # the last: at a wrap
rows = st.lists(
    st.tuples(st.integers(0, 2_000_000), coordinates, coordinates, st.integers(0, 1)), min_size=1
)


def events_from(start_us, event_rows):
    return events_of(*sorted((start_us + t_us, x, y, on) for t_us, x, y, on in event_rows))


@pytest.mark.parametrize("encoding", wire.ENCODERS)
@given(starts_us, rows, st.integers(1, 3))
def test_packets_round_trip_however_they_are_cut(encoding, start_us, event_rows, count):
    events, decoder = events_from(start_us, event_rows), EventDecoder()
    for seq, part in enumerate(np.array_split(events, min(count, len(events)))):
        decoded = decoder.decode(wire.packet(part, encoding, seq, LARGEST))
        assert same(decoded.packet.batch.events, part)
        assert (decoded.size, decoded.packet.seq, decoded.frame_id) == (LARGEST, seq, "camera")


@pytest.mark.parametrize("ros1", [False, True])
@given(starts_us, rows, st.sampled_from(ARRAY_TYPES), st.text("abc", max_size=8))
def test_arrays_round_trip(ros1, start_us, event_rows, kind, frame_id):
    events = events_from(start_us, event_rows)
    decoded = EventDecoder(kind, ros1).decode(wire.array(events, kind, LARGEST, ros1, frame_id))
    assert same(decoded.packet.batch.events, events)


def test_evt3_words_as_the_format_defines_them():
    def decoded(*words):
        return decoder.decode(np.array(words, "<u2").tobytes(), (40, 40), 0).events.tolist()

    decoder, t_us = evt3.Decoder(), 0xFFF002
    assert decoded(0x2001, 0x8FFF, 0x2002, 0x6002, 0x0007, 0xA101, 0x2803) == [(t_us, 3, 7, 1)]
    assert [event[1] for event in decoded(0x3010, 0x4801, 0x5081, 0x50F1)] == [16, 27, 28, 35, 36]
    assert decoded(0x8000, 0x2001, 0x8FFF, 0x2001) == [(t_us + 4096, 1, 7, 0), (t_us, 1, 7, 0)]


def test_evt3_keeps_its_clock_across_a_gap_that_hides_a_wrap():
    decoder = EventDecoder()
    for seq, t_us, delay_us in ((0, wire.START_US, 0), (9000, wire.START_US + 40_000_000, 3000)):
        data = wire.packet(events_of((t_us, 1, 1, 1)), "evt3", seq, stamp_us=t_us + delay_us)
        assert decoder.decode(data).packet.batch.t_us == t_us


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": (4096, 4096)}, "sides must be 32 to 2048"),
        ({"data": bytes(MAX_PACKET_BYTES + 2)}, "up to 16777216"),
        ({"data": b"\xff\x4f" * 1_000_000}, "8388608 events at most"),
        ({"data": b"\0\x10"}, "not evt3"),
    ],
)
def test_packets_past_a_limit_are_refused(options, cause):
    with pytest.raises(GostopError, match=cause):
        EventDecoder().decode(wire.packet(wire.random_events(1), "evt3", 0, **options))


@pytest.mark.slow
def test_random_bytes_neither_crash_a_reader_nor_make_it_read_out_of_bounds(tmp_path):
    events, image = wire.random_events(300, 5000), np.zeros(wire.SIZE[::-1], np.uint8)
    paths = [
        write_bag(tmp_path / name, name, packets(events, ros1="ros1" in name))
        for name in CONTAINERS
    ]
    paths += [tmp_path / name for name in ("a.aedat4", "a.txt", "a.npy", "a.npz")]
    write_recording(paths[-4], "a", wire.SIZE, [Frame(image, wire.START_US), batch_of(events)])
    np.savetxt(paths[-3], events.tolist(), "%d", header="346 260")
    np.save(paths[-2], events)
    np.savez_compressed(paths[-1], events=events)
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    output = subprocess.check_output(
        [sys.executable, "-m", "support.fuzz", os.environ.get("FUZZ_ROUNDS", "10"), *paths],
        cwd=PROJECT / "test",
        env=os.environ | checked,
        timeout=280,
    )
    events_decoded, files_opened = map(int, output.split())
    assert events_decoded > 10_000
    assert files_opened > 100
