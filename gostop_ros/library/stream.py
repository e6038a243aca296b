"""Track a stream, batch by batch."""

import bisect
import logging
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import (
    NO_EVENTS,
    Array,
    EventBatch,
    Frame,
    batch_of,
    check_sensor_size,
    start_of,
)
from gostop_ros.library.arguments import PathLike, point_table, seeds_of
from gostop_ros.library.keywords import checked, listing, naming_keywords
from gostop_ros.library.results import Records, RowCollector, as_records
from gostop_ros.objects.offline import REPORT_INTERVAL_US, check_pose_is_possible
from gostop_ros.objects.report import ObjectReport
from gostop_ros.objects.tracker import ObjectTracker
from gostop_ros.settings import InputSettings, TrackingSettings, parse_size
from gostop_ros.streams.calibration.intrinsics import read_calibration
from gostop_ros.streams.tables.batches import BatchReader
from gostop_ros.streams.tables.in_memory import HeldImages
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.offline import EngineRun, Watcher, add_seeds, make_room
from gostop_ros.tracking.tracks import positions

logger = logging.getLogger(__name__)

_PARAMETERS = TrackingSettings.declared() | {
    name: InputSettings.declared()[name] for name in ("time_unit", "calibration")
}
_MOST_EARLY_BATCHES = 50  # of images that come before any event


@listing(_PARAMETERS)
class Tracker:
    """Tracks features and objects in a stream. The tracks do not depend on how it is cut up.

        tracker = gostop_ros.Tracker((346, 260))
        for events in batches:
            rows = tracker.update(events)  # what is new
            tracks = tracker.tracks  # where every track is now
        rows = tracker.finish()

    Arrays and results are those of `gostop_ros.track`. The first events settle the unit of time and
    the order of a table's columns. Every time that is passed in is in that unit. A call that raises
    `GostopError` has changed nothing.

    Args:
        size: The sensor's width and height.
        points: Track these instead of detected corners, as in `gostop_ros.track`. N x 2 points are
            in the first image that comes by the first events, or else at the time of those.
        **parameters: Any of those listed below.
    """

    def __init__(
        self,
        size: tuple[int, int],
        *,
        points: ArrayLike | PathLike | None = None,
        **parameters: Any,
    ) -> None:
        given = checked(parameters, _PARAMETERS) | checked({"size": size}, InputSettings.declared())
        if not given.get("size"):
            raise GostopError("size must be the sensor's width and height")
        width, height = parse_size(given["size"])
        self._size = (width, height)
        check_sensor_size(width, height)
        self._points = points
        if points is not None:
            seeds = seeds_of(points, 0)
            self._check_inside(positions(seeds))
            make_room(seeds, "points", given)
            given["detect"] = False
        self._settings = TrackingSettings.picked_from(given)
        self._reader = BatchReader(InputSettings.picked_from(given))
        self._calibration = None
        if given.get("calibration"):
            self._calibration = read_calibration(
                Path(given["calibration"]).expanduser(), self._size
            )
        self._rows = RowCollector(self._calibration)
        self._objects = ObjectTracker(self._calibration)
        self._run = EngineRun(
            self._size, self._settings, self._rows.add, self._rows.refuse, gives_states=True
        )
        self._has_begun = False
        self._early_images: deque[HeldImages] = deque(maxlen=_MOST_EARLY_BATCHES)
        self._watches_objects = False
        self._has_warned_of: set[str] = set()
        self._is_finished = False

    @property
    def t_us(self) -> int | None:
        """The time at which `tracks` hold, in microseconds. It is None before the first events."""
        return self._run.engine.now_us if self._has_begun else None

    @property
    def tracks(self) -> Records:
        """The living tracks at `t_us`, as a node would publish them.

        The fields include `id`, `state`, `x`, `y`, `vx_px_s`, `vy_px_s`, `sigma_px` and `chosen`.
        """
        return as_records(self._run.engine.present_tracks(), self._calibration)

    @property
    def objects(self) -> dict[str, ObjectReport]:
        """The objects by name, each as of the last multiple of 5 ms."""
        return {report.name: report for report in self._objects.reports}

    @naming_keywords()
    def update(
        self,
        events: ArrayLike | Mapping[str, Any] | None = None,
        *,
        images: ArrayLike | Sequence[ArrayLike] | None = None,
        image_times: ArrayLike | None = None,
        exposures: ArrayLike | None = None,
        until: float | None = None,
        after_gap: bool = False,
    ) -> Records:
        """Take the next events, images or both, and return the new rows.

        Args:
            events: The events since the last call.
            images: One image or several. Each must come before the events of `frame_delay_ms`
                after its time, or it is dropped.
            image_times: The middle of each one's exposure.
            exposures: How long each was exposed.
            until: All events before this time have now come. It moves time on in a still scene.
            after_gap: Events were lost just before these. Tracks coast over 10 ms, or else end.
        """
        self._check_is_open()
        held_images = HeldImages(images, image_times, exposures)
        reader = self._reader.copy()
        batch = reader.read(events, until)
        if not batch:
            self._early_images.extend([held_images] if held_images.size else [])
            return self._rows.take()
        frames = reader.frames([*self._early_images, held_images], batch)
        run = self._run
        if not self._has_begun:
            self._start(batch, frames)
        self._reader = reader
        self._early_images.clear()
        if after_gap:
            run.add(EventBatch(NO_EVENTS, start_of(batch), after_gap=True))
        # Each frame follows the events before it, so that a long batch does not pile frames up.
        remaining = batch.events
        for frame in frames:
            count = bisect.bisect_left(remaining["t_us"], frame.t_us)
            if count:
                run.add(batch_of(remaining[:count]))
            run.add(frame)
            remaining = remaining[count:]
        run.add(EventBatch(remaining, batch.t_us))
        self._warn_of_refused_input(run.engine)
        return self._rows.take()

    def finish(self) -> Records:
        """End the stream. Return the remaining rows, with a last one for each living track."""
        self._check_is_open()
        self._is_finished = True
        if self._has_begun:
            self._run.finish(self._run.engine.received_us)
        return self._rows.take()

    def add_points(self, points: ArrayLike, time: float | None = None) -> Array:
        """Track N x 2 more points, and return their ids.

        They are where they were at `time`, in the last 2 s: by default in the newest image, or else
        now. They take the slots of detected tracks if need be.
        """
        engine = self._started_run().engine
        xy = point_table(points)
        if xy.shape[1] != 2:
            raise GostopError(f"points must be N x 2 numbers of x and y, not {xy.shape}")
        if len(xy) > engine.room:
            raise GostopError(
                f"max_tracks is {self._settings.max_tracks}, which leaves room for {engine.room}"
                f" more chosen points, not {len(xy)}"
            )
        self._check_inside(xy)
        t_us = engine.start_time(self._reader.time_us(time))
        return np.array([engine.add_point(x, y, t_us) for x, y in xy.tolist()])

    def remove(self, ids: ArrayLike) -> None:
        """End the tracks that have these ids."""
        engine = self._started_run().engine
        for track_id in np.ravel(ids).tolist():
            engine.remove(track_id)

    def add_object(
        self,
        name: str,
        corners: ArrayLike,
        size_m: ArrayLike | None = None,
        time: float | None = None,
    ) -> None:
        """Track an object. It uses up to 24 of `max_tracks`, and replaces one of the same name.

        Args:
            name: Letters, digits and underscores.
            corners: A box x, y, width, height, or four corners, clockwise.
            size_m: The width and height of the rectangle that they outline, for a pose.
            time: When it was there, as for `add_points`.
        """
        run = self._started_run()
        check_pose_is_possible(size_m, self._calibration)
        self._objects.add(run.engine, name, corners, size_m, self._reader.time_us(time))
        if not self._watches_objects:
            self._watches_objects = True
            run.watch(Watcher(REPORT_INTERVAL_US, self._objects.update))

    def remove_object(self, name: str) -> bool:
        """Forget an object, and end its tracks. Return whether there was one of that name."""
        return self._objects.remove(name)

    def _start(self, batch: EventBatch, frames: list[Frame]) -> None:
        start_us = min([start_of(batch), *map(start_of, frames)])
        self._run.engine.advance(start_us)
        if self._points is not None:
            t_us = frames[0].t_us if frames else start_us
            add_seeds(self._run.engine, seeds_of(self._points, t_us))
        self._has_begun = True

    def _check_inside(self, xy: Array) -> None:
        is_inside = ((xy >= -0.5) & (xy <= np.subtract(self._size, 0.5))).all(axis=1)
        if not is_inside.all():
            x, y = xy[is_inside.argmin()]
            width, height = self._size
            raise GostopError(f"({x:g}, {y:g}) is outside the {width} x {height} image")

    def _check_is_open(self) -> None:
        if self._is_finished:
            raise GostopError("this Tracker has finished: make a new one")

    def _started_run(self) -> EngineRun:
        self._check_is_open()
        if not self._has_begun:
            raise GostopError("the stream has not begun: call update with its first events")
        return self._run

    def _warn_of_refused_input(self, engine: Engine) -> None:
        counters = engine.counters
        for count, warning in (
            (counters.refused_events, "events outside the sensor or out of time order are skipped"),
            (counters.late_frames, "images that come late are dropped: raise frame_delay_ms"),
        ):
            if count and warning not in self._has_warned_of:
                self._has_warned_of.add(warning)
                logger.warning(warning)
