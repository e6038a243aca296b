"""Run `patchnet` on a simulated scene, and label each of its windows with the truth.

The network tracks by itself, so it learns from the states that its own errors lead to (DAgger).
The teacher only does what a group would: now and then it puts a track near its true place.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array, Frame
from gostop_ros.core.small_matrices import Matrix, as_matrix, inverse_2x2, product_2x2
from gostop_ros.inference.runner import Runner
from gostop_ros.networks import patchnet_layout as layout
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.truth import Truth
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.trackers.patchnet import Batch, PatchTracker
from gostop_ros.tracking.trackers.patchnet.inputs import heading_axes

PATCH_UNIT = 1 / 20  # of a stored patch
SAMPLE = np.dtype(
    [
        ("corrections", "f4", layout.CORRECTIONS),
        ("true_offset_px", "f4", 2),  # to the point itself; without a frame, OFFSET differs
        ("visible", "f4"),
        ("still", "f4"),
        ("has_warp", "f4"),  # the surface still faces the camera enough to have one
        ("is_frame", "?"),
        ("cues", "f4", layout.CUES),
        ("patch", "i1", (layout.GRID, layout.GRID, layout.CHANNELS)),
    ],
    align=True,
)
_PUPIL = np.dtype(
    [
        # Where the lasting memory lies on the true patch. Without a frame, nothing else anchors
        # the track, so the labels point there.
        ("bias_px", "f8", 2),
        ("bias_warp", "f8", (2, 2)),
        ("is_anchored", "?"),
        ("travel_px", "f8"),
        ("help_chance", "f8"),  # that a doubtful track is placed, at each step
        ("help_sigma_px", "f8"),
        ("kick_chance", "f8"),  # that any track is
        ("help_error_px", "f8", 2),  # a group's error persists from step to step
        ("lost_steps", "i8"),
        ("most_lost_steps", "i8"),
        ("error_px", "f8"),
    ],
    align=True,
)
_FRAMELESS_SHARE = 0.22
_MISMATCHED_SHARE = 0.008
_STILL_PX = 0.02
_NEW_PX = 10.0
_LOST_PX = 4.0
_KICK_CHANCE = 0.015
_UNAIDED_SHARE = 0.6  # of the tracks of a run with groups
_LARGEST_BIAS_PX = 3.0


class _Lesson(NamedTuple):
    """The truth of the tracks by slot, and what the teacher holds for each."""

    xy: Array
    warps: Array
    visible: Array
    in_view: Array
    start_us: int
    pupils: Array


@kernel
def _step_at(lesson: _Lesson, t_us: float) -> int:
    return min(max(round((t_us - lesson.start_us) / STEP_US), 0), lesson.xy.shape[1] - 1)


@kernel
def _velocity(lesson: _Lesson, slot: int, step: int) -> tuple[float, float]:
    before = max(step - 1, 0)
    after = min(step + 1, lesson.xy.shape[1] - 1)
    rate_hz = 1e6 / (STEP_US * (after - before))
    xy = lesson.xy[slot]
    return rate_hz * (xy[after, 0] - xy[before, 0]), rate_hz * (xy[after, 1] - xy[before, 1])


@kernel
def _has_warp(warp: Matrix) -> bool:
    a, b, c, d = warp
    similarity = math.hypot(a + d, c - b) / 2
    return math.hypot(a - d, b + c) / 2 < 0.55 * similarity and 0.28 < similarity < 3.6


@kernel
def _write_vector(out: Array, first: int, axes: Matrix, x: float, y: float) -> None:
    out[first] = axes[0] * x + axes[2] * y
    out[first + 1] = axes[1] * x + axes[3] * y


@kernel
def _label(lesson: _Lesson, slot: int, prediction: Record, now_us: int, sample: Record) -> None:
    """Write what the network should have said of a prediction."""
    pupil = lesson.pupils[slot]
    end = _step_at(lesson, now_us)
    start = _step_at(lesson, now_us - 1e6 * prediction.length_s)
    x, y = lesson.xy[slot, end]
    warp = as_matrix(lesson.warps[slot, end])
    axes = heading_axes(prediction)
    out = sample.corrections
    offset_x = x - prediction.xy[0]
    offset_y = y - prediction.xy[1]
    _write_vector(sample.true_offset_px, 0, axes, offset_x, offset_y)
    _write_vector(
        out, layout.OFFSET, axes, offset_x + _bias(pupil, warp, 0), offset_y + _bias(pupil, warp, 1)
    )
    move_x, move_y = prediction.move_px
    start_x, start_y = lesson.xy[slot, start]
    _write_vector(out, layout.MOVE, axes, x - start_x - move_x, y - start_y - move_y)
    vx, vy = _velocity(lesson, slot, end)
    length_s = prediction.length_s
    _write_vector(out, layout.END_MOVE, axes, vx * length_s - move_x, vy * length_s - move_y)

    sample.visible = lesson.visible[slot, end]
    sample.has_warp = _has_warp(warp)
    warp_change = np.abs(lesson.warps[slot, end] - lesson.warps[slot, start]).max()
    sample.still = math.hypot(x - start_x, y - start_y) + layout.LEVER_PX * warp_change < _STILL_PX
    out[layout.WARP :] = 0
    if sample.has_warp:
        target = product_2x2(warp, as_matrix(pupil.bias_warp))
        change = product_2x2(target, inverse_2x2(as_matrix(prediction.warp)))
        change = product_2x2((axes[0], axes[2], axes[1], axes[3]), product_2x2(change, axes))
        for index in range(4):
            out[layout.WARP + index] = layout.LEVER_PX * (change[index] - (index % 3 == 0))
        a, b, c, d = product_2x2(warp, inverse_2x2(as_matrix(lesson.warps[slot, start])))
        out[layout.TURN] = layout.LEVER_PX * (math.atan2(c - b, a + d) - prediction.turn_rad)
    for index in range(len(out)):
        out[index] = min(max(out[index], -15), 15) if out[index] == out[index] else 0


@kernel
def _bias(pupil: Record, warp: Matrix, axis: int) -> float:
    return float(warp[2 * axis] * pupil.bias_px[0] + warp[2 * axis + 1] * pupil.bias_px[1])


@kernel
def _record(lesson: _Lesson, batch: Batch, now_us: int, samples: Array) -> None:
    """Fill one `SAMPLE` for each of the batch's first rows."""
    for row, sample in enumerate(samples):
        _label(lesson, batch.slots[row], batch.predictions[row], now_us, sample)
        sample.cues[:] = batch.cues[row]
        patch = batch.patches[row]
        for channel in range(layout.CHANNELS):
            for y in range(layout.GRID):
                for x in range(layout.GRID):
                    level = np.rint(patch[channel, y, x] * np.float32(1 / PATCH_UNIT))
                    sample.patch[y, x, channel] = min(max(level, -127), 127)


@kernel
def _follow_bias(pupil: Record, feature: Record, x: float, y: float, warp: Matrix) -> None:
    """Move the bias towards the present error, by the last window's share of the memory."""
    lasting = feature.swept_px[1]
    share = min((feature.travel_px - pupil.travel_px) / (lasting[0, 0] + lasting[1, 1] + 1e-3), 1)
    pupil.travel_px = feature.travel_px
    if pupil.is_anchored or not _has_warp(warp) or pupil.error_px > 2 * _LARGEST_BIAS_PX:
        return
    a, b, c, d = inverse_2x2(warp)
    estimate = feature.estimate
    pupil.bias_px[0] += share * (a * (estimate.x - x) + b * (estimate.y - y) - pupil.bias_px[0])
    pupil.bias_px[1] += share * (c * (estimate.x - x) + d * (estimate.y - y) - pupil.bias_px[1])
    relative = product_2x2((a, b, c, d), as_matrix(estimate.warp))
    for index in range(4):
        old = pupil.bias_warp[index // 2, index % 2]
        pupil.bias_warp[index // 2, index % 2] = old + share * (relative[index] - old)


@kernel
def _intervene(
    lesson: _Lesson, batch: Batch, slots: Array, now_us: int, noise: Array, estimates: Array
) -> Array:
    """Put some of the estimates near the truth, and return a mask of those.

    `noise` is (slots, 10): two uniform numbers, then normal ones.
    """
    step = _step_at(lesson, now_us)
    placed = np.zeros(len(slots), np.bool_)
    for index, slot in enumerate(slots):
        pupil = lesson.pupils[slot]
        feature = batch.features[slot]
        estimate = estimates[index]
        random = noise[index]
        x, y = lesson.xy[slot, step]
        warp = as_matrix(lesson.warps[slot, step])
        pupil.error_px = math.hypot(estimate.x - x, estimate.y - y)
        _follow_bias(pupil, feature, x, y, warp)
        pupil.lost_steps = pupil.lost_steps + 1 if pupil.error_px > _LOST_PX else 0
        is_doubtful = pupil.error_px > 3 or feature.last_sigma_px > 1.2
        is_doubtful |= not lesson.visible[slot, step]
        is_helped = is_doubtful and random[0] < pupil.help_chance
        is_kicked = random[0] > 1 - pupil.kick_chance and feature.travel_px > 3
        is_lost = pupil.lost_steps >= pupil.most_lost_steps
        placed[index] = is_helped or is_kicked or is_lost
        if not placed[index]:
            continue
        sigma_px = pupil.help_sigma_px if is_helped else 0.3 * 10 ** random[1]
        kept = 0.95 * is_helped
        error = pupil.help_error_px
        error[:] = kept * error + math.sqrt(1 - kept**2) * sigma_px * random[2:4]
        estimate.is_predicted = is_lost or random[9] > 0
        estimate.x = x + error[0]
        estimate.y = y + error[1]
        estimate.sigma_px = sigma_px * math.exp(0.4 * random[9])
        vx, vy = _velocity(lesson, slot, step)
        estimate.vx_px_s = vx + 0.1 * math.hypot(vx, vy) * random[4]
        estimate.vy_px_s = vy + 0.1 * math.hypot(vx, vy) * random[5]
        if _has_warp(warp):
            turn, zoom, tilt = 0.05 * math.sqrt(sigma_px) * random[6:9]
            target = product_2x2(warp, as_matrix(pupil.bias_warp))
            moved = product_2x2((1 + zoom + tilt, -turn, turn, 1 + zoom - tilt), target)
            estimate.warp[0, 0], estimate.warp[0, 1], estimate.warp[1, 0], estimate.warp[1, 1] = (
                moved
            )
    return placed


@kernel
def _end_tracks(lesson: _Lesson, slots: Array, now_us: int, estimates: Array) -> None:
    """Make the engine end each track whose truth has left the view, or whose memory has strayed."""
    step = _step_at(lesson, now_us)
    for index, slot in enumerate(slots):
        estimate = estimates[index]
        bias = lesson.pupils[slot].bias_px
        estimate.is_predicted = False
        if not lesson.in_view[slot, step] or math.hypot(bias[0], bias[1]) > 1.6 * _LARGEST_BIAS_PX:
            estimate.x = -1


class TaughtTracker(PatchTracker):
    """A `PatchTracker` that keeps a `SAMPLE` of each window. Slot i follows the truth's track i."""

    def __init__(self, most_samples: int) -> None:
        super().__init__()
        self._samples = np.zeros(most_samples, SAMPLE)
        self._slots = np.zeros(most_samples, np.int64)
        self._interest = np.zeros(most_samples)
        self._count = 0

    def begin(
        self,
        truth: Truth,
        runners: Mapping[str, Runner],
        guidance: float,
        has_groups: bool,
        rng: np.random.Generator,
    ) -> None:
        """Take the truth of the tracks that will be seeded next.

        Args:
            truth: The tracks.
            runners: Each part of the network to follow them with.
            guidance: The share of the way from the network's corrections to the true ones that is
                taken for it. An untrained network would otherwise only ever be lost.
            has_groups: Whether the engine checks tracks against their groups. If not, the teacher
                places doubtful tracks as a group would.
            rng: The source of the teacher's choices.
        """
        self._runners = runners
        self._guidance = guidance
        self._rng = rng
        pupils = np.zeros(len(truth.xy), _PUPIL)
        pupils["bias_warp"] = np.eye(2)
        pupils["help_chance"] = rng.choice([0, 0.15, 0.6], len(pupils)) * (not has_groups)
        # Only a track that is left to itself shows what a lost one looks like in use.
        is_unaided = rng.random(len(pupils)) < _UNAIDED_SHARE * has_groups
        patience = rng.choice([2, 4, 8, 16, 50], len(pupils))
        pupils["most_lost_steps"] = np.where(is_unaided, np.iinfo(np.int64).max, patience)
        pupils["kick_chance"] = _KICK_CHANCE * ~is_unaided
        pupils["help_sigma_px"] = np.exp(rng.uniform(np.log(0.4), np.log(2.5), len(pupils)))
        columns = (truth.xy, truth.warps, truth.visible, truth.in_view)
        xy, warps, visible, in_view = map(np.ascontiguousarray, columns)
        self._lesson = _Lesson(xy, warps, visible, in_view, truth.start_us, pupils)
        self._count = 0

    def samples(self, most_per_track: int) -> Array:
        """Return a random choice of the samples since `begin`. Fast tracks would swamp the rest.

        A track's first windows are preferred, and those that the network is unsure of. Neither
        depends on the labels, so the choice does not bias what it learns.
        """
        slots = self._slots[: self._count]
        interest = self._interest[: self._count]
        chance = most_per_track * interest / np.bincount(slots, interest)[slots]
        chance = np.minimum(chance, interest)
        return self._samples.take(np.flatnonzero(self._rng.random(len(slots)) < chance))

    def seed(self, slots: Array, xy: Array, frame: Frame | None, t_us: int) -> None:
        """Seed some of the slots with the frame, and the others without it."""
        assert frame
        # A few get a frame that does not belong to the events, as a wrong set-up gives.
        choices = (
            frame,
            None,
            replace(frame, image=255 - frame.image),
            replace(frame, image=frame.image[:, ::-1].copy()),
        )
        shares = (
            1 - _FRAMELESS_SHARE - 2 * _MISMATCHED_SHARE,
            _FRAMELESS_SHARE,
            *[_MISMATCHED_SHARE] * 2,
        )
        drawn = self._rng.choice(len(choices), len(slots), p=shares)
        for index in np.unique(drawn):
            super().seed(slots[drawn == index], xy[drawn == index], choices[index], t_us)
        self._lesson.pupils["is_anchored"][slots] = drawn == 0

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Step the tracker, and then put some of the tracks near their truth."""
        estimates = super().step(slots, windows, ring, now_us)
        noise = self._rng.standard_normal((len(slots), 10))
        noise[:, :2] = self._rng.random((len(slots), 2))
        placed = _intervene(self._lesson, self._batch, slots, now_us, noise, estimates)
        if placed.any():
            self.place(slots[placed], estimates.compress(placed), now_us)
        _end_tracks(self._lesson, slots, now_us, estimates)
        return estimates

    def _run_network(self, part: str, count: int, now_us: int) -> Array:
        outputs = self._infer(self._runners[part], count)
        first = min(self._count, len(self._samples) - count)
        self._count = first + count
        samples = self._samples[first : self._count]
        self._slots[first : self._count] = self._batch.slots[:count]
        _record(self._lesson, self._batch, now_us, samples)
        samples["is_frame"] = part == "frame"
        sigma_px = np.exp(-outputs[:, layout.PRECISION : layout.PRECISION + 2].mean(axis=1))
        is_new = self._batch.features["travel_px"][self._batch.slots[:count]] < _NEW_PX
        interest = np.clip(sigma_px / 0.4, 0.5, 2) * (1 + is_new * (sigma_px > 0.15))
        is_plainly_lost = outputs[:, layout.WRONG] > 2
        self._interest[first : self._count] = np.where(is_plainly_lost, 0.15, interest)
        if self._guidance:
            corrections = outputs[:, : layout.CORRECTIONS]
            corrections += self._guidance * (samples["corrections"] - corrections)
            corrections += self._guidance * self._rng.normal(0, 0.25, corrections.shape)
            outputs[:, layout.VISIBLE] += self._guidance * 4 * (2 * samples["visible"] - 1)
            outputs[:, layout.WRONG] -= self._guidance * 4
        return outputs
