"""A Gymnasium vector environment in which every sub-environment is one track of the real engine."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gostop_ros.core.records import ROW, Array, joined
from gostop_ros.inference.network import Sparse
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.tracking.components import make_components, make_tracker
from gostop_ros.tracking.event_ring import LOOKAHEAD
from gostop_ros.tracking.gates.fixed import FixedGate
from gostop_ros.tracking.gates.states import STATES, PolicyState, ask_rule
from gostop_ros.tracking.tick import Stepper, TrackBatch
from gostop_ros.tracking.trackers import Tracker
from gostop_ros.tracking.tracks import TRACK, State
from gostop_ros.training.policy.config import PolicyConfig, privileged_parts, state_parts
from gostop_ros.training.policy.episodes import Episode
from gostop_ros.training.policy.rewards import LOST_COST_PX, REWARDS, Outcome

# An observation is the policy's state, and then what only the critic sees. Counted from its end:
SPEED, VISIBLE, ERROR, LOST, TICKS_LEFT, ASKED = range(-6, 0)
_PRIVILEGED = {"motion": [SPEED, VISIBLE, ERROR, LOST], "time": [TICKS_LEFT]}


class _Playing:
    """Some of an episode's corners, tracked by one engine."""

    def __init__(
        self, episode: Episode, corners: Array, plan: PolicyConfig, state: PolicyState,
        tracker: Tracker, first_slot: int,
    ) -> None:  # fmt: skip
        # Asked at every tick means at the first too, which may be short.
        gate, tick_us = FixedGate(ask_rule(min(plan.asked_every_us, 1)), "actions"), plan.tick_us
        self._stepper = Stepper(episode.size, tick_us, gate, tracker, plan.referee)
        self._state, self._slots = state, first_slot + np.arange(len(corners))
        self.tracks = self._stepper.table.tracks[first_slot : first_slot + len(corners)]
        truth, start_us = episode.truth, episode.frame.t_us
        self._tick_ends_us = (start_us // tick_us + 1 + np.arange(plan.ticks + 1)) * tick_us
        cuts = np.searchsorted(episode.events["t_us"], self._tick_ends_us)
        self._events = np.split(episode.events, cuts)
        steps = np.ix_(corners, (self._tick_ends_us - start_us) // STEP_US)
        self.truth = truth.xy[steps], truth.in_view[steps], truth.visible[steps]
        seeds = np.zeros(len(corners), ROW)
        seeds["t_us"], (seeds["x"], seeds["y"]) = start_us, truth.xy[corners, 0].T
        self._stepper.start(seeds, self._slots, episode.frame.image, chosen=True)
        self._lane = TrackBatch.starting_at(self._slots, 0, start_us)
        self._asked = self._slots[:0]

    def observe(self, tick: int, observations: Array) -> None:
        """Run one tick's events into the buffers, and write the states that are asked about."""
        stepper, now_us = self._stepper, int(self._tick_ends_us[tick])
        stepper.history.append(self._events[tick][:LOOKAHEAD])
        self._asked = stepper.observe(self._lane, now_us)
        if len(self._asked):
            feeds = self._state.read(self._asked, stepper.windows, stepper.history, now_us)
            parts = [feed.dense() if isinstance(feed, Sparse) else feed for feed in feeds.values()]
            rows = self._asked - self._slots[0]
            observations[rows, :SPEED] = np.hstack([part.reshape(len(rows), -1) for part in parts])
            observations[rows, ASKED] = 1

    def act(self, stop: Array, last: bool) -> None:
        """Apply the stop mask. The last step stops all, or a lost track could dodge its cost."""
        if last:
            self._stepper.finish(self._lane, self._lane.now_us)
        elif len(self._asked):
            self._stepper.apply(self._lane, self._asked, stop[self._asked - self._slots[0]])


def _places(settings: TrackingSettings, scenes: int, tracks: int) -> list[tuple[Tracker, int]]:
    """Each scene's tracker and first slot. Scenes share, since a large tracker fills a GPU."""
    parts = make_components(dataclasses.replace(settings, gate="count:1"))  # it needs no policy yet
    tracker, places, first_slot = parts.tracker, [], 0
    for _ in range(scenes):
        if first_slot + tracks > tracker.most_tracks:
            tracker, first_slot = make_tracker(settings, parts.back_end), 0
        places.append((tracker, first_slot))
        first_slot += tracks
    return places


class GoStopEnv(VectorEnv[Array, Array, Array]):
    """One step is one tick. Action 1 is stop; it is ignored at a tick when the gate is not asked.

    All tracks start and end together, after the plan's `ticks`.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.DISABLED}  # type: ignore[misc]

    def __init__(
        self,
        episodes: Sequence[Episode],
        scenes: int,
        plan: PolicyConfig,
        settings: TrackingSettings,
    ) -> None:
        self.plan, self.state = plan, STATES[plan.state_name(settings.tracker)]
        self.unseen = np.concatenate(
            [np.arange(0)]
            + [at for part, at in self.state.parts.items() if part not in state_parts(plan.sees)]
        )
        privileged = privileged_parts(plan.privileged)
        self._withheld = [
            i for part, at in _PRIVILEGED.items() if part not in privileged for i in at
        ]
        settings = dataclasses.replace(settings, referee=plan.referee)
        self._places = _places(settings, scenes, plan.tracks_per_scene)
        self._episodes, self.num_envs = episodes, scenes * plan.tracks_per_scene
        self._size = self.state.size - SPEED
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (self._size,), np.float32)
        self.single_action_space = spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._playing: list[_Playing] = []
        self._tick = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Draw scenes, and corners in them. Either repeat only if there are too few."""
        super().reset(seed=seed, options=options)

        def draw(available: int, count: int) -> Array:
            return np.resize(self.np_random.permutation(available), count)

        self._playing = []
        for index, place in zip(
            draw(len(self._episodes), len(self._places)), self._places, strict=True
        ):
            episode = self._episodes[index]
            corners = draw(len(episode.truth.xy), self.plan.tracks_per_scene)
            self._playing.append(_Playing(episode, corners, self.plan, self.state, *place))
        self._xy, self._in_view, self._visible = map(
            np.concatenate, zip(*(playing.truth for playing in self._playing), strict=True)
        )
        self._speed_px_s = np.linalg.norm(
            np.gradient(self._xy, self.plan.tick_ms / 1000, axis=1), axis=2
        )
        self._tick, self._tracks = 0, self._read_tracks()
        return self._observe(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Apply the actions, and run the next tick's events."""
        last = self._tick + 1 == self.plan.ticks
        for playing, stop in zip(
            self._playing, np.split(actions == 1, len(self._playing)), strict=True
        ):
            playing.act(stop, last)
        stops_before, self._tracks = self._tracks["stops"], self._read_tracks()
        outcome = Outcome(
            self._error_px(),
            self._tracks["stops"] > stops_before,
            np.ceil(self._tracks["window_us"] / self.plan.tick_us),
            self._in_view[:, self._tick],
        )
        self._tick += 1
        ended = np.full(self.num_envs, last)
        rewards = REWARDS[self.plan.reward](outcome, self.plan)
        return self._observe(), rewards, ended, np.zeros_like(ended), outcome._asdict()

    def _read_tracks(self) -> Array:
        return joined((playing.tracks for playing in self._playing), TRACK)

    def _error_px(self) -> Array:
        tracks, (true_x, true_y) = self._tracks, self._xy[:, self._tick].T
        error_px = np.hypot(tracks["x"] - true_x, tracks["y"] - true_y)
        return np.where(tracks["state"] == State.LOST, np.inf, error_px)

    def _observe(self) -> Array:
        observations, tick = np.zeros((self.num_envs, self._size), np.float32), self._tick
        for playing, rows in zip(
            self._playing, np.split(observations, len(self._playing)), strict=True
        ):
            playing.observe(tick, rows)
        error_px = self._error_px()
        observations[:, ASKED] *= self._in_view[:, tick]
        observations[:, SPEED] = np.log1p(self._speed_px_s[:, tick]) / 2 - 2
        observations[:, VISIBLE], observations[:, LOST] = self._visible[:, tick], np.isinf(error_px)
        observations[:, ERROR] = 2 * np.log1p(np.minimum(error_px, 12 * LOST_COST_PX)) - 1
        observations[:, TICKS_LEFT] = min((self.plan.ticks - tick) / 100, 1)
        observations[:, self.unseen] = observations[:, self._withheld] = 0
        return observations
