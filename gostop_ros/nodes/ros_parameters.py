"""Declare a group of settings as a node's ROS parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult

from gostop_ros.errors import GostopError, one_line
from gostop_ros.parameters import Settings

S = TypeVar("S", bound=Settings)


def declare_settings(node: Any, kind: type[S]) -> S:
    """Declare the parameters, and return their values."""
    values = {}
    for name, declared in kind.declared().items():
        descriptor = ParameterDescriptor(
            description=declared.meaning,
            additional_constraints=declared.allowed,
            read_only=not declared.live,
            dynamic_typing=True,  # we check types, so that 5 may stand for 5.0
        )
        values[name] = node.declare_parameter(name, declared.default, descriptor).value
    return kind(**values)


def on_settings_change(node: Any, settings: S, adopt: Callable[[S], None]) -> None:
    """Call `adopt` with each valid change. If it raises, the change is refused with the reason."""

    def on_set(parameters: list[Any]) -> Any:
        nonlocal settings
        changes = {p.name: p.value for p in parameters if p.name in settings.declared()}
        try:
            adopt(changed := dataclasses.replace(settings, **changes))
        except (GostopError, OSError) as error:
            return SetParametersResult(successful=False, reason=one_line(error))
        settings = changed
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set)
