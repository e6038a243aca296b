"""Train the go/stop policy, and keep the one with the best return on the validation scenes."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import logger as sb3_logger

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.networks.policy import ActorAndCritic, export_actor
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_components
from gostop_ros.training.policy.config import PolicyConfig
from gostop_ros.training.policy.environment import GoStopEnv
from gostop_ros.training.policy.episodes import Episode
from gostop_ros.training.policy.ppo import make_ppo
from gostop_ros.training.policy.rewards import LOST_COST_PX


@dataclass(frozen=True)
class Validation:
    """The metrics of the deterministic policy, as means for one track."""

    rollout: int
    episode_return: float
    error_px: float  # of the published position, capped at `LOST_COST_PX`
    stops_per_s: float


def check_tracker(settings: TrackingSettings) -> None:
    """Build the tracker once, so that bad weights or a bad device fail before a long run."""
    make_components(dataclasses.replace(settings, gate="count:1"))  # this gate needs no policy


def validate(learner: PPO, env: GoStopEnv, rollout: int) -> Validation:
    """Run the deterministic policy through one episode of `env`, which is the same every time."""
    observations, _ = env.reset(seed=0)
    episode_return = 0.0
    error_sum_px = 0.0
    stops = 0
    scored_steps = 0
    for _ in range(env.config.ticks):
        actions, _ = learner.predict(observations, deterministic=True)
        observations, rewards, _, _, info = env.step(actions)
        scored = info["scored"]
        episode_return += float(rewards.mean())
        error_sum_px += float(np.minimum(info["error_px"][scored], LOST_COST_PX).sum())
        stops += int(info["stopped"][scored].sum())
        scored_steps += int(scored.sum())
    return Validation(
        rollout=rollout,
        episode_return=episode_return,
        error_px=error_sum_px / scored_steps,
        stops_per_s=1000 * stops / scored_steps / env.config.tick_ms,
    )


def export_policy(learner: PPO, env: GoStopEnv, tracker: str) -> bytes:
    """Return the policy as an ONNX file, whose metadata records its input and its training."""
    metadata = {
        "state": env.config.state_name(tracker),
        "tracker": tracker,
        "asked_every_us": str(env.config.asked_every_us),
        "plan": json.dumps(dataclasses.asdict(env.config)),
    }
    actor = cast(ActorAndCritic, learner.policy.mlp_extractor).actor
    logits = cast(torch.nn.Linear, learner.policy.action_net)
    return export_actor(actor, logits, env.state, torch.tensor(env.masked_inputs), metadata)


class Checkpoint:
    """A run's progress, kept in a file beside its output. An existing file is loaded.

    Args:
        output: The policy file that the run writes.
        identity: Everything that the run's result depends on, by name.

    Raises:
        GostopError: The file is unreadable, or is from a run with another identity.
    """

    def __init__(self, output: Path, identity: dict[str, Any]) -> None:
        self.path = output.with_name(f"{output.name}.checkpoint")
        self._identity = identity
        self._saved = self._load() if self.path.exists() else {}
        self.rollout: int = self._saved.get("rollout", 0)
        self.best_return: float = self._saved.get("best_return", -np.inf)
        self.best_policy: bytes = self._saved.get("best_policy", b"")

    def _load(self) -> dict[str, Any]:
        try:
            saved: dict[str, Any] = torch.load(self.path, "cpu", weights_only=True)
            differing = [
                name
                for name, value in self._identity.items()
                if saved["identity"].get(name) != value
            ]
        except Exception as error:  # torch.load's errors share no narrower base
            raise GostopError(f"{self.path} is not a checkpoint: delete it") from error
        if differing:
            raise GostopError(
                f"{self.path} is from a run with another {differing[0]}: repeat that run's"
                " command to resume it, or delete the file to start again"
            )
        return saved

    def restore(self, learner: PPO) -> None:
        """Load the saved networks, optimiser and step count into a learner, if there are any."""
        if self._saved:
            learner.policy.load_state_dict(self._saved["policy"])
            learner.policy.optimizer.load_state_dict(self._saved["optimizer"])
            learner.num_timesteps = self._saved["steps"]

    def save(self, learner: PPO) -> None:
        """Write the file atomically."""
        contents = {
            "identity": self._identity,
            "steps": learner.num_timesteps,
            "rollout": self.rollout,
            "best_return": self.best_return,
            "best_policy": self.best_policy,
            "policy": learner.policy.state_dict(),
            "optimizer": learner.policy.optimizer.state_dict(),
        }
        with replacing(self.path) as scratch:
            torch.save(contents, scratch)


def _split(
    episodes: Sequence[Episode], config: PolicyConfig
) -> tuple[Sequence[Episode], Sequence[Episode]]:
    """Split episodes into training and validation, in the config's ratio and at least one each."""
    if len(episodes) < 2:
        raise GostopError(
            f"training needs two episodes of {config.episode_s:.2f} s, each from a frame at which"
            f" true tracks are known, but the data gives {len(episodes)}"
        )
    fraction = config.validation_scenes / (config.scenes + config.validation_scenes)
    count = min(max(round(fraction * len(episodes)), 1), len(episodes) - 1)
    return episodes[:-count], episodes[-count:]


def train_policy(
    output: Path,
    settings: TrackingSettings,
    config: PolicyConfig,
    episodes: Sequence[Episode],
    report: Callable[[Validation], None],
    checkpoint: Checkpoint | None = None,
    log_folder: Path | None = None,
) -> None:
    """Train a policy with PPO.

    Args:
        output: The ONNX file. The best policy so far is written to it after every validation,
            so that an interrupted run leaves one.
        settings: Selects the frozen tracker and its device.
        config: The training settings.
        episodes: The training episodes, followed by the validation episodes.
        report: Called with each validation's result, the first before any training.
        checkpoint: The progress to resume from. Its file is deleted when the run ends.
        log_folder: Where to write TensorBoard logs, if anywhere.
    """
    if config.state == "pooled":
        torch.set_num_threads(1)  # the networks are too small to gain from more
    training_episodes, validation_episodes = _split(episodes, config)
    env = GoStopEnv(training_episodes, config.scenes_per_rollout, config, settings)
    validation_env = GoStopEnv(validation_episodes, len(validation_episodes), config, settings)
    learner = make_ppo(env, settings.device)
    checkpoint = checkpoint or Checkpoint(output, {})
    if log_folder:
        learner.set_logger(sb3_logger.configure(str(log_folder), ["tensorboard"]))
    else:
        learner.set_logger(sb3_logger.Logger(None, []))
    checkpoint.restore(learner)

    def validate_and_report() -> Validation:
        result = validate(learner, validation_env, checkpoint.rollout)
        report(result)
        for name, value in dataclasses.asdict(result).items():
            learner.logger.record(f"validation/{name}", value)
        learner.logger.dump(learner.num_timesteps)
        return result

    validate_and_report()
    while checkpoint.rollout < config.rollouts:
        rollouts = min(config.rollouts_per_validation, config.rollouts - checkpoint.rollout)
        # Reseeding at each checkpoint makes a resumed run identical to an uninterrupted one.
        learner.set_random_seed((config.seed * 1_000_003 + checkpoint.rollout) % 2**31)
        learner.set_env(cast(Any, learner.env), force_reset=True)
        learner.learn(rollouts * config.ticks * env.num_envs, reset_num_timesteps=False)
        checkpoint.rollout += rollouts
        result = validate_and_report()
        if result.episode_return > checkpoint.best_return:
            checkpoint.best_return = result.episode_return
            checkpoint.best_policy = export_policy(learner, env, settings.tracker)
        with replacing(output) as scratch:
            scratch.write_bytes(checkpoint.best_policy)
        checkpoint.save(learner)
    learner.logger.close()
    checkpoint.path.unlink()
