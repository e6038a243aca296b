"""Long text tables of numbers, read a block at a time."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.streams.read_report import ReadReport

_BLOCK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 14
_ROW = re.compile(rb'[\s"]*[-+.]?\d[-+\d.,;eE"\s]*')
_NEWLINE, _COMMA, _POINT, _MINUS, _PLUS, _ZERO, _SPACE, _QUOTE, _SEMICOLON, _HASH = b'\n,.-+0 ";#'
_LETTER_E, _LOWER_CASE = ord("e"), 0x20


@kernel
def _digits(text: Array, at: int) -> tuple[float, float, int]:
    """A run of digits' value, 10 to the power of its length, and where it ends."""
    whole, value, scale = 0, 0.0, 1.0
    while _ZERO <= text[np.uint64(at)] <= _ZERO + 9:
        digit = text[np.uint64(at)] - _ZERO
        whole = 10 * whole + digit  # exact, until it overflows
        value = float(whole) if scale < 1e18 else 10 * value + digit
        scale, at = 10 * scale, at + 1
    return value, scale, at


@kernel
def _number(text: Array, at: int, point: int) -> tuple[float, int]:
    """The number that starts here, or NaN, and where it ends."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    value, scale, at = _digits(text, at + (text[at] == _MINUS or text[at] == _PLUS))
    found = scale > 1
    if text[at] == _POINT or text[at] == point:
        fraction, scale, at = _digits(text, at + 1)
        value, found = value + fraction / scale, found or scale > 1
    if found and text[at] | _LOWER_CASE == _LETTER_E:
        negative = text[at + 1] == _MINUS
        power, _, at = _digits(text, at + 1 + (negative or text[at + 1] == _PLUS))
        value = value / 10.0**power if negative else value * 10.0**power
    return sign * value if found else np.nan, at


@kernel
def _parse(text: Array, point: int, table: Array) -> tuple[int, int]:
    """Fill a row from each good line, and count the bad ones. `text` must end with a newline."""
    at = rows = bad = 0
    while at < len(text):
        column, good = 0, True
        while good:
            byte = np.int64(text[np.uint64(at)])
            if byte in (_NEWLINE, _HASH):
                break
            if byte <= _SPACE or byte in (_QUOTE, _SEMICOLON, _COMMA):
                at += 1
                continue
            value, at = _number(text, at, point)
            good = column < table.shape[1] and abs(value) < np.inf
            if good:
                table[rows, column], column = value, column + 1
        while text[np.uint64(at)] != _NEWLINE:
            at += 1
        whole = good and column == table.shape[1]
        at, rows, bad = at + 1, rows + whole, bad + (not whole and (column > 0 or not good))
    return rows, bad


def first_lines(path: Path) -> list[str]:
    """The lines at the head of a file, among which are any title and header."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace").splitlines()


class TextTable:
    """Rows of `width` numbers. `heading` is the text before the first."""

    def __init__(self, path: Path, width: int) -> None:
        self.path, self._width = path, width
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        mark_bytes = len(head) - len(head := head.removeprefix("\ufeff".encode()))
        start = None
        for line in re.finditer(rb"[^\r\n]+", head):
            row = line[0].strip().rstrip(b",")
            # Beside another separator, a comma is a decimal comma.
            self._point = _COMMA if re.search(rb'[;\t]|\d +[-+.\d]|"\d+,\d+"', row) else _POINT
            cells = re.split(rb'[\s,;"]+', row)
            if (
                start is None
                and sum(cell.isdigit() for cell in cells) >= width - 1
                and row[:1] != b"#"
            ):
                start = line.start()  # a bad first row is to be counted, and not taken for a title
            if _ROW.fullmatch(row) and len(self._rows(row + b"\n", ReadReport())):
                start = line.start() if start is None else start
                self.heading, self._start = (
                    head[:start].decode(errors="replace"),
                    mark_bytes + start,
                )
                return
        raise GostopError(f"{path} is not a recording, nor text with rows of {width} numbers")

    def blocks(self, damage: ReadReport) -> Iterator[Array]:
        """The rows, as float64."""
        with self.path.open("rb") as file:
            file.seek(self._start)
            rest = b""
            while block := file.read(_BLOCK_BYTES):
                lines, _, rest = (rest + block).replace(b"\r", b"\n").rpartition(b"\n")
                rest = rest[:_HEAD_BYTES]  # no row is this long
                if len(rows := self._rows(lines + b"\n", damage)):
                    yield rows
            if len(rows := self._rows(rest + b"\n", last := ReadReport())):
                yield rows
            damage.cut_short |= last.bad_packets > 0 or b"\0" in rest

    def _rows(self, lines: bytes, damage: ReadReport) -> Array:
        text = np.frombuffer(lines, np.uint8)
        table = np.empty((min(lines.count(b"\n"), len(text) // self._width) + 1, self._width))
        rows, bad = _parse(text, self._point, table)
        if bad:
            damage.skip_packet(f"a row of {self.path.name} is not {self._width} numbers", bad)
        return table[:rows]
