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
from gostop_ros.tracking.frames.relocalizer import FrameRelocalizer
from gostop_ros.tracking.frames.store import MEMORY_US, NEVER_US, FrameStore, shows
from gostop_ros.tracking.seeding.corners import can_be_followed
from gostop_ros.tracking.seeding.scheduler import DetectionScheduler
from gostop_ros.tracking.tick import TrackBatch
from gostop_ros.tracking.tracks import Loss, State, fresh_tracks, positions
from gostop_ros.tracking.windows import PATCH_RADIUS_PX

_FRAME_WAIT_US = 500_000  # how long a chosen point waits for a frame at or after its time
_STILL_PATCH_EVENTS = 40
_NO_TEXTURE = "there is no corner or texture around it"


@dataclass(frozen=True)
class Seed:
    """A chosen point, at a time on the stream's clock."""

    id: int
    t_us: int
    x: float
    y: float


RefusalSink = Callable[[Seed, str], object]


def _rows(seeds: Iterable[Seed]) -> Array:
    return np.array([dataclasses.astuple(seed) for seed in seeds], ROW)


class Seeder:
    """Adds chosen and detected tracks to a lane, and keeps their number within `max_tracks`."""

    def __init__(
        self,
        catching_up: Backfill,
        settings: TrackingSettings,
        on_refusal: RefusalSink | None,
    ) -> None:
        self.settings = settings
        self.most_detected = MAX_TRACKS  # detection stops at this many tracks, or at `max_tracks`
        self.frames = FrameStore(round(settings.frame_delay_ms * 1000))
        self._catching_up, self._on_refusal = catching_up, on_refusal
        self._stepper, self._lane = catching_up.stepper, catching_up.lane
        self._finder = DetectionScheduler(self._stepper, self._lane, settings)
        self._help = FrameRelocalizer(catching_up) if settings.frames == "all" else None
        self._waiting: list[Seed] = []  # in time order
        self._next_id = 0

    @property
    def next_due_us(self) -> int:
        """When there is next something to start."""
        seed_due_us = self._due_us(self._waiting[0]) if self._waiting else NEVER_US
        return min(self.frames.next_due_us, seed_due_us, self._finder.events_due_us)

    def note_start(self, t_us: int) -> None:
        """The stream has begun, by this time."""
        self._finder.note_start(t_us)

    def add_point(self, x: float, y: float, t_us: int, track_id: int | None = None) -> int:
        """Track the point that is at (x, y) at `t_us`, which may be yet to come; return its id."""
        self._check_inside(x, y)
        seed = Seed(self._next_id if track_id is None else track_id, t_us, x, y)
        self._next_id = max(self._next_id, seed.id + 1)
        self._waiting = sorted([*self._waiting, seed], key=lambda seed: seed.t_us)
        return seed.id

    def add_point_now(self, x: float, y: float, t_us: int | None = None) -> int:
        """Like `add_point`, for a time that has come: by default, the newest frame's, or now.

        Whatever would keep it from starting is raised at once.
        """
        self._check_inside(x, y)
        self._check_room(len(self._waiting) + 1)
        if t_us is None:
            shown = self._frame_for(self._lane.now_us, waiting_too=True) and self.frames.newest
            t_us = shown.t_us if shown else self._lane.now_us
        if not -MEMORY_US <= t_us - self._lane.now_us <= _FRAME_WAIT_US:
            raise GostopError(f"its image is not one of the last {MEMORY_US / 1e6:g} s")
        frame = self._frame_for(t_us, waiting_too=True)
        self._check_events(frame.t_us if frame else t_us)
        if frame and not can_be_followed(frame.image, x, y):
            raise GostopError(_NO_TEXTURE)
        return self.add_point(x, y, t_us)

    def cancel(self, loss: Loss, track_id: int | None = None) -> bool:
        """End one waiting point, or all of them; return whether there was any."""
        cancelled = [seed for seed in self._waiting if track_id in (None, seed.id)]
        self._waiting = [seed for seed in self._waiting if seed not in cancelled]
        self._announce(cancelled, loss)
        return bool(cancelled)

    def make_room(self, count: int) -> None:
        """End tracks until `count` more fit: detected before chosen, and the youngest first."""
        slots = self._lane.slots
        by_rank = slots[np.argsort(~self._stepper.table.tracks["chosen"][slots], kind="stable")]
        self._stepper.end(self._lane, by_rank[self.settings.max_tracks - count :], Loss.REMOVED)

    def start_due(self, due_us: int, until_us: int) -> None:
        """Start what is due by `due_us`, and run it up to `until_us`, where the lane stands."""
        frames = self.frames.take_due(due_us)
        total = min(self.settings.max_tracks, self.most_detected)
        self._start_points(lambda seed: self._due_us(seed) <= due_us, until_us)
        for frame in frames if self.settings.frames != "none" else ():
            if self._help:
                self._help.use(frame)
            if self._catching_up.can_start_at(frame.t_us):
                corners = self._finder.in_frame(frame, total)
                self._start_detected(corners, frame.t_us, frame.image, until_us)
        if self._finder.events_due_us <= due_us:
            corners, t_us = self._finder.in_events(total)
            if self._catching_up.can_start_at(t_us):
                self._start_detected(corners, t_us, None, until_us)

    def start_remaining(self, end_us: int) -> None:
        """The stream has ended: wait for no more frames."""
        self.frames.take_due(end_us + self.frames.delay_us)
        self._start_points(lambda _: True, end_us)

    def _due_us(self, seed: Seed) -> int:
        if self.settings.frames == "none" or self.frames.reach(seed.t_us):
            return seed.t_us
        frames_come = self._finder.frames_may_come(seed.t_us)
        return seed.t_us + self.frames.delay_us + _FRAME_WAIT_US * frames_come

    def _start_points(self, is_due: Callable[[Seed], bool], until_us: int) -> None:
        due = list(itertools.takewhile(is_due, self._waiting))
        del self._waiting[: len(due)]
        for t_us, group in itertools.groupby(due, lambda seed: seed.t_us):
            seeds = list(group)
            self._catching_up.emit(_rows(seeds))
            frame = self._frame_for(t_us)
            try:
                self._check_events(frame.t_us if frame else t_us)
                self._check_room(len(seeds))
            except GostopError as reason:
                self._refuse(seeds, str(reason))
                continue
            blank = [s for s in seeds if frame and not can_be_followed(frame.image, s.x, s.y)]
            self._refuse(blank, _NO_TEXTURE)
            seeds = [seed for seed in seeds if seed not in blank]
            self.make_room(len(seeds))
            rows = self._moved_to(frame, seeds) if frame and seeds else _rows(seeds)
            if len(rows):
                side = self._start(rows, frame.image if frame else None, until_us, chosen=True)
                self._catching_up.join(side, newer_than_us=t_us)

    def _moved_to(self, frame: Frame, seeds: list[Seed]) -> Array:
        """Where the seeds are in a frame, as `ROW`s. Those that cannot be placed are refused."""
        rows, t_us = _rows(seeds), seeds[0].t_us
        rows["t_us"] = frame.t_us
        placed = np.ones(len(seeds), bool)
        if shows(frame, t_us):
            return rows
        if frame.t_us < t_us:  # see how the same place moves from the frame to the seed's time
            trial = self._catching_up.start(rows, frame.image, t_us, chosen=False)
            self._stepper.finish(trial, t_us)
            tracks = self._stepper.table.tracks[self._catching_up.free_slots(len(rows))]
            self._stepper.end(trial, trial.slots, Loss.REMOVED)
            placed = tracks["state"] == State.TRACKING
            for axis in "xy":
                rows[axis] -= tracks[axis] - rows[axis]
        else:
            events = self._stepper.history.between(t_us, frame.t_us, self._lane.read)
            events_xy = positions(events[events["supported"] != 0])
            for index, xy in enumerate(positions(rows)):
                near = (np.abs(events_xy - xy) <= PATCH_RADIUS_PX).all(axis=1)
                placed[index] = near.sum() < _STILL_PATCH_EVENTS
        unplaced = list(itertools.compress(seeds, ~placed))
        self._refuse(unplaced, "it moved between its time and the nearest frame's")
        return rows[placed]

    def _start_detected(self, corners: Array, t_us: int, grey: Array | None, until_us: int) -> None:
        if len(corners) == 0:
            return
        rows = np.empty(len(corners), ROW)
        rows["id"], rows["t_us"] = self._next_id + np.arange(len(rows)), t_us
        rows["x"], rows["y"] = corners.T
        self._next_id += len(rows)
        side = self._start(rows, grey, until_us, chosen=False)
        # A corner that fails at once is dropped before anyone hears of it.
        tracks = self._stepper.table.tracks[side.slots]
        failed = tracks["state"] != State.TRACKING
        self._stepper.end(side, side.slots[failed], Loss.POOR_FIT)
        self._catching_up.emit(rows[np.isin(rows["id"], tracks["id"][~failed])])
        self._catching_up.join(side, newer_than_us=t_us)

    def _start(self, rows: Array, grey: Array | None, until_us: int, chosen: bool) -> TrackBatch:
        if self._help and grey is not None:
            self._help.remember(self._catching_up.free_slots(len(rows)), rows, grey)
        return self._catching_up.start(rows, grey, until_us, chosen)

    def _frame_for(self, t_us: int, waiting_too: bool = False) -> Frame | None:
        frame = self.frames.frame_for(t_us, waiting_too)
        near = frame and abs(frame.t_us - t_us) <= _FRAME_WAIT_US
        return frame if near and self.settings.frames != "none" else None

    def _check_events(self, t_us: int) -> None:
        if not self._catching_up.can_start_at(t_us):
            raise GostopError("the events since its time are not all at hand")

    def _check_inside(self, x: float, y: float) -> None:
        width, height = self._stepper.size
        if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
            raise GostopError(f"({x:g}, {y:g}) is outside the {width} x {height} image")

    def _check_room(self, count: int) -> None:
        chosen = self._stepper.table.tracks["chosen"][self._lane.slots].sum()
        if chosen + count > self.settings.max_tracks:
            raise GostopError(f"chosen points would exceed max_tracks, {self.settings.max_tracks}")

    def _refuse(self, seeds: list[Seed], reason: str) -> None:
        self._announce(seeds, Loss.NOT_STARTED)
        if self._on_refusal:
            for seed in seeds:
                self._on_refusal(seed, reason)

    def _announce(self, seeds: list[Seed], loss: Loss) -> None:
        if seeds and self._lane.on_lost:
            tracks = fresh_tracks(_rows(seeds), chosen=True)
            tracks["state"], tracks["loss"] = State.LOST, loss
            self._lane.on_lost(tracks)
