"""Compile numeric kernels with Numba, and keep their cache on disk up to date."""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

from gostop_ros.core.kernel_cache import KernelCache

Record = Any  # one element of a structured array; a kernel reads its fields as attributes
F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. NaNs keep their meaning: kernels test for them.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_PACKAGE_FOLDER = Path(__file__).parents[1]
_PACKAGE_IMPORT = re.compile(r"^from gostop_ros([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: F) -> F:
    """Compile a function on its first call, and cache it on disk. Indices are not checked."""
    # Without inlining, fresh and cached kernels link callees that round differently.
    compiled = njit(fastmath=_FAST_MATH, error_model="numpy", forceinline=True)(function)
    # A compiled kernel contains code and constants from the modules that its own imports.
    source_digest = _source_digest(Path(function.__code__.co_filename))
    compiled._cache = KernelCache(function, source_digest)  # Numba has no public way to set it
    return cast(F, compiled)


@functools.cache
def _source_digest(path: Path) -> str:
    """Return a hash of a module and of all that it imports from this package, at any depth."""
    digest = hashlib.sha256()
    modules = [path]
    for module in modules:  # the list grows as imports are found
        digest.update(module.read_bytes())
        modules += [other for other in _imported_modules(module) if other not in modules]
    return digest.hexdigest()[:16]


@functools.cache
def _imported_modules(path: Path) -> list[Path]:
    """Return the files that a module's top-level `from gostop_ros... import` statements name."""
    candidates = []
    for dotted_name, names in _PACKAGE_IMPORT.findall(path.read_text(encoding="utf-8")):
        source = _PACKAGE_FOLDER.joinpath(*dotted_name.split("."))
        candidates.append(_module_file(source))
        if source.is_dir():  # the imported names may be modules too
            candidates += [_module_file(source / name) for name in re.findall(r"\w+", names)]
    return [file for file in dict.fromkeys(candidates) if file.exists()]


def _module_file(stem: Path) -> Path:
    return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
