"""Keep compiled kernels on disk, in a form that damage and other processes cannot make wrong.

Numba's own files will not do. It notices changes only in a kernel's own module, it raises on a
file that was cut short, and two processes can give one file to two different signatures.
"""

import functools
import hashlib
import logging
import pickle
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

logger = logging.getLogger(__name__)

_CHECKSUM_BYTES = 4
_TOOLCHAIN = (sys.implementation.cache_tag, numba.__version__, np.__version__)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache of one function, in the folder that Numba chooses, but in our own files."""

    def __init__(self, function: Callable[..., Any], source_digest: str) -> None:
        super().__init__(function)
        self._cache_file = _KernelFiles(Path(self.cache_path), function, source_digest)


class _KernelFiles:
    """One file for each compiled signature, named after all that its contents depend on.

    There is no index and no lock. A file that is half written, or damaged, fails its checksum.
    """

    def __init__(self, folder: Path, function: Callable[..., Any], source_digest: str) -> None:
        self._folder = folder
        self._function = function
        self._module_name = Path(function.__code__.co_filename).stem
        self._current_prefix = f"{self._module_name}.{source_digest}."

    def load(self, key: object) -> Any:
        """Return what was saved under a key, or None, upon which Numba compiles the kernel."""
        try:
            contents = self._path(key).read_bytes()
        except OSError:
            contents = b""
        pickled = contents[_CHECKSUM_BYTES:]
        if pickled and contents[:_CHECKSUM_BYTES] == _checksum(pickled):
            return pickle.loads(pickled)
        _log_once(logging.INFO, "compiling kernels, which can take a minute; later runs reuse them")
        return None

    def save(self, key: object, compiled: object) -> None:
        """Save a compiled kernel, and delete those of other versions of its module's sources."""
        pickled = dumps(compiled)
        try:
            # A process that still runs another version has its kernels in memory, or compiles them.
            for path in self._folder.glob(f"{self._module_name}.*.nb[ci]"):
                if not path.name.startswith(self._current_prefix):
                    path.unlink(missing_ok=True)
            self._path(key).write_bytes(_checksum(pickled) + pickled)
        except OSError as error:
            _log_once(logging.WARNING, f"compiled kernels cannot be saved: {error.strerror}")

    def _path(self, key: object) -> Path:
        """Return the file of a key, which holds the argument types and the CPU's features."""
        variant = repr((key, self._function.__module__, _TOOLCHAIN))
        variant_digest = hashlib.sha256(variant.encode()).hexdigest()[:16]
        name = self._function.__name__
        return self._folder / f"{self._current_prefix}{name}.{variant_digest}.nbc"


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "little")


@functools.cache
def _log_once(level: int, message: str) -> None:
    logger.log(level, message)
