"""Write output files so that a failure leaves the old ones whole."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gostop_ros.errors import GostopError


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or one another."""
    taken = {path.resolve(): "an input" for path in inputs if path}
    for path in filter(None, outputs):
        if _is_device(path):
            continue
        if path.resolve() in taken:
            raise GostopError(f"cannot write {path}: it is also {taken[path.resolve()]}")
        if path.is_dir():
            raise GostopError(f"cannot write {path}: it is a folder")
        if not os.access(path.resolve().parent, os.W_OK):
            raise GostopError(f"cannot write {path}: its folder is missing or read-only")
        taken[path.resolve()] = "another output"


def _is_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path of the same name, which takes `path`'s place if the block succeeds."""
    check_outputs([path])
    if _is_device(path):  # such as /dev/null, which a rename would destroy
        yield path
        return
    with tempfile.TemporaryDirectory(prefix=".gostop-", dir=path.resolve().parent) as folder:
        scratch = Path(folder, path.name)
        yield scratch
        scratch.replace(path.resolve())
