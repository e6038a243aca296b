"""Start the points that users choose: in a frame if one shows them, and else from events."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ROW, Array, Frame
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.event_ring import LONG_AGO_US, NEVER_US
from gostop_ros.tracking.event_sums import activity
from gostop_ros.tracking.frames.store import (
    MEMORY_US,
    STAMP_TOLERANCE_US,
    FrameStore,
    exposure_covers,
)
from gostop_ros.tracking.seeding.corners import is_trackable
from gostop_ros.tracking.seeding.starter import Starter
from gostop_ros.tracking.tick import Cohort
from gostop_ros.tracking.track_table import never_started
from gostop_ros.tracking.tracks import Loss, State, make_rows, positions
from gostop_ros.tracking.windows import PATCH_PX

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
    """Holds chosen points until they can start, and keeps the tracks within `max_tracks`."""

    def __init__(
        self,
        starter: Starter,
        frames: FrameStore,
        settings: TrackingSettings,
        on_refusal: RefusalSink | None,
    ) -> None:
        self.max_tracks = settings.max_tracks
        self._frames = frames
        self._starter = starter
        self._backfill = starter.backfill
        self._stepper = starter.backfill.stepper
        self._cohort = starter.backfill.main
        self._on_refusal = on_refusal
        self._waiting: list[Seed] = []  # in time order
        self._on_trial: list[Seed] = []  # their places in an earlier frame are being found
        self._next_look_us = LONG_AGO_US  # at the points that wait for a frame

    @property
    def next_due_us(self) -> int:
        """When `start_due` next has work."""
        return self._due_us(self._waiting[0]) if self._waiting else NEVER_US

    @property
    def room(self) -> int:
        """How many more points can be chosen, after those that wait."""
        return self.max_tracks - self._chosen_count() - len(self._waiting)

    def add_point(self, x: float, y: float, t_us: int, track_id: int | None = None) -> int:
        """Queue the point that is at (x, y) at `t_us`, which may be yet to come; return its id."""
        self._check_inside(x, y)
        seed = Seed(self._starter.next_id if track_id is None else track_id, t_us, x, y)
        self._starter.next_id = max(self._starter.next_id, seed.id + 1)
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
        t_us = self.start_time(t_us)
        frame = self._frame_for(t_us, waiting_too=True)
        if frame and not is_trackable(frame.grey(), x, y):
            raise GostopError(_NO_TEXTURE)
        return self.add_point(x, y, t_us)

    def start_time(self, t_us: int | None) -> int:
        """Return the time at which something is chosen: by default, the newest frame's, or now.

        Raises:
            GostopError: Nothing can start at that time.
        """
        now_us = self._cohort.now_us
        if t_us is None:
            newest = self._frames.newest
            has_recent_frame = self._frame_for(now_us, waiting_too=True) is not None
            t_us = newest.t_us if newest and has_recent_frame else now_us
        if not -MEMORY_US <= t_us - now_us <= _FRAME_WAIT_US:
            raise GostopError(f"its image is not one of the last {MEMORY_US / 1e6:g} s")
        self._check_events_since(t_us)
        self._frames.check_points_hold()
        return t_us

    def frame_at(self, t_us: int) -> Frame | None:
        """Return the frame whose exposure covers a time, if points can start in it."""
        frame = self._frame_for(t_us, waiting_too=True)
        return frame if frame and exposure_covers(frame, t_us) else None

    def start_points(self, xy: Array, t_us: int, frame: Frame | None) -> Array:
        """Start as many of (n, 2) points as there is room for, at once. Return their ids."""
        can_start = self._backfill.can_start_at(t_us) and not self._frames.displacement
        xy = xy[: max(self.room, 0) if can_start else 0]
        ids = self._starter.next_id + np.arange(len(xy))
        if len(ids):
            self._starter.next_id += len(ids)
            rows = make_rows(ids, t_us, xy)
            self._backfill.keep_best(self.max_tracks - len(ids))
            self._cohort.emit(rows)
            self._starter.start_chosen(rows, frame)
        return ids

    def cancel(self, loss: Loss, track_id: int | None = None) -> bool:
        """End one waiting point, or all of them; return whether there was any."""
        cancelled = [seed for seed in self._on_trial + self._waiting if track_id in (None, seed.id)]
        self._waiting = [seed for seed in self._waiting if seed not in cancelled]
        self._on_trial = [seed for seed in self._on_trial if seed not in cancelled]
        self._report_lost(cancelled, loss)
        return bool(cancelled)

    def start_due(self, due_us: int) -> None:
        """Start the points that are due by a time."""
        if self.next_due_us <= due_us:
            self._start_waiting(self._take_due(due_us))

    def start_remaining(self) -> None:
        """Start all waiting points, because the stream has ended and no more frames will come."""
        self._start_waiting(self._waiting)
        self._waiting = []

    def _due_us(self, seed: Seed) -> int:
        """Return when to look next at whether a chosen point can start."""
        if not self._frames.is_used or self._frames.has_reached(seed.t_us):
            return seed.t_us
        return max(seed.t_us + self._frames.delay_us + STAMP_TOLERANCE_US, self._next_look_us)

    def _take_due(self, due_us: int) -> list[Seed]:
        """Take the points that are due off the queue, but for those that a frame may yet serve."""
        due = list(itertools.takewhile(lambda seed: self._due_us(seed) <= due_us, self._waiting))
        del self._waiting[: len(due)]
        starting: list[Seed] = []
        staying: list[Seed] = []
        for _, group in itertools.groupby(due, lambda seed: seed.t_us):
            seeds = list(group)
            waits = self._can_wait(seeds, due_us - self._frames.delay_us)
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
            not self._frames.is_used
            or self._frames.has_reached(t_us)
            or self._frame_for(t_us)
            or next_frame_us - t_us >= _FRAME_WAIT_US
            or not self._frames.may_come(t_us)
        ):
            return np.zeros(len(seeds), bool)
        return self._stayed_still(positions(_as_rows(seeds)), t_us, next_frame_us)

    def _start_waiting(self, due: list[Seed]) -> None:
        for _, group in itertools.groupby(due, lambda seed: seed.t_us):
            seeds = list(group)
            self._cohort.emit(_as_rows(seeds))
            self._start_chosen(seeds)

    def _start_chosen(self, seeds: list[Seed]) -> None:
        """Start chosen points of one time, or refuse them."""
        t_us = seeds[0].t_us
        frame = self._frame_for(t_us)
        if frame:
            grey = frame.grey()
            blank = [seed for seed in seeds if not is_trackable(grey, seed.x, seed.y)]
            self._refuse(blank, _NO_TEXTURE)
            seeds = [seed for seed in seeds if seed not in blank]
        if not (seeds and self._admit(seeds)):
            return
        rows = _as_rows(seeds)
        if frame is None:
            self._starter.start_chosen(rows, None)
        elif exposure_covers(frame, t_us):
            self._start_in_frame(rows, rows, frame)
        elif frame.t_us > t_us:
            is_still = self._stayed_still(positions(rows), t_us, frame.t_us)
            self._start_in_frame(rows, rows[is_still], frame)
        else:
            # Track the same pixels from the frame to the points' time, to undo that motion.
            rows["t_us"] = frame.t_us
            self._on_trial += seeds
            slots = self._backfill.free_slots(len(rows))
            after_trial = partial(self._start_after_trial, seeds, frame)
            self._backfill.start(slots, rows, frame, False, after_trial, end_us=t_us)

    def _admit(self, seeds: list[Seed]) -> bool:
        """Free slots for points of one time, or refuse them. Return whether they can start."""
        try:
            self._frames.check_points_hold()
            self._check_events_since(seeds[0].t_us)
            self._check_room(len(seeds))
        except GostopError as reason:
            self._refuse(seeds, str(reason))
            return False
        self._backfill.keep_best(self.max_tracks - len(seeds))
        return True

    def _start_after_trial(self, seeds: list[Seed], frame: Frame, trial: Cohort) -> None:
        t_us = seeds[0].t_us
        self._stepper.stop_all(trial, t_us)
        tracks = self._stepper.table.tracks.take(trial.slots)
        self._stepper.end(trial, trial.slots, Loss.REMOVED)
        seeds = [seed for seed in seeds if seed in self._on_trial]
        self._on_trial = [seed for seed in self._on_trial if seed not in seeds]
        if not (seeds and self._admit(seeds)):
            return
        rows = _as_rows(seeds)
        tracks = tracks[(tracks["state"] == State.TRACKING) & self._can_start_in(frame)]
        _, known, tried = np.intersect1d(rows["id"], tracks["id"], return_indices=True)
        in_frame = rows[known]
        for axis in "xy":
            in_frame[axis] -= tracks[axis][tried] - in_frame[axis]
        self._start_in_frame(rows, in_frame, frame)

    def _start_in_frame(self, rows: Array, in_frame: Array, frame: Frame) -> None:
        """Start `ROW`s in a frame if `in_frame` has their places there, and else from events."""
        from_events = rows[~np.isin(rows["id"], in_frame["id"])]
        if len(in_frame):
            in_frame["t_us"] = frame.t_us
            self._starter.start_chosen(in_frame, frame)
        if len(from_events):
            self._starter.start_chosen(from_events, None)

    def _stayed_still(self, points_xy: Array, start_us: int, end_us: int) -> Array:
        """Return a mask of the points whose patches had next to no events in a span of time."""
        counts = activity(self._stepper.ring, self._cohort.read, start_us, end_us, cell_px=1)
        sums = cv2.boxFilter(
            counts, -1, (PATCH_PX, PATCH_PX), normalize=False, borderType=cv2.BORDER_CONSTANT
        )
        last_pixel = np.array(self._stepper.size) - 1
        xs, ys = np.clip(np.rint(points_xy), 0, last_pixel).astype(int).T
        return np.asarray(sums[ys, xs] < _STILL_PATCH_EVENTS)

    def _frame_for(self, t_us: int, waiting_too: bool = False) -> Frame | None:
        """Return the frame in which to start a point of this time, if one is near enough."""
        frame = self._frames.frame_for(t_us, waiting_too)
        is_near = frame and abs(frame.t_us - t_us) <= _FRAME_WAIT_US
        return frame if frame and is_near and self._can_start_in(frame) else None

    def _can_start_in(self, frame: Frame) -> bool:
        return self._frames.is_used and self._backfill.can_start_at(frame.t_us)

    def _check_events_since(self, t_us: int) -> None:
        if not self._backfill.can_start_at(t_us):
            raise GostopError("the events since its time are not all at hand")

    def _check_inside(self, x: float, y: float) -> None:
        width, height = self._stepper.size
        if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
            raise GostopError(f"({x:g}, {y:g}) is outside the {width} x {height} image")

    def _chosen_count(self) -> int:
        chosen = self._stepper.table.tracks["chosen"][self._backfill.all_slots()]
        return int(np.count_nonzero(chosen)) + len(self._on_trial)

    def _check_room(self, count: int) -> None:
        if self._chosen_count() + count > self.max_tracks:
            raise GostopError(f"chosen points would exceed max_tracks, {self.max_tracks}")

    def _refuse(self, seeds: list[Seed], reason: str) -> None:
        self._report_lost(seeds, Loss.NOT_STARTED)
        if self._on_refusal:
            for seed in seeds:
                self._on_refusal(seed, reason)

    def _report_lost(self, seeds: list[Seed], loss: Loss) -> None:
        if seeds and self._cohort.on_lost:
            self._cohort.on_lost(never_started(_as_rows(seeds), loss))
