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
from gostop_ros.streams.tables.text_table import HEAD_BYTES, TextTable

_HEADER_SEPARATOR = re.compile(r"\s*[,;\t]\s*| +(?![(\[ ])")  # not the space in `t [us]`
_SIZE_LINE = re.compile(r"^(?P<width>\d+)[\s,;]+(?P<height>\d+)[\s,;]*\Z", re.MULTILINE)


def open_columns(path: Path) -> EventColumns:
    """Open a text file with one event in each row.

    A header may name the columns. Without one there must be four, and a row of two numbers just
    before them is the sensor's width and height.
    """
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES).decode("utf-8-sig", errors="replace")
    for line in head.splitlines():
        cells = _HEADER_SEPARATOR.split(line.lstrip("#% ").rstrip(",;\t "))
        header = [cell.strip(' "') for cell in cells]
        names = match_column_names(header)
        if names:
            order = [header.index(name) for name in names]
            columns = from_table(TextTable(path, len(header)).blocks, order)
            columns.metadata.update(time_unit_metadata(names[0]))
            return columns

    table = TextTable(path, 4)
    columns = from_unnamed_table(path, table.blocks)
    size = _SIZE_LINE.search(table.preamble)
    if size:
        columns.metadata.update(width=int(size["width"]), height=int(size["height"]))
    return columns
