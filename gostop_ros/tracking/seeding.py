"""Start tracks in a past frame, and bring them up to the present."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from gostop_ros.errors import GostopError
from gostop_ros.settings import MAX_TRACKS, TrackingSettings
from gostop_ros.streams.data import Array, Frame
from gostop_ros.streams.track_files import ROW
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.buffers import PATCH_RADIUS_PX
from gostop_ros.tracking.detection import Detector, can_be_followed
from gostop_ros.tracking.frames import MEMORY_US, NEVER_US, FrameStore, shows
from gostop_ros.tracking.history import LONG_AGO_US
from gostop_ros.tracking.stepping import Lane, Stepper
from gostop_ros.tracking.tracks import Loss, State, as_rows, fresh_tracks, positions

_DETECTION_INTERVAL_US = 100_000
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
        stepper: Stepper,
        lane: Lane,
        settings: TrackingSettings,
        on_refusal: RefusalSink | None,
    ) -> None:
        self.settings = settings
        self.frames = FrameStore(round(settings.frame_delay_ms * 1000))
        self.events_from_us = LONG_AGO_US  # no track can catch up across a gap before this
        self._stepper, self._lane, self._on_refusal = stepper, lane, on_refusal
        self._detector = Detector(stepper.size, settings.detect_region, settings.detect_mask)
        self._waiting: list[Seed] = []  # in time order
        self._next_id = 0
        self._next_detection_us = LONG_AGO_US if settings.detect else NEVER_US

    @property
    def next_due_us(self) -> int:
        """When there is next something to start."""
        seed_due_us = self._due_us(self._waiting[0]) if self._waiting else NEVER_US
        return min(self.frames.next_due_us, seed_due_us)

    def add_point(self, x: float, y: float, t_us: int, track_id: int | None = None) -> int:
        """Track the point that is at (x, y) at `t_us`, which may be yet to come; return its id."""
        self._check_inside(x, y)
        seed = Seed(self._next_id if track_id is None else track_id, t_us, x, y)
        self._next_id = max(self._next_id, seed.id + 1)
        self._waiting = sorted([*self._waiting, seed], key=lambda seed: seed.t_us)
        return seed.id

    def add_point_now(self, x: float, y: float, t_us: int | None = None) -> int:
        """Like `add_point`, for a point in a frame that has come (by default, the newest).

        Whatever would keep it from starting is raised at once.
        """
        self._check_inside(x, y)
        self._check_room(len(self._waiting) + 1)
        if not self.frames.newest:
            raise GostopError("no frame has come yet")
        t_us = self.frames.newest.t_us if t_us is None else t_us
        if not -MEMORY_US <= t_us - self._lane.now_us <= _FRAME_WAIT_US:
            raise GostopError(f"its image is not one of the last {MEMORY_US / 1e6:g} s")
        frame = self._frame_for(t_us, waiting_too=True)
        if not can_be_followed(frame.image, x, y):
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
        self._start_points(lambda seed: self._due_us(seed) <= due_us, until_us)
        for frame in frames:
            if frame.t_us >= self._next_detection_us and self._serial_at(frame) is not None:
                self._detect(frame, until_us)

    def start_remaining(self, end_us: int) -> None:
        """The stream has ended: wait for no more frames."""
        self.frames.take_due(end_us + self.frames.delay_us)
        self._start_points(lambda _: True, end_us)

    def _due_us(self, seed: Seed) -> int:
        wait_us = 0 if self.frames.reach(seed.t_us) else self.frames.delay_us + _FRAME_WAIT_US
        return seed.t_us + wait_us

    def _start_points(self, is_due: Callable[[Seed], bool], until_us: int) -> None:
        due = list(itertools.takewhile(is_due, self._waiting))
        del self._waiting[: len(due)]
        for t_us, group in itertools.groupby(due, lambda seed: seed.t_us):
            seeds = list(group)
            self._emit(_rows(seeds))
            try:
                frame = self._frame_for(t_us)
                self._check_room(len(seeds))
            except GostopError as reason:
                self._refuse(seeds, str(reason))
                continue
            blank = [seed for seed in seeds if not can_be_followed(frame.image, seed.x, seed.y)]
            self._refuse(blank, _NO_TEXTURE)
            seeds = [seed for seed in seeds if seed not in blank]
            self.make_room(len(seeds))
            if seeds and len(in_frame := self._moved_to(frame, seeds)):
                lane = self._catch_up(in_frame, frame, until_us, chosen=True)
                self._join(lane, newer_than_us=t_us)

    def _moved_to(self, frame: Frame, seeds: list[Seed]) -> Array:
        """Where the seeds are in a frame, as `ROW`s. Those that cannot be placed are refused."""
        rows, t_us = _rows(seeds), seeds[0].t_us
        rows["t_us"] = frame.t_us
        placed = np.ones(len(seeds), bool)
        if shows(frame, t_us):
            return rows
        if frame.t_us < t_us:  # see how the same place moves from the frame to the seed's time
            trial = self._catch_up(rows, frame, t_us, chosen=False)
            self._stepper.finish(trial, t_us)
            tracks = self._stepper.table.tracks[self._free_slots(len(rows))]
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

    def _detect(self, frame: Frame, until_us: int) -> None:
        if self.settings.frames == "first":
            self._next_detection_us = NEVER_US
        if len(self._lane.slots) >= self.settings.max_tracks:
            return
        self._next_detection_us = max(self._next_detection_us, frame.t_us + _DETECTION_INTERVAL_US)
        taken_xy = self._stepper.table.positions_at(self._lane.slots, frame.t_us)
        corners = self._detector.corners(frame.image, taken_xy, self.settings.max_tracks)
        if len(corners) == 0:
            return
        rows = np.empty(len(corners), ROW)
        rows["id"], rows["t_us"] = self._next_id + np.arange(len(rows)), frame.t_us
        rows["x"], rows["y"] = corners.T
        self._next_id += len(rows)
        lane = self._catch_up(rows, frame, until_us, chosen=False)
        # A corner that fails at once is dropped before anyone hears of it.
        tracks = self._stepper.table.tracks[lane.slots]
        self._stepper.end(lane, lane.slots[tracks["state"] != State.TRACKING], Loss.POOR_FIT)
        self._emit(rows[np.isin(rows["id"], tracks["id"][tracks["state"] == State.TRACKING])])
        self._join(lane, newer_than_us=frame.t_us)

    def _catch_up(self, rows: Array, frame: Frame, until_us: int, chosen: bool) -> Lane:
        read = self._serial_at(frame)
        assert read is not None, "callers check that the frame's events are remembered"
        lane = Lane.starting_at(self._free_slots(len(rows)), read, frame.t_us)
        lane.on_lost = self._lane.on_lost if chosen else None
        self._stepper.start(rows, lane.slots, frame.image, chosen)
        lane.budget = self._lane.budget and Budget(self._lane.budget.cost)
        self._stepper.run(lane, until_us)
        if lane.budget and self._lane.budget:
            self._lane.budget.charge(lane.budget.spent_us)
        return lane

    def _join(self, lane: Lane, newer_than_us: int) -> None:
        """The steps of catching up give no rows, because they were made after their time."""
        tracks = self._stepper.table.tracks[lane.slots]
        moved = (tracks["state"] == State.TRACKING) & (tracks["measured_us"] > newer_than_us)
        self._emit(as_rows(tracks[moved], self._lane.now_us))
        self._lane.slots = np.concatenate([self._lane.slots, lane.slots])

    def _free_slots(self, count: int) -> Array:
        return np.setdiff1d(np.arange(MAX_TRACKS), self._lane.slots, assume_unique=True)[:count]

    def _serial_at(self, frame: Frame) -> int | None:
        if frame.t_us < self.events_from_us:
            return None
        return self._stepper.history.first_from(frame.t_us, self._lane.read)

    def _frame_for(self, t_us: int, waiting_too: bool = False) -> Frame:
        frame = self.frames.frame_for(t_us, waiting_too)
        if not frame or abs(frame.t_us - t_us) > _FRAME_WAIT_US:
            raise GostopError(f"there is no frame within {_FRAME_WAIT_US / 1e6:g} s of its time")
        if self._serial_at(frame) is None:
            raise GostopError("the events since its frame are not all at hand")
        return frame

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

    def _emit(self, rows: Array) -> None:
        if self._lane.on_rows:
            self._lane.on_rows(rows)
