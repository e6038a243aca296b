"""Where gostop keeps files between runs."""

import os
from pathlib import Path


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "gostop"


def cache_path(name: str) -> Path:
    """A place for something that can be made again."""
    folder = _folder("XDG_CACHE_HOME", ".cache")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def weights_folder() -> Path:
    """Where downloaded and imported weights are kept."""
    return _folder("XDG_DATA_HOME", ".local/share") / "weights"
