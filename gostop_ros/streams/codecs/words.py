"""The checks that a packet must pass before a decoding kernel, which checks nothing, reads it."""

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import EVENT, MAX_PACKET_BYTES, MAX_PACKET_EVENTS, Array

UNKNOWN_WORD = -1  # returned in place of a count of events


def as_words(data: bytes | memoryview, dtype: str) -> Array:
    """Return a packet's bytes as an array of words. Refuse a packet of an impossible length."""
    word_bytes = np.dtype(dtype).itemsize
    if len(data) % word_bytes or len(data) > MAX_PACKET_BYTES:
        raise GostopError(
            f"a packet has {len(data)} bytes: expected a multiple of {word_bytes},"
            f" up to {MAX_PACKET_BYTES}"
        )
    # A view of `bytes` is aligned and read-only, so Numba compiles each kernel only once.
    return np.frombuffer(bytes(data), dtype)


def check_event_count(count: int) -> None:
    """Refuse a packet that has too many events."""
    if count > MAX_PACKET_EVENTS:
        raise GostopError(f"a packet may hold {MAX_PACKET_EVENTS} events at most")


def allocate_events(count: int, encoding: str) -> Array:
    """Return an array for `count` events and one spare. Refuse a count of `UNKNOWN_WORD`.

    The spare lets a kernel write an event for every word, and advance only if the word was one.
    That is faster than a branch, because the order of the words cannot be predicted.
    """
    if count == UNKNOWN_WORD:
        raise GostopError(f"a packet has a word that is not {encoding}")
    check_event_count(count)
    return np.empty(count + 1, EVENT)
