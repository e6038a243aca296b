"""The table of tracks, by slot. Only this module writes a track's `state` and `loss`.

    start --> TRACKING <--> COASTING
                  |            |
                  +--> LOST <--+

A track starts COASTING if it has no frame. After each step it is TRACKING if validation accepts
the measurement, and COASTING otherwise. It also coasts while its step is put off, and after a gap
in the events. It is LOST once it leaves the image, degenerates, coasts too long or is ended.
"""

import math
from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import ROW, Array
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import NEVER_US
from gostop_ros.tracking.trackers import ESTIMATE, SEED_SIGMA_PX, Template, at_rest
from gostop_ros.tracking.tracks import TRACK, Loss, State, positions
from gostop_ros.tracking.trails import TRAIL_LENGTH, TRAIL_POINT, positions_at, write_poses_at
from gostop_ros.tracking.validation import neighbours, verdicts
from gostop_ros.tracking.windows import open_window, store_step_results

_BORDER_PX = 3.0
_LARGEST_AREA_CHANGE = 16
_WEAK_TRAIL_WEIGHT = 0.5  # of a point that was accepted, but is not reliable by itself
_KEEP_ANCHOR_PX = 1.5  # the largest correction by a frame after which a track keeps its anchor
# A tracker that is reinitialised at a prediction starts with at most these.
_REINITIALIZED_FIT_SCORE = 0.5
_REINITIALIZED_VISIBILITY = 0.3

_TIMEOUT_US = 2_000_000
_DETECTED_TIMEOUT_US = 400_000  # for a detected track with no prediction: a new one serves better
_LEAST_RECOVERY_US = 100_000  # a briefer one may be a look-alike's, so the timeout runs on

# A track that relies on its neighbours is stopped each time that they move this far.
_PREDICTION_STEP_PX = 1.5
_SHORTEST_PREDICTION_INTERVAL_US = 4000
_LONGEST_PREDICTION_INTERVAL_US = 20_000

# The error that a tracker's own standard deviation leaves out, measured on the simulator.
_SIGMA_FLOOR_PX = 0.15
_SIGMA_PER_MISFIT_PX = 1.0


class _TableArrays(NamedTuple):
    """The table as kernels take it."""

    tracks: Array  # a `TRACK` for each slot
    trails: Array  # (slots, TRAIL_LENGTH) `TRAIL_POINT`s
    neighbourhoods: Array  # a `neighbours.COMPANY` for each slot
    # Scratch space, whose first entries are the slots to reinitialise and their `ESTIMATE`s.
    reinitialize: Array
    predictions: Array
    width: int
    height: int


@kernel
def _move(track: Record, estimate: Record, sigma_px: float, width: int, height: int) -> None:
    """Move a track to an estimate, or give it a loss if that is degenerate or out of the image."""
    warp = estimate.warp
    area = warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0]
    # Written so that a NaN fails each test.
    if not (sigma_px < width and 1 / _LARGEST_AREA_CHANGE < area < _LARGEST_AREA_CHANGE):
        track.loss = Loss.POOR_FIT.value
    elif not (
        _BORDER_PX <= estimate.x <= width - 1 - _BORDER_PX
        and _BORDER_PX <= estimate.y <= height - 1 - _BORDER_PX
    ):
        track.loss = Loss.LEFT_IMAGE.value
    else:
        track.x = estimate.x
        track.y = estimate.y
        track.sigma_px = sigma_px
        track.vx_px_s = estimate.vx_px_s
        track.vy_px_s = estimate.vy_px_s


@kernel
def _accept(track: Record, now_us: int) -> None:
    """Make a track TRACKING."""
    track.state = State.TRACKING.value
    track.measured_us = now_us
    track.last_update_us = now_us
    if now_us - track.last_rejected_us >= _LEAST_RECOVERY_US:
        track.timeout_from_us = now_us


@kernel
def _coast(track: Record, unconfirmed: bool, predicted: bool, now_us: int) -> None:
    """Make a track COASTING, and give it a loss if it has coasted for too long.

    Args:
        track: A `TRACK`.
        unconfirmed: Nothing contradicts its position, but it is too faint or too new to be sure of.
        predicted: Its neighbours gave its position.
        now_us: The time of the stop.
    """
    if unconfirmed or predicted:
        track.last_update_us = now_us
    if unconfirmed and track.chosen:
        track.timeout_from_us = now_us
    timed_out = now_us - track.timeout_from_us >= _TIMEOUT_US
    timed_out |= not track.chosen and now_us - track.last_update_us >= _DETECTED_TIMEOUT_US
    if timed_out and track.state == State.COASTING.value:
        track.loss = Loss.POOR_FIT.value
    track.state = State.COASTING.value


@kernel
def _extend_trail(track: Record, trail: Array, warp: Array, weight: float, now_us: int) -> None:
    track.stops += 1
    point = trail[track.stops % TRAIL_LENGTH]
    point.t_us = now_us
    point.x = track.x
    point.y = track.y
    point.weight = weight
    point.warp[:] = warp


@kernel
def _prediction_interval_us(prediction: Record) -> float:
    interval_us = (
        1e6 * _PREDICTION_STEP_PX / (math.hypot(prediction.vx_px_s, prediction.vy_px_s) + 1)
    )
    return min(max(interval_us, _SHORTEST_PREDICTION_INTERVAL_US), _LONGEST_PREDICTION_INTERVAL_US)


@kernel
def _update(
    table: _TableArrays,
    windows: Array,
    slots: Array,
    estimates: Array,
    neighbour_slots: Array,
    now_us: int,
    rows: Array,
) -> tuple[int, int, bool]:
    """Do the work of `TrackTable.update`.

    Returns:
        The number of `rows` written, the number of slots to reinitialise, and whether any track
        got a loss.
    """
    tracks, trails, neighbourhoods, reinitialize, predictions, width, height = table
    row_count = 0
    reinitialize_count = 0
    any_lost = False
    for index, slot in enumerate(slots):
        track = tracks[slot]
        window = windows[slot]
        estimate = estimates[index]
        prediction = predictions[reinitialize_count]
        old_x = track.x
        old_y = track.y
        track.window_us = now_us - window.start_us

        verdict, reliable = verdicts.judge(
            slot,
            estimate,
            neighbourhoods[slot],
            tracks,
            trails,
            neighbour_slots,
            now_us,
            prediction,
        )
        has_template = estimate.template != Template.MISSING.value
        accepted = verdict <= verdicts.VOUCHED
        predicted = verdict >= verdicts.CARRIED and has_template
        if verdict == verdicts.MISPLACED:
            prediction.fit_score = min(estimate.fit_score, _REINITIALIZED_FIT_SCORE)
            prediction.visibility = min(estimate.visibility, _REINITIALIZED_VISIBILITY)
            prediction.is_inlier = False
            reinitialize[reinitialize_count] = slot
            reinitialize_count += 1

        if predicted:
            _move(track, prediction, prediction.sigma_px, width, height)
        else:
            extra_sigma_px = _SIGMA_FLOOR_PX + _SIGMA_PER_MISFIT_PX * (1 - estimate.fit_score)
            _move(track, estimate, math.hypot(estimate.sigma_px, extra_sigma_px), width, height)
        if accepted:
            _accept(track, now_us)
            weight = 1.0 if reliable else _WEAK_TRAIL_WEIGHT
        else:
            awaits_first_move = not has_template and estimate.is_inlier
            _coast(track, verdict == verdicts.VAGUE or awaits_first_move, predicted, now_us)
            weight = 0.0
        pose = prediction if predicted else estimate
        _extend_trail(track, trails[slot], pose.warp, weight, now_us)

        move_px = math.hypot(track.x - old_x, track.y - old_y)
        store_step_results(window, track, move_px, estimate.fit_score)
        open_window(window, track, now_us)
        if predicted or verdict == verdicts.VOUCHED:
            # It may make no events, or be under a blank occluder, so the gate would not stop it.
            window.deadline_us = now_us + _prediction_interval_us(prediction)

        if track.loss != Loss.NOT_LOST.value:
            any_lost = True
        elif track.last_update_us == now_us:
            row = rows[row_count]
            row.id = track.id
            row.t_us = now_us
            row.x = track.x
            row.y = track.y
            row_count += 1
    return row_count, reinitialize_count, any_lost


def _new_tracks(seeds: Array, chosen: bool) -> Array:
    """Return `TRACK`s that stand at their seeds, which are `ROW`s."""
    tracks = np.zeros(len(seeds), TRACK)
    for field in ("id", "x", "y"):
        tracks[field] = seeds[field]
    for field in (
        "born_us",
        "measured_us",
        "last_update_us",
        "timeout_from_us",
        "anchor_us",
        "candidate_us",
    ):
        tracks[field] = seeds["t_us"]
    for field in ("last_rejected_us", "last_checked_us"):
        tracks[field] = seeds["t_us"] - 1
    tracks["chosen"] = chosen
    tracks["sigma_px"] = SEED_SIGMA_PX
    return tracks


def never_started(seeds: Array, loss: Loss) -> Array:
    """Return LOST `TRACK`s for chosen points, given as `ROW`s, that ended before they began."""
    tracks = _new_tracks(seeds, chosen=True)
    tracks["state"] = State.LOST
    tracks["loss"] = loss
    return tracks


class TrackTable:
    """`tracks[slot]` is a `TRACK`, and `trails[slot]` is its trail."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.tracks = np.zeros(MAX_TRACKS, TRACK)
        self.trails = np.zeros((MAX_TRACKS, TRAIL_LENGTH), TRAIL_POINT)
        self._arrays = _TableArrays(
            self.tracks,
            self.trails,
            neighbourhoods=np.zeros(MAX_TRACKS, neighbours.COMPANY),
            reinitialize=np.empty(MAX_TRACKS, np.int64),
            predictions=np.zeros(MAX_TRACKS + 1, ESTIMATE),
            width=size[0],
            height=size[1],
        )

    def start(self, slots: Array, seeds: Array, chosen: bool, has_frame: bool) -> None:
        """Put new tracks in the slots. `seeds` are `ROW`s."""
        self.tracks[slots] = _new_tracks(seeds, chosen)
        self.tracks["state"][slots] = State.TRACKING if has_frame else State.COASTING
        self._arrays.neighbourhoods["t_us"][slots] = NEVER_US  # so that they are selected anew
        points = np.zeros(len(slots), TRAIL_POINT)
        for field in ("t_us", "x", "y"):
            points[field] = seeds[field]
        points["warp"] = np.eye(2)
        points["weight"] = 1
        self.trails[slots] = points[:, None]

    def update(
        self, windows: Array, slots: Array, estimates: Array, neighbour_slots: Array, now_us: int
    ) -> tuple[Array, Array, Array, bool]:
        """Validate a step's estimates, update their tracks, and open the slots' next windows.

        Args:
            windows: The `WINDOW`s of all slots.
            slots: The slots that were stepped.
            estimates: The tracker's `ESTIMATE` for each of them.
            neighbour_slots: The tracks that may serve as neighbours.
            now_us: The end of the windows.

        Returns:
            The new `ROW`s; the slots whose tracker must be reinitialised; the `ESTIMATE`s that
            their neighbours predict for them; and whether `mark_lost` will find a track.
        """
        arrays = self._arrays
        rows = np.empty(len(slots), ROW)
        row_count, count, any_lost = _update(
            arrays, windows, slots, estimates, neighbour_slots, now_us, rows
        )
        return rows[:row_count], arrays.reinitialize[:count], arrays.predictions[:count], any_lost

    def coast(self, slots: Array) -> None:
        """Make tracks COASTING until their next step."""
        self.tracks["state"][slots] = State.COASTING

    def set_loss(self, slots: Array, loss: Loss) -> None:
        """Give tracks a reason to end, which `mark_lost` acts on."""
        self.tracks["loss"][slots] = loss

    def mark_lost(self, slots: Array) -> Array:
        """Make those of the tracks LOST that have a loss, and return a mask of them."""
        is_lost: Array = self.tracks["loss"][slots] != Loss.NOT_LOST
        self.tracks["state"][slots[is_lost]] = State.LOST
        return is_lost

    def rewind(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Put tracks back at a past time, at which they are known to have been at `estimates`."""
        corrections_px = np.hypot(*(self.positions_at(slots, t_us) - positions(estimates)).T)
        # The others keep their anchors, at which more of their neighbours were in view.
        strayed = slots[corrections_px > _KEEP_ANCHOR_PX]
        self.tracks["anchor_us"][strayed] = t_us
        self.tracks["last_rejected_us"][strayed] = t_us - 1
        for field in ("x", "y", "vx_px_s", "vy_px_s", "sigma_px"):
            self.tracks[field][slots] = estimates[field]
        for field in ("measured_us", "last_update_us", "timeout_from_us", "candidate_us"):
            self.tracks[field][slots] = t_us
        for slot, estimate in zip(slots, estimates, strict=True):
            trail = self.trails[slot]
            replaced = trail["t_us"] >= min(t_us, trail["t_us"].max())  # the newest point at least
            trail[replaced] = (t_us, estimate["x"], estimate["y"], estimate["warp"], 1)

    def positions_at(self, slots: Array, t_us: int) -> Array:
        """Return the tracks' positions at a recent time, with shape (n, 2)."""
        return positions_at(self.tracks, self.trails, slots, t_us)

    def poses_at(self, slots: Array, t_us: int) -> Array:
        """Return the tracks' positions and warps at a recent time, as `ESTIMATE`s at rest."""
        estimates = at_rest(np.zeros((len(slots), 2)))
        write_poses_at(self.tracks, self.trails, slots, t_us, estimates)
        return estimates
