"""The `libcaer_cmp` encoding of event_camera_msgs: 16-bit words, with a code in the top 4 bits."""

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array, EventBatch
from gostop_ros.streams.codecs.words import event_room, words_of

ENCODING = "libcaer_cmp"
LONGEST_SPAN_US = (1 << 24) - 1

_TIME_HIGH, _TIME_LOW, _ADDR_X, _ADDR_Y, _VECT_BASE_Y, _VECT_8 = range(6)


@kernel
def _encode(events: Array, base_us: int, end_us: int) -> Array:
    words, count = np.empty(4 * len(events) + 2, np.uint16), 0
    high = low = 0
    x = -1
    for index in range(len(events) + 1):
        offset_us = (events[index].t_us if index < len(events) else end_us) - base_us
        # Each word is written, but kept only if it says something new: no branch to mispredict.
        words[count] = _TIME_HIGH << 12 | offset_us >> 12
        count += offset_us >> 12 != high
        words[count] = _TIME_LOW << 12 | offset_us & 0xFFF
        count += offset_us != high << 12 | low
        high, low = offset_us >> 12, offset_us & 0xFFF
        if index < len(events):
            event = events[index]
            words[count] = _ADDR_X << 12 | event.x & 0x7FF
            count += event.x != x
            words[count] = _ADDR_Y << 12 | (event.on != 0) << 11 | event.y & 0x7FF
            count, x = count + 1, event.x
    return words[:count]


def encode(batch: EventBatch, base_us: int) -> bytes:
    """Encode a batch against a time base. A last time word marks the batch's end."""
    first_us = batch.events["t_us"][0] if len(batch.events) else batch.t_us
    if not base_us <= first_us <= batch.t_us <= base_us + LONGEST_SPAN_US:
        raise ValueError(f"a packet from {base_us} µs cannot hold {first_us} to {batch.t_us} µs")
    return bytes(_encode(batch.events, base_us, batch.t_us).data)


@kernel
def _most_events(words: Array) -> int:
    """Room enough for the packet's events, or -1 if it has a word that is not understood."""
    count = highest_code = 0
    for index in range(len(words)):
        code = words[index] >> 12
        count += (code == _ADDR_Y) + 8 * (code == _VECT_8)
        highest_code = max(highest_code, code)
    return count if highest_code <= _VECT_8 else -1


@kernel
def _decode(words: Array, base_us: int, width: int, height: int, events: Array) -> tuple[int, int]:
    """`events` has one spare element, so that every word may write before it is known to count."""
    count = high = low = x = base_y = base_on = 0
    for word in words.astype(np.int64):
        code, payload = word >> 12, word & 0xFFF
        high = payload if code == _TIME_HIGH else high
        low = payload if code == _TIME_LOW else low
        x = payload & 0x7FF if code == _ADDR_X else x
        event, y = events[np.uint64(count)], payload & 0x7FF
        event.t_us, event.x, event.y, event.on = base_us + (high << 12 | low), x, y, payload >> 11
        count += (code == _ADDR_Y) & (x < width) & (y < height)
        if code == _VECT_BASE_Y:
            base_y, base_on = y, payload >> 11
        elif code == _VECT_8:
            for y in range(base_y, base_y + 8):
                event = events[np.uint64(count)]
                event.t_us, event.x, event.y, event.on = base_us + (high << 12 | low), x, y, base_on
                count += (payload >> (y - base_y) & 1) & (x < width) & (y < height)
            base_y += 8
    return count, base_us + (high << 12 | low)


def decode(data: bytes | memoryview, base_us: int, size: tuple[int, int]) -> EventBatch:
    """Decode a packet, leaving out events that lie outside the sensor."""
    words = words_of(data, "<u2")
    events = event_room(_most_events(words), ENCODING)
    count, end_us = _decode(words, base_us, *size, events)
    return EventBatch(events[:count], end_us)
