"""A Gymnasium vector environment in which every sub-environment is one track of the real engine."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.streams.data import Array
from gostop_ros.streams.track_files import ROW
from gostop_ros.tracking.gates.fixed import FixedGate
from gostop_ros.tracking.gates.policy import POLICY_RULE, STATE_SIZE, fill_states
from gostop_ros.tracking.parts import make_parts, make_tracker
from gostop_ros.tracking.stepping import Lane, Stepper
from gostop_ros.tracking.trackers import Tracker
from gostop_ros.tracking.tracks import State, positions
from gostop_ros.training.episodes import Episode

TICK_US = 1000
# An observation is the policy's state, whether the gate is asked at this tick, and then what only
# the critic sees: true speed, visibility, error, the time left, and whether the track is lost.
ASKED = STATE_SIZE
OBSERVATION_SIZE = STATE_SIZE + 6

# The reward prices what a robot sees, in pixels of error held for one tick.
STOP_COST_PX = 1.5
NETWORK_STOP_COST_PX = 2.0
LOST_COST_PX = 4.0  # and no error costs more
REWARD_PER_PX = 0.02


class _Playing:
    """Some of an episode's corners, tracked by one engine."""

    def __init__(
        self, episode: Episode, corners: Array, ticks: int, tracker: Tracker, first_slot: int
    ) -> None:
        self.stepper = Stepper(episode.size, TICK_US, FixedGate(POLICY_RULE, "actions"), tracker)
        self._slots = first_slot + np.arange(len(corners))
        self._tracks = self.stepper.table.tracks[first_slot : first_slot + len(corners)]
        truth, start_us = episode.truth, episode.frame.t_us
        self._tick_ends_us = (start_us // TICK_US + 1 + np.arange(ticks + 1)) * TICK_US
        self._events = np.split(
            episode.events, np.searchsorted(episode.events["t_us"], self._tick_ends_us)
        )
        steps = np.ix_(corners, (self._tick_ends_us - start_us) // STEP_US)
        self._xy, self._in_view, self._visible = (
            truth.xy[steps],
            truth.in_view[steps],
            truth.visible[steps],
        )
        self._speed_px_s = np.linalg.norm(np.gradient(self._xy, TICK_US / 1e6, axis=1), axis=2)
        seeds = np.zeros(len(corners), ROW)
        seeds["t_us"], (seeds["x"], seeds["y"]) = start_us, truth.xy[corners, 0].T
        self.stepper.start(seeds, self._slots, episode.frame.image, chosen=True)
        self._lane = Lane.starting_at(self._slots, 0, start_us)
        self._asked = self._slots[:0]

    def observe(self, tick: int, observations: Array) -> None:
        """Run one tick's events into the buffers."""
        stepper, now_us = self.stepper, int(self._tick_ends_us[tick])
        stepper.history.append(self._events[tick])
        self._asked = stepper.observe(self._lane, now_us)
        fill_states(self._slots, stepper.windows, now_us, observations)
        error_px, lost = self._errors(tick)
        observations[:, ASKED] = 0
        asked = self._asked - self._slots[0]
        observations[asked, ASKED] = self._in_view[asked, tick]
        observations[:, ASKED + 1] = np.log1p(self._speed_px_s[:, tick]) / 2 - 2
        observations[:, ASKED + 2] = self._visible[:, tick]
        observations[:, ASKED + 3] = error_px - 1
        observations[:, ASKED + 4] = min((len(self._tick_ends_us) - 1 - tick) / 100, 1)
        observations[:, ASKED + 5] = lost

    def act(self, tick: int, stop: Array) -> tuple[Array, Array]:
        """Apply the stop mask; return each track's error in pixels, and whether it was stopped."""
        stops = self._tracks["stops"]
        stops_before = stops.copy()
        self.stepper.apply(self._lane, self._asked, stop[self._asked - self._slots[0]])
        scored = self._in_view[:, tick]
        return self._errors(tick)[0] * scored, (stops > stops_before) & scored

    def _errors(self, tick: int) -> tuple[Array, Array]:
        error_px = np.hypot(*(positions(self._tracks) - self._xy[:, tick]).T)
        lost = self._tracks["state"] == State.LOST
        return np.where(lost, LOST_COST_PX, np.minimum(error_px, LOST_COST_PX)), lost


def _places(settings: TrackingSettings, scenes: int, tracks: int) -> list[tuple[Tracker, int]]:
    """Each scene's tracker and first slot. Scenes share, since a large tracker fills a GPU."""
    parts = make_parts(dataclasses.replace(settings, gate="count:1"))  # it needs no policy yet
    tracker, places, first_slot = parts.tracker, [], 0
    for _ in range(scenes):
        if first_slot + tracks > tracker.most_tracks:
            tracker, first_slot = make_tracker(settings, parts.back_end, print), 0
        places.append((tracker, first_slot))
        first_slot += tracks
    return places


class GoStopEnv(VectorEnv[Array, Array, Array]):
    """One step is one tick. Action 1 is stop; it is ignored at a tick when the gate is not asked.

    All tracks start and end together, after `ticks`.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.DISABLED}  # type: ignore[misc]

    def __init__(
        self,
        episodes: Sequence[Episode],
        scenes: int,
        tracks_per_scene: int,
        ticks: int,
        settings: TrackingSettings | None = None,
    ) -> None:
        settings = settings or TrackingSettings()
        self._places = _places(settings, scenes, tracks_per_scene)
        self._stop_cost_px = STOP_COST_PX if settings.tracker == "align" else NETWORK_STOP_COST_PX
        self._episodes, self._shape, self.ticks = episodes, (scenes, tracks_per_scene), ticks
        self.num_envs = scenes * tracks_per_scene
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (OBSERVATION_SIZE,), np.float32)
        self.single_action_space = spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._playing: list[_Playing] = []
        self._tick = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Draw scenes, and corners in them."""
        super().reset(seed=seed, options=options)
        rng, (scenes, tracks) = self.np_random, self._shape
        drawn = [self._episodes[i] for i in rng.choice(len(self._episodes), scenes, replace=False)]
        self._playing = [
            _Playing(
                episode,
                rng.choice(len(episode.truth.xy), tracks, replace=False),
                self.ticks,
                *place,
            )
            for episode, place in zip(drawn, self._places, strict=True)
        ]
        self._tick = 0
        return self._observe(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Apply the actions, and run the next tick's events."""
        stops = np.reshape(actions == 1, self._shape)
        outcomes = [
            playing.act(self._tick, stop)
            for playing, stop in zip(self._playing, stops, strict=True)
        ]
        error_px, stopped = (np.concatenate(parts) for parts in zip(*outcomes, strict=True))
        self._tick += 1
        rewards = -REWARD_PER_PX * (error_px + self._stop_cost_px * stopped)
        ended = np.full(self.num_envs, self._tick == self.ticks)
        info = {"error_px": error_px, "stopped": stopped}
        return self._observe(), rewards, ended, np.zeros_like(ended), info

    def _observe(self) -> Array:
        observations = np.empty((*self._shape, OBSERVATION_SIZE), np.float32)
        for playing, rows in zip(self._playing, observations, strict=True):
            playing.observe(self._tick, rows)
        return observations.reshape(self.num_envs, -1)
