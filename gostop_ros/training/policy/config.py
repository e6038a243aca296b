"""The settings of a policy's training, and the preset files that hold them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.parameters import Settings, parameter

_PRESETS_FOLDER = Path(__file__).parents[1] / "presets"
_MAX_PRESET_BYTES = 1 << 16


def _parse_list(text: str, allowed: tuple[str, ...]) -> list[str]:
    """Split text at commas and spaces. Raise ValueError if a word is not among `allowed`."""
    words = text.lower().replace(",", " ").split()
    if not set(words) <= set(allowed):
        raise ValueError(f"any of {', '.join(allowed)}")
    return words


def state_parts(text: str) -> list[str]:
    """Parse `PolicyConfig.sees`."""
    return _parse_list(text, ("events", "length", "track"))


def privileged_parts(text: str) -> list[str]:
    """Parse `PolicyConfig.privileged`."""
    return _parse_list(text, ("motion", "time"))


@dataclass(frozen=True)
class PolicyConfig(Settings):
    """The fields are the keys of a preset file. The defaults are the `align` preset's values."""

    state: str = parameter(
        "pooled",
        "How the policy reads a window's time surface: pooled to 4 x 4, or whole, as in the paper.",
        choices=("pooled", "whole"),
    )
    sees: str = parameter(
        "events, length, track",
        "The parts of a pooled state that the policy reads: the window's events, its length, and"
        " the tracker's last results.",
        syntax=state_parts,
    )
    privileged: str = parameter(
        "motion, time",
        "The inputs that only the critic reads. motion is the true speed, visibility and error;"
        " time is the number of steps left.",
        syntax=privileged_parts,
    )
    reward: str = parameter(
        "robot",
        "robot penalises the position error at every step. paper is the paper's equation 2.",
        choices=("robot", "paper"),
    )
    stop_cost: float = parameter(
        3.0,
        "The penalty for a stop, in pixels of error times milliseconds. With the paper's reward,"
        " it is λ.",
        bounds=(0, 1000),
    )
    referee: bool = parameter(True, "Whether the tracker runs with its referee during training.")
    tick_ms: float = parameter(1.0, "The length of one step.", bounds=(0.5, 20))
    ticks: int = parameter(600, "The number of steps in an episode.", bounds=(10, 5000))
    discount: float = parameter(0.98, "The discount factor per step.", bounds=(0.1, 1))
    gae_lambda: float = parameter(
        0.8, "The λ of generalised advantage estimation, per decision.", bounds=(0, 1)
    )
    scenes_per_rollout: int = parameter(
        16, "The number of scenes that run at once.", bounds=(1, 256)
    )
    tracks_per_scene: int = parameter(
        16, "The number of tracks in each scene. Each is one environment.", bounds=(1, 40)
    )
    rollouts: int = parameter(
        30,
        "The number of PPO iterations. Each runs one episode in every environment.",
        bounds=(1, 10**6),
    )
    first_learning_rate: float = parameter(1e-3, "Adam's initial learning rate.", bounds=(0, 1))
    last_learning_rate: float = parameter(3e-5, "Adam's final learning rate.", bounds=(0, 1))
    batch_size: int = parameter(1024, "The number of decisions in a minibatch.", bounds=(2, 10**6))
    epochs: int = parameter(4, "The number of passes over each rollout.", bounds=(1, 100))
    scenes: int = parameter(
        240, "The number of training scenes. Each takes about 10 MB of memory.", bounds=(1, 2000)
    )
    validation_scenes: int = parameter(
        32, "The number of other scenes on which the best policy is selected.", bounds=(1, 256)
    )
    rollouts_per_validation: int = parameter(
        10, "How often the policy is validated and a checkpoint is saved.", bounds=(1, 10**6)
    )
    seed: int = parameter(0, "Selects the scenes and the initial weights.", bounds=(0, 2**31))

    @property
    def tick_us(self) -> int:
        """The length of one step."""
        return round(1000 * self.tick_ms)

    @property
    def asked_every_us(self) -> int:
        """The interval between decisions, or 0 to decide only when the window has changed."""
        if self.reward == "paper" or self.state == "whole":
            return self.tick_us  # the paper's agent decides at every step
        return 0

    @property
    def episode_s(self) -> float:
        """The length of clip that an episode needs, including the tick that ends its last step."""
        return (self.ticks + 2) * self.tick_ms / 1000

    @property
    def first_scene_seed(self) -> int:
        """The first simulator seed. These are far apart, so that runs share no scene."""
        return (self.seed + 1) * 100_000

    def state_name(self, tracker: str) -> str:
        """Return the name of the policy's input, as its file records it."""
        if self.state == "whole":  # it has the size of the tracker's own patch
            side_px = 62 if tracker in ("blinktrack", "blinktrack-kf") else 31
            return f"time_surface_{side_px}"
        if "track" in state_parts(self.sees):
            return "pooled_time_surface_4x4_and_track"
        return "pooled_time_surface_4x4"


def _find_preset(preset: str) -> Path:
    """Return the file of a shipped preset's name, or else `preset` as a path."""
    names = sorted(path.stem for path in _PRESETS_FOLDER.glob("*.yaml"))
    path = _PRESETS_FOLDER / f"{preset}.yaml" if preset in names else Path(preset).expanduser()
    if not path.is_file():
        raise GostopError(
            f"preset must be a YAML file or one of {', '.join(names)}, not {preset!r}"
        )
    return path


def _read_preset(path: Path) -> dict[str, str]:
    """Return a preset's keys and values as lower-case text."""
    import yaml

    if path.stat().st_size > _MAX_PRESET_BYTES:
        raise GostopError(f"{path} is too large for a preset: over {_MAX_PRESET_BYTES} bytes")
    try:
        # BaseLoader leaves every value as text, to be parsed by its parameter's type. YAML's own
        # rules would not read 1e-4 as a number.
        texts = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise GostopError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(texts, dict) or not all(isinstance(text, str) for text in texts.values()):
        raise GostopError(f"{path} must hold lines of key: value")
    return {key.lower(): " ".join(text.lower().split()) for key, text in texts.items()}


def read_config(preset: str, overrides: Mapping[str, Any]) -> PolicyConfig:
    """Read a preset, given by name or by path, and apply `overrides` to it.

    Raises:
        GostopError: The preset cannot be read, or has an unknown key or a bad value.
    """
    path = _find_preset(preset)
    texts = _read_preset(path)
    declared = PolicyConfig.declared()
    unknown = sorted(texts.keys() - declared.keys())
    if unknown:
        raise GostopError(
            f"{path} has the unknown key {unknown[0]!r}: the keys are {', '.join(declared)}"
        )
    values = {key: declared[key].parsed(key, text) for key, text in texts.items()}
    config = PolicyConfig.picked_from({**values, **overrides})
    if config.state == "whole" and state_parts(config.sees) != ["events", "length"]:
        raise GostopError("with `state: whole`, the preset must have `sees: events, length`")
    return config
