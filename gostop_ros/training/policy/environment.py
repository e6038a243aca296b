"""A Gymnasium vector environment in which every sub-environment is one track of the real engine."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gostop_ros.core.records import Array, joined
from gostop_ros.inference.network import Sparse
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.tracking.components import Components, make_components, make_tracker
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.gates.fixed import FixedGate
from gostop_ros.tracking.gates.states import STATES, PolicyState, ask_rule
from gostop_ros.tracking.tracks import TRACK, State
from gostop_ros.training.policy.config import PolicyConfig, privileged_parts, state_parts
from gostop_ros.training.policy.episodes import Episode
from gostop_ros.training.policy.rewards import LOST_COST_PX, REWARDS, Outcome

# An observation is the policy's state, followed by these entries, which only the critic sees.
_CRITIC_ENTRIES = 6
SPEED, VISIBLE, ERROR, LOST, TICKS_LEFT, ASKED = range(-_CRITIC_ENTRIES, 0)
_PRIVILEGED_GROUPS = {"motion": [SPEED, VISIBLE, ERROR, LOST], "time": [TICKS_LEFT]}


class _EpisodePlayer:
    """Tracks some of an episode's corners with one engine, a tick at a time.

    Attributes:
        true_xy: (corners, ticks + 1, 2). The true positions at the end of each tick.
        in_view: (corners, ticks + 1). Whether they are in the image.
        visible: (corners, ticks + 1). Whether they are not occluded.
    """

    def __init__(
        self,
        episode: Episode,
        corners: Array,
        config: PolicyConfig,
        components: Components,
        first_slot: int,
    ) -> None:
        settings = TrackingSettings(tick_ms=config.tick_ms, referee=config.referee)
        self.engine = Engine(episode.size, settings, components=components)
        self.engine.start_tracks(episode.frame, episode.truth.xy[corners, 0], first_slot)
        start_us = episode.frame.t_us
        tick_numbers = start_us // config.tick_us + 1 + np.arange(config.ticks + 1)
        self._tick_ends_us = tick_numbers * config.tick_us
        cuts = np.searchsorted(episode.events["t_us"], self._tick_ends_us)
        self._events_by_tick = np.split(episode.events, cuts)
        samples = np.ix_(corners, (self._tick_ends_us - start_us) // STEP_US)
        self.true_xy = episode.truth.xy[samples]
        self.in_view = episode.truth.in_view[samples]
        self.visible = episode.truth.visible[samples]
        self._asked = np.empty(0, np.int64)

    def observe(self, tick: int, state: PolicyState, observations: Array) -> None:
        """Run one tick's events, and write the state of each track that needs a decision."""
        events = self._events_by_tick[tick]
        self._asked = self.engine.run_to_decision(events, int(self._tick_ends_us[tick]))
        if len(self._asked) == 0:
            return
        columns = []
        for values in self.engine.policy_inputs(state).values():
            dense = values.dense() if isinstance(values, Sparse) else values
            columns.append(dense.reshape(len(self._asked), -1))
        observations[self._asked, :-_CRITIC_ENTRIES] = np.hstack(columns)
        observations[self._asked, ASKED] = 1

    def act(self, stop: Array, is_last: bool) -> None:
        """Apply the stop mask. The last step stops all, or a lost track could dodge its cost."""
        if is_last:
            self.engine.stop_all()
        elif len(self._asked):
            self.engine.apply_stops(stop[self._asked])


def _share_trackers(
    settings: TrackingSettings, config: PolicyConfig, scenes: int
) -> list[tuple[Components, int]]:
    """Return each scene's components and first slot.

    Scenes share a tracker until its slots run out, because a large tracker fills a GPU.
    """
    # The actions take the gate's place, so only its rule matters. A policy that is asked at every
    # tick must be asked at the first too, which may be short: hence an interval of 1 µs.
    gate = FixedGate(ask_rule(min(config.asked_every_us, 1)), "actions")
    built = make_components(dataclasses.replace(settings, gate="count:1"))  # needs no policy file
    components = Components(gate, built.tracker, built.back_end)
    shares = []
    first_slot = 0
    for _ in range(scenes):
        if first_slot + config.tracks_per_scene > components.tracker.capacity:
            components = Components(gate, make_tracker(settings, built.back_end), built.back_end)
            first_slot = 0
        shares.append((components, first_slot))
        first_slot += config.tracks_per_scene
    return shares


def _indices_outside(groups: dict[str, Any], kept: Sequence[str]) -> Array:
    """Return the indices in all the groups whose names are not `kept`."""
    indices: list[int] = []
    for name, group in groups.items():
        if name not in kept:
            indices.extend(group)
    return np.array(indices, np.int64)


class GoStopEnv(VectorEnv[Array, Array, Array]):
    """One step is one tick. Action 1 is stop; it is ignored at a tick when the gate is not asked.

    All tracks start together, and end together after the configured number of `ticks`.

    Attributes:
        state: The policy's inputs, which begin each observation.
        unseen: The indices of those that are set to 0, because the policy is not to see them.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.DISABLED}  # type: ignore[misc]

    def __init__(
        self,
        episodes: Sequence[Episode],
        scenes: int,
        config: PolicyConfig,
        settings: TrackingSettings,
    ) -> None:
        self.config = config
        self.state = STATES[config.state_name(settings.tracker)]
        self.masked_inputs = _indices_outside(self.state.groups, state_parts(config.sees))
        self._withheld = _indices_outside(_PRIVILEGED_GROUPS, privileged_parts(config.privileged))
        settings = dataclasses.replace(settings, referee=config.referee)
        self._shares = _share_trackers(settings, config, scenes)
        self._episodes = episodes
        self._players: list[_EpisodePlayer] = []
        self._tick = 0
        self._size = self.state.size + _CRITIC_ENTRIES
        self.num_envs = scenes * config.tracks_per_scene
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (self._size,), np.float32)
        self.single_action_space = spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Draw episodes and corners in them, and return the first observations."""
        super().reset(seed=seed, options=options)
        self._players = []
        drawn = self._draw(len(self._episodes), len(self._shares))
        for index, (components, first_slot) in zip(drawn, self._shares, strict=True):
            episode = self._episodes[index]
            corners = self._draw(len(episode.truth.xy), self.config.tracks_per_scene)
            player = _EpisodePlayer(episode, corners, self.config, components, first_slot)
            self._players.append(player)
        self._true_xy = np.concatenate([player.true_xy for player in self._players])
        self._in_view = np.concatenate([player.in_view for player in self._players])
        self._visible = np.concatenate([player.visible for player in self._players])
        velocities_px_s = np.gradient(self._true_xy, self.config.tick_ms / 1000, axis=1)
        self._speed_px_s = np.linalg.norm(velocities_px_s, axis=2)
        self._tick = 0
        self._tracks = self._read_tracks()
        return self._observe(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Apply the actions, and run the next tick's events."""
        is_last = self._tick + 1 == self.config.ticks
        stop_masks = np.split(actions == 1, len(self._players))
        for player, stop in zip(self._players, stop_masks, strict=True):
            player.act(stop, is_last)
        stops_before = self._tracks["stops"]
        self._tracks = self._read_tracks()
        outcome = Outcome(
            self._error_px(),
            self._tracks["stops"] > stops_before,
            np.ceil(self._tracks["window_us"] / self.config.tick_us),
            self._in_view[:, self._tick],
        )
        self._tick += 1
        rewards = REWARDS[self.config.reward](outcome, self.config)
        terminated = np.full(self.num_envs, is_last)
        truncated = np.zeros(self.num_envs, bool)
        return self._observe(), rewards, terminated, truncated, outcome._asdict()

    def _draw(self, available: int, count: int) -> Array:
        """Return `count` random indices, which repeat only if too few are available."""
        return np.resize(self.np_random.permutation(available), count)

    def _read_tracks(self) -> Array:
        return joined((player.engine.started_tracks() for player in self._players), TRACK)

    def _error_px(self) -> Array:
        """Return each track's distance from the truth. It is infinite for a lost track."""
        true_x, true_y = self._true_xy[:, self._tick].T
        error_px = np.hypot(self._tracks["x"] - true_x, self._tracks["y"] - true_y)
        return np.where(self._tracks["state"] == State.LOST, np.inf, error_px)

    def _observe(self) -> Array:
        tick = self._tick
        observations = np.zeros((self.num_envs, self._size), np.float32)
        rows_by_player = np.split(observations, len(self._players))
        for player, rows in zip(self._players, rows_by_player, strict=True):
            player.observe(tick, self.state, rows)
        error_px = self._error_px()
        observations[:, ASKED] *= self._in_view[:, tick]
        observations[:, SPEED] = np.log1p(self._speed_px_s[:, tick]) / 2 - 2
        observations[:, VISIBLE] = self._visible[:, tick]
        observations[:, LOST] = np.isinf(error_px)
        observations[:, ERROR] = 2 * np.log1p(np.minimum(error_px, 12 * LOST_COST_PX)) - 1
        observations[:, TICKS_LEFT] = min((self.config.ticks - tick) / 100, 1)
        observations[:, self.masked_inputs] = 0
        observations[:, self._withheld] = 0
        return observations
