"""The checks that every wire encoding makes before a kernel sees a packet."""

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import EVENT, MAX_PACKET_BYTES, MAX_PACKET_EVENTS, Array


def words_of(data: bytes | memoryview, word_type: str) -> Array:
    """View a packet's bytes as whole words."""
    word_bytes = int(word_type[-1])
    if len(data) % word_bytes or len(data) > MAX_PACKET_BYTES:
        raise GostopError(
            f"a packet has {len(data)} bytes: expected a multiple of {word_bytes},"
            f" up to {MAX_PACKET_BYTES}"
        )
    # As bytes, it is aligned and read-only: one compiled version, whatever held it.
    return np.frombuffer(bytes(data), word_type)


def event_room(count: int, encoding: str) -> Array:
    """Room for `count` events and a spare. A negative count stands for an unknown word."""
    if count < 0:
        raise GostopError(f"a packet has a word that is not {encoding}")
    if count > MAX_PACKET_EVENTS:
        raise GostopError(f"a packet may hold {MAX_PACKET_EVENTS} events at most")
    return np.empty(count + 1, EVENT)
