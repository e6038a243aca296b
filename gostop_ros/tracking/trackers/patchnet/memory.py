"""A feature's appearance, learned from its own events.

A move m fires e = -∇L · m / C signed events at a pixel, for log intensity L and contrast C. Each
event is put where it lay on the moving patch. With b = Σ e m/|m| for each cell, and the swept
matrix H = Σ m mᵀ/|m|, least squares gives the gradient -∇L / C = H⁻¹ b. What moves with the feature
adds up sharply, while the background smears out: so the memory also shows which part of the patch
is the feature's own surface. Both sums fade with the distance travelled, and not with time.
"""

import math
from typing import Any

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import Matrix, as_matrix, inverse_2x2, product_2x2
from gostop_ros.networks.patchnet_layout import CELL_PX
from gostop_ros.tracking.trackers.patchnet.feature import MEMORIES, MEMORY_CELLS, MEMORY_PLANES

f32: Any = np.float32  # keeps a kernel in single precision; to mypy its result is a float
MEMORY_CENTRE = (MEMORY_CELLS - 1) / 2
_ROW = MEMORY_CELLS * MEMORY_PLANES
_RECENT_PX = 8.0
# The lasting memory spans this share of the way so far, within bounds.
_LASTING_SHARE = 0.4
_LASTING_PX = (30.0, 300.0)
_LEAST_MOVE_PX = 0.4  # a shorter move has no clear direction, and counts for less
_MOST_STRETCH = 0.33  # of the memory against the image, before it is resampled


@kernel
def memory_cell(u: float, v: float) -> tuple[int, float, float, float, float]:
    """Return the index of the cell before a place, and the weights of its 2 x 2 block.

    `u` and `v` are in cells. The weights are zero outside the memory.
    """
    last = f32(MEMORY_CELLS - 1.001)
    inside_u = min(u, last) if u > 0 else f32(0)  # a NaN too
    inside_v = min(v, last) if v > 0 else f32(0)
    weight = f32((inside_u == u) & (inside_v == v))
    column = np.floor(inside_u)
    row = np.floor(inside_v)
    right = inside_u - column
    lower = weight * (inside_v - row)
    upper = weight - lower
    index = np.int32(row * f32(_ROW) + column * f32(MEMORY_PLANES))
    return int(index), upper - upper * right, upper * right, lower - lower * right, lower * right


@kernel
def read_plane(memory: Array, cell: tuple[int, float, float, float, float], plane: int) -> float:
    """Interpolate one plane of a memory at a `memory_cell`."""
    index = cell[0] + plane
    return (  # type: ignore[no-any-return]
        cell[1] * memory[np.uint64(index)]
        + cell[2] * memory[np.uint64(index + MEMORY_PLANES)]
        + cell[3] * memory[np.uint64(index + _ROW)]
        + cell[4] * memory[np.uint64(index + _ROW + MEMORY_PLANES)]
    )


@kernel
def _add_to_plane(
    memory: Array, cell: tuple[int, float, float, float, float], plane: int, value: float
) -> None:
    index = cell[0] + plane
    memory[np.uint64(index)] += cell[1] * value
    memory[np.uint64(index + MEMORY_PLANES)] += cell[2] * value
    memory[np.uint64(index + _ROW)] += cell[3] * value
    memory[np.uint64(index + _ROW + MEMORY_PLANES)] += cell[4] * value


@kernel
def image_to_memory(feature: Record, warp: Array) -> Matrix:
    """Return the matrix from offsets in the image to offsets in the memories, both in pixels."""
    return inverse_2x2(product_2x2(as_matrix(warp), as_matrix(feature.memory_axes)))


@kernel
def _resample(feature: Record, to_memory: Matrix) -> None:
    """Give the memories the image's own axes again, once the patch has grown, shrunk or tilted."""
    a, b, c, d = to_memory
    from_memory = inverse_2x2(to_memory)
    for index in range(MEMORIES):
        old = feature.memory[index].copy()
        new = feature.memory[index]
        for row in range(MEMORY_CELLS):
            for column in range(MEMORY_CELLS):
                x = column - MEMORY_CENTRE
                y = row - MEMORY_CENTRE
                u = f32(a * x + b * y + MEMORY_CENTRE)
                cell = memory_cell(u, f32(c * x + d * y + MEMORY_CENTRE))
                along_u = read_plane(old, cell, 0)
                along_v = read_plane(old, cell, 1)
                first = row * _ROW + column * MEMORY_PLANES
                new[first] = from_memory[0] * along_u + from_memory[1] * along_v
                new[first + 1] = from_memory[2] * along_u + from_memory[3] * along_v
                new[first + 2] = read_plane(old, cell, 2)
        transposed = (from_memory[0], from_memory[2], from_memory[1], from_memory[3])
        swept = feature.swept_px[index]
        turned = product_2x2(from_memory, product_2x2(as_matrix(swept), transposed))
        swept[0, 0], swept[0, 1], swept[1, 0], swept[1, 1] = turned
    axes = feature.memory_axes
    axes[0, 0], axes[0, 1], axes[1, 0], axes[1, 1] = inverse_2x2(as_matrix(feature.estimate.warp))


@kernel
def remember(
    feature: Record, prediction: Record, move_x: float, move_y: float, turn: float, trust: float
) -> None:
    """Add a window's events to the memories, once the feature's estimate is that of its end.

    Args:
        feature: A `FEATURE`.
        prediction: The `PREDICTION` that holds the events.
        move_x: The feature's move during the window, in pixels.
        move_y: The same along y.
        turn: The patch's rotation during the window, in radians.
        trust: From 0 to 1: how likely the events are to be the feature's own.
    """
    estimate = feature.estimate
    a, b, c, d = image_to_memory(feature, estimate.warp)
    stretch = math.hypot(a * a + c * c - b * b - d * d, 2 * (a * b + c * d)) / 4
    if stretch + abs(math.log(abs(a * d - b * c) + 1e-9)) / 2 > _MOST_STRETCH:
        _resample(feature, (a, b, c, d))
        a, b, c, d = image_to_memory(feature, estimate.warp)
    move_u = a * move_x + b * move_y
    move_v = c * move_x + d * move_y
    length_px = math.hypot(move_u, move_v)
    if not length_px > 0.02:
        return
    along_u = move_u / length_px
    along_v = move_v / length_px
    weight = trust * min(length_px / _LEAST_MOVE_PX, 1.0)
    feature.travel_px += weight * length_px
    lasting_px = min(_LASTING_PX[0] + _LASTING_SHARE * feature.travel_px, _LASTING_PX[1])
    for index, span_px in enumerate((_RECENT_PX, lasting_px)):
        fading = f32(math.exp(-weight * length_px / span_px))
        memory = feature.memory[index]
        for i in range(len(memory)):
            memory[i] *= fading
        swept = feature.swept_px[index]
        swept[0, 0] = fading * swept[0, 0] + weight * length_px * along_u * along_u
        swept[0, 1] = fading * swept[0, 1] + weight * length_px * along_u * along_v
        swept[1, 0] = swept[0, 1]
        swept[1, 1] = fading * swept[1, 1] + weight * length_px * along_v * along_v

    recent = feature.memory[0]
    lasting = feature.memory[1]
    for event in prediction.events[: prediction.count]:
        x = event[0] - estimate.x + event[3] * move_x
        y = event[1] - estimate.y + event[3] * move_y
        turned_x = x - event[3] * turn * y
        turned_y = y + event[3] * turn * x
        u = f32((a * turned_x + b * turned_y) / CELL_PX + MEMORY_CENTRE)
        cell = memory_cell(u, f32((c * turned_x + d * turned_y) / CELL_PX + MEMORY_CENTRE))
        values = (f32(weight * event[2] * along_u), f32(weight * event[2] * along_v), f32(weight))
        for plane in range(MEMORY_PLANES):
            _add_to_plane(recent, cell, plane, values[plane])
            _add_to_plane(lasting, cell, plane, values[plane])
