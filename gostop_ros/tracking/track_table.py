"""The table of tracks, by slot: what a tracker's step does to a track."""

import math
from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import ROW, Array
from gostop_ros.core.small_matrices import as_matrix, inverse_2x2, product_2x2
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import LONG_AGO_US
from gostop_ros.tracking.groups import neighbours, prediction
from gostop_ros.tracking.groups.keyframes import add_keyframe, new_keyframes, note_stop
from gostop_ros.tracking.groups.labels import group_labels
from gostop_ros.tracking.groups.neighbours import NEIGHBOURHOOD, History
from gostop_ros.tracking.trackers import ESTIMATE, SEED_SIGMA_PX, at_rest
from gostop_ros.tracking.tracks import TRACK, Loss, State
from gostop_ros.tracking.trails import TRAIL_LENGTH, TRAIL_POINT, positions_at, write_poses_at
from gostop_ros.tracking.validation import evidence, thresholds
from gostop_ros.tracking.validation.fusion import Outcome, weigh
from gostop_ros.tracking.validation.judge import Judge, hear, new_judge, open_case, stated_sigma_px
from gostop_ros.tracking.validation.states import next_state
from gostop_ros.tracking.windows import events_per_px, open_window, store_step_results

_FEWEST_EVENTS = 60  # at which a window is ended for a faint feature, or noise would end them all


class _TableArrays(NamedTuple):
    """The table as kernels take it."""

    history: History
    neighbourhoods: Array  # a `NEIGHBOURHOOD` for each slot
    judge: Judge
    # Scratch space: one `WORKSPACE` and one `ESTIMATE`.
    workspace: Array
    prediction: Array
    size: tuple[int, int]


@kernel
def _check_with_group(
    table: _TableArrays, slot: int, estimate: Record, all_slots: Array, now_us: int
) -> int:
    """Weigh an estimate against what the track's neighbours say, and return the `Outcome`."""
    neighbourhood = table.neighbourhoods[slot]
    is_sure = (
        estimate.sigma_px < thresholds.SURE_SIGMA_PX and estimate.doubt < thresholds.SURE_DOUBT
    )
    is_fresh = now_us - neighbourhood.checked_us < thresholds.CHECK_INTERVAL_US
    if len(all_slots) < 2 or (is_sure and is_fresh and estimate.visibility > 0.9):
        return Outcome.ALONE.value
    neighbourhood.checked_us = now_us
    if neighbourhood.serial != table.history.keyframes.serials.max():
        neighbours.choose(table.history, slot, all_slots, now_us, neighbourhood)
    predicted = table.prediction[0]
    work = table.workspace[0]
    prediction.predict(table.history, slot, neighbourhood, now_us, work, predicted)
    # Resting together is no sign of being one body. Moving together is.
    company = neighbourhood.company_px / thresholds.COMPANY_PX
    predicted.doubt = thresholds.LEAST_LEAVING + thresholds.LEAVING_AT_REST / (1 + company**2)
    if prediction.has_companion(work, estimate, predicted):
        predicted.doubt = thresholds.LEAVING_AT_REST
    evidence.note_group(
        table.judge.cases[slot].evidence, estimate, predicted, neighbourhood, work.count
    )
    return weigh(estimate, predicted)


@kernel
def _disagrees(table: _TableArrays, slot: int, x: float, y: float, now_us: int) -> bool:
    """Return whether a track's group was just asked, and puts it away from a position."""
    predicted = table.prediction[0]
    was_asked = table.neighbourhoods[slot].checked_us == now_us and predicted.sigma_px < np.inf
    return bool(was_asked and math.hypot(predicted.x - x, predicted.y - y) > 2 * predicted.sigma_px)


@kernel
def _move(track: Record, trail: Array, estimate: Record, sigma_px: float, now_us: int) -> None:
    """Put a track at an estimate, and add that to its trail."""
    track.x = estimate.x
    track.y = estimate.y
    track.vx_px_s = estimate.vx_px_s
    track.vy_px_s = estimate.vy_px_s
    track.sigma_px = sigma_px
    track.last_update_us = now_us
    if track.state == State.TRACKING.value:
        track.measured_us = now_us
    point = trail[track.stops % TRAIL_LENGTH]
    point.t_us = now_us
    point.x = track.x
    point.y = track.y
    point.sigma_px = stated_sigma_px(estimate)
    for i in range(2):
        for j in range(2):
            point.warp[i, j] = estimate.warp[i, j]


@kernel
def _limit_window(track: Record, window: Record) -> None:
    """End a track's next window before its feature can get out of reach, whatever the gate says."""
    speed_px_s = math.hypot(track.vx_px_s, track.vy_px_s) + 1
    longest_us = 1e6 * thresholds.LONGEST_MOVE_PX / speed_px_s
    if track.is_carried:  # it may make no events, or be under a blank cover
        longest_us = 1e6 * thresholds.CARRIED_MOVE_PX / speed_px_s
        longest_us = min(longest_us, thresholds.CARRIED_INTERVAL_US)
    window.deadline_us = window.start_us + longest_us
    window.most_supported = max(thresholds.LONGEST_MOVE_PX * events_per_px(window), _FEWEST_EVENTS)


@kernel
def _limit_windows(tracks: Array, windows: Array, slots: Array) -> None:
    for slot in slots:
        _limit_window(tracks[slot], windows[slot])


@kernel
def _update(
    table: _TableArrays,
    slots: Array,
    estimates: Array,
    all_slots: Array,
    now_us: int,
    rows: Array,
    changed: Array,
) -> tuple[int, bool]:
    """Do the work of `TrackTable.update`. Return the number of rows, and whether a track ended."""
    tracks, trails, keyframes, windows = table.history
    row_count = 0
    any_lost = False
    for index, slot in enumerate(slots):
        track = tracks[slot]
        window = windows[slot]
        estimate = estimates[index]
        own_x = estimate.x
        own_y = estimate.y
        own_sigma_px = estimate.sigma_px
        own_doubt = estimate.doubt
        own_visibility = estimate.visibility
        case = table.judge.cases[slot]
        evidence.note_tracker(case.evidence, estimate)
        outcome = _check_with_group(table, slot, estimate, all_slots, now_us)
        nudge_px = math.hypot(estimate.x - own_x, estimate.y - own_y)
        is_rejected = outcome == Outcome.REJECTED.value
        changed[index] = is_rejected or nudge_px > thresholds.NUDGE_PX

        track.window_us = now_us - window.start_us
        evidence.note_step(case.evidence, track, window, estimate, table.size)
        is_news = changed[index] or own_x != case.own_xy[0] or own_y != case.own_xy[1]
        is_news |= own_visibility != case.own_visibility  # a point may be covered where it rests
        is_news |= _disagrees(table, slot, own_x, own_y, now_us)
        case.own_visibility = own_visibility
        case.own_xy[0] = estimate.x if changed[index] else own_x
        case.own_xy[1] = estimate.y if changed[index] else own_y
        hear(table.judge, slot, estimate, is_news, outcome == Outcome.FUSED.value, now_us)
        next_state(track, estimate, case.verdict, table.size)
        if track.loss:
            any_lost = True
            changed[index] = False
            continue
        move_px = math.hypot(estimate.x - track.x, estimate.y - track.y)
        track.stops += 1
        _move(track, trails[slot], estimate, case.verdict.sigma_px, now_us)
        note_stop(keyframes, slot, track, trails[slot], now_us)
        store_step_results(window, track, move_px, min(1 - own_doubt, estimate.visibility))
        open_window(window, track, now_us)
        track.is_carried = is_rejected or estimate.sigma_px < 0.7 * own_sigma_px
        if len(all_slots):
            _limit_window(track, window)
        if stated_sigma_px(estimate) <= thresholds.LOCATED_SIGMA_PX:
            row = rows[row_count]
            row.id = track.id
            row.t_us = now_us
            row.x = track.x
            row.y = track.y
            row_count += 1
    return row_count, any_lost


@kernel
def _correct_past(
    history: History, slot: int, past: Record, measured: Record, t_us: int, present: Record
) -> bool:
    """Do the work of `TrackTable.correct_past` for one track."""
    past.sigma_px *= thresholds.PAST_SIGMA_FACTOR
    past.doubt = thresholds.PAST_DOUBT
    least_px = max(thresholds.CORRECTION_SIGMAS * measured.sigma_px, thresholds.LEAST_CORRECTION_PX)
    if weigh(measured, past) == Outcome.REJECTED.value:
        return False
    dx = measured.x - past.x
    dy = measured.y - past.y
    if not math.hypot(dx, dy) > least_px:
        return False
    # In the patch's own frame, the correction is the same at all later times.
    to_patch = inverse_2x2(as_matrix(past.warp))
    shift = (to_patch[0] * dx + to_patch[1] * dy, to_patch[2] * dx + to_patch[3] * dy)
    change = product_2x2(to_patch, as_matrix(measured.warp))
    track = history.tracks[slot]
    newest = history.trails[slot, track.stops % TRAIL_LENGTH]
    since_us = min(t_us, newest.t_us)
    for points in (history.trails[slot], history.keyframes.poses[slot]):
        for point in points:
            if point.t_us >= since_us:
                a, b, c, d = as_matrix(point.warp)
                point.x += a * shift[0] + b * shift[1]
                point.y += c * shift[0] + d * shift[1]
                warp = point.warp
                warp[0, 0], warp[0, 1], warp[1, 0], warp[1, 1] = product_2x2((a, b, c, d), change)
    track.x = newest.x
    track.y = newest.y
    present.x = track.x
    present.y = track.y
    present.warp[:] = newest.warp
    present.vx_px_s = track.vx_px_s
    present.vy_px_s = track.vy_px_s
    present.sigma_px = measured.sigma_px
    present.covariance[:] = measured.covariance
    present.is_from_frame = True
    present.doubt = measured.doubt
    present.visibility = measured.visibility
    return True


@kernel
def _correct_all(
    table: _TableArrays, slots: Array, past: Array, measured: Array, t_us: int, present: Array
) -> Array:
    changed = np.empty(len(slots), np.bool_)
    for i, slot in enumerate(slots):
        apart_px = math.hypot(measured[i].x - past[i].x, measured[i].y - past[i].y)
        evidence.note_frame(table.judge.cases[slot].evidence, measured[i], apart_px, False)
        changed[i] = _correct_past(table.history, slot, past[i], measured[i], t_us, present[i])
    return changed


@kernel
def _open_cases(cases: Array, tracks: Array, slots: Array, has_frame: bool) -> None:
    for slot in slots:
        open_case(cases[slot], tracks[slot], has_frame)


@kernel
def _note_found(cases: Array, slots: Array, past: Array, found: Array) -> None:
    for i, slot in enumerate(slots):
        apart_px = math.hypot(found[i].x - past[i].x, found[i].y - past[i].y)
        evidence.note_frame(cases[slot].evidence, found[i], apart_px, True)
        cases[slot].heard[:] = 0  # its whole patch is as it was seeded, whatever happened since
        cases[slot].is_adrift = False


def _new_tracks(seeds: Array, chosen: bool) -> Array:
    """Return `TRACK`s that stand at their seeds, which are `ROW`s."""
    tracks = np.zeros(len(seeds), TRACK)
    for field in ("id", "x", "y"):
        tracks[field] = seeds[field]
    for field in ("born_us", "measured_us", "last_update_us"):
        tracks[field] = seeds["t_us"]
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

    def __init__(self, size: tuple[int, int], windows: Array, judge: Judge | None = None) -> None:
        self.tracks = np.zeros(MAX_TRACKS, TRACK)
        self.trails = np.zeros((MAX_TRACKS, TRAIL_LENGTH), TRAIL_POINT)
        self._keyframes = new_keyframes()
        self._arrays = _TableArrays(
            History(self.tracks, self.trails, self._keyframes, windows),
            np.zeros(MAX_TRACKS, NEIGHBOURHOOD),
            judge or new_judge(),
            np.zeros(1, prediction.WORKSPACE),
            np.zeros(1, ESTIMATE),
            size,
        )

    def start(self, slots: Array, seeds: Array, chosen: bool, has_frame: bool) -> None:
        """Put new tracks in the slots. `seeds` are `ROW`s."""
        self.tracks[slots] = _new_tracks(seeds, chosen)
        self.tracks["state"][slots] = State.TRACKING if has_frame else State.COASTING
        self.tracks["is_witness"][slots] = has_frame
        _open_cases(self._arrays.judge.cases, self.tracks, slots, has_frame)
        self._arrays.neighbourhoods["serial"][slots] = 0
        self._arrays.neighbourhoods["checked_us"][slots] = LONG_AGO_US
        self._keyframes.poses["t_us"][slots] = LONG_AGO_US + 1
        add_keyframe(self._keyframes, int(seeds["t_us"][0]))
        points = np.zeros(len(slots), TRAIL_POINT)
        for field in ("t_us", "x", "y"):
            points[field] = seeds[field]
        points["warp"] = np.eye(2)
        points["sigma_px"] = SEED_SIGMA_PX
        self.trails[slots] = points[:, None]

    def update(
        self, slots: Array, estimates: Array, neighbour_slots: Array, now_us: int
    ) -> tuple[Array, Array, bool]:
        """Validate a step's estimates, update their tracks, and open the slots' next windows.

        Args:
            slots: The slots that were stepped.
            estimates: The tracker's `ESTIMATE` for each of them. The test updates them.
            neighbour_slots: The tracks that may serve as neighbours.
            now_us: The end of the windows.

        Returns:
            The new `ROW`s; a mask of the estimates that the tracker must be placed at; and whether
            `mark_lost` will find a track.
        """
        rows = np.empty(len(slots), ROW)
        changed = np.empty(len(slots), bool)
        row_count, any_lost = _update(
            self._arrays, slots, estimates, neighbour_slots, now_us, rows, changed
        )
        return rows[:row_count], changed, any_lost

    def correct_past(
        self, slots: Array, past: Array, measured: Array, t_us: int
    ) -> tuple[Array, Array]:
        """Weigh measurements of a recent time against `poses_at` it, and correct the tracks since.

        Returns:
            A mask of the tracks that moved, and their `ESTIMATE`s as of their last stops.
        """
        present = np.zeros(len(slots), ESTIMATE)
        return _correct_all(self._arrays, slots, past, measured, t_us, present), present

    def groups(self, slots: Array, now_us: int) -> Array:
        """Return, for each of the tracks, the lowest id among those that move as one with it."""
        return group_labels(self._arrays.history, slots, now_us)

    def limit_windows(self, slots: Array) -> None:
        """Limit windows that were opened without a step, as `update` limits the others."""
        _limit_windows(self.tracks, self._arrays.history.windows, slots)

    def coast(self, slots: Array) -> None:
        """Make tracks COASTING until their next step."""
        self.tracks["state"][slots] = State.COASTING
        self.tracks["is_witness"][slots] = False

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
        _note_found(self._arrays.judge.cases, slots, self.poses_at(slots, t_us), estimates)
        for field in ("x", "y", "vx_px_s", "vy_px_s", "sigma_px"):
            self.tracks[field][slots] = estimates[field]
        for field in ("measured_us", "last_update_us"):
            self.tracks[field][slots] = t_us
        for slot, estimate in zip(slots, estimates, strict=True):
            trail = self.trails[slot]
            replaced = trail["t_us"] >= min(t_us, trail["t_us"].max())  # the newest point at least
            trail[replaced] = (
                t_us,
                estimate["x"],
                estimate["y"],
                estimate["warp"],
                estimate["sigma_px"],
            )

    def positions_at(self, slots: Array, t_us: int) -> Array:
        """Return the tracks' positions at a recent time, with shape (n, 2)."""
        return positions_at(self.tracks, self.trails, slots, t_us)

    def poses_at(self, slots: Array, t_us: int) -> Array:
        """Return the tracks' positions and warps at a recent time, as `ESTIMATE`s at rest."""
        estimates = at_rest(np.zeros((len(slots), 2)))
        write_poses_at(self.tracks, self.trails, slots, t_us, estimates)
        return estimates
