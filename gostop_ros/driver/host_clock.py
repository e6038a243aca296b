"""Map a sensor's times to the host's clock."""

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
from gostop_ros.streams.monitor import CAMERA
from gostop_ros.streams.ordering import shifted
from gostop_ros.streams.outliers import typical_us
from gostop_ros.streams.packets import Packet, Packetizer

_WINDOW_US = 1_000_000  # over which the smallest difference between the clocks is taken
_DEAD_BAND_US = 200  # so that a sensor on the host's own crystal gets one constant offset
_MAX_SLEW_LATER = 0.001  # ten times any crystal's error
_MAX_SLEW_EARLIER = 0.25  # stamps in the future are worse than late ones
_JUMP_US = CAMERA.max_step_back_us


class HostClock:
    """Estimates the offset from sensor time to host time.

    Each observation gives host - sensor = offset + delay, and a delay is never negative. So the
    target is the smallest difference in the last full window and the present one. The offset is
    slewed towards it and never stepped, so mapped times never go back.
    """

    def __init__(self, sensor_us: int, host_us: int) -> None:
        difference_us = host_us - sensor_us
        self._first_offset_us = difference_us
        self._offset_us = float(difference_us)
        self._target_us = difference_us
        self._window_min_us = difference_us
        self._window_end_us = host_us + _WINDOW_US
        self._sensor_us = sensor_us

    @property
    def offset_us(self) -> int:
        """What to add to a sensor time."""
        return round(self._offset_us)

    @property
    def drift_us(self) -> int:
        """How far the offset has moved since the start."""
        return self.offset_us - self._first_offset_us

    def observe(self, sensor_us: int, host_us: int) -> bool:
        """Update from the newest sensor time and when it arrived.

        Returns:
            False if either clock has jumped. The estimate is then of no further use.
        """
        difference_us = host_us - sensor_us
        self._window_min_us = min(self._window_min_us, difference_us)
        self._target_us = min(self._target_us, difference_us)
        if host_us >= self._window_end_us:
            self._target_us = self._window_min_us
            self._window_min_us = difference_us
            self._window_end_us = host_us + _WINDOW_US

        error_us = self._target_us - self._offset_us
        elapsed_us = sensor_us - self._sensor_us
        if abs(error_us) > _JUMP_US or elapsed_us < -_JUMP_US:
            return False
        if elapsed_us > 0:
            self._sensor_us = sensor_us
            if abs(error_us) > _DEAD_BAND_US:
                slew_us = max(error_us, -_MAX_SLEW_EARLIER * elapsed_us)
                self._offset_us += min(slew_us, _MAX_SLEW_LATER * elapsed_us)
        return True


class TopicClock:
    """Maps the times in any driver's packets to the host's clock, for the tracker's stamps.

    Attributes:
        clock: The estimate of the offset, or None if the packets are on the host's clock already.
    """

    def __init__(self) -> None:
        self.clock: HostClock | None = None
        self._host_minus_steady_us = 0
        self._last_sensor_us = -1
        self._last_host_us = 0

    def observe(self, packet: Packet, host_us: int) -> None:
        """Update from a packet, and the host time by which it had arrived (0 if unknown)."""
        if host_us in (0, packet.start_us):  # our own driver stamps a packet with its start
            self.clock = None
            return
        # The last event may be an outlier, so also estimate the end from the start and the middle.
        end_us = min(packet.batch.t_us, 2 * typical_us(packet.batch) - packet.start_us)
        if not (self.clock and self.clock.observe(end_us, host_us)):
            self.clock = HostClock(end_us, host_us)
        self._host_minus_steady_us = host_us - steady_us()

    def host_us(self, t_us: int) -> int:
        """Return a sensor time on the host's clock. The result is never in the future."""
        if not self.clock:
            return t_us
        if t_us != self._last_sensor_us:  # while the sensor's time stands still, so must the stamp
            now_us = steady_us() + self._host_minus_steady_us
            self._last_sensor_us = t_us
            self._last_host_us = max(min(t_us + self.clock.offset_us, now_us), 0)
        return self._last_host_us


class Stamper:
    """Moves a source's items to the host's clock, and cuts their events into packets.

    If either clock jumps, it starts a new stream, whose sequence numbers begin again at 0.
    """

    def __init__(self) -> None:
        self.clock: HostClock | None = None
        self._packetizer = Packetizer(0)
        _shift_events(NO_EVENTS, 0, 0)  # compile before events flow

    def stamp(self, items: list[StreamItem], host_us: int) -> list[Frame | ImuBatch | Packet]:
        """Return one read's frames and IMU samples, then its packets. It was read at `host_us`."""
        batches = _joined_between_gaps([item for item in items if isinstance(item, EventBatch)])
        if not batches:
            return []
        newest_us = max(item.t_us for item in items if not isinstance(item, Frame))
        if not (self.clock and self.clock.observe(newest_us, host_us)):
            self.clock = HostClock(newest_us, host_us)
            # What was read with a jump may be from either side of it. Keep the newer side.
            last = batches[-1]
            events = last.events[np.abs(last.events["t_us"] - newest_us) < _JUMP_US]
            batches = [EventBatch(events, last.t_us)]
            start_us = int(events["t_us"].min(initial=last.t_us))
            self._packetizer = Packetizer(start_us + self.clock.offset_us)

        offset_us = self.clock.offset_us
        stamped: list[Frame | ImuBatch | Packet] = [
            shifted(item, offset_us)
            for item in items  # a frame that was exposed before a reset lies far ahead
            if not isinstance(item, EventBatch) and item.t_us < newest_us + _JUMP_US
        ]
        for batch in batches:
            last_event_us = _shift_events(batch.events, offset_us, self._packetizer.end_us)
            end_us = max(last_event_us, batch.t_us + offset_us)
            stamped += self._packetizer.cut(EventBatch(batch.events, end_us, batch.after_gap))
        return stamped


def _joined_between_gaps(batches: list[EventBatch]) -> list[EventBatch]:
    """Return copies of the batches, joined into one except where events were lost."""
    runs: list[list[EventBatch]] = []
    for batch in batches:
        if batch.after_gap or not runs:
            runs.append([])
        runs[-1].append(batch)
    return [
        EventBatch(
            joined(batch.events for batch in run),
            max(batch.t_us for batch in run),
            run[0].after_gap,
        )
        for run in runs
    ]


@kernel
def _shift_events(events: Array, offset_us: int, newest_us: int) -> int:
    """Add an offset to the events' times in place, and return the newest time.

    An event whose time has been published already is kept, and stamped a little late.
    """
    for event in events:
        newest_us = max(event.t_us + offset_us, newest_us)
        event.t_us = newest_us
    return newest_us
