"""The named arrays of a NumPy or HDF5 file, and which camera each belongs to."""

import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from gostop_ros.core.records import Array

BLOCK_ROWS = 1 << 16
READ_ERRORS = (  # what NumPy, zipfile and h5py raise for a damaged file
    OSError,
    ValueError,
    KeyError,
    TypeError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)

# Groups that say what kind of data they hold, and not whose it is.
_GENERIC_GROUP = re.compile(
    r"(calib|meta|info|header|config|param|intrinsic).*|cam(era)?(_info)?|sensor|dvs|davis|data"
    r"|events?|images?|frames?|aps",
    re.IGNORECASE,
)


class StoredArray(Protocol):
    """An array in a file. Its methods raise one of `READ_ERRORS` if the file is damaged."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read_all(self) -> Array:
        """Return all the values of a small array."""

    def read_item(self, index: int) -> Array:
        """Return one element of the first axis, such as a frame."""

    def blocks(self) -> Iterator[Array]:
        """Yield `BLOCK_ROWS` rows at a time, along the longest axis.

        A vector gives blocks of shape (N,), and a table gives (N, 4). A block of which some rows
        are damaged is a masked array.
        """


def is_vector(shape: tuple[int, ...]) -> bool:
    """Return whether a shape has at most one axis longer than 1, as (N,), (N, 1) and (1, N) do."""
    return bool(shape) and math.prod(shape) == max(shape)


def is_numeric(array: StoredArray) -> bool:
    """Return whether an array holds plain numbers."""
    return array.dtype.kind in "biuf"


def kinship(name: str, events_name: str) -> int | None:
    """Return how closely an array belongs with the events, or None if it is another camera's.

    Args:
        name: The array's path in the file, such as `ovc/left/calib/resolution`.
        events_name: The path of the events' group or array, such as `prophesee/left`.
    """
    groups = name.split("/")[:-1]
    own_groups = events_name.split("/")
    foreign = [g for g in groups if g not in own_groups and not _GENERIC_GROUP.fullmatch(g)]
    if foreign and not name.startswith(f"{events_name}/"):
        return None
    return sum(group in own_groups for group in groups)
