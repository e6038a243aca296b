"""The parameters, as the library's keywords."""

import difflib
import inspect
import os
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.parameters import Parameter
from gostop_ros.settings import InputSettings
from gostop_ros.streams.recording import flag_for

T = TypeVar("T")


def checked(keywords: Mapping[str, Any], declared: Mapping[str, Parameter]) -> dict[str, Any]:
    """Return the keywords that are not None, as values of their parameters.

    Raises:
        GostopError: One is no parameter, or has a value that it does not allow.
    """
    given = {}
    for name, value in keywords.items():
        if name not in declared:
            similar = difflib.get_close_matches(name, declared, n=1)
            hint = f"did you mean {similar[0]}?" if similar else f"there are {', '.join(declared)}"
            raise GostopError(f"there is no parameter {name}; {hint}")
        if value is not None:
            given[name] = declared[name].checked(name, _plain(value))
    return given


def _plain(value: object) -> object:
    """Return a path, a NumPy scalar or a sequence of numbers as a command line would give it."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple | list | np.ndarray):
        return ",".join(map(str, value))
    return value


@contextmanager
def naming_keywords() -> Iterator[None]:
    """Make an error that asks for a flag ask for the keyword instead."""
    try:
        yield
    except GostopError as error:
        message = str(error)
        for name in InputSettings.declared():
            message = message.replace(flag_for(name), f"the keyword {name}")
        error.args = (message,)
        raise


def listing(declared: Mapping[str, Parameter]) -> Callable[[T], T]:
    """Return a decorator that lists parameters at the end of a docstring, for `help`."""

    def decorate(documented: T) -> T:
        lines = [inspect.cleandoc(documented.__doc__ or ""), "", "Parameters:"]
        for name, parameter in declared.items():
            allowed = f" Allowed: {parameter.allowed}." if parameter.allowed else ""
            text = f"{name}={parameter.default!r}: {parameter.meaning}{allowed}"
            lines += textwrap.wrap(text, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
        documented.__doc__ = "\n".join(lines)
        return documented

    return decorate
