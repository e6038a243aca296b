"""Work out from a camera's packets how far its time has got, and where events were lost.

dv-processing reports no loss. But a working camera's IMU speaks every millisecond, even in a
still scene, so a hole in the sensor's time means that data was dropped on the way.
"""

from gostop_ros.core.records import NO_EVENTS, EventBatch, ImuBatch, start_of

_IN_FLIGHT_US = 5000  # events this much older than an IMU sample may yet come
_LONGEST_HOLE_US = 10_000
_QUEUED_PACKETS = 256  # dv-processing keeps about this many of each stream, and drops the oldest


class Timeline:
    """Follows the sensor's time from one read to the next. It never reads the host's clock."""

    def __init__(self, packet_us: int) -> None:
        # One stream's packet may be read just before the other's is handed over.
        self._longest_hole_us = _LONGEST_HOLE_US + packet_us
        self._newest_us: int | None = None

    def extend(self, events: list[EventBatch], imu: list[ImuBatch]) -> list[EventBatch | ImuBatch]:
        """Return one read's items in time order, with an empty batch after each gap and at the end.

        The last one says how far the sensor has spoken. It is missing until it first has.
        """
        if len(events) >= _QUEUED_PACKETS:
            # The IMU's packets may have outlasted these, so there need be no hole.
            events = events[-_QUEUED_PACKETS:]
            events.insert(0, _gap_until(start_of(events[0])))
        items: list[EventBatch | ImuBatch] = [*events, *imu]
        items.sort(key=start_of)

        marked: list[EventBatch | ImuBatch] = []
        reached_us = self._newest_us
        for item in items:
            if reached_us is not None and start_of(item) > reached_us + self._longest_hole_us:
                marked.append(_gap_until(start_of(item)))
            marked.append(item)
            reached_us = item.t_us if reached_us is None else max(reached_us, item.t_us)

        # Not `reached_us`, which would stay ahead after a reset of the sensor's clock.
        self._newest_us = max((item.t_us for item in items), default=self._newest_us)
        if self._newest_us is not None:
            marked.append(EventBatch(NO_EVENTS, self._newest_us - _IN_FLIGHT_US))
        return marked


def _gap_until(t_us: int) -> EventBatch:
    return EventBatch(NO_EVENTS, t_us, after_gap=True)
