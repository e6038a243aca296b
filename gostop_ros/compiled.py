"""How numeric kernels are compiled."""

from typing import Any

from numba import njit

# Sums may be reordered, so that loops vectorise. NaNs keep their meaning: the engine tests for them.
kernel = njit(cache=True, fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy")

Record = Any  # one element of a structured array; a kernel reads its fields as attributes
