"""Train the go/stop policy, keeping the one that does best on scenes that it never trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy

from gostop_ros.networks.policy import ActorAndCritic, export_actor
from gostop_ros.outputs import replacing
from gostop_ros.settings import TrackingSettings
from gostop_ros.training.environment import REWARD_PER_PX, TICK_US, GoStopEnv
from gostop_ros.training.episodes import make_episodes
from gostop_ros.training.ppo import make_ppo

_SEEDS_PER_RUN = 100_000


@dataclass(frozen=True)
class Plan:
    """The size of a training run."""

    rollouts: int = 200
    scenes: int = 240
    validation_scenes: int = 32
    scenes_per_rollout: int = 16
    tracks_per_scene: int = 16
    ticks: int = 600
    rollouts_per_validation: int = 10


@dataclass(frozen=True)
class Validation:
    """How the policy does, for one track, when it always takes its likelier action."""

    rollout: int
    cost_px: float  # the negative of the reward: mean error, plus the price of the stops
    error_px: float
    stops_per_s: float


def validate(policy: ActorCriticPolicy, env: GoStopEnv, rollout: int) -> Validation:
    """Play the same episode of `env` as every time."""
    observations, _ = env.reset(seed=0)
    totals = np.zeros(3)
    for _ in range(env.ticks):
        actions, _ = policy.predict(observations, deterministic=True)
        observations, rewards, _, _, info = env.step(actions)
        totals += rewards.mean(), info["error_px"].mean(), info["stopped"].mean()
    reward, error_px, stop_share = (totals / env.ticks).tolist()
    return Validation(rollout, -reward / REWARD_PER_PX, error_px, stop_share * 1e6 / TICK_US)


class _BeforeEachRollout(BaseCallback):
    def __init__(self, call: Callable[[int], None]) -> None:
        super().__init__()
        self._call, self._rollouts = call, 0

    def _on_rollout_start(self) -> None:
        self._call(self._rollouts)
        self._rollouts += 1

    def _on_step(self) -> bool:
        return True


def train_policy(
    output: Path,
    settings: TrackingSettings,
    plan: Plan,
    seed: int,
    report: Callable[[Validation], None],
) -> None:
    """Write each best policy so far to `output`, so that a run that is cut short leaves one."""
    torch.set_num_threads(1)  # the networks are too small to share out
    first_seed, seconds = (seed + 1) * _SEEDS_PER_RUN, (plan.ticks + 1) * TICK_US / 1e6
    episodes = list(
        make_episodes(
            first_seed, plan.scenes + plan.validation_scenes, seconds, plan.tracks_per_scene
        )
    )
    env = GoStopEnv(
        episodes[: plan.scenes],
        plan.scenes_per_rollout,
        plan.tracks_per_scene,
        plan.ticks,
        settings,
    )
    unseen = GoStopEnv(
        episodes[plan.scenes :], plan.validation_scenes, plan.tracks_per_scene, plan.ticks, settings
    )
    learner = make_ppo(env, seed)
    least_cost_px = np.inf

    def checkpoint(rollout: int) -> None:
        nonlocal least_cost_px
        if rollout % plan.rollouts_per_validation and rollout != plan.rollouts:
            return
        policy = learner.policy
        report(validation := validate(policy, unseen, rollout))
        if rollout and validation.cost_px < least_cost_px:
            least_cost_px = validation.cost_px
            actor = cast(ActorAndCritic, policy.mlp_extractor).actor
            with replacing(output) as scratch:
                scratch.write_bytes(export_actor(actor, cast(torch.nn.Linear, policy.action_net)))

    learner.learn(plan.rollouts * plan.ticks * env.num_envs, _BeforeEachRollout(checkpoint))
    checkpoint(plan.rollouts)
