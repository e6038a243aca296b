"""Encoders for what other drivers publish, written from the formats' descriptions."""

import numpy as np

from gostop_ros.core.records import EVENT, EventBatch
from gostop_ros.streams.bags.types import typestore
from gostop_ros.streams.codecs import libcaer_cmp
from gostop_ros.streams.codecs.event_types import PACKET_TYPE

START_US = 1_700_000_000_000_000
SIZE = (346, 260)


def random_events(count, span_us=100_000, size=SIZE, start_us=START_US, seed=0):
    random, events = np.random.default_rng(seed), np.zeros(count, EVENT)
    events["t_us"] = start_us + np.sort(random.integers(0, span_us, count))
    events["x"], events["y"] = random.integers(0, size, (count, 2)).T
    events["on"] = random.integers(0, 2, count)
    return events


def _columns(events):
    return (events[name].astype(np.uint64) for name in EVENT.names)


def mono(events, base_us):
    t_us, x, y, on = _columns(events)
    return ((t_us - base_us) * 1000 | x << 32 | y << 48 | on << 63).tobytes()


def libcaer(events, base_us):
    t_us, x, y, on = _columns(events)
    return (1 | on << 1 | y << 2 | x << 17 | (t_us - base_us) % (1 << 31) << 32).tobytes()


def evt3(events, base_us):
    """With all four words for every event."""
    t_us, x, y, on = _columns(events)
    t_us -= base_us
    words = [8 << 12 | t_us >> 12 & 0xFFF, 6 << 12 | t_us & 0xFFF, y, 2 << 12 | on << 11 | x]
    return np.column_stack(words).astype("<u2").tobytes()


def _libcaer_cmp(events, base_us):
    return libcaer_cmp.encode(EventBatch(events, int(events["t_us"].max())), base_us)


ENCODERS = {"mono": mono, "libcaer": libcaer, "evt3": evt3, "libcaer_cmp": _libcaer_cmp}


def message(kind, *fields, ros1=False, **named):
    return typestore(ros1).types[kind](*fields, **named)


def time(t_us, ros1=False):
    return message("builtin_interfaces/msg/Time", t_us // 10**6, t_us % 10**6 * 1000, ros1=ros1)


def header(t_us, ros1=False, frame_id="camera"):
    return message("std_msgs/msg/Header", *[0] * ros1, time(t_us, ros1), frame_id, ros1=ros1)


def serialised(kind, t_us, *fields, ros1=False, frame_id="camera"):
    store = typestore(ros1)
    whole = message(kind, header(t_us, ros1, frame_id), *fields, ros1=ros1)
    return bytes((store.serialize_ros1 if ros1 else store.serialize_cdr)(whole, kind))


def packet(
    events, encoding, seq, size=SIZE, stamp_us=None, kind=PACKET_TYPE, ros1=False, data=None
):
    """As libcaer_driver and metavision_driver fill it in."""
    first_us = int(events["t_us"][0])
    base_us = int(events["t_us"].min())
    if encoding in ("evt3", "libcaer"):
        base_us -= base_us % (1 << 31)
    payload = np.frombuffer(data or ENCODERS[encoding](events, base_us), np.uint8)
    fields = (seq, 1000 * base_us * (encoding != "evt3"), encoding, False, payload)
    return serialised(kind, stamp_us or first_us, *size[::-1], *fields, ros1=ros1)


def array(events, kind, size=SIZE, ros1=False, frame_id="camera"):
    """As dv-ros2 fills it in, with a header that is of no use."""
    elements = [
        message(kind.removesuffix("Array"), x, y, time(t_us, ros1), bool(on), ros1=ros1)
        for t_us, x, y, on in events.tolist()
    ]
    return serialised(kind, 1_700_000, *size[::-1], elements, ros1=ros1, frame_id=frame_id)


def image(pixels, t_us, encoding="mono8", ros1=False, padding=0, big_endian=False):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    fields = (*pixels.shape[:2], encoding, big_endian, rows.shape[1], rows.ravel())
    return serialised("sensor_msgs/msg/Image", t_us, *fields, ros1=ros1)


def in_periods(events, period_us):
    return np.split(events, np.flatnonzero(np.diff(events["t_us"] // period_us)) + 1)
