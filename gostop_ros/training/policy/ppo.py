"""Stable-Baselines3's PPO, fitted to a gate that is not asked at every tick."""

import warnings
from collections.abc import Generator
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from stable_baselines3.common.vec_env import VecEnv

from gostop_ros.core.records import Array
from gostop_ros.networks.policy import ActorAndCritic
from gostop_ros.tracking.gates.states import PolicyState
from gostop_ros.training.policy.environment import ASKED, GoStopEnv


class PrivilegedPolicy(ActorCriticPolicy):
    """An actor-critic whose critic alone sees the simulator's truth."""

    def __init__(self, *args: Any, state: PolicyState, **kwargs: Any) -> None:
        self._state = state
        super().__init__(*args, **kwargs)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = ActorAndCritic(self._state, self.features_dim)  # type: ignore[assignment]


class DecisionBuffer(RolloutBuffer):
    """Holds one whole episode, and learns only from the ticks at which the gate was asked.

    Rewards are still discounted at every tick, so a long wait is priced by its time.
    """

    def compute_returns_and_advantage(self, last_values: torch.Tensor, dones: Array) -> None:
        """The λ-return, with the critic's estimate mixed in at decisions only."""
        mixing = (1 - self.gae_lambda) * self.observations[:, :, ASKED]
        later = np.zeros(self.n_envs)
        for tick in reversed(range(self.buffer_size)):
            self.returns[tick] = self.rewards[tick] + self.gamma * later
            later = self.returns[tick] + mixing[tick] * (self.values[tick] - self.returns[tick])
        self.advantages = self.returns - self.values

    def get(self, batch_size: int | None = None) -> Generator[RolloutBufferSamples, None, None]:
        """The decisions, shuffled, in batches of about `batch_size`."""
        if not self.generator_ready:
            next(super().get(1))  # flattens the arrays
        decisions = np.random.permutation(np.flatnonzero(self.observations[:, ASKED]))  # noqa: NPY002 - seeded by PPO
        batches = max(len(decisions) // (batch_size or len(decisions)), 1)
        for indices in np.array_split(decisions, batches):
            yield self._get_samples(indices)


class _Adapter(VecEnv):
    """Stable-Baselines3 has a vector interface of its own, and no adapter for Gymnasium's."""

    def __init__(self, env: GoStopEnv) -> None:
        self._env, self._actions = env, np.empty(0)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Array:
        observations, _ = self._env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards, ended, _, _ = self._env.step(self._actions)
        return self.reset() if ended[0] else observations, rewards, ended, [{}] * self.num_envs

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._env, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        return [getattr(self._env, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs


def make_ppo(env: GoStopEnv, device: str) -> PPO:
    """A new learner. Each of its rollouts is one episode of every track."""
    plan = env.plan

    def learning_rate(_: float) -> float:
        done = learner.num_timesteps / (plan.rollouts * plan.ticks * env.num_envs)
        return plan.first_learning_rate + done * (
            plan.last_learning_rate - plan.first_learning_rate
        )

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch")  # ours are uneven
        learner: PPO = PPO(
            PrivilegedPolicy,
            _Adapter(env),
            learning_rate=learning_rate,
            n_steps=plan.ticks,
            batch_size=plan.batch_size,
            n_epochs=plan.epochs,
            gamma=plan.discount,
            gae_lambda=plan.gae_lambda,
            rollout_buffer_class=DecisionBuffer,
            policy_kwargs={"state": env.state},
            seed=plan.seed,
            device="cpu" if device == "cpu" or plan.state == "pooled" else "auto",
            _init_setup_model=False,
        )
    learner._setup_model()  # only now can it ask for the learning rate
    return learner
