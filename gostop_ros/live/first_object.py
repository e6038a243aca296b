"""The object that a node's parameters give, which is placed in the stream's first frame."""

from gostop_ros.core.errors import GostopError
from gostop_ros.objects.outlines import as_size, check_name, parse_numbers
from gostop_ros.objects.tracker import ObjectTracker
from gostop_ros.settings import TrackerNodeSettings
from gostop_ros.tracking.engine import Engine

_FRAME_WAIT_US = 300_000  # with no frame by then, the object is placed at the stream's start


class FirstObject:
    """Adds the object of the parameters `object` and `object_size`, once, if there is one."""

    def __init__(self, settings: TrackerNodeSettings) -> None:
        name, _, corners = settings.object.rpartition("=")
        self._name = name or "object0"
        self._corners = parse_numbers(corners)
        self._size_m = as_size(parse_numbers(settings.object_size) or None)
        self._is_waiting = bool(settings.object)
        self._first_frame_us: int | None = None
        check_name(self._name)
        if self._size_m and not settings.object:
            raise GostopError("object_size needs an object")

    def note_frame(self, t_us: int) -> None:
        """Note a frame's time. Only the first counts: frames overtake a backlog of events."""
        if self._first_frame_us is None:
            self._first_frame_us = t_us

    def add_when_due(self, objects: ObjectTracker, engine: Engine, start_us: int) -> None:
        """Add it, if an epoch that began at `start_us` has reached its first frame.

        Raises:
            GostopError: The outline is malformed or outside the image, or there is no room for it.
        """
        if not self._is_waiting:
            return
        t_us = start_us
        due_us = start_us + _FRAME_WAIT_US
        if self._first_frame_us is not None and self._first_frame_us <= due_us:
            t_us = max(self._first_frame_us, start_us)
            due_us = t_us
        if engine.now_us >= due_us:
            self._is_waiting = False
            objects.add(engine, self._name, self._corners, self._size_m, t_us)
