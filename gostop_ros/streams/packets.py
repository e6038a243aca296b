"""Cut events into numbered packets, to publish or to write to a bag."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import EventBatch, Frame, ImuBatch, start_of
from gostop_ros.streams.codecs.libcaer_cmp import LONGEST_SPAN_US
from gostop_ros.streams.playback import Player
from gostop_ros.streams.recording import Recording

_MAX_EVENTS = 40_000  # in one packet


@dataclass(frozen=True)
class Packet:
    """The events from `start_us` to the batch's time.

    `seq` counts from 0 in each stream. A missing number means that events were lost.
    """

    seq: int
    start_us: int
    batch: EventBatch


class Packetizer:
    """Makes numbered packets that join up in time and fit the wire format.

    Attributes:
        end_us: Where the last packet ended, and the next one starts.
    """

    def __init__(self, start_us: int) -> None:
        self.end_us = start_us
        self._seq = 0

    def cut(self, batch: EventBatch) -> list[Packet]:
        """Return a batch as one packet, or as several if it is too long or too large.

        A batch that follows a gap leaves out a sequence number, as a lost packet would.
        """
        if batch.after_gap:
            self._seq += 1
            self.end_us = max(start_of(batch), self.end_us)
        packets = []
        events = batch.events
        while True:
            count = len(events)
            end_us = batch.t_us
            if end_us > self.end_us + LONGEST_SPAN_US:
                end_us = self.end_us + LONGEST_SPAN_US
                count = int(np.searchsorted(events["t_us"], end_us, side="right"))
            if count > _MAX_EVENTS:
                count = _MAX_EVENTS
                end_us = int(events["t_us"][_MAX_EVENTS])
            packets.append(Packet(self._seq, self.end_us, EventBatch(events[:count], end_us)))
            self._seq += 1
            self.end_us = end_us
            if count == len(events) and end_us == batch.t_us:
                return packets
            events = events[count:]


def in_packets(recording: Recording, period_us: int) -> Iterator[Frame | ImuBatch | Packet]:
    """Yield a packet for each period, empty if need be, after the frames and IMU that it spans."""
    player = Player(recording)
    packetizer = Packetizer(recording.start_us)
    while not player.ended:
        period_end_us = (player.position_us // period_us + 1) * period_us
        for item in player.read_until(period_end_us):
            if isinstance(item, EventBatch):
                end_us = min(item.t_us, player.last_us)  # the last period is cut short
                yield from packetizer.cut(EventBatch(item.events, end_us, item.after_gap))
            else:
                yield item
