"""Find a user's class, by `module:Class` or by the name of an installed entry point."""

import pkgutil
import re
import sys
from pathlib import Path

from gostop_ros.core.errors import GostopError

TRACKER_GROUP = "gostop.trackers"
GATE_GROUP = "gostop.gates"

_DOTTED_NAME = r"[^\W\d]\w*(\.[^\W\d]\w*)*"


def is_import_path(name: str) -> bool:
    """Return whether a name has the form `module:Class`."""
    return bool(re.fullmatch(f"{_DOTTED_NAME}:{_DOTTED_NAME}", name))


def installed_plugins(group: str) -> dict[str, str]:
    """Return the `module:Class` of each entry point in a group, by its name."""
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    return {entry.name: entry.value for entry in entry_points(group=group)}


def is_plugin(name: str, group: str) -> bool:
    """Return whether a name can stand for a plug-in. Nothing is imported."""
    return is_import_path(name) or name in installed_plugins(group)


def load_class(name: str, group: str) -> type:
    """Import a plug-in's class. Its module may be installed, or lie in the current folder."""
    path = name if is_import_path(name) else installed_plugins(group)[name]
    module, _, _ = path.partition(":")
    if module.endswith(".py"):
        raise GostopError(f"cannot load {name}: name the module without .py")
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # last, so that no file there can hide an installed library
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise GostopError(f"cannot load {name}: {error}") from error
    if not isinstance(found, type):
        raise GostopError(f"cannot load {name}: it is not a class")
    return found
