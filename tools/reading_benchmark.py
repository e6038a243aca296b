"""Time the decoders on one core: `python tools/reading_benchmark.py RECORDING`.

The recording's first events are encoded again in each form, in packets of 10,000, and decoded.
"""

import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gostop_ros.streams.data import Array, EventBatch
from gostop_ros.streams.event_messages import EventDecoder
from gostop_ros.streams.event_types import ARRAY_TYPES, PACKET_TYPE
from gostop_ros.streams.inputs import open_recording

sys.path.append(str(Path(__file__).parents[1] / "test"))
wire = __import__("support.wire", fromlist=["wire"])  # the tests' encoders

_PACKET_EVENTS, _PACKETS, _REPEATS = 10_000, 50, 20


def _report(name: str, kind: str, ros1: bool, encode: Callable[[Array, int], bytes]) -> None:
    messages, spans_s = [encode(part, seq) for seq, part in enumerate(parts)], []
    for _ in range(_REPEATS):
        decoder, start_s = EventDecoder(kind, ros1), time.process_time()
        count = sum(len(decoder.decode(data).packet.batch.events) for data in messages)
        spans_s.append(time.process_time() - start_s)
    print(f"{name:24}{count / np.median(spans_s) / 1e6:5.0f} M events/s")


if __name__ == "__main__":
    recording = open_recording(sys.argv[1])
    batches = (item.events for item in recording.items() if isinstance(item, EventBatch))
    events = np.concatenate(list(itertools.islice(batches, 1000)))[: _PACKET_EVENTS * _PACKETS]
    parts, size = np.array_split(events, -(-len(events) // _PACKET_EVENTS)), recording.size
    for encoding in wire.ENCODERS:
        _report(encoding, PACKET_TYPE, False, lambda p, n, e=encoding: wire.packet(p, e, n, size))  # type: ignore[misc]
    for ros1, name in ((False, "arrays, ROS 2"), (True, "arrays, ROS 1")):
        _report(
            name, ARRAY_TYPES[0], ros1, lambda p, _, r=ros1: wire.array(p, ARRAY_TYPES[0], size, r)
        )  # type: ignore[misc]
