"""Track named objects, through an engine and through those that follow it."""

import dataclasses
import weakref

from numpy.typing import ArrayLike

from gostop_ros.core.errors import GostopError
from gostop_ros.objects.lens import Lens
from gostop_ros.objects.outlines import as_corners, as_size, check_name
from gostop_ros.objects.report import ObjectReport
from gostop_ros.objects.tracked_object import TrackedObject
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import State

_MOST_POINTS = 24  # for each object
_FEWEST_SLOTS = 8  # for each object
_SLOT_SHARE = 0.75  # the servo needs tracks on the background too, to confirm the arm's motion
SLOTS_PER_OBJECT = round(_MOST_POINTS / _SLOT_SHARE)  # with this many, it gets all its points


class ObjectTracker:
    """Keeps tracks on each object, and fits its outline and its pose to them.

    Call `update` at even steps of event time, of about 5 ms. The same stream and the same steps
    give the same reports. A call with another engine than the last carries the objects over to it.

    Args:
        calibration: The camera's, if it is known. Without one, no object has a pose.
    """

    def __init__(self, calibration: Calibration | None = None) -> None:
        self._lens = Lens(calibration)
        self._objects: dict[str, TrackedObject] = {}
        self._engine: weakref.ref[Engine] | None = None  # weak, as an engine holds 100 MB
        self._reports: list[ObjectReport] = []

    @property
    def names(self) -> list[str]:
        """The objects' names, in the order of their adding."""
        return list(self._objects)

    @property
    def fewest_tracks(self) -> int:
        """How many tracks the objects need between them."""
        return _FEWEST_SLOTS * len(self._objects)

    @property
    def reports(self) -> list[ObjectReport]:
        """What the last `update` or `interrupt` returned, less the objects removed since."""
        return self._reports

    @property
    def calibration(self) -> Calibration | None:
        """The camera's calibration. It may be set at any time."""
        return self._lens.calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        if calibration != self.calibration:
            self._lens = Lens(calibration)
            for tracked in self._objects.values():
                tracked.set_lens(self._lens)

    def add(
        self,
        engine: Engine,
        name: str,
        corners: ArrayLike,
        size_m: ArrayLike | None = None,
        t_us: int | None = None,
    ) -> None:
        """Start to track an object. One that has the same name is replaced.

        Args:
            engine: The running engine.
            name: Letters, digits and underscores.
            corners: A box x, y, width, height, or four corners, clockwise, in raw pixels.
            size_m: The width and height of the rectangle whose corners those are.
            t_us: The time at which it was there. By default the newest frame's, or else now.

        Raises:
            GostopError: The object cannot be started. Nothing has changed.
        """
        check_name(name)
        outline = as_corners(corners, engine.size)
        t_us = engine.start_time(t_us)
        added = TrackedObject(name, outline, as_size(size_m), t_us, self._lens, engine.size)
        self._use(engine)
        count = len({*self._objects, name})
        if self._slots(engine) < _FEWEST_SLOTS * count:
            raise GostopError(
                f"each object needs {_FEWEST_SLOTS} tracks, but only {self._slots(engine)} are left"
                f" for {count}: raise max_tracks"
            )
        self.remove(name)
        self._objects[name] = added

    def remove(self, name: str) -> bool:
        """Forget an object, and end its tracks. Return whether there was one of that name."""
        removed = self._objects.pop(name, None)
        engine = self._engine and self._engine()
        if removed and engine:
            engine.remove_all(removed.points["id"])
        self._reports = [report for report in self._reports if report.name != name]
        return removed is not None

    def update(self, engine: Engine) -> list[ObjectReport]:
        """Bring the objects up to the engine's time, and return a report of each."""
        self._use(engine)
        if self._objects:
            tracks = engine.present_tracks()
            quota = self._quota(engine)
            for tracked in self._objects.values():
                others = [report for report in self._reports if report.name != tracked.name]
                tracked.update(engine, tracks, quota, others)
        self._reports = [tracked.report(engine.now_us) for tracked in self._objects.values()]
        return self._reports

    def interrupt(self, state: State = State.COASTING) -> list[ObjectReport]:
        """Return the last reports with no better state than `state`, for a stream that stopped."""
        self._reports = [
            dataclasses.replace(report, state=max(report.state, state)) for report in self._reports
        ]
        return self._reports

    def _use(self, engine: Engine) -> None:
        if not self._engine or self._engine() is not engine:
            self._engine = weakref.ref(engine)
            for tracked in self._objects.values():
                tracked.start_epoch(engine.now_us)

    def _quota(self, engine: Engine) -> int:
        """Return how many tracks each object may have."""
        slots = self._slots(engine) // len(self._objects)
        return min(max(int(_SLOT_SHARE * slots), _FEWEST_SLOTS), slots, _MOST_POINTS)

    def _slots(self, engine: Engine) -> int:
        """Return how many tracks the objects may have between them."""
        return engine.room + sum(len(tracked.points) for tracked in self._objects.values())
