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
from gostop_ros.tracking.event_ring import NEVER_US
from gostop_ros.tracking.frames.relocalizer import FrameRelocalizer
from gostop_ros.tracking.frames.store import MEMORY_US, FrameStore, exposure_covers
from gostop_ros.tracking.seeding.corners import is_trackable
from gostop_ros.tracking.seeding.scheduler import DetectionScheduler
from gostop_ros.tracking.tick import Cohort
from gostop_ros.tracking.track_table import never_started
from gostop_ros.tracking.tracks import Loss, State, make_rows, positions
from gostop_ros.tracking.windows import PATCH_RADIUS_PX

_FRAME_WAIT_US = 500_000  # how long a chosen point waits for a frame at or after its time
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
        self._waiting: list[Seed] = []  # in time order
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
        if frame and not is_trackable(frame.image, x, y):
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
            self._cohort, best_first[self.settings.max_tracks - count :], Loss.EVICTED
        )

    def start_due(self, due_us: int, until_us: int) -> None:
        """Start what is due by `due_us`, and run it up to `until_us`, where the main cohort is."""
        frames = self.frames.take_due(due_us)
        total = min(self.settings.max_tracks, self.detection_limit)
        self._start_waiting(lambda seed: self._due_us(seed) <= due_us, until_us)
        if self.settings.frames != "none":
            for frame in frames:
                if self._relocalizer:
                    self._relocalizer.check_tracks(frame)
                if self._backfill.can_start_at(frame.t_us):
                    corners = self._scheduler.detect_in_frame(frame, total)
                    self._start_detected(corners, frame.t_us, frame.image, until_us)
        if self._scheduler.events_due_us <= due_us:
            corners, t_us = self._scheduler.detect_in_events(total)
            if self._backfill.can_start_at(t_us):
                self._start_detected(corners, t_us, None, until_us)

    def start_remaining(self, end_us: int) -> None:
        """Start all waiting points, because the stream has ended and no more frames will come."""
        self.frames.take_due(end_us + self.frames.delay_us)
        self._start_waiting(lambda _: True, end_us)

    def _due_us(self, seed: Seed) -> int:
        """Return when a chosen point stops waiting for a better frame."""
        if self.settings.frames == "none" or self.frames.has_reached(seed.t_us):
            return seed.t_us
        wait_us = _FRAME_WAIT_US if self._scheduler.frames_may_come(seed.t_us) else 0
        return seed.t_us + self.frames.delay_us + wait_us

    def _start_waiting(self, is_due: Callable[[Seed], bool], until_us: int) -> None:
        due = list(itertools.takewhile(is_due, self._waiting))
        del self._waiting[: len(due)]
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
            blank = [seed for seed in seeds if not is_trackable(frame.image, seed.x, seed.y)]
            self._refuse(blank, _NO_TEXTURE)
            seeds = [seed for seed in seeds if seed not in blank]
        self.make_room(len(seeds))
        rows = self._transfer_to_frame(seeds, frame) if frame and seeds else _as_rows(seeds)
        if len(rows):
            cohort = self._start(rows, frame.image if frame else None, until_us, chosen=True)
            self._backfill.merge(cohort, seeded_us=t_us)

    def _transfer_to_frame(self, seeds: list[Seed], frame: Frame) -> Array:
        """Return where points of one time are in a frame, as `ROW`s. Refuse any that is unknown."""
        t_us = seeds[0].t_us
        rows = _as_rows(seeds)
        rows["t_us"] = frame.t_us
        if exposure_covers(frame, t_us):
            return rows
        if frame.t_us < t_us:
            # Track the same pixels from the frame to the points' time, and undo that motion.
            trial = self._backfill.start(rows, frame.image, t_us, chosen=False)
            self._stepper.stop_all(trial, t_us)
            tracks = self._stepper.table.tracks[self._backfill.free_slots(len(rows))]
            self._stepper.end(trial, trial.slots, Loss.REMOVED)
            known = tracks["state"] == State.TRACKING
            for axis in "xy":
                rows[axis] -= tracks[axis] - rows[axis]
        else:
            known = self._stayed_still(positions(rows), t_us, frame.t_us)
        unknown = list(itertools.compress(seeds, ~known))
        self._refuse(unknown, "it moved between its time and the nearest frame's")
        return np.asarray(rows[known])

    def _stayed_still(self, points_xy: Array, start_us: int, end_us: int) -> Array:
        """Return a mask of the points whose patches had next to no events in a span of time."""
        events = self._stepper.ring.between(start_us, end_us, self._cohort.read)
        events_xy = positions(events[events["supported"] != 0])
        still = np.empty(len(points_xy), bool)
        for index, xy in enumerate(points_xy):
            in_patch = (np.abs(events_xy - xy) <= PATCH_RADIUS_PX).all(axis=1)
            still[index] = in_patch.sum() < _STILL_PATCH_EVENTS
        return still

    def _start_detected(self, corners: Array, t_us: int, grey: Array | None, until_us: int) -> None:
        if len(corners) == 0:
            return
        rows = make_rows(self._next_id + np.arange(len(corners)), t_us, corners)
        self._next_id += len(rows)
        cohort = self._start(rows, grey, until_us, chosen=False)
        # A corner that fails while it catches up is dropped, and never reported.
        tracks = self._stepper.table.tracks[cohort.slots]
        failed = tracks["state"] != State.TRACKING
        self._stepper.end(cohort, cohort.slots[failed], Loss.POOR_FIT)
        self._cohort.emit(rows[np.isin(rows["id"], tracks["id"][~failed])])
        self._backfill.merge(cohort, seeded_us=t_us)

    def _start(self, rows: Array, grey: Array | None, until_us: int, chosen: bool) -> Cohort:
        if self._relocalizer and grey is not None:
            self._relocalizer.add_references(self._backfill.free_slots(len(rows)), rows, grey)
        return self._backfill.start(rows, grey, until_us, chosen)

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
