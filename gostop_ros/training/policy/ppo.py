"""Stable-Baselines3's PPO, adapted to a gate that does not make a decision at every tick."""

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
    """An actor-critic in which only the critic reads the ground truth."""

    def __init__(self, *args: Any, state: PolicyState, **kwargs: Any) -> None:
        self._state = state
        super().__init__(*args, **kwargs)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = ActorAndCritic(self._state, self.features_dim)  # type: ignore[assignment]


class DecisionBuffer(RolloutBuffer):
    """A buffer of one whole episode, which yields only the ticks at which the gate decided.

    Rewards are still discounted at every tick, so the discount depends on time and not on the
    number of decisions.
    """

    def compute_returns_and_advantage(self, last_values: torch.Tensor, dones: Array) -> None:
        """Compute the λ-return G, bootstrapping from the critic's value V at decisions only.

        G[t] = reward[t] + discount (G[t + 1] + w[t + 1] (V[t + 1] - G[t + 1]))

        w is 1 - λ at a decision, and 0 at other ticks. All arrays are (ticks, environments).
        The episode ends with the buffer, so `last_values` and `dones` are not needed.
        """
        value_weights = (1 - self.gae_lambda) * self.observations[:, :, ASKED]
        next_return = np.zeros(self.n_envs)
        for tick in reversed(range(self.buffer_size)):
            self.returns[tick] = self.rewards[tick] + self.gamma * next_return
            correction = value_weights[tick] * (self.values[tick] - self.returns[tick])
            next_return = self.returns[tick] + correction
        self.advantages = self.returns - self.values

    def get(self, batch_size: int | None = None) -> Generator[RolloutBufferSamples, None, None]:
        """Yield the shuffled decisions, in minibatches of about `batch_size`."""
        if not self.generator_ready:
            next(super().get(1))  # flattens the arrays
        decisions = np.flatnonzero(self.observations[:, ASKED])
        decisions = np.random.permutation(decisions)  # noqa: NPY002 - seeded by PPO
        batches = max(len(decisions) // (batch_size or len(decisions)), 1)
        for indices in np.array_split(decisions, batches):
            yield self._get_samples(indices)


class _VecEnvAdapter(VecEnv):
    """Presents a Gymnasium vector environment as Stable-Baselines3's, which has no such adapter."""

    def __init__(self, env: GoStopEnv) -> None:
        self._env = env
        self._actions = np.empty(0)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Array:
        observations, _ = self._env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards, ended, _, _ = self._env.step(self._actions)
        if ended[0]:  # all tracks end together
            observations = self.reset()
        return observations, rewards, ended, [{}] * self.num_envs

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
    """Return an untrained PPO learner. Each of its rollouts is one episode of every track."""
    config = env.config
    total_steps = config.rollouts * config.ticks * env.num_envs

    def learning_rate(_: float) -> float:
        # The argument is the progress of one call of `learn`, but a run makes several.
        progress = learner.num_timesteps / total_steps
        change = config.last_learning_rate - config.first_learning_rate
        return config.first_learning_rate + progress * change

    with warnings.catch_warnings():
        # `DecisionBuffer` makes its own minibatches, so their size need not divide the rollout.
        warnings.filterwarnings("ignore", "You have specified a mini-batch")
        learner: PPO = PPO(
            PrivilegedPolicy,
            _VecEnvAdapter(env),
            learning_rate=learning_rate,
            n_steps=config.ticks,
            batch_size=config.batch_size,
            n_epochs=config.epochs,
            gamma=config.discount,
            gae_lambda=config.gae_lambda,
            rollout_buffer_class=DecisionBuffer,
            policy_kwargs={"state": env.state},
            seed=config.seed,
            device="cpu" if device == "cpu" or config.state == "pooled" else "auto",
            _init_setup_model=False,
        )
    learner._setup_model()  # it calls `learning_rate`, which needs `learner` to be assigned
    return learner
