"""Find the events among the named arrays of a NumPy or HDF5 file."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.settings import InputSettings
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.recording import choose
from gostop_ros.streams.tables.columns import (
    GAP,
    TIME_NAME,
    ColumnBlock,
    EventColumns,
    from_unnamed_table,
    match_column_names,
    time_unit_metadata,
)
from gostop_ros.streams.tables.frame_search import find_frames
from gostop_ros.streams.tables.stored_arrays import (
    READ_ERRORS,
    StoredArray,
    is_numeric,
    is_vector,
    kinship,
)

_MAX_METADATA_VALUES = 4  # enough for a size or a time offset
_MAX_ITEM_BYTES = 256
_TABLE_NAME = re.compile("event|^arr_0$")  # `arr_0` is what numpy.savez calls an unnamed array


def find_columns(
    path: Path, arrays: Mapping[str, StoredArray], settings: InputSettings
) -> tuple[str, EventColumns]:
    """Find the events: a group of four vectors, an array of records, or a table of four columns.

    Args:
        path: The file, for error messages.
        arrays: All its arrays, by their paths within it.
        settings: Their topics name the events and the frames to take, if there are several.

    Returns:
        The path of that group or array, and its columns. The small arrays of the same camera are
        its metadata.

    Raises:
        GostopError: There are no events, or `settings` do not pick one set of them.
    """
    arrays = {
        name: array
        for name, array in arrays.items()
        if not array.dtype.hasobject and 0 < array.dtype.itemsize <= _MAX_ITEM_BYTES
    }
    candidates = _find_candidates(path, arrays)
    if not candidates:
        listed = ", ".join(itertools.islice(arrays, 10)) or "no arrays of numbers"
        raise GostopError(f"{path} has no columns t, x, y and p; it has {listed}")
    chosen = choose(
        path, {name: name for name in candidates}, settings.events_topic, "events_topic"
    )
    columns = candidates[chosen]()

    ranks = {name: rank for name in arrays if (rank := kinship(name, chosen)) is not None}
    for name in sorted(ranks, key=lambda name: -ranks[name]):  # the nearest of each name wins
        array = arrays[name]
        key = name.rpartition("/")[2]
        if key == "ms_to_idx":  # the index of DSEC's layout, whose times are in microseconds
            columns.metadata.setdefault("time_unit", "us")
        elif 0 < math.prod(array.shape) <= _MAX_METADATA_VALUES:
            columns.metadata.setdefault(key, array.read_all())
    frames = find_frames(path, arrays, chosen, settings.image_topic)
    readable = partial(_without_damaged_rows, columns.blocks)
    return chosen, dataclasses.replace(columns, blocks=readable, frames=frames)


def _find_candidates(
    path: Path, arrays: Mapping[str, StoredArray]
) -> dict[str, Callable[[], EventColumns]]:
    """Return a function that opens each set of events, so that only the chosen one is read."""
    candidates: dict[str, Callable[[], EventColumns]] = {}
    for name, array in arrays.items():
        group, _, own_name = name.rpartition("/")
        field_names = match_column_names(array.dtype.names or ())
        is_table = is_numeric(array) and len(array.shape) == 2 and min(array.shape) == 4
        if is_numeric(array) and TIME_NAME.fullmatch(own_name):
            vectors = _vectors_in_group(arrays, group)
            vector_names = match_column_names(vectors)
            if vector_names:
                candidates[group or "/"] = partial(_from_vectors, vectors, vector_names)
        elif field_names and len(array.shape) <= 1:
            candidates[name] = partial(_from_records, array, field_names)
        elif is_table and _TABLE_NAME.search(name):
            candidates[name] = partial(from_unnamed_table, path, partial(_readable_blocks, array))
    return candidates


def _vectors_in_group(arrays: Mapping[str, StoredArray], group: str) -> dict[str, StoredArray]:
    """Return the numeric vectors that are directly in a group, by their own names."""
    vectors = {}
    for name, array in arrays.items():
        parent, _, own_name = name.rpartition("/")
        if parent == group and is_numeric(array) and is_vector(array.shape):
            vectors[own_name] = array
    return vectors


def _from_vectors(vectors: Mapping[str, StoredArray], names: list[str]) -> EventColumns:
    """Return the columns that four separate vectors hold, as far as the shortest goes."""
    columns = [vectors[name] for name in names]

    def blocks(report: ReadReport) -> Iterator[ColumnBlock]:
        if len({max(column.shape) for column in columns}) > 1:
            report.cut_short = True
        readers = [_readable_blocks(column, report) for column in columns]
        for block in zip(*readers, strict=False):
            count = min(len(values) for values in block)
            yield [values[:count] for values in block]

    return EventColumns(blocks, time_unit_metadata(names[0]))


def _from_records(array: StoredArray, names: list[str]) -> EventColumns:
    """Return the columns that four fields of a structured array hold."""

    def blocks(report: ReadReport) -> Iterator[ColumnBlock]:
        for records in _readable_blocks(array, report):
            yield [records[name] for name in names]

    return EventColumns(blocks, time_unit_metadata(names[0]))


def _without_damaged_rows(
    read_blocks: Callable[[ReadReport], Iterator[ColumnBlock]], report: ReadReport
) -> Iterator[ColumnBlock]:
    """Yield the blocks with a gap in place of each run of rows that has a masked value."""
    for block in read_blocks(report):
        if not any(map(np.ma.isMaskedArray, block)):
            yield block
            continue
        is_damaged = np.any([np.ma.getmaskarray(column) for column in block], axis=0)
        edges = [0, *(np.flatnonzero(np.diff(is_damaged)) + 1), len(is_damaged)]
        for start, end in itertools.pairwise(edges):
            if is_damaged[start]:
                report.skip_packet("a chunk of rows is damaged")
                yield GAP
            else:
                yield [np.ma.getdata(column)[start:end] for column in block]


def _readable_blocks(array: StoredArray, report: ReadReport) -> Iterator[Array]:
    """Yield an array's blocks until one cannot be read, and report that as a cut."""
    try:
        yield from array.blocks()
    except READ_ERRORS as error:
        report.cut_short = True
        report.note_cause(str(error)[:200])
