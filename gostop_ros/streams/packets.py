"""Cut a recording into packets on its own clock, to write to a bag or to replay."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import EVENT, NO_EVENTS, EventBatch, Frame, ImuBatch, start_of
from gostop_ros.streams.codecs.libcaer_cmp import LONGEST_SPAN_US
from gostop_ros.streams.recording import Recording

_MOST_PACKET_EVENTS = 40_000


@dataclass(frozen=True)
class Packet:
    """The events from `start_us` to the batch's time. `seq` starts again at 0 after any break."""

    seq: int
    start_us: int
    batch: EventBatch


class Packetizer:
    """Numbers packets that join up in time, and keeps each within the wire's limits."""

    def __init__(self, start_us: int) -> None:
        self._seq, self.sent_to_us = 0, start_us

    def skip(self, t_us: int) -> None:
        """Go on at a later time, leaving out a number as a lost packet would."""
        self._seq, self.sent_to_us = self._seq + 1, t_us

    def cut(self, rest: EventBatch) -> list[Packet]:
        """The next packet, or a few if the batch is large."""
        packets = []
        while True:
            count, end_us = len(rest.events), rest.t_us
            if end_us > self.sent_to_us + LONGEST_SPAN_US:
                end_us = self.sent_to_us + LONGEST_SPAN_US
                count = int(np.searchsorted(rest.events["t_us"], end_us, side="right"))
            if count > _MOST_PACKET_EVENTS:
                count, end_us = _MOST_PACKET_EVENTS, int(rest.events["t_us"][_MOST_PACKET_EVENTS])
            packets.append(
                Packet(self._seq, self.sent_to_us, EventBatch(rest.events[:count], end_us))
            )
            self._seq, self.sent_to_us = self._seq + 1, end_us
            if count == len(rest.events) and end_us == rest.t_us:
                return packets
            rest = EventBatch(rest.events[count:], rest.t_us)


class _Packer:
    def __init__(self, start_us: int, period_us: int) -> None:
        self.cutter, self._period_us = Packetizer(start_us), period_us
        self.waiting: deque[Frame | ImuBatch] = deque()
        self._events, self.reached_us = NO_EVENTS, start_us

    def add(self, batch: EventBatch) -> Iterator[Frame | ImuBatch | Packet]:
        """Give every period that the batch completes."""
        if len(self._events):
            joined = b"".join([self._events.tobytes(), batch.events.tobytes()])
            self._events = np.frombuffer(bytearray(joined), EVENT)  # faster than concatenate
        else:
            self._events = batch.events
        self.reached_us, times_us = batch.t_us, self._events["t_us"].copy()
        first_us = (self.cutter.sent_to_us // self._period_us + 1) * self._period_us
        for end_us in range(first_us, batch.t_us + 1, self._period_us):
            count = int(times_us.searchsorted(end_us))
            times_us = times_us[count:]
            yield from self._send(count, end_us)

    def flush(self) -> Iterator[Frame | ImuBatch | Packet]:
        """Give what is held, as a short packet."""
        return self._send(len(self._events), self.reached_us)

    def _send(self, count: int, end_us: int) -> Iterator[Frame | ImuBatch | Packet]:
        while self.waiting and self.waiting[0].t_us <= end_us:
            yield self.waiting.popleft()
        events, self._events = self._events[:count], self._events[count:]
        yield from self.cutter.cut(EventBatch(events, end_us))


def in_packets(recording: Recording, period_us: int) -> Iterator[Frame | ImuBatch | Packet]:
    """A packet a period, empty if need be, after the frames that it spans. A gap skips a `seq`."""
    packer, end_us = _Packer(recording.start_us, period_us), recording.start_us
    for item in recording.items():
        end_us = item.t_us
        if not isinstance(item, EventBatch):
            packer.waiting.append(item)
            continue
        if item.after_gap:
            yield from packer.flush()
            packer.cutter.skip(start_of(item))
        yield from packer.add(item)
    yield from packer.add(EventBatch(NO_EVENTS, end_us))
    yield from packer.flush()
