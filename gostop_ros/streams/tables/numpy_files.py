"""Events in NumPy's .npy and .npz files.

NumPy parses each array's header, and the data that follows is read a block at a time. `numpy.load`
does not serve: it refuses a file that is cut short, it loads an array of an .npz file whole, and
a memory map of an .npy file stays resident as it is read.
"""

import math
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.core.signatures import NPY_MAGIC, ZIP_MAGIC, first_bytes, zip_members
from gostop_ros.settings import InputSettings
from gostop_ros.streams.tables.array_search import find_columns
from gostop_ros.streams.tables.columns import EventColumns
from gostop_ros.streams.tables.stored_arrays import BLOCK_ROWS, READ_ERRORS, is_vector


def is_numpy(path: Path) -> bool:
    """Return whether a file is an array, or an archive of arrays, which may be damaged."""
    start = first_bytes(path, 256)
    if not start.startswith(ZIP_MAGIC):
        return start.startswith(NPY_MAGIC)
    return b".npy" in start or any(name.endswith(".npy") for name in zip_members(path))


def open_columns(path: Path, settings: InputSettings) -> EventColumns:
    """Open an .npy or .npz file. Pickled arrays are never loaded."""
    try:
        _, columns = find_columns(path, _list_arrays(path), settings)
    except READ_ERRORS as error:
        raise GostopError(f"{path} is not a NumPy file, or is damaged: {error}") from None
    return columns


class _NpyArray:
    """A `StoredArray` in the .npy format, in a file of its own or in an archive."""

    def __init__(self, open_file: Callable[[], IO[bytes]]) -> None:
        self._open_file = open_file
        self._item_file: IO[bytes] | None = None
        with open_file() as file:
            major_version, _ = npy_format.read_magic(file)
            if major_version == 1:
                header = npy_format.read_array_header_1_0(file)
            else:
                header = npy_format.read_array_header_2_0(file)
            self._data_start = file.tell()
        self.shape, self._fortran_order, self.dtype = header

    def read_all(self) -> Array:
        count = math.prod(self.shape)
        return next(self._read_values(0, count, count))

    def read_item(self, index: int) -> Array:
        if self._fortran_order:
            raise ValueError("the items are not stored one after another")
        self._item_file = self._item_file or self._open_file()  # reopening would inflate it anew
        item_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._item_file.seek(self._data_start + index * item_bytes)
        return np.frombuffer(self._item_file.read(item_bytes), self.dtype).reshape(self.shape[1:])

    def blocks(self) -> Iterator[Array]:
        row_count = max(self.shape)
        if is_vector(self.shape):
            yield from self._read_values(0, row_count, BLOCK_ROWS)
            return
        # The four values of an event are adjacent in (N, 4) C order and in (4, N) Fortran order.
        if (self.shape[1] == 4) != self._fortran_order:
            for values in self._read_values(0, 4 * row_count, 4 * BLOCK_ROWS):
                yield values[: len(values) // 4 * 4].reshape(-1, 4)
            return
        readers = [self._read_values(i * row_count, row_count, BLOCK_ROWS) for i in range(4)]
        for columns in zip(*readers, strict=True):
            yield np.column_stack(columns)

    def _read_values(self, first: int, count: int, block_length: int) -> Iterator[Array]:
        """Yield `count` values from index `first`, in the order of the file.

        Raises:
            EOFError: The file is cut short. The values before the cut are yielded first.
        """
        item_bytes = self.dtype.itemsize
        with self._open_file() as file:
            file.seek(self._data_start + first * item_bytes)
            for start in range(0, count, block_length):
                expected_bytes = min(block_length, count - start) * item_bytes
                data = file.read(expected_bytes)
                yield np.frombuffer(data, self.dtype, len(data) // item_bytes)
                if len(data) < expected_bytes:
                    raise EOFError


def _list_arrays(path: Path) -> dict[str, _NpyArray]:
    if first_bytes(path).startswith(NPY_MAGIC):
        return {"events": _NpyArray(lambda: path.open("rb"))}
    archive = zipfile.ZipFile(path)
    return {
        name.removesuffix(".npy"): _NpyArray(partial(archive.open, name))
        for name in archive.namelist()
        if name.endswith(".npy")
    }
