"""Time the decoders on one core: `PYTHONPATH=test python tools/reading_benchmark.py RECORDING`.

The recording's first events are encoded again in each form, in packets of 10,000, and decoded.
"""

import importlib
import itertools
import sys
import time

import numpy as np

from gostop_ros.core.records import EventBatch
from gostop_ros.streams.codecs.event_messages import EventDecoder
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES, PACKET_TYPE
from gostop_ros.streams.inputs import open_recording

_PACKET_EVENTS, _PACKETS, _REPEATS = 10_000, 50, 20


def _report(name: str, messages: list[bytes], kind: str, ros1: bool = False) -> None:
    spans_s = []
    for _ in range(_REPEATS):
        decoder, start_s = EventDecoder(kind, ros1), time.process_time()
        count = sum(len(decoder.decode(data).packet.batch.events) for data in messages)
        spans_s.append(time.process_time() - start_s)
    print(f"{name:16}{count / np.median(spans_s) / 1e6:5.0f} M events/s")


if __name__ == "__main__":
    wire = importlib.import_module("support.wire")  # the tests' encoders
    recording = open_recording(sys.argv[1])
    batches = (item.events for item in recording.items() if isinstance(item, EventBatch))
    events = np.concatenate(list(itertools.islice(batches, 1000)))[: _PACKET_EVENTS * _PACKETS]
    parts, size = np.array_split(events, -(-len(events) // _PACKET_EVENTS)), recording.size
    for encoding in wire.ENCODERS:
        packets = [wire.packet(part, encoding, seq, size) for seq, part in enumerate(parts)]
        _report(encoding, packets, PACKET_TYPE)
    for ros1, name in ((False, "arrays, ROS 2"), (True, "arrays, ROS 1")):
        arrays = [wire.array(part, ARRAY_TYPES[0], size, ros1) for part in parts]
        _report(name, arrays, ARRAY_TYPES[0], ros1)
