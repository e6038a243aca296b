"""Put a sensor's streams on the host's clock, and cut its events into packets."""

import numpy as np

from gostop_ros.core.clock import steady_us
from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import (
    NO_EVENTS,
    Array,
    EventBatch,
    Frame,
    ImuBatch,
    StreamItem,
    joined,
)
from gostop_ros.streams.ordering import shifted, typical_us
from gostop_ros.streams.packets import Packet, Packetizer

_ENVELOPE_US = 1_000_000
_DEAD_BAND_US = 200  # so that a sensor on the host's own crystal gets one constant offset
_SLEW_LATER = 0.001  # ten times any crystal's error
_SLEW_EARLIER = 0.25  # stamps in the future are worse than late ones
_JUMP_US = 250_000


class HostClock:
    """The offset from sensor time to host time.

    Transport only ever adds delay, so the offset follows the smallest recent difference between
    the clocks. It is slewed, and never stepped: mapped time does not go back.
    """

    def __init__(self, sensor_us: int, host_us: int) -> None:
        self._offset_us = float(host_us - sensor_us)
        self._first_offset_us = self._target_us = self._least_us = host_us - sensor_us
        self._sensor_us, self._envelope_end_us = sensor_us, host_us + _ENVELOPE_US

    @property
    def offset_us(self) -> int:
        """What to add to a sensor time."""
        return round(self._offset_us)

    @property
    def drift_us(self) -> int:
        """How far the offset has moved since the start."""
        return self.offset_us - self._first_offset_us

    def observe(self, sensor_us: int, host_us: int) -> bool:
        """Take the newest sensor time and when it came. Return False if either clock jumped."""
        difference_us = host_us - sensor_us
        self._least_us = min(self._least_us, difference_us)
        self._target_us = min(self._target_us, difference_us)
        if host_us >= self._envelope_end_us:
            self._target_us, self._least_us = self._least_us, difference_us
            self._envelope_end_us = host_us + _ENVELOPE_US
        error_us, elapsed_us = self._target_us - self._offset_us, sensor_us - self._sensor_us
        if abs(error_us) > _JUMP_US or elapsed_us < -_JUMP_US:
            return False
        if elapsed_us > 0:
            self._sensor_us = sensor_us
            if abs(error_us) > _DEAD_BAND_US:
                self._offset_us += min(
                    max(error_us, -_SLEW_EARLIER * elapsed_us), _SLEW_LATER * elapsed_us
                )
        return True


class HostStamps:
    """Host time for the packets of any driver. One that stamps with its time base needs none."""

    def __init__(self) -> None:
        self.clock: HostClock | None = None
        self._host_minus_steady_us = 0
        self._last = (-1, 0)

    def observe(self, packet: Packet, host_us: int) -> None:
        """Take a packet, and the host time by which it had come (0 if there is none)."""
        if host_us in (0, packet.start_us):
            self.clock = None
            return
        end_us = min(packet.batch.t_us, 2 * typical_us(packet.batch) - packet.start_us)  # no stray
        if not (self.clock and self.clock.observe(end_us, host_us)):
            self.clock = HostClock(end_us, host_us)
        self._host_minus_steady_us = host_us - steady_us()

    def host_us(self, t_us: int) -> int:
        """A sensor time on the host's clock. It is never in the future, and never moves later."""
        if not self.clock:
            return t_us
        if t_us != self._last[0]:
            now_us = steady_us() + self._host_minus_steady_us
            self._last = (t_us, max(min(t_us + self.clock.offset_us, now_us), 0))
        return self._last[1]


@kernel
def _restamp(events: Array, offset_us: int, newest_us: int) -> int:
    """An event that comes after its time was closed is kept, and stamped a little late."""
    for event in events:
        newest_us = event.t_us = max(event.t_us + offset_us, newest_us)
    return newest_us


class Stamper:
    """Everything that happens to a source's items between reading and publishing."""

    def __init__(self) -> None:
        self.clock: HostClock | None = None
        self._cutter = Packetizer(0)
        _restamp(NO_EVENTS, 0, 0)  # compile before events flow

    def stamp(self, items: list[StreamItem], host_us: int) -> list[Frame | ImuBatch | Packet]:
        """Move one read's items to the host's clock. Its events become one packet, or a few."""
        batches = [item for item in items if isinstance(item, EventBatch)]
        if not batches:
            return []
        events = joined(batch.events for batch in batches)
        end_us = max(batch.t_us for batch in batches)
        newest_us = max(item.t_us for item in items if not isinstance(item, Frame))
        if not (self.clock and self.clock.observe(newest_us, host_us)):
            self.clock = HostClock(newest_us, host_us)
            # What came with a jump may be from either side of it.
            events = events[np.abs(events["t_us"] - newest_us) < _JUMP_US]
            self._cutter = Packetizer(
                int(events["t_us"].min(initial=end_us)) + self.clock.offset_us
            )
        elif any(batch.after_gap for batch in batches if len(batch.events)):
            self._cutter.skip(
                max(int(events["t_us"][0]) + self.clock.offset_us, self._cutter.sent_to_us)
            )
        offset_us, sent_to_us = self.clock.offset_us, self._cutter.sent_to_us
        others = [
            shifted(item, offset_us)
            for item in items  # a frame that was exposed before a reset lies far ahead
            if not isinstance(item, EventBatch) and item.t_us < newest_us + _JUMP_US
        ]
        end_us = max(_restamp(events, offset_us, sent_to_us), end_us + offset_us)
        return [*others, *self._cutter.cut(EventBatch(events, end_us))]
