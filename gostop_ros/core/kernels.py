"""How numeric kernels are compiled."""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

Record = Any  # one element of a structured array; a kernel reads its fields as attributes
F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. NaNs keep their meaning: we test for them.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_IMPORT = re.compile(rb"^from gostop_ros([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: F) -> F:
    """Compile on first use, and cache on disk. Nothing checks a kernel's indices."""
    # Without inlining, fresh and cached kernels link callees that round differently.
    compile_ = njit(cache=True, fastmath=_FAST_MATH, error_model="numpy", forceinline=True)
    compiled = compile_(function)
    if compiled is not function:  # it is, under NUMBA_DISABLE_JIT
        # Numba checks a kernel's own file only, though it bakes in other files' code and constants.
        compiled._cache._cache_file._source_stamp = _digest(Path(function.__code__.co_filename))
    return cast(F, compiled)


@functools.cache
def _digest(path: Path) -> str:
    """Of a module, and of all that it imports from this package, however indirectly."""
    reached, digest = [path], hashlib.sha256()
    for each in reached:
        source, imported = _read(each)
        digest.update(source)
        reached += [other for other in imported if other not in reached]
    return digest.hexdigest()


@functools.cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    source, modules = path.read_bytes(), []
    for dotted, names in _IMPORT.findall(source):
        modules.append(module := Path(__file__).parents[1].joinpath(*dotted.decode().split(".")))
        if module.is_dir():
            modules += [module / name.decode() for name in re.findall(rb"\w+", names)]
    files = (m / "__init__.py" if m.is_dir() else m.with_suffix(".py") for m in modules)
    return hashlib.sha256(source).digest(), [file for file in dict.fromkeys(files) if file.exists()]
