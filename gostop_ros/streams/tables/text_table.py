"""Read long text tables of numbers, a block at a time.

Each block is rewritten as numbers separated by spaces, which `numpy.loadtxt` then parses.
"""

import codecs
import gzip
import io
import itertools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.core.signatures import (
    GZIP_MAGIC,
    TEXT_SUFFIXES,
    ZIP_MAGIC,
    first_bytes,
    zip_members,
)
from gostop_ros.streams.read_report import ReadReport

_HEAD_BYTES = 1 << 14  # the first row, and any titles and header, must lie within these
_BLOCK_BYTES = 1 << 20
_MAX_BAD_BLOCKS = 16  # in a row, before the rest of a file is given up
_SAMPLE_ROWS = 20
_MIN_SAMPLE_ROWS = 8
_MIN_TIME_DIGITS = 5
_ARCHIVE_ERRORS = (EOFError, RuntimeError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error)
_BOOLEANS = {b"true": b"1", b"false": b"0"}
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
    """A text file with rows of numbers, whose count is whichever of `column_counts` most have.

    Attributes:
        preamble: The text before the first row.
        column_count: The number of numbers in a row.

    Raises:
        GostopError: No such row is near the start of the file.
    """

    def __init__(self, path: Path, *column_counts: int) -> None:
        self.path = path
        head = read_head(path)
        self.column_count = _usual_column_count(head, column_counts)
        layout = _find_layout(head.removeprefix(codecs.BOM_UTF8), self.column_count)
        if layout is None:
            raise GostopError(
                f"{path} is not a recording, nor text with rows of {self.column_count} numbers"
            )
        preamble, self._has_decimal_commas = layout
        self.preamble = preamble.decode(errors="replace")
        self._data_start = len(preamble)
        if head.startswith(codecs.BOM_UTF8):
            self._data_start += len(codecs.BOM_UTF8)

    def blocks(self, report: ReadReport) -> Iterator[Array]:
        """Yield float64 arrays of shape (N, column_count). Bad rows are counted and skipped."""
        last_line = b""  # the part of a block that follows its last newline
        recent = b""  # the whole lines before that
        bad_blocks = 0
        for block in _read_blocks(self.path, self._data_start, _BLOCK_BYTES, report):
            lines, _, last_line = (last_line + block).replace(b"\r", b"\n").rpartition(b"\n")
            last_line = last_line[:_HEAD_BYTES]  # no row is this long
            recent = (recent + b"\n" + lines[-_HEAD_BYTES:])[-_HEAD_BYTES:]
            rows, bad_count = _parse_rows(lines, self.column_count, self._has_decimal_commas)
            if bad_count:
                cause = f"a row of {self.path.name} is not {self.column_count} numbers"
                report.skip_packet(cause, bad_count)
            if len(rows):
                yield rows
            bad_blocks = 0 if len(rows) else bad_blocks + 1
            if bad_blocks > _MAX_BAD_BLOCKS:
                report.cut_short = True
                return

        rows, bad_count = _parse_rows(last_line, self.column_count, self._has_decimal_commas)
        if len(rows) and not report.cut_short and not self._is_cut(last_line, recent):
            yield rows
        elif len(rows) or bad_count or b"\0" in last_line:
            report.cut_short = True

    def _is_cut(self, last_line: bytes, earlier_lines: bytes) -> bool:
        text = _plain_text(earlier_lines + b"\n" + last_line, self._has_decimal_commas)
        rows = [line.decode().split() for line in text.splitlines() if line.strip()]
        return b"\0" in last_line or ends_within_number([row[-1] for row in rows[-_SAMPLE_ROWS:]])


def ends_within_number(cells: Sequence[str]) -> bool:
    """Return whether a file that has no final newline was cut within its last number.

    That shows only if the number has fewer decimals than all those above it, or if it is a whole
    time with fewer digits.

    Args:
        cells: The last cell of each of the file's last rows.
    """
    if len(cells) <= _MIN_SAMPLE_ROWS:
        return False
    *decimals, last_decimals = (len(cell.partition(".")[2]) for cell in cells)
    if max(decimals):
        return last_decimals < min(decimals) == max(decimals)
    *digits, last_digits = map(len, cells)
    return last_digits < min(digits) >= _MIN_TIME_DIGITS


def read_head(path: Path) -> bytes:
    """Return the start of a text file, which may be compressed."""
    return next(_read_blocks(path, 0, _HEAD_BYTES, ReadReport()), b"")


def _read_blocks(path: Path, start: int, block_bytes: int, report: ReadReport) -> Iterator[bytes]:
    """Yield a text file's bytes. Those of a damaged archive end at the damage."""
    block = b""
    try:
        with _open_text(path) as file:
            file.seek(start)
            while piece := file.read1(block_bytes - len(block)):
                block += piece
                if len(block) == block_bytes:
                    yield block
                    block = b""
    except _ARCHIVE_ERRORS as error:
        report.cut_short = True
        report.note_cause(error)
    if block:
        yield block


def _open_text(path: Path) -> Any:
    start = first_bytes(path)
    if start.startswith(GZIP_MAGIC):
        return gzip.open(path)
    if not start.startswith(ZIP_MAGIC):
        return path.open("rb")
    names = zip_members(path)
    if len(names) != 1 or not names[0].lower().endswith(TEXT_SUFFIXES):
        problem = "is not of one text file. Unpack it first" if names else "is damaged or empty"
        raise GostopError(f"{path} is a zip archive that {problem}")
    with zipfile.ZipFile(path) as archive:
        return archive.open(names[0])  # which keeps the archive's file open


def _usual_column_count(head: bytes, allowed: Sequence[int]) -> int:
    lines = (_with_digits_for_booleans(line).strip().rstrip(b",") for line in head.splitlines())
    counts: Counter[int] = Counter()
    for line in itertools.islice(filter(_NUMERIC_LINE.fullmatch, lines), _SAMPLE_ROWS):
        has_decimal_commas = bool(_SIGN_OF_DECIMAL_COMMAS.search(line))
        counts[len(_plain_text(line, has_decimal_commas).split())] += 1
    return max(allowed, key=counts.__getitem__)


def _find_layout(head: bytes, column_count: int) -> tuple[bytes, bool] | None:
    """Return the text before the first row, and whether the file has decimal commas.

    Return None if `head` has no good row.
    """
    row_starts = []
    for line in re.finditer(rb"[^\r\n]+", head):
        text = _with_digits_for_booleans(line[0]).strip().rstrip(b",")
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
    text = _plain_text(text, has_decimal_commas)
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


def _plain_text(text: bytes, has_decimal_commas: bool) -> bytes:
    """Rewrite rows as ASCII with spaces between the cells."""
    if b"#" in text:
        text = _COMMENT.sub(b"", text)
    if has_decimal_commas:
        text = _with_decimal_points(text)
    return _with_digits_for_booleans(text).translate(_PLAIN_TEXT)


def _with_digits_for_booleans(text: bytes) -> bytes:
    if not any(letter in text for letter in b"uUlL"):  # no number has these
        return text
    text = text.lower()
    for word, digit in _BOOLEANS.items():
        text = text.replace(word, digit)
    return text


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
