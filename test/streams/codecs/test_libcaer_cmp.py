import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.clips import events_of

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import EventBatch
from gostop_ros.streams.codecs.libcaer_cmp import LONGEST_SPAN_US, decode, encode

BASE_US = 1_700_000_000_000_000
offsets_us = st.one_of(
    st.integers(0, 20), st.integers(0, LONGEST_SPAN_US), st.sampled_from([4096, 8192])
)
coordinates = st.one_of(st.integers(0, 3), st.integers(0, 2047))


def words(*values):
    return np.array(values, "<u2").tobytes()


@given(st.lists(st.tuples(offsets_us, coordinates, coordinates, st.integers(0, 1))), offsets_us)
def test_round_trip(rows, end_offset_us):
    events = events_of(*sorted((BASE_US + t, x, y, on) for t, x, y, on in rows))
    end_us = int(events["t_us"].max(initial=BASE_US + end_offset_us))
    decoded = decode(encode(EventBatch(events, end_us), BASE_US), BASE_US, (2048, 2048))
    assert (decoded.events.tolist(), decoded.t_us) == (events.tolist(), end_us)


@given(st.lists(st.integers(0, 0x5FFF), max_size=300))
def test_any_known_words_decode_to_events_on_the_sensor(values):
    events = decode(words(*values), 0, (346, 260)).events
    assert (
        (events["x"] >= 0) & (events["x"] < 346) & (events["y"] >= 0) & (events["y"] < 260)
    ).all()


def test_words_as_the_format_defines_them():
    batch = decode(words(0x2005, 0x0001, 0x1002, 0x3807, 0x4010, 0x5081, 0x5001), 100, (346, 260))
    t_us = 100 + 4096 + 2
    assert batch.events.tolist() == [
        (t_us, 5, 7, 1),
        (t_us, 5, 16, 0),
        (t_us, 5, 23, 0),
        (t_us, 5, 24, 0),
    ]


@pytest.mark.parametrize("data", [b"\0", words(0x6000), words(0xF000)])
def test_malformed_packets_are_refused(data):
    with pytest.raises(GostopError):
        decode(data, 0, (346, 260))
