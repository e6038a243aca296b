"""Cut a recording into packets on its own clock, to write to a bag or to replay."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from gostop_ros.streams.clock import Cutter, Packet
from gostop_ros.streams.data import EVENT, NO_EVENTS, EventBatch, Frame, ImuBatch, start_of
from gostop_ros.streams.recording import Recording


class _Packer:
    def __init__(self, start_us: int, period_us: int) -> None:
        self.cutter, self._period_us = Cutter(start_us), period_us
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
