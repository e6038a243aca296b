"""Write output files so that a failure leaves the old ones whole."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.signatures import is_recording, is_simulated

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STANDARD_DESCRIPTORS = (1, 2)
_PROBE_BYTES = 1 << 16


def check_outputs(
    outputs: Iterable[Path | None],
    inputs: Iterable[Path | str | None] = (),
    folders: bool = False,
    keep_simulated: bool = False,
) -> None:
    """Refuse outputs that cannot be written, or would replace a recording, an input or another.

    Args:
        outputs: The paths to be written. Empty entries are skipped.
        inputs: The paths to be read. Empty entries are skipped.
        folders: Whether the outputs are folders, and not files.
        keep_simulated: Whether to refuse a simulated recording too. Otherwise `replacing` decides
            at the end, and lets only another simulated recording take its place.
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
        if path.is_file() and (keep_simulated or not is_simulated(path)):
            _refuse_recording(path)
        if descriptor_of(path) is None and not os.access(target.parent, os.W_OK):
            raise GostopError(f"cannot write {path}: its folder is missing or read-only")
        roles[target] = "another output"


def check_new(path: Path) -> None:
    """Refuse a path for a new recording if it exists, because a recording cannot be made again."""
    if path.exists():
        raise GostopError(f"cannot record to {path}: it exists already")
    check_outputs([path], folders=True)


def check_room(path: Path) -> None:
    """Raise the system's error if a file cannot grow. Some libraries hide a write that failed."""
    if path.is_file():
        size_bytes = path.stat().st_size
        with path.open("ab") as file:
            file.write(bytes(_PROBE_BYTES))
        os.truncate(path, size_bytes)


def descriptor_of(path: Path) -> int | None:
    """Return the open descriptor that a path such as /dev/stdout stands for, or None."""
    descriptors: tuple[int, ...] = _STANDARD_DESCRIPTORS
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        descriptors = (int(path.name),)
    for descriptor in descriptors:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def replacing(path: Path, folder: bool = False) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` if the block succeeds.

    A file that the shell has opened for this process, as with `>> log`, is added to instead.
    """
    check_outputs([path], folders=folder)
    if _is_device(path):  # such as /dev/null, which a rename would destroy
        yield path
        return
    target = path.resolve()
    descriptor = descriptor_of(path)
    parent = target.parent if descriptor is None else None
    with _naming(path), tempfile.TemporaryDirectory(prefix=".gostop-", dir=parent) as directory:
        scratch = Path(directory, path.name or target.name)
        yield scratch
        if descriptor is not None:
            with scratch.open("rb") as source, open(descriptor, "wb", closefd=False) as stream:
                shutil.copyfileobj(source, stream)
            return
        if target.is_file() and not (is_simulated(target) and is_simulated(scratch)):
            _refuse_recording(path)
        for file in scratch.iterdir() if folder else [scratch]:
            with file.open("rb") as written:
                os.fsync(written.fileno())  # some file systems report a full disk only here
        scratch.replace(target)  # this fails on a folder that is not empty, so nothing is deleted


def _refuse_recording(path: Path) -> None:
    if is_recording(path):
        raise GostopError(f"cannot write {path}: it is a recording. Delete it, or name a new file")


def _is_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Make a full disk's error name the output, where it would name a scratch file or none."""
    try:
        yield
    except OSError as error:
        if error.errno in _OUT_OF_SPACE:
            error.filename = str(path)
        raise
