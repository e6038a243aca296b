"""Align a picture of a plane with its template, by Gauss-Newton over a homography.

Both are band-passed, with shape (rows, columns, channels). The template is cut into square cells.
Each cell has a gain of its own, and counts by how well it correlates. So a shadow changes nothing,
and a cell that is covered or shows the background is left out. A cell with a straight edge says
nothing of motion along that edge.
"""

import math
from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import sweep
from gostop_ros.objects.geometry.fit import corner_sigma
from gostop_ros.objects.geometry.plane import NO_SIZE, jacobians, project, stepped, typical_step

CELLS = 8  # along each side
TEMPLATE_EXTENT = 1.1  # in anchors. It reaches past the outline, which may be all there is to see
PICTURE_EXTENT = 1.4
_NOISE = 0.004  # of band-passed log intensity
_TEXTURE = 0.02  # a cell with this contrast counts half
_PIXELS_PER_SAMPLE = 8  # neighbouring pixels are far from independent
_PRIOR_STEPS = 0.3  # typical steps
_ITERATIONS = 6


class Alignment(NamedTuple):
    """Where a template lies in a picture."""

    warp: Array  # the homography from the template's anchors to the picture's
    corner_sigma: float  # in anchors
    correlations: Array  # (CELLS, CELLS)
    score: float  # their weighted mean


@kernel
def _cell_sums(template: Array, picture: Array, warp: Array) -> Array:
    """Return each cell's sums of products of (∂T/∂u, ∂T/∂v, T, picture): (CELLS, CELLS, 4, 4)."""
    rows, columns, channels = template.shape
    height, width, _ = picture.shape
    u_step = 2 * TEMPLATE_EXTENT / columns
    v_step = 2 * TEMPLATE_EXTENT / rows
    sums = np.zeros((CELLS, CELLS, 4, 4))
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            u, v, _ = project(
                warp, (column + 0.5 - columns / 2) * u_step, (row + 0.5 - rows / 2) * v_step
            )
            x = (u / PICTURE_EXTENT + 1) * width / 2 - 0.5
            y = (v / PICTURE_EXTENT + 1) * height / 2 - 0.5
            if not (0 <= x < width - 1 and 0 <= y < height - 1):
                continue
            left = int(x)
            top = int(y)
            x -= left
            y -= top
            cell_row = row * CELLS // rows
            cell_column = column * CELLS // columns
            for c in range(channels):
                upper = (1 - x) * picture[top, left, c] + x * picture[top, left + 1, c]
                lower = (1 - x) * picture[top + 1, left, c] + x * picture[top + 1, left + 1, c]
                terms = (
                    (template[row, column + 1, c] - template[row, column - 1, c]) / (2 * u_step),
                    (template[row + 1, column, c] - template[row - 1, column, c]) / (2 * v_step),
                    np.float64(template[row, column, c]),
                    upper + y * (lower - upper),
                )
                for i in range(4):
                    for j in range(i, 4):
                        sums[cell_row, cell_column, i, j] += terms[i] * terms[j]
    return sums


@kernel
def _add_cell(equations: Array, sums: Array, derivatives: Array, weight: float) -> None:
    """Add to [JᵀWJ, JᵀWe] what a cell says of the shift of its centre."""
    per_gain = math.sqrt(sums[2, 2] / sums[3, 3])
    along_u = sums[0, 2] - per_gain * sums[0, 3]
    along_v = sums[1, 2] - per_gain * sums[1, 3]
    for i in range(8):
        by_u = weight * derivatives[0, i]
        by_v = weight * derivatives[1, i]
        equations[i, 8] += by_u * along_u + by_v * along_v
        for j in range(8):
            equations[i, j] += (by_u * sums[0, 0] + by_v * sums[0, 1]) * derivatives[0, j]
            equations[i, j] += (by_u * sums[0, 1] + by_v * sums[1, 1]) * derivatives[1, j]


@kernel
def align(template: Array, picture: Array, warp: Array, trust: Array) -> Alignment:
    """Refine a warp. `trust` is each cell's weight, from 0 to 1."""
    centres = np.empty((CELLS * CELLS, 2))
    for cell in range(len(centres)):
        centres[cell, 0] = TEMPLATE_EXTENT * ((2 * (cell % CELLS) + 1) / CELLS - 1)
        centres[cell, 1] = TEMPLATE_EXTENT * ((2 * (cell // CELLS) + 1) / CELLS - 1)
    identity = np.eye(3)
    derivatives = jacobians(identity, NO_SIZE, centres)
    prior_sigmas = _PRIOR_STEPS * typical_step(identity, NO_SIZE)
    count = template.size / len(centres)
    correlations = np.zeros((CELLS, CELLS))
    total_step = np.zeros(8)
    for _ in range(_ITERATIONS):
        all_sums = _cell_sums(template, picture, warp)
        equations = np.zeros((8, 9))
        score = 0.0
        total = 1e-9
        for cell in range(len(centres)):
            row, column = divmod(cell, CELLS)
            sums = all_sums[row, column]
            floor = count * _NOISE**2
            correlation = sums[2, 3] / math.sqrt((sums[2, 2] + floor) * (sums[3, 3] + floor))
            correlations[row, column] = correlation
            share = trust[row, column] * sums[2, 2] / (sums[2, 2] + count * _TEXTURE**2)
            score += share * correlation
            total += share
            if correlation > 0:
                variance = 2 * (1 - correlation) * sums[2, 2] / count + _NOISE**2
                weight = trust[row, column] * correlation**2 / variance
                weight /= _PIXELS_PER_SAMPLE * template.shape[2]
                _add_cell(equations, sums, derivatives[cell], weight)
        for k, sigma in enumerate(prior_sigmas):
            equations[k, k] += 1 / sigma**2
            equations[k, 8] -= total_step[k] / sigma**2
        sweep(equations, 8)
        step = equations[:, 8].copy()
        total_step += step
        warp = stepped(warp, NO_SIZE, step)
    sigma = corner_sigma(identity, NO_SIZE, equations[:, :8].copy())
    return Alignment(warp, sigma, correlations, score / total)
