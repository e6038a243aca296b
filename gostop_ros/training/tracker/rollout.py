"""Closed-loop training tracks: each window is cut at the pose that the network last estimated.

A pose is (x, y, angle, log scale). A step is one of the simulator's time steps, of `STEP_US`.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.networks.compact_layout import PATCH_PX, REFERENCE_PX, reference_image
from gostop_ros.networks.inputs import BINS, CHANNELS
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.tracking.event_ring import LOOKAHEAD, REMEMBERED, EventRing
from gostop_ros.tracking.time_surfaces import plain_crop, time_surfaces
from gostop_ros.training.policy.episodes import Episode

_LOST_PX = 5.0
_LOST_ANGLE_OR_LOG_SCALE = 0.6
_MAX_LOST_WINDOWS = 4  # a lost track goes on briefly, so that the network learns to recognise it
_STILL_PROBABILITY = 0.012  # that a period of stillness starts, at each window
_OCCLUDER_PROBABILITY = 0.006  # that an occluder starts to pass, at each window of fine-tuning


def with_filtered_events(episode: Episode) -> Episode:
    """Return the episode with its events as the engine's ring keeps them, for `time_surfaces`."""
    ring = EventRing(episode.size)
    for start in range(0, min(len(episode.events), REMEMBERED), LOOKAHEAD):
        ring.append(episode.events[start : start + LOOKAHEAD])
    return dataclasses.replace(episode, events=ring.ring[: ring.head].copy())


class Window(NamedTuple):
    """The network's inputs for one window, and the ground truth."""

    surface: Array
    pose: Array  # the estimate, with its position relative to the patch's centre
    target_move: Array  # from the estimate to the true pose at the window's end
    true_move: Array  # of the feature itself during the window
    visible: bool


class _Occlusion(NamedTuple):
    """An occluder during one window."""

    mask: Array  # the pixels of the patch that it covers
    surface: Array  # its own time surface


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _random_reference(image: Array, xy: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Cut a reference around `xy`, augmented as if it came from an earlier frame.

    It is rotated, scaled, tilted and blurred, its gain and gamma are changed, and noise is added.

    Returns:
        The reference, (1, 63, 63), and the angle and log scale of the feature relative to it.
    """
    angle = rng.uniform(-np.pi, np.pi)
    log_scale = rng.uniform(-0.35, 0.95) if rng.random() < 0.35 else rng.normal(0, 0.08)
    tilt_sigma = 0.13 if rng.random() < 0.35 else 0.02
    stretch, shear = rng.normal(0, tilt_sigma, 2)
    cos = np.exp(log_scale) * np.cos(angle)
    sin = np.exp(log_scale) * np.sin(angle)
    similarity = np.array([[cos, -sin], [sin, cos]])
    tilt = np.array([[1 + stretch, shear], [shear, 1 - stretch]])
    linear = similarity @ tilt
    reference_to_image = np.column_stack([linear, xy - linear @ np.full(2, REFERENCE_PX // 2)])

    image = image.astype(np.float32)
    antialias_px = 0.5 * np.sqrt(max(np.exp(2 * log_scale) - 1, 0))
    blur_px = antialias_px + rng.exponential(0.2)
    if blur_px > 0.3:
        image = cv2.GaussianBlur(image, (0, 0), blur_px).astype(np.float32)
    grey = cv2.warpAffine(
        image,
        reference_to_image,
        (REFERENCE_PX, REFERENCE_PX),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )

    gamma = rng.lognormal(0, 0.15)
    gain = rng.lognormal(0, 0.25)
    noise_sigma = _log_uniform(rng, 0.3, 4)
    toned = 255 * (np.maximum(grey, 0) / 255) ** gamma * gain
    noisy = np.clip(toned + rng.normal(0, noise_sigma, grey.shape), 0, 255)
    return reference_image(noisy)[None], np.array([angle, log_scale])


class TrackRollout:
    """One corner of a random episode, tracked from a random time with random window lengths.

    Call `next_window` and `apply_move` in turn, until `is_over`.

    Random perturbations of the estimate teach the network to match the reference. They also teach
    it to trust weak evidence, and so to slide along edges. With `fine_tune`, a track is therefore
    seldom perturbed; it is also longer, and occluders pass in front of it.
    """

    def __init__(
        self, episodes: Sequence[Episode], rng: np.random.Generator, fine_tune: bool
    ) -> None:
        self._episodes = episodes
        self._rng = rng
        self._fine_tune = fine_tune
        if fine_tune:
            self._perturbation_probability = 0.03 if rng.random() < 0.35 else 0.0
        else:
            self._perturbation_probability = 0.08

        self._episode = episodes[int(rng.integers(len(episodes)))]
        truth = self._episode.truth
        corner = rng.integers(len(truth.xy))
        self._last_step = max(int(truth.in_view[corner].sum()) - 1, 1)
        self._visible = truth.visible[corner]
        self.reference, reference_warp = _random_reference(
            self._episode.frame.grey(), truth.xy[corner, 0], rng
        )
        true_warps = truth.angle_and_log_scale(int(corner)) + reference_warp
        self._true_poses = np.hstack([truth.xy[corner], true_warps])
        # The length of the true path up to each step. Angle and scale count at a radius of 10 px.
        step_lengths_px = np.linalg.norm(np.diff(self._true_poses, axis=0) * (1, 1, 10, 10), axis=1)
        self._path_px = np.append(0, np.cumsum(step_lengths_px, dtype=float))

        random_step = int(rng.integers(int(0.8 * self._last_step + 1)))
        self._step = random_step if rng.random() < 0.7 else 0
        # These two stand in for a gate: it stops after about this move, or at the latest this time.
        self._window_move_px = min(rng.lognormal(np.log(1.2), 0.65), 5)
        self._max_window_steps = _log_uniform(rng, 8000, 250_000) / STEP_US
        self._noise_events = _log_uniform(rng, 3, 600)
        self._windows_left = int(rng.integers(15, 150 if fine_tune else 70))
        self._still_windows_left = 0
        self._lost_windows = 0
        self._occlusions: Iterator[_Occlusion] = iter(())
        self._pose = self._true_poses[self._step].astype(float)
        if self._step > 0:  # by then a real track would have some error
            self._perturb(0.3 if fine_tune else 0.6)

    @property
    def is_over(self) -> bool:
        """Whether a new track should take this one's place."""
        return (
            self._step >= self._last_step
            or self._windows_left <= 0
            or self._lost_windows > _MAX_LOST_WINDOWS
        )

    def next_window(self) -> Window:
        """Advance by one window, and return it."""
        rng = self._rng
        start_step = self._step
        # Periods of stillness are synthetic, so they can be far longer than an episode's pauses.
        if self._still_windows_left > 0:
            self._still_windows_left -= 1
            return self._window(self._noise_surface(), start_step)
        if rng.random() < _STILL_PROBABILITY:
            self._still_windows_left = int(rng.integers(20))
            return self._window(self._noise_surface(), start_step)

        if rng.random() < self._perturbation_probability:
            self._perturb(_log_uniform(rng, 0.3, 3))
        occlusion = next(self._occlusions, None)
        if occlusion is None and self._fine_tune and rng.random() < _OCCLUDER_PROBABILITY:
            self._occlusions = self._passing_occluder()

        self._step = self._window_end(is_occluded=occlusion is not None)
        window = self._window(self._event_surface(start_step, self._step), start_step)
        if occlusion is None:
            return window
        centre_is_covered = occlusion.mask[PATCH_PX // 2, PATCH_PX // 2]
        return window._replace(
            surface=np.where(occlusion.mask, occlusion.surface, window.surface),
            visible=window.visible and not centre_is_covered,
        )

    def apply_move(self, move: Array) -> None:
        """Add the network's move for the last window to the estimate."""
        self._pose += move
        error = np.abs(self._pose - self._true_poses[self._step])
        is_lost = np.hypot(*error[:2]) > _LOST_PX or error[2:].max() > _LOST_ANGLE_OR_LOG_SCALE
        self._lost_windows = self._lost_windows + 1 if is_lost else 0
        self._windows_left -= 1

    def _perturb(self, sigma_px: float) -> None:
        self._pose += self._rng.normal(0, sigma_px, 4) * (1, 1, 0.05, 0.05)

    def _window_end(self, is_occluded: bool) -> int:
        """Draw the step at which a window that starts now ends."""
        rng = self._rng
        # An occluder's events would make a gate stop sooner.
        shortening = 0.2 if is_occluded else 1
        move_px = shortening * self._window_move_px * rng.lognormal(0, 0.35)
        end_by_move = np.searchsorted(self._path_px, self._path_px[self._step] + move_px)
        max_steps = self._max_window_steps * rng.uniform(0.5, 1)
        min_steps = rng.integers(1, 3)
        steps = max(min(end_by_move - self._step, max_steps), min_steps)
        return min(self._step + int(steps), self._last_step)

    def _window(self, surface: Array, start_step: int) -> Window:
        """Return the window from `start_step` to the present step, with the given surface."""
        patch_centre = (*np.rint(self._pose[:2]), 0, 0)
        true_pose = self._true_poses[self._step]
        return Window(
            surface=surface,
            pose=self._pose - patch_centre,
            target_move=true_pose - self._pose,
            true_move=true_pose - self._true_poses[start_step],
            visible=self._visible[self._step],
        )

    def _event_surface(self, start_step: int, end_step: int) -> Array:
        """Return the time surface of the episode's events around the estimate: (10, 31, 31)."""
        events = self._episode.events
        start_us = self._episode.truth.start_us + start_step * STEP_US
        end_us = self._episode.truth.start_us + end_step * STEP_US
        columns, rows = plain_crop(self._pose[:2], PATCH_PX)[:, None]
        surfaces = time_surfaces(events, len(events), np.array([start_us]), end_us, columns, rows)
        return np.asarray(surfaces.dense()[0])

    def _noise_surface(self) -> Array:
        """Return a time surface of background noise alone: (10, 31, 31)."""
        rng = self._rng
        count = rng.poisson(self._noise_events * rng.uniform(0.5, 1))
        times = np.sort(rng.random(count))
        polarities = rng.random(count) < 0.65
        channels = 2 * (times * BINS).astype(int) + polarities
        rows, columns = rng.integers(PATCH_PX, size=(2, count))
        surface = np.zeros((CHANNELS, PATCH_PX, PATCH_PX), np.float32)
        surface[channels, rows, columns] = times
        return surface

    def _passing_occluder(self) -> Iterator[_Occlusion]:
        """Yield, window by window, a band of another track's events that sweeps over the patch."""
        rng = self._rng
        other = TrackRollout(self._episodes, rng, fine_tune=False)
        direction = rng.uniform(0, 2 * np.pi)
        y, x = np.indices((PATCH_PX, PATCH_PX))
        along_px = np.cos(direction) * x + np.sin(direction) * y
        along_px -= along_px.min()
        width_px = rng.uniform(15, 70)
        px_per_window = rng.uniform(2, 6)
        for front_px in np.arange(0, width_px + along_px.max(), px_per_window):
            mask = (front_px - width_px < along_px) & (along_px <= front_px)
            yield _Occlusion(mask, other.next_window().surface)
