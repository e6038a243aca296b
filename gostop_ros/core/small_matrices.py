"""Linear algebra on matrices so small that a call to BLAS would cost more than the arithmetic."""

import math

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array

Matrix = tuple[float, float, float, float]  # 2 x 2, row by row. Unlike an array, it costs nothing.


@kernel
def propagate_covariance(linear_map: Array, covariance: Array) -> Array:
    """Return M C Mᵀ, the covariance after a linear map. The map's zeros are skipped.

    Args:
        linear_map: M, of shape (m, n).
        covariance: C, symmetric, in the leading (n, n) block.

    Returns:
        An (m, m) array.
    """
    rows, columns = linear_map.shape
    left_product = np.zeros((rows, columns))  # M C
    result = np.zeros((rows, rows))
    for i in range(rows):
        for k in range(columns):
            if linear_map[i, k] != 0:
                for j in range(columns):
                    left_product[i, j] += linear_map[i, k] * covariance[k, j]
    for i in range(rows):
        for k in range(columns):
            if linear_map[i, k] != 0:
                for j in range(rows):
                    result[i, j] += linear_map[i, k] * left_product[j, k]
    return result


@kernel
def sweep(matrix: Array, pivots: int) -> None:
    """Apply the sweep operator in place: Gauss-Jordan elimination on the first `pivots` pivots.

        [[A, B], [C, D]]  becomes  [[A⁻¹, A⁻¹B], [-CA⁻¹, D - CA⁻¹B]]

    On an augmented matrix [A, b] this solves A x = b and inverts A at once. On a covariance it
    gives the regression of the other variables on the first ones, and the Schur complement.

    Args:
        matrix: Of shape (m, n), with m and n at least `pivots`.
        pivots: The side of A. Rows are never exchanged, so A must be positive definite.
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
def as_matrix(array: Array) -> Matrix:
    """Return the entries of an array of shape (2, 2)."""
    return float(array[0, 0]), float(array[0, 1]), float(array[1, 0]), float(array[1, 1])


@kernel
def product_2x2(left: Matrix, right: Matrix) -> Matrix:
    """Return L R."""
    return (
        left[0] * right[0] + left[1] * right[2],
        left[0] * right[1] + left[1] * right[3],
        left[2] * right[0] + left[3] * right[2],
        left[2] * right[1] + left[3] * right[3],
    )


@kernel
def inverse_2x2(matrix: Matrix) -> Matrix:
    """Return M⁻¹."""
    a, b, c, d = matrix
    scale = 1 / (a * d - b * c)
    return scale * d, -scale * b, -scale * c, scale * a


@kernel
def times_inverse(left: Array, right: Array) -> tuple[float, float, float, float]:
    """Return the entries of L R⁻¹, row by row, for L and R of shape (2, 2)."""
    scale = 1 / (right[0, 0] * right[1, 1] - right[0, 1] * right[1, 0])
    return (
        scale * (left[0, 0] * right[1, 1] - left[0, 1] * right[1, 0]),
        scale * (left[0, 1] * right[0, 0] - left[0, 0] * right[0, 1]),
        scale * (left[1, 0] * right[1, 1] - left[1, 1] * right[1, 0]),
        scale * (left[1, 1] * right[0, 0] - left[1, 0] * right[0, 1]),
    )


@kernel
def largest_sigma(xx: float, xy: float, yy: float) -> float:
    """Return the standard deviation along the major axis of the covariance [[xx, xy], [xy, yy]].

    That is the square root of its larger eigenvalue.
    """
    return math.sqrt((xx + yy) / 2 + math.hypot((xx - yy) / 2, xy))


@kernel
def distance_from_identity(a: float, b: float, c: float, d: float) -> float:
    """Return the Frobenius norm of [[a, b], [c, d]] - I."""
    return math.sqrt((a - 1) ** 2 + b**2 + c**2 + (d - 1) ** 2)
