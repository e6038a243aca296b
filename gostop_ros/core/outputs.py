"""Write output files so that a failure leaves the old ones whole."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gostop_ros.core.errors import GostopError


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | str | None] = (), folders: bool = False
) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or one another.

    Args:
        outputs: The paths to be written. Empty entries are skipped.
        inputs: The paths to be read. Empty entries are skipped.
        folders: Whether the outputs are folders, and not files.
    """
    roles = {Path(path).expanduser().resolve(): "an input" for path in inputs if path}
    for path in filter(None, outputs):
        if _is_device(path) and not folders:
            continue
        target = path.resolve()
        if target in roles:
            raise GostopError(f"cannot write {path}: it is also {roles[target]}")
        if folders and any(other.is_relative_to(target) for other in roles):
            raise GostopError(f"cannot write {path}: it holds an input")
        if path.exists() and path.is_dir() != folders:
            problem = "it is not a folder" if folders else "it is a folder"
            raise GostopError(f"cannot write {path}: {problem}")
        if not os.access(target.parent, os.W_OK):
            raise GostopError(f"cannot write {path}: its folder is missing or read-only")
        roles[target] = "another output"


def check_new(path: Path) -> None:
    """Refuse a path for a new recording if it exists, because a recording cannot be made again."""
    if path.exists():
        raise GostopError(f"cannot record to {path}: it exists already")
    check_outputs([path], folders=True)


def _is_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


@contextmanager
def replacing(path: Path, folder: bool = False) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` if the block succeeds."""
    check_outputs([path], folders=folder)
    if _is_device(path):  # such as /dev/null, which a rename would destroy
        yield path
        return
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".gostop-", dir=target.parent) as scratch_folder:
        scratch = Path(scratch_folder, path.name or target.name)
        yield scratch
        scratch.replace(target)  # this fails on a folder that is not empty, so nothing is deleted
