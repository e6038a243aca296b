"""Train the go/stop policy, keeping the one that does best on scenes that it never trained on."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import logger

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.networks.policy import ActorAndCritic, export_actor
from gostop_ros.settings import TrackingSettings
from gostop_ros.training.policy.config import PolicyConfig
from gostop_ros.training.policy.environment import GoStopEnv
from gostop_ros.training.policy.episodes import Episode
from gostop_ros.training.policy.ppo import make_ppo
from gostop_ros.training.policy.rewards import LOST_COST_PX


@dataclass(frozen=True)
class Validation:
    """How the policy does, for one track, when it always takes its likelier action."""

    rollout: int
    episode_return: float
    error_px: float  # the mean of the published position's, up to 4
    stops_per_s: float


def validate(learner: PPO, env: GoStopEnv, rollout: int) -> Validation:
    """Play the same episode of `env` as every time."""
    observations, _ = env.reset(seed=0)
    totals = np.zeros(4)
    for _ in range(env.plan.ticks):
        actions, _ = learner.predict(observations, deterministic=True)
        observations, rewards, _, _, info = env.step(actions)
        scored = info["scored"]
        error_px = np.minimum(info["error_px"][scored], LOST_COST_PX).sum()
        totals += rewards.mean(), error_px, info["stopped"][scored].sum(), scored.sum()
    episode_return, error_px, stops, steps = totals.tolist()
    return Validation(
        rollout, episode_return, error_px / steps, 1000 * stops / steps / env.plan.tick_ms
    )


def export(learner: PPO, env: GoStopEnv, tracker: str) -> bytes:
    """The policy's file, which says what it reads and how it was trained."""
    metadata = {
        "state": env.plan.state_name(tracker),
        "tracker": tracker,
        "asked_every_us": str(env.plan.asked_every_us),
        "plan": json.dumps(dataclasses.asdict(env.plan)),
    }
    actor = cast(ActorAndCritic, learner.policy.mlp_extractor).actor
    logits = cast(torch.nn.Linear, learner.policy.action_net)
    return export_actor(actor, logits, env.state, torch.tensor(env.unseen), metadata)


class Checkpoint:
    """A run's progress, beside its output. `identity` is all that the result depends on."""

    def __init__(self, output: Path, identity: dict[str, Any]) -> None:
        self.path, self._identity = output.with_name(f"{output.name}.checkpoint"), identity
        self._saved: dict[str, Any] = {}
        if self.path.exists():
            try:
                self._saved = torch.load(self.path, "cpu", weights_only=True)
                other = [k for k, v in identity.items() if self._saved["identity"].get(k) != v]
            except Exception as error:  # torch.load's errors share no narrower base
                raise GostopError(f"{self.path} is not a checkpoint: delete it") from error
            if other:
                raise GostopError(
                    f"{self.path} is from a run with another {other[0]}: repeat that run's"
                    " command to resume it, or delete the file to start again"
                )
        self.rollout: int = self._saved.get("rollout", 0)
        self.best_return: float = self._saved.get("best_return", -np.inf)
        self.best_policy: bytes = self._saved.get("best_policy", b"")

    def restore(self, learner: PPO) -> None:
        """Put back what was saved, if anything was."""
        if self._saved:
            learner.policy.load_state_dict(self._saved["policy"])
            learner.policy.optimizer.load_state_dict(self._saved["optimizer"])
            learner.num_timesteps = self._saved["steps"]

    def save(self, learner: PPO) -> None:
        """Replace the file."""
        progress = {name: getattr(self, name) for name in ("rollout", "best_return", "best_policy")}
        networks = {"policy": learner.policy, "optimizer": learner.policy.optimizer}
        with replacing(self.path) as scratch:
            states = {name: part.state_dict() for name, part in networks.items()}  # type: ignore[attr-defined]
            torch.save(
                {"identity": self._identity, "steps": learner.num_timesteps, **progress, **states},
                scratch,
            )


def _split(
    episodes: Sequence[Episode], plan: PolicyConfig
) -> tuple[Sequence[Episode], Sequence[Episode]]:
    if len(episodes) < 2:
        raise GostopError(
            f"training needs two episodes of {plan.episode_s:.2f} s, each from a frame at which"
            f" true tracks are known, but the data gives {len(episodes)}"
        )
    share = plan.validation_scenes / (plan.scenes + plan.validation_scenes)
    count = min(max(round(share * len(episodes)), 1), len(episodes) - 1)
    return episodes[:-count], episodes[-count:]


def train_policy(
    output: Path,
    settings: TrackingSettings,
    plan: PolicyConfig,
    episodes: Sequence[Episode],
    report: Callable[[Validation], None],
    checkpoint: Checkpoint | None = None,
    log_folder: Path | None = None,
) -> None:
    """Write each best policy so far to `output`, so that a run that is cut short leaves one."""
    if plan.state == "pooled":
        torch.set_num_threads(1)  # the networks are too small to share out
    practice, held_out = _split(episodes, plan)
    env = GoStopEnv(practice, plan.scenes_per_rollout, plan, settings)
    unseen = GoStopEnv(held_out, len(held_out), plan, settings)
    learner, checkpoint = make_ppo(env, settings.device), checkpoint or Checkpoint(output, {})
    learner.set_logger(
        logger.configure(str(log_folder), ["tensorboard"])
        if log_folder
        else logger.Logger(None, [])
    )
    checkpoint.restore(learner)

    def validated() -> float:
        report(result := validate(learner, unseen, checkpoint.rollout))
        for name, value in dataclasses.asdict(result).items():
            learner.logger.record(f"validation/{name}", value)
        learner.logger.dump(learner.num_timesteps)
        return result.episode_return

    validated()
    while checkpoint.rollout < plan.rollouts:
        rollouts = min(plan.rollouts_per_validation, plan.rollouts - checkpoint.rollout)
        # Seeded afresh, so that a resumed run goes on exactly as an unbroken one does.
        learner.set_random_seed((plan.seed * 1_000_003 + checkpoint.rollout) % 2**31)
        learner.set_env(cast(Any, learner.env), force_reset=True)
        learner.learn(rollouts * plan.ticks * env.num_envs, reset_num_timesteps=False)
        checkpoint.rollout += rollouts
        if (episode_return := validated()) > checkpoint.best_return:
            checkpoint.best_return = episode_return
            checkpoint.best_policy = export(learner, env, settings.tracker)
        with replacing(output) as scratch:
            scratch.write_bytes(checkpoint.best_policy)
        checkpoint.save(learner)
    learner.logger.close()
    checkpoint.path.unlink()
