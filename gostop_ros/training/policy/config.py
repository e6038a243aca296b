"""Everything that decides a policy's training, and the presets that set it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.parameters import Settings, parameter

PRESETS = Path(__file__).parents[1] / "presets"
_MOST_PRESET_BYTES = 1 << 16


def _parts(text: str, allowed: tuple[str, ...]) -> list[str]:
    parts = text.lower().replace(",", " ").split()
    if not set(parts) <= set(allowed):
        raise ValueError(f"any of {', '.join(allowed)}")
    return parts


def state_parts(text: str) -> list[str]:
    """Read the parts of a state that the policy sees."""
    return _parts(text, ("events", "length", "track"))


def privileged_parts(text: str) -> list[str]:
    """Read what the critic alone sees."""
    return _parts(text, ("motion", "time"))


@dataclass(frozen=True)
class PolicyConfig(Settings):
    """A preset file has these keys. The defaults are the `align` preset's."""

    state: str = parameter(
        "pooled", "The window's time surface: pooled to 4 x 4, or whole, as in the paper.",
        choices=("pooled", "whole"),
    )  # fmt: skip
    sees: str = parameter(
        "events, length, track", "Parts of a pooled state; track is the tracker's last results.",
        syntax=state_parts,
    )  # fmt: skip
    privileged: str = parameter(
        "motion, time", "What the critic alone sees: true speed, cover and error; the ticks left.",
        syntax=privileged_parts,
    )  # fmt: skip
    reward: str = parameter(
        "robot", "robot prices the error at every tick; paper is equation 2.",
        choices=("robot", "paper"),
    )  # fmt: skip
    stop_cost: float = parameter(
        3.0, "The price of a stop: in pixels held for a millisecond, or the paper's λ.",
        bounds=(0, 1000),
    )  # fmt: skip
    referee: bool = parameter(True, "Train the tracker's policy with its referee on.")
    tick_ms: float = parameter(1.0, "One step.", bounds=(0.5, 20))
    ticks: int = parameter(600, "Steps in an episode.", bounds=(10, 5000))
    discount: float = parameter(0.98, "For each step.", bounds=(0.1, 1))
    gae_lambda: float = parameter(0.8, "For each decision.", bounds=(0, 1))
    scenes_per_rollout: int = parameter(16, "Scenes that play at once.", bounds=(1, 256))
    tracks_per_scene: int = parameter(16, "Environments in each of them.", bounds=(1, 40))
    rollouts: int = parameter(
        30, "Rounds of playing one episode everywhere, and learning.", bounds=(1, 10**6)
    )
    first_learning_rate: float = parameter(1e-3, "Adam's, at the start.", bounds=(0, 1))
    last_learning_rate: float = parameter(3e-5, "And at the end.", bounds=(0, 1))
    batch_size: int = parameter(1024, "Decisions in one update.", bounds=(2, 10**6))
    epochs: int = parameter(4, "Passes over each rollout.", bounds=(1, 100))
    scenes: int = parameter(240, "Scenes to practise on: about 10 MB each.", bounds=(1, 2000))
    validation_scenes: int = parameter(32, "Other scenes, to select on.", bounds=(1, 256))
    rollouts_per_validation: int = parameter(10, "And for each checkpoint.", bounds=(1, 10**6))
    seed: int = parameter(0, "Picks the scenes and the first weights.", bounds=(0, 2**31))

    @property
    def tick_us(self) -> int:
        """One step."""
        return round(1000 * self.tick_ms)

    @property
    def asked_every_us(self) -> int:
        """The paper's agent decides at every step. 0 is for ours, which waits for a change."""
        return self.tick_us * (self.reward == "paper" or self.state == "whole")

    @property
    def episode_s(self) -> float:
        """With the tick that ends the last step."""
        return (self.ticks + 2) * self.tick_ms / 1000

    @property
    def first_scene_seed(self) -> int:
        """Runs with other seeds share no scene."""
        return (self.seed + 1) * 100_000

    def state_name(self, tracker: str) -> str:
        """As a policy's file records it. The whole surface has the size of the tracker's own."""
        if self.state == "whole":
            return f"time_surface_{62 if tracker in ('blinktrack', 'blinktrack-kf') else 31}"
        return "pooled_time_surface_4x4" + "_and_track" * ("track" in state_parts(self.sees))


def read_config(preset: str, given: Mapping[str, Any]) -> PolicyConfig:
    """A preset, by its name or its file, with `given` in place of its own values."""
    import yaml

    names = sorted(path.stem for path in PRESETS.glob("*.yaml"))
    path = PRESETS / f"{preset}.yaml" if preset in names else Path(preset).expanduser()
    if not path.is_file():
        raise GostopError(
            f"preset must be a YAML file or one of {', '.join(names)}, not {preset!r}"
        )
    if path.stat().st_size > _MOST_PRESET_BYTES:
        raise GostopError(f"{path} is too large for a preset: over {_MOST_PRESET_BYTES} bytes")
    try:
        values = yaml.load(path.read_bytes(), yaml.BaseLoader)  # all text, so that 1e-4 is a number
    except (yaml.YAMLError, RecursionError) as error:
        raise GostopError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict) or not all(isinstance(v, str) for v in values.values()):
        raise GostopError(f"{path} must hold lines of key: value")
    declared, values = (
        PolicyConfig.declared(),
        {k.lower(): " ".join(v.lower().split()) for k, v in values.items()},
    )
    if unknown := sorted(values.keys() - declared.keys()):
        raise GostopError(
            f"{path} has no use for {unknown[0]!r}: the keys are {', '.join(declared)}"
        )
    plan = PolicyConfig.picked_from(
        {k: declared[k].parsed(k, v) for k, v in values.items()} | dict(given)
    )
    if plan.state == "whole" and state_parts(plan.sees) != ["events", "length"]:
        raise GostopError("the whole state sees events, length: no more and no less")
    return plan
