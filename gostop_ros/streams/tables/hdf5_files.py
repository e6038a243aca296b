"""Events in HDF5 files."""

import bisect
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.streams.tables.array_search import BLOCK_ROWS, READ_ERRORS, find_columns, is_vector
from gostop_ros.streams.tables.columns import EventColumns, match_column_names

MAGIC = b"\x89HDF\r\n\x1a\n"


def open_columns(path: Path, wanted: str) -> EventColumns:
    """Open an HDF5 file. `wanted` names the data set or group of events, if there are several.

    The attributes of the events, of their group and of the file are added to the metadata.
    """
    import h5py
    import hdf5plugin  # noqa: F401 - registers Blosc and Zstandard, which public data sets use

    arrays = {}

    def add_array(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape is not None:
            arrays[name] = _Hdf5Array(node)

    try:
        try:
            file = h5py.File(path, locking=False)
        except OSError:
            file = h5py.File(_TruncatedFile(path))
        file.visititems(add_array)
        name, columns = find_columns(path, arrays, wanted)

        events = file[name]
        nodes = [events, events.parent, file]  # the nearest attribute of each name wins
        column_names = match_column_names(events) if isinstance(events, h5py.Group) else None
        if column_names:
            nodes.insert(0, events[column_names[0]])
        for node in nodes:
            for key, value in node.attrs.items():
                columns.metadata.setdefault(key, value)
    except READ_ERRORS as error:
        raise GostopError(f"{path} is not an HDF5 file, or is damaged: {error}") from None
    return columns


class _TruncatedFile(io.FileIO):
    """A file that reports a huge size, because HDF5 refuses to open one that is cut short.

    Reading past the real end raises `OSError`.
    """

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            return super().seek(1 << 40)
        return super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        if count < len(buffer):
            raise OSError("the file ends early")
        return count


class _Hdf5Array:
    """A `StoredArray` that is an HDF5 data set."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype[Any] = dataset.dtype

    def read_all(self) -> Array:
        return np.asarray(self._dataset[()])

    def blocks(self) -> Iterator[Array]:
        for start in range(0, max(self.shape), BLOCK_ROWS):
            try:
                yield self._read_rows(start, BLOCK_ROWS)
            except OSError:
                yield self._read_rows(start, self._count_readable_rows(start))
                raise

    def _read_rows(self, start: int, count: int) -> Array:
        if self.shape[0] == max(self.shape):
            rows = self._dataset[start : start + count]
        else:
            rows = self._dataset[:, start : start + count].T
        return np.asarray(rows.ravel() if is_vector(self.shape) else rows)

    def _count_readable_rows(self, start: int) -> int:
        """Return how many rows of a damaged block come before the damage, by bisection."""

        def fails(count: int) -> bool:
            try:
                self._read_rows(start, count)
            except OSError:
                return True
            return False

        return bisect.bisect_left(range(1, BLOCK_ROWS), True, key=fails)
