"""Columns of t, x, y and p in text, NumPy and HDF5 files, read a block at a time."""

import bisect
import contextlib
import io
import itertools
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.recording import choose
from gostop_ros.streams.tables.text_table import TextTable, first_lines

NPY_MAGIC, ZIP_MAGIC, HDF5_MAGIC = b"\x93NUMPY", b"PK\3\4", b"\x89HDF\r\n\x1a\n"
_BLOCK_ROWS = 1 << 16
_SMALL_ARRAY = 4  # values, as in a size or a time offset
_LARGEST_ROW_BYTES = 256
_NAMES = (
    r"(t|ts|time|times|timestamps?|sec|seconds)([ _(\[]+(?P<unit>s|ms|us|ns)[)\]]?)?",
    r"xs?([ _(\[]+px[)\]]?)?",
    r"ys?([ _(\[]+px[)\]]?)?",
    r"ps?|pol|polarity|polarities|on",
)
_UNREADABLE = (  # as NumPy, zipfile and h5py say it
    OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, SyntaxError,
    tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip

Columns = list[Array]  # t, x, y and p


@dataclass(frozen=True)
class EventColumns:
    """`facts` are the small values stored beside them, such as `width` or `time_unit`."""

    blocks: Callable[[ReadReport], Iterator[Columns]]
    facts: dict[str, Any] = field(default_factory=dict)


def _named(names: Iterable[str]) -> list[str] | None:
    """Which of the names are t, x, y and p, if all four are there."""
    found = [[n for n in names if re.fullmatch(name, n, re.IGNORECASE)] for name in _NAMES]
    return [matches[0] for matches in found] if all(found) else None


def _unit_in(time_name: str) -> dict[str, Any]:
    name = re.fullmatch(_NAMES[0], time_name.lower())
    return {"time_unit": name["unit"]} if name and name["unit"] else {}


def _in_order(
    blocks: Callable[[ReadReport], Iterator[Array]], order: list[int], damage: ReadReport
) -> Iterator[Columns]:
    return (list(block.T[order]) for block in blocks(damage))


def _by_content(path: Path, blocks: Callable[[ReadReport], Iterator[Array]]) -> EventColumns:
    """Tell unnamed columns apart: t rises, p has two values, and x comes before y."""
    table = next(blocks(ReadReport()), np.empty((0, 4))).astype(float)
    for order in ([0, 1, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2], [0, 2, 3, 1]):
        t, p = table[:, order[0]], table[:, order[3]]
        if np.sum(np.diff(t) < 0) <= len(t) / 10 and np.sum(np.abs(p) > 1) <= len(p) / 100:
            return EventColumns(partial(_in_order, blocks, order))
    raise GostopError(f"{path} does not hold t, x, y and a polarity of 0, 1 or -1, in time order")


def text_columns(path: Path) -> EventColumns:
    """A header may name the columns. A first row of two numbers is the sensor's size."""
    for line in first_lines(path):
        cells = re.split(r"\s*[,;\t]\s*| +(?![(\[ ])", line.lstrip("#% ").rstrip(",;\t "))
        cells = [cell.strip(' "') for cell in cells]
        if names := _named(cells):
            order, blocks = (
                [cells.index(name) for name in names],
                TextTable(path, len(cells)).blocks,
            )
            return EventColumns(partial(_in_order, blocks, order), _unit_in(names[0]))
    table = TextTable(path, 4)
    columns = _by_content(path, table.blocks)
    if size := re.search(r"^(\d+)[\s,;]+(\d+)[\s,;]*\Z", table.heading, re.MULTILINE):
        columns.facts.update(width=int(size[1]), height=int(size[2]))
    return columns


class _Npy:
    """An array in a file or an archive. Mapping it would leave all of it in memory."""

    def __init__(self, open_file: Callable[[], IO[bytes]]) -> None:
        self._open = open_file
        with open_file() as file:
            first = np.lib.format.read_magic(file)[0] == 1
            read = (
                np.lib.format.read_array_header_1_0
                if first
                else np.lib.format.read_array_header_2_0
            )
            self.shape, self._by_columns, self.dtype = read(file)
            self._start = file.tell()

    def __getitem__(self, _: tuple[()]) -> Array:
        return next(self._run(0, math.prod(self.shape), 1))

    def blocks(self) -> Iterator[Array]:
        """Runs of values; or of rows, if one side of the array is 4."""
        count = max(self.shape)
        if math.prod(self.shape) == count:
            return self._run(0, count, 1)
        if (self.shape[1] == 4) != self._by_columns:
            return (block.reshape(-1, 4) for block in self._run(0, count, 4))
        columns = [self._run(index * count, count, 1) for index in range(4)]
        return (np.column_stack(parts) for parts in zip(*columns, strict=True))

    def _run(self, first: int, rows: int, width: int) -> Iterator[Array]:
        row_bytes = width * self.dtype.itemsize
        with self._open() as file:
            file.seek(self._start + first * self.dtype.itemsize)
            for start in range(0, rows, _BLOCK_ROWS):
                data = file.read(wanted := min(_BLOCK_ROWS, rows - start) * row_bytes)
                yield np.frombuffer(data, self.dtype, len(data) // row_bytes * width)
                if len(data) < wanted:
                    raise EOFError


def _dataset_blocks(dataset: Any) -> Iterator[Array]:
    def read(start: int, stop: int) -> Array:
        block = dataset[start:stop] if dataset.shape[0] == count else dataset[:, start:stop].T
        return np.asarray(block.ravel() if dataset.size == count else block)

    def fails(start: int, stop: int) -> bool:
        with contextlib.suppress(OSError):
            read(start, stop)
            return False
        return True

    count = max(dataset.shape)
    for start in range(0, count, _BLOCK_ROWS):
        try:
            yield read(start, start + _BLOCK_ROWS)
        except OSError:
            stops = range(start + 1, start + _BLOCK_ROWS)
            yield read(start, start + bisect.bisect_left(stops, True, key=partial(fails, start)))
            raise


def _blocks(array: Any, damage: ReadReport) -> Iterator[Array]:
    """Blocks of an `_Npy` or an HDF5 dataset, until one cannot be read."""
    try:
        yield from array.blocks() if isinstance(array, _Npy) else _dataset_blocks(array)
    except _UNREADABLE as error:
        damage.cut_short, damage.first_fault = True, damage.first_fault or str(error)[:200]


def _side_by_side(arrays: list[Any], damage: ReadReport) -> Iterator[Columns]:
    damage.cut_short |= len({max(array.shape) for array in arrays}) > 1
    for blocks in zip(*(_blocks(array, damage) for array in arrays), strict=False):
        count = min(map(len, blocks))
        yield [block[:count] for block in blocks]


def _fields_of(array: Any, names: list[str], damage: ReadReport) -> Iterator[Columns]:
    return ([block[name] for name in names] for block in _blocks(array, damage))


def _find_columns(path: Path, arrays: Mapping[str, Any], wanted: str) -> tuple[str, EventColumns]:
    """Among arrays by their paths: a group of four columns, an array of records, or a table."""
    arrays = {
        name: array
        for name, array in arrays.items()
        if not array.dtype.hasobject and 0 < array.dtype.itemsize <= _LARGEST_ROW_BYTES
    }
    found: dict[str, Callable[[], EventColumns]] = {}
    for name, array in arrays.items():
        group, _, leaf = name.rpartition("/")
        numbers, shape = array.dtype.kind in "biuf", array.shape or (0,)
        if numbers and re.fullmatch(_NAMES[0], leaf, re.IGNORECASE):
            beside = {
                key.rpartition("/")[2]: other
                for key, other in arrays.items()
                if key.rpartition("/")[0] == group and other.dtype.kind in "biuf"
                if other.shape and math.prod(other.shape) == max(other.shape)
            }
            if names := _named(beside):
                blocks = partial(_side_by_side, [beside[name] for name in names])
                found[group or "/"] = partial(EventColumns, blocks, _unit_in(names[0]))
        elif (names := _named(array.dtype.names or ())) and len(shape) == 1:
            blocks = partial(_fields_of, array, names)
            found[name] = partial(EventColumns, blocks, _unit_in(names[0]))
        elif numbers and len(shape) == 2 and min(shape) == 4 and re.search("event|^arr_0$", name):
            found[name] = partial(_by_content, path, partial(_blocks, array))
    if not found:
        listed = ", ".join(itertools.islice(arrays, 10)) or "no arrays of numbers"
        raise GostopError(f"{path} has no columns t, x, y and p; it has {listed}")
    name = choose(path, dict(zip(found, found, strict=True)), wanted, "events_topic")
    columns = found[name]()
    for key, array in arrays.items():
        leaf = key.rpartition("/")[2]
        if leaf == "ms_to_idx":
            columns.facts.setdefault("time_unit", "us")
        elif 0 < math.prod(array.shape or ()) <= _SMALL_ARRAY and array.shape is not None:
            columns.facts.setdefault(leaf, array[()])
    return name, columns


def numpy_columns(path: Path, wanted: str) -> EventColumns:
    """An .npy or .npz file. Pickled arrays are never loaded."""
    try:
        with path.open("rb") as file:
            is_npy = file.read(len(NPY_MAGIC)) == NPY_MAGIC
        if is_npy:
            arrays = {"events": _Npy(lambda: path.open("rb"))}
        else:
            archive = zipfile.ZipFile(path)
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            arrays = {name[:-4]: _Npy(partial(archive.open, name)) for name in names}
        return _find_columns(path, arrays, wanted)[1]
    except _UNREADABLE as error:
        raise GostopError(f"{path} is not a NumPy file, or is damaged: {error}") from None


class _Endless(io.FileIO):
    """Claims to go on, since HDF5 will not open a short file. Reading past the end fails."""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(1 << 40) if whence == io.SEEK_END else super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if (count := super().readinto(buffer) or 0) < len(buffer):
            raise OSError("the file ends early")
        return count


def hdf5_columns(path: Path, wanted: str) -> EventColumns:
    """An HDF5 file. The events' own attributes, their group's and the file's are facts too."""
    import h5py
    import hdf5plugin  # noqa: F401 - registers Blosc and Zstandard, which the data sets use

    arrays: dict[str, Any] = {}
    try:
        try:
            file = h5py.File(path, locking=False)
        except OSError:
            file = h5py.File(_Endless(path))
        file.visititems(
            lambda name, node: arrays.update({name: node} if hasattr(node, "dtype") else {})
        )
        name, columns = _find_columns(path, arrays, wanted)
        node = file[name]
        times = [node[key] for key in _named(node) or ()][:1] if hasattr(node, "keys") else []
        for holder in (*times, node, node.parent, file):
            for key, value in holder.attrs.items():
                columns.facts.setdefault(key, value)
    except _UNREADABLE as error:
        raise GostopError(f"{path} is not an HDF5 file, or is damaged: {error}") from None
    return columns
