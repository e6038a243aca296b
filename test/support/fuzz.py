"""Feed random bytes to every decoder and reader. Run it with Numba's bounds checks on."""

import contextlib
import sys
from pathlib import Path

import numba
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.codecs.event_messages import EventDecoder
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES
from gostop_ros.streams.inputs import open_recording
from support import wire


def mutated(data, random, within=None):
    data = np.frombuffer(data, np.uint8).copy()
    places = random.integers(0, min(within or len(data), len(data)), random.integers(1, 8))
    data[places] = random.integers(0, 256, len(places))
    return data[: random.integers(len(data))].tobytes() if random.random() < 0.3 else data.tobytes()


def messages(random, rounds):
    events, decoded = wire.random_events(50), 0
    for encoding in wire.ENCODERS:
        decoder = EventDecoder()
        for seq in range(rounds):
            words = random.integers(0, 1 << 16, 4 * random.integers(1, 60), np.uint16)
            if seq % 2:  # only codes that are known, or the packet is refused at once
                codes = random.choice([0, 2, 3, 4, 5, 8 if encoding == "evt3" else 1], len(words))
                words = words & 0x8FF | codes.astype(np.uint16) << 12 | random.choice([0, 0x700])
            data = wire.packet(events, encoding, seq, data=words.astype("<u2").tobytes())
            for candidate in (data, mutated(data, random), wire.packet(events, encoding, seq)):
                with contextlib.suppress(GostopError):
                    decoded += len(decoder.decode(candidate).packet.batch.events)
    for ros1 in (False, True):
        data = wire.array(events, ARRAY_TYPES[0], ros1=ros1)
        for within in (48, None) * rounds:
            with contextlib.suppress(GostopError):
                message = EventDecoder(ARRAY_TYPES[0], ros1).decode(mutated(data, random, within))
                decoded += len(message.packet.batch.events)
    return decoded


def files(paths, random, rounds):
    opened = 0
    for path in paths:
        data = path.read_bytes()
        for within in (600, 5000, None) * rounds:
            path.write_bytes(mutated(data, random, within))
            with contextlib.suppress(GostopError):
                opened += bool(list(open_recording(path).items()))
    return opened


if __name__ == "__main__":
    assert numba.config.BOUNDSCHECK
    generator, rounds = np.random.default_rng(0), int(sys.argv[1])
    print(messages(generator, 20 * rounds), files(map(Path, sys.argv[2:]), generator, rounds))
