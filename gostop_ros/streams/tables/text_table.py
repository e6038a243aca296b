"""Read long text tables of numbers, a block at a time.

Each block is rewritten as numbers separated by spaces, which `numpy.loadtxt` then parses.
"""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.streams.read_report import ReadReport

HEAD_BYTES = 1 << 14  # the first row, and any titles and header, must lie within these

_BLOCK_BYTES = 1 << 20
_NUMBER = rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_NUMERIC_LINE = re.compile(rb'[\s"]*[-+.]?\d[-+\d.,;eE"\s]*')
_COMMENT = re.compile(rb"#[^\n]*")
# If a row has another separator, or a comma within quotes, then its commas are decimal commas.
_SIGN_OF_DECIMAL_COMMAS = re.compile(rb'[;\t]|\d +[-+.\d]|"\d+,\d+"')

_SEPARATORS = b',;"' + bytes(range(32)).replace(b"\n", b"")
_NOT_ASCII = bytes(range(128, 256))  # NumPy would take some of these for spaces
_PLAIN_TEXT = bytes.maketrans(
    _SEPARATORS + _NOT_ASCII, b" " * len(_SEPARATORS) + b"?" * len(_NOT_ASCII)
)


class TextTable:
    """A text file with rows of `column_count` numbers.

    Attributes:
        preamble: The text before the first row.

    Raises:
        GostopError: No such row is near the start of the file.
    """

    def __init__(self, path: Path, column_count: int) -> None:
        self.path = path
        self._column_count = column_count
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        layout = _find_layout(head.removeprefix(codecs.BOM_UTF8), column_count)
        if layout is None:
            raise GostopError(
                f"{path} is not a recording, nor text with rows of {column_count} numbers"
            )
        preamble, self._has_decimal_commas = layout
        self.preamble = preamble.decode(errors="replace")
        self._data_start = len(preamble)
        if head.startswith(codecs.BOM_UTF8):
            self._data_start += len(codecs.BOM_UTF8)

    def blocks(self, report: ReadReport) -> Iterator[Array]:
        """Yield float64 arrays of shape (N, column_count). Bad rows are counted and skipped."""
        last_line = b""  # the part of a block that follows its last newline
        with self.path.open("rb") as file:
            file.seek(self._data_start)
            while block := file.read(_BLOCK_BYTES):
                lines, _, last_line = (last_line + block).replace(b"\r", b"\n").rpartition(b"\n")
                last_line = last_line[:HEAD_BYTES]  # no row is this long
                rows, bad_count = _parse_rows(lines, self._column_count, self._has_decimal_commas)
                if bad_count:
                    cause = f"a row of {self.path.name} is not {self._column_count} numbers"
                    report.skip_packet(cause, bad_count)
                if len(rows):
                    yield rows

        rows, bad_count = _parse_rows(last_line, self._column_count, self._has_decimal_commas)
        if len(rows):
            yield rows
        if bad_count or b"\0" in last_line:
            report.cut_short = True


def _find_layout(head: bytes, column_count: int) -> tuple[bytes, bool] | None:
    """Return the text before the first row, and whether the file has decimal commas.

    Return None if `head` has no good row.
    """
    row_starts = []
    for line in re.finditer(rb"[^\r\n]+", head):
        text = line[0].strip().rstrip(b",")
        # A bad first row must be counted as one, and not be taken for a title.
        integer_count = sum(cell.isdigit() for cell in re.split(rb'[\s,;"]+', text))
        if integer_count >= column_count - 1 and not text.startswith(b"#"):
            row_starts.append(line.start())
        if not _NUMERIC_LINE.fullmatch(text):
            continue
        has_decimal_commas = bool(_SIGN_OF_DECIMAL_COMMAS.search(text))
        rows, _ = _parse_rows(text, column_count, has_decimal_commas)
        if len(rows):
            row_starts.append(line.start())
            return head[: row_starts[0]], has_decimal_commas
    return None


def _parse_rows(text: bytes, column_count: int, has_decimal_commas: bool) -> tuple[Array, int]:
    """Return the lines that are `column_count` finite numbers, and the number of other lines.

    Blank lines and comments count as neither.
    """
    if b"#" in text:
        text = _COMMENT.sub(b"", text)
    if has_decimal_commas:
        text = _with_decimal_points(text)
    text = text.translate(_PLAIN_TEXT)

    try:
        rows = _load(text, column_count)
        line_count = len(rows)
    except ValueError:  # NumPy cannot skip a bad line, so select the good ones, which is slower
        good_line = rb"^ *%b(?: +%b){%d} *$" % (_NUMBER, _NUMBER, column_count - 1)
        rows = _load(b"\n".join(re.findall(good_line, text, re.MULTILINE)), column_count)
        line_count = len(text.replace(b" ", b"").split())

    is_finite = np.isfinite(rows)
    if not is_finite.all():
        rows = rows[is_finite.all(axis=1)]
    return rows, line_count - len(rows)


def _with_decimal_points(text: bytes) -> bytes:
    """Replace each comma between two digits with a point. A regular expression is slower."""
    codes = np.frombuffer(text, np.uint8).copy()
    is_digit = (codes >= ord("0")) & (codes <= ord("9"))
    inner = codes[1:-1]
    inner[is_digit[:-2] & (inner == ord(",")) & is_digit[2:]] = ord(".")
    return codes.tobytes()


def _load(text: bytes, column_count: int) -> Array:
    """Parse plain text. Raise `ValueError` unless every line is blank or `column_count` numbers."""
    if not text or text.isspace():  # NumPy would warn of these
        return np.empty((0, column_count))
    rows = np.loadtxt(io.BytesIO(text), comments=None, ndmin=2, encoding="ascii")
    if rows.shape[1] != column_count:
        raise ValueError("every line has the wrong number of columns")
    return rows
