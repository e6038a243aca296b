"""Where gostop keeps files between runs."""

import os
from pathlib import Path


def _xdg_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "gostop"


def cache_path(name: str) -> Path:
    """Return the path of a file in the cache folder, which is created if need be."""
    folder = _xdg_folder("XDG_CACHE_HOME", ".cache")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def weights_folder() -> Path:
    """Return the folder that holds downloaded and imported weights."""
    return _xdg_folder("XDG_DATA_HOME", ".local/share") / "weights"
