"""Parameters declared once, as dataclass fields. ROS, launch, the CLI and the docs read them."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from gostop_ros.core.errors import GostopError

Value = bool | int | float | str
V = TypeVar("V", bound=Value)
S = TypeVar("S", bound="Settings")

_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Parameter:
    """A parameter's meaning and allowed values. Its type is that of its default."""

    default: Value
    meaning: str
    bounds: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    syntax: Callable[[str], object] | None = None  # raises ValueError, saying what is expected
    live: bool = False  # may change while a node runs

    def checked(self, name: str, value: object) -> Value:
        """Return `value` in this parameter's type, or refuse it."""
        kind = type(self.default)
        if kind is float and type(value) is int:
            value = float(value)
        if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
            raise GostopError(f"{name} must be {_KIND_NAMES[kind]}, not {value!r}")
        if self.bounds and not self.bounds[0] <= cast(float, value) <= self.bounds[1]:
            raise GostopError(f"{name} must be {self.allowed}, not {value!r}")
        if self.choices and value not in self.choices:
            raise GostopError(f"{name} must be {self.allowed}, not {value!r}")
        if self.syntax and isinstance(value, str):
            try:
                self.syntax(value)
            except ValueError as expected:
                raise GostopError(f"{name} must be {expected}, not {value!r}") from None
        return value

    def parsed(self, name: str, text: str) -> Value:
        """Parse and check a typed-in value. Text stays text, so a serial keeps leading zeros."""
        kind = type(self.default)
        try:
            value = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            value = text  # `checked` then says what was expected
        return self.checked(name, value)

    @property
    def allowed(self) -> str:
        """The bounds or choices, in words."""
        if self.bounds:
            return f"{self.bounds[0]:g} to {self.bounds[1]:g}"
        return " or ".join(self.choices)


def parameter(default: V, meaning: str, **rules: Any) -> V:
    """Declare a `Settings` field, named with its unit. `rules` are `Parameter`'s other fields."""
    declaration = Parameter(default, meaning, **rules)
    return dataclasses.field(default=default, metadata={"parameter": declaration})


@dataclass(frozen=True)
class Settings:
    """A group of parameters, whose values are checked on construction."""

    def __post_init__(self) -> None:
        for name, declaration in self.declared().items():
            object.__setattr__(self, name, declaration.checked(name, getattr(self, name)))

    @classmethod
    def declared(cls) -> dict[str, Parameter]:
        """Return the class's parameters, by name."""
        return {field.name: field.metadata["parameter"] for field in dataclasses.fields(cls)}

    @classmethod
    def picked_from(cls: type[S], values: Mapping[str, Any]) -> S:
        """Build the settings from those `values` that they declare. None means the default."""
        names = [name for name in cls.declared() if values.get(name) is not None]
        return cls(**{name: values[name] for name in names})


def ros_arguments(values: Mapping[str, Value]) -> list[str]:
    """Return the command-line arguments that set a node's parameters."""
    arguments = []
    for name, value in values.items():
        as_yaml = json.dumps(value, ensure_ascii=False)  # ROS reads YAML, so text must be quoted
        arguments += ["-p", f"{name}:={as_yaml}"]
    return arguments
