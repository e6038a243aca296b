"""Time the decoders on one core: `PYTHONPATH=test python tools/reading_benchmark.py RECORDING`.

The recording's first events are encoded again in each format, in packets of 10,000, and decoded.
"""

import importlib
import itertools
import math
import statistics
import sys
import time

import numpy as np

from gostop_ros.core.records import EventBatch
from gostop_ros.streams.codecs.event_messages import EventDecoder
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES, PACKET_TYPE
from gostop_ros.streams.inputs import open_recording

_EVENTS_PER_PACKET = 10_000
_MAX_EVENTS = 500_000
_MAX_BATCHES = 1000
_REPEATS = 20


def _print_rate(name: str, messages: list[bytes], message_type: str, ros1: bool = False) -> None:
    """Decode the messages several times, and print the median rate in process time."""
    durations_s = []
    for _ in range(_REPEATS):
        decoder = EventDecoder(message_type, ros1)
        start_s = time.process_time()
        count = sum(len(decoder.decode(data).packet.batch.events) for data in messages)
        durations_s.append(time.process_time() - start_s)
    print(f"{name:16}{count / statistics.median(durations_s) / 1e6:5.0f} M events/s")


def main(path: str) -> None:
    """Print the decoding rate of each format, on the events of one recording."""
    wire = importlib.import_module("support.wire")  # the tests' encoders
    recording = open_recording(path)
    batches = (item.events for item in recording.items() if isinstance(item, EventBatch))
    events = np.concatenate(list(itertools.islice(batches, _MAX_BATCHES)))[:_MAX_EVENTS]
    packets = np.array_split(events, math.ceil(len(events) / _EVENTS_PER_PACKET))

    for encoding in wire.ENCODERS:
        messages = [
            wire.packet(packet, encoding, seq, recording.size) for seq, packet in enumerate(packets)
        ]
        _print_rate(encoding, messages, PACKET_TYPE)
    for name, ros1 in (("arrays, ROS 2", False), ("arrays, ROS 1", True)):
        messages = [wire.array(packet, ARRAY_TYPES[0], recording.size, ros1) for packet in packets]
        _print_rate(name, messages, ARRAY_TYPES[0], ros1)


if __name__ == "__main__":
    main(sys.argv[1])
