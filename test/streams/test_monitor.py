import pytest

from gostop_ros.streams.monitor import (
    CAMERA,
    RECORDING,
    TOPIC,
    Arrival,
    Continuity,
    Silence,
    StreamState,
    Times,
    classify,
)

IN_ORDER, REPEAT, GAP, RESTART = Continuity
NOW_US = 100_000_000
RUNNING = StreamState(seq=10, newest_us=NOW_US)


def packet(seq, start_ms, end_ms=None, confirmed=False):
    """A packet whose times are counted from now. It lasts 1 ms, unless an end is given."""
    start_us = NOW_US + round(1000 * start_ms)
    end_us = start_us + 1000 if end_ms is None else NOW_US + round(1000 * end_ms)
    return Arrival(seq, Times(start_us, min(start_us + 500, end_us), end_us), confirmed)


CASES = {  # the limits, what is seen in turn, what each should be, and the packets lost in all
    "the next packet": (TOPIC, [packet(11, 0)], [IN_ORDER], 0),
    "a driver that does not count": (TOPIC, [packet(10, 0), packet(10, 1)], [IN_ORDER] * 2, 0),
    "an empty packet of no length": (TOPIC, [packet(11, 0, 0)], [IN_ORDER], 0),
    "a packet that overlaps the last": (TOPIC, [packet(11, -2, 5)], [IN_ORDER], 0),
    "lost packets": (TOPIC, [packet(14, 3), packet(15, 4)], [GAP, IN_ORDER], 3),
    "a repeat": (TOPIC, [packet(10, -1), packet(11, 0)], [REPEAT, IN_ORDER], 0),
    "several repeats": (TOPIC, [packet(8, -3), packet(9, -2)], [REPEAT] * 2, 0),
    "a repeat of an empty packet": (TOPIC, [packet(9, 0, 0)], [REPEAT], 0),
    "two packets swapped": (
        TOPIC,
        [packet(12, 1), packet(11, 0), packet(13, 2)],
        [GAP, REPEAT, IN_ORDER],
        1,
    ),
    "a late packet with the next number": (
        TOPIC,
        [packet(11, -20), packet(12, 0)],
        [REPEAT, IN_ORDER],
        0,
    ),
    "one packet far back": (TOPIC, [packet(11, -200), packet(12, 1)], [REPEAT, GAP], 1),
    "two packets far back, but apart": (
        TOPIC,
        [packet(11, -200), packet(12, 1), packet(13, -200)],
        [REPEAT, GAP, REPEAT],
        1,
    ),
    "a clock that stays back": (
        TOPIC,
        [packet(11, -200), packet(12, -199), packet(13, -198)],
        [REPEAT, RESTART, IN_ORDER],
        0,
    ),
    "a short bag that loops": (TOPIC, [packet(0, -200), packet(1, -199)], [RESTART, IN_ORDER], 0),
    "a driver that starts again": (TOPIC, [packet(0, 5), packet(1, 6)], [RESTART, IN_ORDER], 0),
    "a clock far back": (TOPIC, [packet(11, -1001)], [RESTART], 0),
    "the longest pause on a topic": (TOPIC, [packet(11, 1000)], [IN_ORDER], 0),
    "a leap on a topic": (TOPIC, [packet(11, 1001)], [RESTART], 0),
    "the longest pause in a file": (RECORDING, [packet(None, 60_000)], [IN_ORDER], 0),
    "a leap in a file": (RECORDING, [packet(None, 60_001)], [RESTART], 0),
    "a small step back in a file": (RECORDING, [packet(None, -200, confirmed=True)], [REPEAT], 0),
    "a reset in a file": (RECORDING, [packet(None, -300, confirmed=True)], [RESTART], 0),
    "numbers alone": (
        RECORDING,
        [Arrival(11), Arrival(11), Arrival(14), Arrival(0)],
        [IN_ORDER, IN_ORDER, GAP, RESTART],
        2,
    ),
    "a packet with no time": (
        TOPIC,
        [Arrival(11), packet(11, -1), packet(12, 0)],
        [IN_ORDER, REPEAT, IN_ORDER],
        0,
    ),
    "a short silence": (TOPIC, [Silence(49_999)], [IN_ORDER], 0),
    "a silence that ends": (TOPIC, [Silence(50_000), packet(11, 0)], [GAP, IN_ORDER], 0),
    "a dead topic": (TOPIC, [Silence(1_000_000), packet(3, -5)], [RESTART, IN_ORDER], 0),
    "a dead camera": (CAMERA, [Silence(2_999_999), Silence(3_000_000)], [GAP, RESTART], 0),
}


@pytest.mark.parametrize(("limits", "inputs", "expected", "lost"), CASES.values(), ids=CASES)
def test_classification(limits, inputs, expected, lost):
    state = RUNNING
    results = []
    for seen in inputs:
        results.append(classify(state, seen, limits))
        state = results[-1].state
    assert [result.continuity for result in results] == expected
    assert sum(result.lost_packets for result in results) == lost


def test_a_first_packet_is_in_order_whatever_its_number_and_time():
    assert classify(StreamState(), packet(500, 0), TOPIC) == (
        IN_ORDER,
        (500, NOW_US + 500, False),
        0,
    )
