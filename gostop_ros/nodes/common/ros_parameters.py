"""Declare a group of settings as a node's ROS parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult

from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.parameters import Settings

S = TypeVar("S", bound=Settings)


def given_parameters(node: Any, kind: type[Settings]) -> dict[str, Any]:
    """Return the values of those fields of `kind` that the user has set on the node."""
    given = {}
    for name in kind.declared():
        # Declared with no default, a parameter has a value only if the user gave it one.
        value = node.declare_parameter(name, None, ParameterDescriptor(dynamic_typing=True)).value
        if node.has_parameter(name):
            node.undeclare_parameter(name)
        if value is not None:
            given[name] = value
    return given


def _declare(node: Any, settings: Settings) -> None:
    for name, declared in settings.declared().items():
        descriptor = ParameterDescriptor(
            description=declared.meaning,
            additional_constraints=declared.allowed,
            read_only=not declared.live,
            dynamic_typing=True,  # we check types, so that 5 may stand for 5.0
        )
        node.declare_parameter(name, getattr(settings, name), descriptor, ignore_override=True)


def declare_settings(node: Any, settings: S, on_change: Callable[[S], None]) -> None:
    """Declare settings as parameters, and call `on_change` after each valid change.

    `on_change` may refuse a change by raising a `GostopError` or an `OSError`.
    """
    _declare(node, settings)

    def on_set(parameters: list[Any]) -> Any:
        nonlocal settings
        changes = {p.name: p.value for p in parameters if p.name in settings.declared()}
        try:
            changed = dataclasses.replace(settings, **changes)
            on_change(changed)
        except (GostopError, OSError) as error:
            return SetParametersResult(successful=False, reason=one_line(error))
        settings = changed
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set)
