"""How numeric kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Record = Any  # one element of a structured array; a kernel reads its fields as attributes
F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. NaNs keep their meaning: we test for them.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: F) -> F:
    """Compile on first use, and cache on disk. Nothing checks a kernel's indices."""
    # Without inlining, fresh and cached kernels link callees that round differently.
    compile_ = njit(cache=True, fastmath=_FAST_MATH, error_model="numpy", forceinline=True)
    return cast(F, compile_(function))
