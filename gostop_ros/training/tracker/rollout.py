"""Tracks for the compact network to practise on, in closed loop: it sees what it has steered to."""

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
_STEPS_WHILE_LOST = 4  # so that it learns what being lost looks like


def as_remembered(episode: Episode) -> Episode:
    """The episode with its events as an engine's history would keep them."""
    history = EventRing(episode.size)
    for start in range(0, min(len(episode.events), REMEMBERED), LOOKAHEAD):
        history.append(episode.events[start : start + LOOKAHEAD])
    return dataclasses.replace(episode, events=history.ring[: history.head].copy())


class Window(NamedTuple):
    """The network's inputs for one window, and the truth about it."""

    surface: Array
    pose: Array
    needed: Array  # the move that would end on the true pose
    true_move: Array
    visible: bool


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


class TrackRollout:
    """One corner of one episode, from a random time on, with a gate of random habits.

    Kicks teach a network to match, but also to trust weak evidence, and so to slide along edges.
    A `lifelike` track is longer and seldom kicked, and things pass in front of it.
    """

    def __init__(
        self, episodes: Sequence[Episode], rng: np.random.Generator, lifelike: bool
    ) -> None:
        self._episodes, self._lifelike = episodes, lifelike
        self._kick_chance = 0.03 * (rng.random() < 0.35) if lifelike else 0.08
        self._cover: Iterator[tuple[Array, Array]] = iter(())
        self._rng, self._episode = rng, episodes[int(rng.integers(len(episodes)))]
        truth = self._episode.truth
        corner = rng.integers(len(truth.xy))
        self._last = max(int(truth.in_view[corner].sum()) - 1, 1)
        self._visible = truth.visible[corner]
        self.reference, first_turn = self._cut_reference(truth.xy[corner, 0])
        self._poses = np.hstack([truth.xy[corner], truth.angle_and_log_scale[corner] + first_turn])
        strides_px = np.linalg.norm(np.diff(self._poses, axis=0) * (1, 1, 10, 10), axis=1)
        self._path_px = np.append(0, np.cumsum(strides_px, dtype=float))
        self._step = int(rng.integers(int(0.8 * self._last + 1)) * (rng.random() < 0.7))
        self._move_px = min(rng.lognormal(np.log(1.2), 0.65), 5)
        self._longest_steps = _log_uniform(rng, 8000, 250_000) / STEP_US
        self._still_for, self._noise_events = 0, _log_uniform(rng, 3, 600)
        self._windows_left, self._lost_for = int(rng.integers(15, 150 if lifelike else 70)), 0
        self._pose = self._poses[self._step].astype(float)
        if self._step:
            self._kick(0.3 if lifelike else 0.6)

    @property
    def over(self) -> bool:
        """Whether a new track should take this one's place."""
        return (
            self._step >= self._last
            or self._windows_left <= 0
            or self._lost_for > _STEPS_WHILE_LOST
        )

    def next_window(self) -> Window:
        """Go on until the feature has moved about as far as this track's gate likes."""
        rng, start, events = self._rng, self._step, self._episode.events
        if self._still_for or rng.random() < 0.012:
            self._still_for = self._still_for - 1 if self._still_for else int(rng.integers(20))
            return self._window(self._noise(), start)
        if rng.random() < self._kick_chance:
            self._kick(_log_uniform(rng, 0.3, 3))
        cover = next(self._cover, None)
        if not cover and self._lifelike and rng.random() < 0.006:
            self._cover = self._passing_occluder()
        slowness = 0.2 if cover else 1  # the occluder's events fill the windows
        far_enough = np.searchsorted(
            self._path_px, self._path_px[start] + slowness * self._move_px * rng.lognormal(0, 0.35)
        )
        steps = max(
            min(far_enough - start, self._longest_steps * rng.uniform(0.5, 1)), rng.integers(1, 3)
        )
        end = self._step = min(start + int(steps), self._last)
        start_us, end_us = (self._episode.truth.start_us + step * STEP_US for step in (start, end))
        columns, rows = plain_crop(self._pose[:2], PATCH_PX)[:, None]
        surface = time_surfaces(events, len(events), np.array([start_us]), end_us, columns, rows)
        window = self._window(surface.dense()[0], start)
        if cover:
            covered, foreign = cover
            visible = window.visible and not covered[PATCH_PX // 2, PATCH_PX // 2]
            return window._replace(
                surface=np.where(covered, foreign, window.surface), visible=visible
            )
        return window

    def _passing_occluder(self) -> Iterator[tuple[Array, Array]]:
        """A band of another scene's events that sweeps across: where it is, and its surface."""
        rng, other = self._rng, TrackRollout(self._episodes, self._rng, lifelike=False)
        bearing, (down, across) = rng.uniform(0, 2 * np.pi), np.indices((PATCH_PX, PATCH_PX))
        along_px = np.cos(bearing) * across + np.sin(bearing) * down
        along_px -= along_px.min()
        width_px = rng.uniform(15, 70)
        for front_px in np.arange(0, width_px + along_px.max(), rng.uniform(2, 6)):
            covered = (front_px - width_px < along_px) & (along_px <= front_px)
            yield covered, other.next_window().surface

    def _window(self, surface: Array, start: int) -> Window:
        pose, true = self._pose - (*np.rint(self._pose[:2]), 0, 0), self._poses[self._step]
        return Window(
            surface, pose, true - self._pose, true - self._poses[start], self._visible[self._step]
        )

    def _noise(self) -> Array:
        """A window of a still spell, which may last far longer than an episode's rests do."""
        rng, surface = self._rng, np.zeros((CHANNELS, PATCH_PX, PATCH_PX), np.float32)
        times = np.sort(rng.random(rng.poisson(self._noise_events * rng.uniform(0.5, 1))))
        channels = 2 * (times * BINS).astype(int) + (rng.random(len(times)) < 0.65)
        rows, columns = rng.integers(PATCH_PX, size=(2, len(times)))
        surface[channels, rows, columns] = times
        return surface

    def follow(self, move: Array) -> None:
        """Take the network's answer."""
        self._pose += move
        error = np.abs(self._pose - self._poses[self._step])
        is_lost = np.hypot(*error[:2]) > _LOST_PX or error[2:].max() > 0.6
        self._lost_for = self._lost_for + 1 if is_lost else 0
        self._windows_left -= 1

    def _kick(self, size_px: float) -> None:
        self._pose += self._rng.normal(0, size_px, 4) * (1, 1, 0.05, 0.05)

    def _cut_reference(self, xy: Array) -> tuple[Array, Array]:
        """A reference as if from an earlier frame: further off, turned, tilted, blurred, noisy."""
        rng = self._rng
        angle = rng.uniform(-np.pi, np.pi)
        log_scale = rng.uniform(-0.35, 0.95) if rng.random() < 0.35 else rng.normal(0, 0.08)
        stretch, shear = rng.normal(0, 0.13 if rng.random() < 0.35 else 0.02, 2)
        cos, sin = np.exp(log_scale) * np.cos(angle), np.exp(log_scale) * np.sin(angle)
        linear = np.array([[cos, -sin], [sin, cos]]) @ [[1 + stretch, shear], [shear, 1 - stretch]]
        to_frame = np.column_stack([linear, xy - linear @ np.full(2, REFERENCE_PX // 2)])
        frame = self._episode.frame.image.astype(np.float32)
        if (
            blur_px := 0.5 * np.sqrt(max(np.exp(2 * log_scale) - 1, 0)) + rng.exponential(0.2)
        ) > 0.3:
            frame = cv2.GaussianBlur(frame, (0, 0), blur_px).astype(np.float32)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        grey = cv2.warpAffine(
            frame, to_frame, (REFERENCE_PX,) * 2, flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        toned = 255 * (np.maximum(grey, 0) / 255) ** rng.lognormal(0, 0.15) * rng.lognormal(0, 0.25)
        noisy = np.clip(toned + rng.normal(0, _log_uniform(rng, 0.3, 4), grey.shape), 0, 255)
        return reference_image(noisy)[None], np.array([angle, log_scale])
