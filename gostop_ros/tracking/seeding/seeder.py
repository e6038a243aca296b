"""Start chosen and detected tracks, from frames or from events alone."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ROW, Array, Frame
from gostop_ros.settings import MAX_TRACKS, TrackingSettings
from gostop_ros.tracking.backfill import Backfill
from gostop_ros.tracking.event_ring import LONG_AGO_US, NEVER_US
from gostop_ros.tracking.frames.corrector import FrameCorrector
from gostop_ros.tracking.frames.relocalizer import FrameRelocalizer
from gostop_ros.tracking.frames.store import (
    MEMORY_US,
    STAMP_TOLERANCE_US,
    FrameStore,
    exposure_covers,
)
from gostop_ros.tracking.seeding.corners import is_trackable, patch_counts
from gostop_ros.tracking.seeding.scheduler import DetectionScheduler
from gostop_ros.tracking.tick import Cohort
from gostop_ros.tracking.track_table import never_started
from gostop_ros.tracking.trackers import FrameReader
from gostop_ros.tracking.tracks import Loss, State, make_rows, positions

_FRAME_WAIT_US = 500_000  # the furthest that a chosen point may be from its frame
_LOOK_INTERVAL_US = 10_000  # between looks at whether a waiting point has moved
_STILL_PATCH_EVENTS = 40  # a patch with fewer has not moved
_NO_TEXTURE = "there is no corner or texture around it"


@dataclass(frozen=True)
class Seed:
    """A chosen point, at a time on the stream's clock."""

    id: int
    t_us: int
    x: float
    y: float


RefusalSink = Callable[[Seed, str], object]  # gets a point that could not be started, and why


def _as_rows(seeds: Iterable[Seed]) -> Array:
    return np.array([dataclasses.astuple(seed) for seed in seeds], ROW)


class Seeder:
    """Adds chosen and detected tracks to the main cohort, and keeps it within `max_tracks`."""

    def __init__(
        self, backfill: Backfill, settings: TrackingSettings, on_refusal: RefusalSink | None
    ) -> None:
        self.settings = settings
        self.detection_limit = MAX_TRACKS  # detection stops at this many tracks, or `max_tracks`
        self.frames = FrameStore(round(settings.frame_delay_ms * 1000))
        self._backfill = backfill
        self._stepper = backfill.stepper
        self._cohort = backfill.main
        self._on_refusal = on_refusal
        self._scheduler = DetectionScheduler(self._stepper, self._cohort, settings)
        self._relocalizer = FrameRelocalizer(backfill) if settings.frames == "all" else None
        self._corrector = None
        if settings.frames == "all" and isinstance(self._stepper.tracker, FrameReader):
            self._corrector = FrameCorrector(self._stepper, self._cohort, self._stepper.tracker)
        self._waiting: list[Seed] = []  # in time order
        self._next_look_us = LONG_AGO_US  # at the points that wait for a frame
        self._next_id = 0

    @property
    def next_due_us(self) -> int:
        """When `start_due` next has work: a frame, a chosen point or a detection."""
        seed_due_us = self._due_us(self._waiting[0]) if self._waiting else NEVER_US
        return min(self.frames.next_due_us, seed_due_us, self._scheduler.events_due_us)

    def note_stream_start(self, t_us: int) -> None:
        """Note that the stream has begun by this time. Only the first call counts."""
        self._scheduler.note_stream_start(t_us)

    def add_point(self, x: float, y: float, t_us: int, track_id: int | None = None) -> int:
        """Queue the point that is at (x, y) at `t_us`, which may be yet to come; return its id."""
        self._check_inside(x, y)
        seed = Seed(self._next_id if track_id is None else track_id, t_us, x, y)
        self._next_id = max(self._next_id, seed.id + 1)
        self._waiting.append(seed)
        self._waiting.sort(key=lambda seed: seed.t_us)
        return seed.id

    def add_point_now(self, x: float, y: float, t_us: int | None = None) -> int:
        """Like `add_point`, for a time that has come: by default, the newest frame's, or now.

        Raises:
            GostopError: The point cannot be started.
        """
        self._check_inside(x, y)
        self._check_room(len(self._waiting) + 1)
        now_us = self._cohort.now_us
        if t_us is None:
            newest = self.frames.newest
            has_recent_frame = self._frame_for(now_us, waiting_too=True) is not None
            t_us = newest.t_us if newest and has_recent_frame else now_us
        if not -MEMORY_US <= t_us - now_us <= _FRAME_WAIT_US:
            raise GostopError(f"its image is not one of the last {MEMORY_US / 1e6:g} s")
        frame = self._frame_for(t_us, waiting_too=True)
        self._check_events_since(frame.t_us if frame else t_us)
        if frame and not is_trackable(frame.grey(), x, y):
            raise GostopError(_NO_TEXTURE)
        return self.add_point(x, y, t_us)

    def cancel(self, loss: Loss, track_id: int | None = None) -> bool:
        """End one waiting point, or all of them; return whether there was any."""
        cancelled = [seed for seed in self._waiting if track_id in (None, seed.id)]
        self._waiting = [seed for seed in self._waiting if seed not in cancelled]
        self._report_lost(cancelled, loss)
        return bool(cancelled)

    def make_room(self, count: int) -> None:
        """End tracks until `count` more fit: detected before chosen, and the youngest first."""
        slots = self._cohort.slots
        is_detected = ~self._stepper.table.tracks["chosen"][slots]
        best_first = slots[np.argsort(is_detected, kind="stable")]
        self._stepper.end(
            self._cohort, best_first[self.settings.max_tracks - count :], Loss.REMOVED
        )

    def start_due(self, due_us: int, until_us: int) -> None:
        """Start what is due by `due_us`, and run it up to `until_us`, where the main cohort is."""
        frames = self.frames.take_due(due_us)
        total = min(self.settings.max_tracks, self.detection_limit)
        self._start_waiting(self._take_due(due_us), until_us)
        if self.settings.frames != "none":
            for frame in frames:
                if self._corrector:
                    self._corrector.correct(frame)
                if self._relocalizer:
                    self._relocalizer.check_tracks(frame)
                if self._backfill.can_start_at(frame.t_us):
                    corners = self._scheduler.detect_in_frame(frame, total)
                    self._start_detected(corners, frame.t_us, frame, until_us)
        if self._scheduler.events_due_us <= due_us:
            corners, t_us = self._scheduler.detect_in_events(total)
            if self._backfill.can_start_at(t_us):
                self._start_detected(corners, t_us, None, until_us)

    def start_remaining(self, end_us: int) -> None:
        """Start all waiting points, because the stream has ended and no more frames will come."""
        self.frames.take_due(end_us + self.frames.delay_us)
        self._start_waiting(self._waiting, end_us)
        self._waiting = []

    def _due_us(self, seed: Seed) -> int:
        """Return when to look next at whether a chosen point can start."""
        if self.settings.frames == "none" or self.frames.has_reached(seed.t_us):
            return seed.t_us
        return max(seed.t_us + self.frames.delay_us + STAMP_TOLERANCE_US, self._next_look_us)

    def _take_due(self, due_us: int) -> list[Seed]:
        """Take the points that are due off the queue, but for those that a frame may yet serve."""
        due = list(itertools.takewhile(lambda seed: self._due_us(seed) <= due_us, self._waiting))
        del self._waiting[: len(due)]
        starting: list[Seed] = []
        staying: list[Seed] = []
        for _, group in itertools.groupby(due, lambda seed: seed.t_us):
            seeds = list(group)
            waits = self._can_wait(seeds, due_us - self.frames.delay_us)
            staying += itertools.compress(seeds, waits)
            starting += itertools.compress(seeds, ~waits)
        if staying:
            self._waiting[:0] = staying
            self._next_look_us = due_us + _LOOK_INTERVAL_US
        return starting

    def _can_wait(self, seeds: list[Seed], next_frame_us: int) -> Array:
        """Return a mask of the points of one time that a later frame would still show in place."""
        t_us = seeds[0].t_us
        if (
            self.settings.frames == "none"
            or self.frames.has_reached(t_us)
            or self._frame_for(t_us)
            or next_frame_us - t_us >= _FRAME_WAIT_US
            or not self._scheduler.frames_may_come(t_us)
        ):
            return np.zeros(len(seeds), bool)
        return self._stayed_still(positions(_as_rows(seeds)), t_us, next_frame_us)

    def _start_waiting(self, due: list[Seed], until_us: int) -> None:
        for _, seeds in itertools.groupby(due, lambda seed: seed.t_us):
            self._start_chosen(list(seeds), until_us)

    def _start_chosen(self, seeds: list[Seed], until_us: int) -> None:
        """Start chosen points of one time, or refuse them."""
        t_us = seeds[0].t_us
        self._cohort.emit(_as_rows(seeds))
        frame = self._frame_for(t_us)
        try:
            self._check_events_since(frame.t_us if frame else t_us)
            self._check_room(len(seeds))
        except GostopError as reason:
            self._refuse(seeds, str(reason))
            return
        if frame:
            blank = [seed for seed in seeds if not is_trackable(frame.grey(), seed.x, seed.y)]
            self._refuse(blank, _NO_TEXTURE)
            seeds = [seed for seed in seeds if seed not in blank]
        self.make_room(len(seeds))
        rows = _as_rows(seeds)
        in_frame = self._transfer_to_frame(rows, frame) if frame and seeds else rows[:0]
        from_events = rows[~np.isin(rows["id"], in_frame["id"])]
        for some, source in ((in_frame, frame), (from_events, None)):
            if len(some):
                cohort = self._start(some, source, until_us, chosen=True)
                self._backfill.merge(cohort, seeded_us=t_us)

    def _transfer_to_frame(self, seeds: Array, frame: Frame) -> Array:
        """Return where `ROW`s of one time are in a frame, for those of which that is known."""
        t_us = int(seeds["t_us"][0])
        rows = seeds.copy()
        rows["t_us"] = frame.t_us
        if exposure_covers(frame, t_us):
            return rows
        if frame.t_us < t_us:
            # Track the same pixels from the frame to the points' time, and undo that motion.
            trial = self._backfill.start(rows, frame, t_us, chosen=False)
            self._stepper.stop_all(trial, t_us)
            tracks = self._stepper.table.tracks[self._backfill.free_slots(len(rows))]
            self._stepper.end(trial, trial.slots, Loss.REMOVED)
            known = tracks["state"] == State.TRACKING
            for axis in "xy":
                rows[axis] -= tracks[axis] - rows[axis]
        else:
            known = self._stayed_still(positions(rows), t_us, frame.t_us)
        return np.asarray(rows[known])

    def _stayed_still(self, points_xy: Array, start_us: int, end_us: int) -> Array:
        """Return a mask of the points whose patches had next to no events in a span of time."""
        events = self._stepper.ring.between(start_us, end_us, self._cohort.read)
        return patch_counts(events, points_xy, self._stepper.size) < _STILL_PATCH_EVENTS

    def _start_detected(
        self, corners: Array, t_us: int, frame: Frame | None, until_us: int
    ) -> None:
        if len(corners) == 0:
            return
        rows = make_rows(self._next_id + np.arange(len(corners)), t_us, corners)
        self._next_id += len(rows)
        cohort = self._start(rows, frame, until_us, chosen=False)
        # A corner that fails while it catches up is dropped, and never reported.
        tracks = self._stepper.table.tracks[cohort.slots]
        failed = tracks["state"] != State.TRACKING
        self._stepper.end(cohort, cohort.slots[failed], Loss.POOR_FIT)
        self._cohort.emit(rows[np.isin(rows["id"], tracks["id"][~failed])])
        self._backfill.merge(cohort, seeded_us=t_us)

    def _start(self, rows: Array, frame: Frame | None, until_us: int, chosen: bool) -> Cohort:
        if self._relocalizer and frame is not None:
            self._relocalizer.add_references(
                self._backfill.free_slots(len(rows)), rows, frame.grey()
            )
        return self._backfill.start(rows, frame, until_us, chosen)

    def _frame_for(self, t_us: int, waiting_too: bool = False) -> Frame | None:
        """Return the frame in which to start a point of this time, if one is near enough."""
        if self.settings.frames == "none":
            return None
        frame = self.frames.frame_for(t_us, waiting_too)
        return frame if frame and abs(frame.t_us - t_us) <= _FRAME_WAIT_US else None

    def _check_events_since(self, t_us: int) -> None:
        if not self._backfill.can_start_at(t_us):
            raise GostopError("the events since its time are not all at hand")

    def _check_inside(self, x: float, y: float) -> None:
        width, height = self._stepper.size
        if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
            raise GostopError(f"({x:g}, {y:g}) is outside the {width} x {height} image")

    def _check_room(self, count: int) -> None:
        chosen = self._stepper.table.tracks["chosen"][self._cohort.slots].sum()
        if chosen + count > self.settings.max_tracks:
            raise GostopError(f"chosen points would exceed max_tracks, {self.settings.max_tracks}")

    def _refuse(self, seeds: list[Seed], reason: str) -> None:
        self._report_lost(seeds, Loss.NOT_STARTED)
        if self._on_refusal:
            for seed in seeds:
                self._on_refusal(seed, reason)

    def _report_lost(self, seeds: list[Seed], loss: Loss) -> None:
        if seeds and self._cohort.on_lost:
            self._cohort.on_lost(never_started(_as_rows(seeds), loss))
