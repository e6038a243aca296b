"""Algebra on matrices so small that calling BLAS would cost more than the sums do."""

import math

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array


@kernel
def transformed(linear_map: Array, covariance: Array) -> Array:
    """The covariance after a linear map: M C Mᵀ. The map's zeros are skipped."""
    rows, columns = linear_map.shape
    half, whole = np.zeros((rows, columns)), np.zeros((rows, rows))
    for i in range(rows):
        for k in range(columns):
            if linear_map[i, k] != 0:
                for j in range(columns):
                    half[i, j] += linear_map[i, k] * covariance[k, j]
    for i in range(rows):
        for k in range(columns):
            if linear_map[i, k] != 0:
                for j in range(rows):
                    whole[i, j] += linear_map[i, k] * half[j, k]
    return whole


@kernel
def sweep(matrix: Array, pivots: int) -> None:
    """Invert the leading block of a positive definite matrix in place, by Gauss-Jordan.

    [[A, B], [C, D]] turns into [[A⁻¹, A⁻¹B], [-CA⁻¹, D - CA⁻¹B]].
    """
    rows, columns = matrix.shape
    for k in range(pivots):
        scale = 1 / matrix[k, k]
        matrix[k, k] = 1
        for j in range(columns):
            matrix[k, j] *= scale
        for i in range(rows):
            if i != k:
                factor = matrix[i, k]
                matrix[i, k] = 0
                for j in range(columns):
                    matrix[i, j] -= factor * matrix[k, j]


@kernel
def times_inverse(left: Array, right: Array) -> tuple[float, float, float, float]:
    """The entries of L R⁻¹, row by row, for 2 x 2 matrices."""
    scale = 1 / (right[0, 0] * right[1, 1] - right[0, 1] * right[1, 0])
    return (
        scale * (left[0, 0] * right[1, 1] - left[0, 1] * right[1, 0]),
        scale * (left[0, 1] * right[0, 0] - left[0, 0] * right[0, 1]),
        scale * (left[1, 0] * right[1, 1] - left[1, 1] * right[1, 0]),
        scale * (left[1, 1] * right[0, 0] - left[1, 0] * right[0, 1]),
    )


@kernel
def worst_sigma(xx: float, xy: float, yy: float) -> float:
    """A 2 x 2 covariance's standard deviation along its worst direction."""
    return math.sqrt((xx + yy) / 2 + math.hypot((xx - yy) / 2, xy))


@kernel
def distortion(a: float, b: float, c: float, d: float) -> float:
    """How far a 2 x 2 matrix is from the identity."""
    return math.sqrt((a - 1) ** 2 + b**2 + c**2 + (d - 1) ** 2)
