"""How well a feature's template and its memories agree, for the judge."""

import math

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.networks.patchnet_layout import CELL_PX, GRID, LASTING, RECENT, TEMPLATE

_CELLS = GRID * GRID
_FROM_CENTRE_PX = CELL_PX * np.hypot(*(np.indices((GRID, GRID)) - (GRID - 1) / 2)).ravel()
_NEAR = np.exp(-((_FROM_CENTRE_PX / 4.0) ** 2) / 2).astype(np.float32)
_WIDE = np.exp(-((_FROM_CENTRE_PX / 10.0) ** 2) / 2).astype(np.float32)


@kernel
def _inner(patch: Array, first: int, second: int, weights: Array) -> float:
    """Return the weighted inner product of two channels."""
    one = patch[first * _CELLS : (first + 1) * _CELLS]
    other = patch[second * _CELLS : (second + 1) * _CELLS]
    total = np.float32(0)
    for cell in range(_CELLS):
        total += weights[cell] * one[cell] * other[cell]
    return float(total)


@kernel
def _gradients_inner(patch: Array, first: int, second: int, weights: Array) -> float:
    return _inner(patch, first, second, weights) + _inner(patch, first + 1, second + 1, weights)


@kernel
def _correlation(patch: Array, first: int, second: int, weights: Array) -> float:
    """Return the normalised correlation of two fields of gradients."""
    energy = _gradients_inner(patch, first, first, weights)
    energy *= _gradients_inner(patch, second, second, weights)
    return _gradients_inner(patch, first, second, weights) / math.sqrt(energy + 1)


@kernel
def _corner_strength(patch: Array, channel: int) -> float:
    """Return the log of the structure tensor's smaller eigenvalue, near the point."""
    xx = _inner(patch, channel, channel, _NEAR)
    xy = _inner(patch, channel, channel + 1, _NEAR)
    yy = _inner(patch, channel + 1, channel + 1, _NEAR)
    return math.log((xx + yy) / 2 - math.hypot((xx - yy) / 2, xy) + 1) / 1.5 - 2


@kernel
def write_hints(patch: Array, correction_px: float, hints: Array) -> None:
    """Write an `ESTIMATE`'s hints, from the network's flattened patch and its correction."""
    hints[0] = 2 * _correlation(patch, TEMPLATE, RECENT, _NEAR) - 1
    hints[1] = 2 * _correlation(patch, TEMPLATE, RECENT, _WIDE) - 1
    hints[2] = 2 * _correlation(patch, TEMPLATE, LASTING, _NEAR) - 1
    hints[3] = 2 * _correlation(patch, RECENT, LASTING, _NEAR) - 1
    hints[4] = 2 * _correlation(patch, RECENT, LASTING, _WIDE) - 1
    hints[5] = _corner_strength(patch, TEMPLATE)
    hints[6] = _corner_strength(patch, LASTING)
    hints[7] = math.log(correction_px + 0.1) + 0.5
