"""Events in HDF5 files."""

import bisect
import dataclasses
import io
import math
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.settings import InputSettings
from gostop_ros.streams.compression import MAX_BLOCK_BYTES
from gostop_ros.streams.tables.array_search import find_columns
from gostop_ros.streams.tables.columns import EventColumns, match_column_names
from gostop_ros.streams.tables.frame_search import from_images
from gostop_ros.streams.tables.stored_arrays import BLOCK_ROWS, READ_ERRORS, StoredArray, is_vector

_ECF_FILTER = 36559
_SPARE_CACHE_BYTES = 1 << 20
_CACHE_SLOTS = 521  # HDF5's usual number


def open_columns(path: Path, settings: InputSettings) -> EventColumns:
    """Open an HDF5 file.

    The attributes of the events, of their group and of the file are added to the metadata.
    """
    import h5py
    import hdf5plugin  # noqa: F401 - registers Blosc and Zstandard, which public data sets use

    arrays: dict[str, StoredArray] = {}
    stamped_images: dict[str, list[tuple[Any, StoredArray]]] = {}  # by group

    def add_array(name: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or node.shape is None:
            return
        array = _Hdf5Array(path, node, is_cut_short)
        if len(node.shape) in (2, 3) and min(node.shape[:2]) > 4 and "timestamp" in node.attrs:
            stamped = (np.ravel(node.attrs["timestamp"])[0], array)
            stamped_images.setdefault(posixpath.dirname(name), []).append(stamped)
        else:
            arrays[name] = array

    try:
        try:
            file = h5py.File(path, locking=False)
            is_cut_short = False
        except OSError:
            file = h5py.File(_TruncatedFile(path))
            is_cut_short = True
        file.visititems(add_array)
        name, columns = find_columns(path, arrays, settings)
        if not columns.frames:
            columns = dataclasses.replace(columns, frames=from_images(stamped_images, name))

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

    def __init__(self, path: Path, dataset: Any, is_cut_short: bool) -> None:
        self._path = path
        self._file = dataset.file
        self._name: str = dataset.name
        self._is_cut_short = is_cut_short
        self._chunks: tuple[int, ...] | None = dataset.chunks
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype[Any] = dataset.dtype
        is_on_its_side = len(self.shape) == 2 and self.shape[1] > self.shape[0]
        self._axis = int(np.argmax(self.shape)) if is_vector(self.shape) else int(is_on_its_side)

    def read_all(self) -> Array:
        return np.asarray(self._file[self._name][()])

    def read_item(self, index: int) -> Array:
        return np.asarray(self._dataset[index])

    def blocks(self) -> Iterator[Array]:
        row_count = self._count_stored_rows()
        for start in range(0, row_count, BLOCK_ROWS):
            end = min(start + BLOCK_ROWS, row_count)
            try:
                yield self._read_rows(start, end)
            except OSError:
                if self._is_cut_short or not self._chunks:
                    yield self._read_rows(start, self._find_damage(start, end))
                    raise
                yield self._read_undamaged_chunks(start, end, self._chunks[self._axis])
        if row_count < self.shape[self._axis]:
            raise EOFError(f"{self._name} declares {self.shape[self._axis]} rows, but has fewer")

    @cached_property
    def _dataset(self) -> Any:
        """The data set, with a cache that holds a row's chunks, so that each is decoded once."""
        import h5py

        cache_bytes = 0
        if self._chunks:
            cache_bytes = self._chunks_across() * math.prod(self._chunks) * self.dtype.itemsize
        if cache_bytes > MAX_BLOCK_BYTES:
            raise GostopError(
                f"{self._path}: {self._name} has chunks of {cache_bytes >> 20} MiB, but the limit"
                f" is {MAX_BLOCK_BYTES >> 20}. Rewrite it in smaller ones, with h5repack -l CHUNK="
            )
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_chunk_cache(_CACHE_SLOTS, cache_bytes + _SPARE_CACHE_BYTES, 1.0)
        dataset = h5py.h5d.open(self._file.id, self._name.encode(), access)

        creation = dataset.get_create_plist()
        for index in range(creation.get_nfilters()):
            code = creation.get_filter(index)[0]
            if not h5py.h5z.filter_avail(code):
                raise GostopError(f"{self._path} {_missing_filter(code)}")
        return h5py.Dataset(dataset, readonly=True)

    def _chunks_across(self) -> int:
        """Return how many chunks one row lies in."""
        assert self._chunks
        counts = [-(-side // chunk) for side, chunk in zip(self.shape, self._chunks, strict=True)]
        return math.prod(counts[: self._axis] + counts[self._axis + 1 :])

    def _count_stored_rows(self) -> int:
        """Return the most rows that can have been written. HDF5 would give zeros for the rest."""
        declared_count = self.shape[self._axis]
        dataset = self._dataset
        with suppress(*READ_ERRORS):  # the index of the chunks is damaged
            if self._chunks:
                chunks_down = -(-dataset.id.get_num_chunks() // self._chunks_across())
                return int(min(declared_count, chunks_down * self._chunks[self._axis]))
            if not (dataset.id.get_storage_size() or dataset.is_virtual):
                return 0
        return declared_count

    def _read_rows(self, start: int, end: int) -> Array:
        rows = self._dataset[(slice(None),) * self._axis + (slice(start, end),)]
        if is_vector(self.shape):
            return np.ravel(rows)
        return np.asarray(rows.T if self._axis else rows)

    def _read_undamaged_chunks(self, start: int, end: int, chunk_rows: int) -> Array:
        """Return a block in which the rows of the damaged chunks are masked."""
        row_shape = () if is_vector(self.shape) else (min(self.shape),)
        rows = np.ma.array(np.zeros((end - start, *row_shape), self.dtype), mask=True)
        for chunk_start in range(start - start % chunk_rows, end, chunk_rows):
            first = max(chunk_start, start)
            last = min(chunk_start + chunk_rows, end)
            with suppress(OSError):
                rows[first - start : last - start] = self._read_rows(first, last)
        return rows

    def _find_damage(self, start: int, end: int) -> int:
        """Return the first row of a block that cannot be read, by bisection."""

        def fails(row: int) -> bool:
            try:
                self._read_rows(start, row + 1)
            except OSError:
                return True
            return False

        return start + bisect.bisect_left(range(start, end), True, key=fails)


def _missing_filter(code: int) -> str:
    if code == _ECF_FILTER:
        return (
            f"is compressed with Prophesee's ECF (HDF5 filter {code}). Convert it with"
            " metavision_file_to_dat, or set HDF5_PLUGIN_PATH to the folder of Metavision's plugin"
        )
    return (
        f"is compressed with HDF5 filter {code}, which is not installed. Set HDF5_PLUGIN_PATH to"
        " its plugin's folder, or convert the file with h5repack -f NONE where it opens"
    )
