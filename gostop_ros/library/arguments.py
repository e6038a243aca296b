"""The points and the objects that a program chooses."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ROW, Array
from gostop_ros.objects.outlines import Placement
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.tables.in_memory import numbers_of
from gostop_ros.streams.track_files import as_table, read_seeds, seeds_of_table

PathLike = str | os.PathLike[str]
_POINT_FORMS = "N x 2 numbers of x and y, or N x 4 of id, seconds, x and y"


def seeds_of(points: ArrayLike | PathLike, t_us: int, recording: Recording | None = None) -> Array:
    """Return `ROW`s for a seed file, for its rows, or for N x 2 points of the time `t_us`."""
    if isinstance(points, str | os.PathLike):
        return read_seeds(Path(points).expanduser(), recording)
    if isinstance(points, np.ndarray) and set(ROW.fields or ()) <= set(points.dtype.names or ()):
        points = as_table(points)
    table = point_table(points)
    if table.shape[1] == 2:
        table = np.column_stack([np.arange(len(table)), np.full(len(table), t_us / 1e6), table])
    return seeds_of_table(table, "points", recording)


def point_table(points: Any) -> Array:
    """Return points as floats, with two or four columns."""
    table = np.atleast_2d(numbers_of(points, "points", _POINT_FORMS)).astype(float)
    if table.shape[1:] == (1, 2):  # as OpenCV's detectors give them
        table = table[:, 0]
    if table.shape[1:] not in ((2,), (4,)) or len(table) == 0:
        raise GostopError(f"points must be {_POINT_FORMS}, not an array of shape {table.shape}")
    return table


def placements_of(
    objects: Mapping[str, ArrayLike] | ArrayLike,
    sizes_m: Mapping[str, ArrayLike] | ArrayLike | None,
) -> list[Placement]:
    """Return the objects of `track_objects`' arguments."""
    outlines = objects if isinstance(objects, Mapping) else {"object0": objects}
    sizes = sizes_m if isinstance(sizes_m, Mapping) else dict.fromkeys(outlines, sizes_m)
    if not outlines:
        raise GostopError("objects is empty: give a box or four corners")
    if unknown := [name for name in sizes if name not in outlines]:
        raise GostopError(f"sizes_m has {unknown[0]!r}, which is not one of the objects")
    return [Placement(str(name), corners, sizes.get(name)) for name, corners in outlines.items()]
