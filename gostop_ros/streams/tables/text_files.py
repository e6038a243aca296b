"""Events in text files."""

import re
from pathlib import Path

from gostop_ros.streams.tables.columns import (
    EventColumns,
    from_table,
    from_unnamed_table,
    match_column_names,
    time_unit_metadata,
)
from gostop_ros.streams.tables.text_table import TextTable, read_head

_HEADER_SEPARATOR = re.compile(r"\s*[,;\t]\s*| +(?![(\[ ])")  # not the space in `t [us]`
_SIZE_LINE = re.compile(r"^(?P<width>\d+)[\s,;]+(?P<height>\d+)[\s,;]*\Z", re.MULTILINE)
_GEOMETRY_LINE = re.compile(r"geometry\W+(?P<width>\d+)[x,](?P<height>\d+)")  # Metavision's
_UNNAMED_COLUMN_COUNTS = range(4, 9)


def open_columns(path: Path) -> EventColumns:
    """Open a text file with one event in each row.

    A header may name the columns. Without one, a row of two numbers just before the events is the
    sensor's width and height. The file may be compressed with zip or gzip.
    """
    head = read_head(path).decode("utf-8-sig", errors="replace")
    for line in head.splitlines():
        cells = _HEADER_SEPARATOR.split(line.lstrip("#% ").rstrip(",;\t "))
        header = [cell.strip(' "') for cell in cells]
        names = match_column_names(header)
        if names:
            order = [header.index(name) for name in names]
            table = TextTable(path, len(header))
            columns = from_table(table.blocks, order)
            columns.metadata.update(time_unit_metadata(names[0]))
            break
    else:
        table = TextTable(path, *_UNNAMED_COLUMN_COUNTS)
        columns = from_unnamed_table(path, table.blocks)
    size = _SIZE_LINE.search(table.preamble) or _GEOMETRY_LINE.search(table.preamble)
    if size:
        columns.metadata.update(width=int(size["width"]), height=int(size["height"]))
    return columns
