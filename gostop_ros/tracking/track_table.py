"""The table of tracks, by slot, and what each verdict does to it."""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import ROW, Array
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.trackers import ESTIMATE
from gostop_ros.tracking.tracks import TRACK, Loss, State, fresh_tracks, positions
from gostop_ros.tracking.trails import TRAIL_LENGTH, TRAIL_POINT, positions_at
from gostop_ros.tracking.validation import neighbours, verdicts
from gostop_ros.tracking.windows import NO_DEADLINE_US, note_step, open_window

_EDGE_PX = 3.0
_LARGEST_AREA_CHANGE = 16
_DOUBTFUL_WEIGHT = 0.5
_ASTRAY_PX = 1.5
_MISPLACED_HEALTH = 0.5
_MISPLACED_VISIBILITY = 0.3

_GIVE_UP_US = 2_000_000
_GIVE_UP_ALONE_US = 400_000  # for a detected track that nothing carries: a new one serves better
_GLIMPSE_US = 100_000  # a return as brief as this may be a look-alike's, and buys no time
_CARRY_INTERVALS_US = (4000, 20_000)
_CARRY_STEP_PX = 1.5

# What a tracker's own standard deviation leaves out, measured on the simulator.
_SIGMA_FLOOR_PX = 0.15
_SIGMA_PER_ILL_HEALTH_PX = 1.0


@kernel
def _move(track: Record, estimate: Record, sigma_px: float, width: int, height: int) -> None:
    warp = estimate.warp
    area = warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0]
    # Written so that a NaN fails each test.
    if not (sigma_px < width and 1 / _LARGEST_AREA_CHANGE < area < _LARGEST_AREA_CHANGE):
        track.loss = Loss.POOR_FIT.value
    elif not (
        _EDGE_PX <= estimate.x <= width - 1 - _EDGE_PX
        and _EDGE_PX <= estimate.y <= height - 1 - _EDGE_PX
    ):
        track.loss = Loss.LEFT_IMAGE.value
    else:
        track.x, track.y, track.sigma_px = estimate.x, estimate.y, sigma_px
        track.vx_px_s, track.vy_px_s = estimate.vx_px_s, estimate.vy_px_s


@kernel
def _coast(track: Record, vague: bool, carried: bool, now_us: int) -> None:
    if vague or carried:
        track.known_us = now_us
    if vague and track.chosen:
        track.spared_us = now_us
    overdue = now_us - track.spared_us >= _GIVE_UP_US
    overdue |= not track.chosen and now_us - track.known_us >= _GIVE_UP_ALONE_US
    if overdue and track.state == State.COASTING.value:
        track.loss = Loss.POOR_FIT.value
    track.state = State.COASTING.value


@kernel
def _extend_trail(track: Record, trail: Array, warp: Array, weight: float, now_us: int) -> None:
    track.stops += 1
    point = trail[track.stops % TRAIL_LENGTH]
    point.t_us, point.x, point.y, point.weight = now_us, track.x, track.y, weight
    point.warp[:] = warp


@kernel
def _record(
    tracks: Array, trails: Array, companies: Array, all_slots: Array, slots: Array,
    estimates: Array, windows: Array, now_us: int, width: int, height: int,
    rows: Array, guesses: Array, misplaced: Array,
) -> tuple[int, int, bool]:  # fmt: skip
    row_count, misplaced_count, any_lost = 0, 0, False
    for index, slot in enumerate(slots):
        track, estimate, guess = tracks[slot], estimates[index], guesses[misplaced_count]
        x, y, track.window_us = track.x, track.y, now_us - windows[slot].start_us
        verdict, sound = verdicts.judge(
            slot, estimate, companies[slot], tracks, trails, all_slots, now_us, guess
        )
        trusted = verdict <= verdicts.VOUCHED
        carried = verdict >= verdicts.CARRIED and not estimate.blind
        if verdict == verdicts.MISPLACED:
            guess.health, guess.following = min(estimate.health, _MISPLACED_HEALTH), False
            guess.visibility = min(estimate.visibility, _MISPLACED_VISIBILITY)
            misplaced[misplaced_count] = slot
            misplaced_count += 1
        if carried:
            _move(track, guess, guess.sigma_px, width, height)
        else:
            doubt_px = _SIGMA_FLOOR_PX + _SIGMA_PER_ILL_HEALTH_PX * (1 - estimate.health)
            _move(track, estimate, math.hypot(estimate.sigma_px, doubt_px), width, height)
        if trusted:
            track.state, track.measured_us, track.known_us = State.TRACKING.value, now_us, now_us
            if now_us - track.broken_us >= _GLIMPSE_US:
                track.spared_us = now_us
        else:
            waiting = estimate.blind and estimate.following
            _coast(track, verdict == verdicts.VAGUE or waiting, carried, now_us)
        weight = 1.0 if sound else _DOUBTFUL_WEIGHT * trusted
        _extend_trail(track, trails[slot], (guess if carried else estimate).warp, weight, now_us)
        note_step(windows[slot], track, math.hypot(track.x - x, track.y - y), estimate.health)
        open_window(windows[slot], track, now_us)
        if (
            carried or verdict == verdicts.VOUCHED
        ):  # it may make no events, or be under a blank cover
            interval_us = 1e6 * _CARRY_STEP_PX / (math.hypot(guess.vx_px_s, guess.vy_px_s) + 1)
            shortest_us, longest_us = _CARRY_INTERVALS_US
            windows[slot].deadline_us = now_us + min(max(interval_us, shortest_us), longest_us)
        any_lost |= track.loss != Loss.NOT_LOST.value
        if not track.loss and track.known_us == now_us:
            row = rows[row_count]
            row.id, row.t_us, row.x, row.y = track.id, now_us, track.x, track.y
            row_count += 1
    return row_count, misplaced_count, any_lost


class TrackTable:
    """`tracks[slot]` is a `TRACK`, and `trails[slot]` its trail."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        self.tracks = np.zeros(MAX_TRACKS, TRACK)
        self.trails = np.zeros((MAX_TRACKS, TRAIL_LENGTH), TRAIL_POINT)
        self._companies = np.zeros(MAX_TRACKS, neighbours.COMPANY)
        self._guesses = np.zeros(MAX_TRACKS + 1, ESTIMATE)
        self._misplaced = np.empty(MAX_TRACKS, np.int64)

    def start(self, slots: Array, seeds: Array, chosen: bool, blind: bool) -> None:
        """Put new tracks in the slots; `seeds` are `ROW`s."""
        self.tracks[slots] = fresh_tracks(seeds, chosen)
        self.tracks["state"][slots] = State.COASTING if blind else State.TRACKING
        self._companies["t_us"][slots] = NO_DEADLINE_US
        points = np.zeros(len(slots), TRAIL_POINT)
        points["t_us"], points["x"], points["y"] = seeds["t_us"], seeds["x"], seeds["y"]
        points["warp"], points["weight"] = np.eye(2), 1
        self.trails[slots] = points[:, None]

    def rewind(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Put tracks back at a past time, at which they are known to have been at `estimates`."""
        astray = slots[
            np.hypot(*(self.positions_at(slots, t_us) - positions(estimates)).T) > _ASTRAY_PX
        ]
        # The others keep their anchors, at which more of their neighbours were in view.
        self.tracks["anchor_us"][astray], self.tracks["broken_us"][astray] = t_us, t_us - 1
        for field in ("x", "y", "vx_px_s", "vy_px_s", "sigma_px"):
            self.tracks[field][slots] = estimates[field]
        for field in ("measured_us", "known_us", "spared_us", "candidate_us"):
            self.tracks[field][slots] = t_us
        for slot, estimate in zip(slots, estimates, strict=True):
            trail = self.trails[slot]
            replaced = trail["t_us"] >= min(t_us, trail["t_us"].max())
            trail[replaced] = (t_us, estimate["x"], estimate["y"], estimate["warp"], 1)

    def record(
        self, all_slots: Array, slots: Array, estimates: Array, windows: Array, now_us: int
    ) -> tuple[Array, tuple[Array, Array], bool]:
        """Take a step's estimates, and open the slots' next windows.

        Return the `ROW`s; the slots whose tracker has lost its place, with where their neighbours
        put them; and whether a track ended.
        """
        rows = np.empty(len(slots), ROW)
        row_count, count, any_lost = _record(
            self.tracks, self.trails, self._companies, all_slots, slots, estimates, windows,
            now_us, *self._size, rows, self._guesses, self._misplaced,
        )  # fmt: skip
        return rows[:row_count], (self._misplaced[:count], self._guesses[:count]), any_lost

    def positions_at(self, slots: Array, t_us: int) -> Array:
        """Where the tracks were at a recent time."""
        return positions_at(self.tracks, self.trails, slots, t_us)
