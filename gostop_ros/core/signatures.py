"""Tell from a file's first bytes whether it is a recording, and of which format."""

import re
import zipfile
from pathlib import Path

AEDAT_MAGIC = b"#!AER-DAT"  # of every version of the format
GZIP_MAGIC = b"\x1f\x8b"
HDF5_MAGICS = (b"\x89HDF\r\n\x1a\n", b"MATLAB 7.3")
MCAP_MAGIC = b"\x89MCAP0\r\n"
NPY_MAGIC = b"\x93NUMPY"
ROS1_MAGIC = b"#ROSBAG V2.0\n"
SQLITE_MAGIC = b"SQLite format 3\0"
ZIP_MAGIC = b"PK\3\4"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
BAG_MAGICS = (MCAP_MAGIC, SQLITE_MAGIC, ROS1_MAGIC, ZSTD_MAGIC)
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")

_BAG_METADATA_START = b"rosbag2_bagfile_information"
_RECORDING_MAGICS = (
    *BAG_MAGICS,
    *HDF5_MAGICS,
    AEDAT_MAGIC,
    GZIP_MAGIC,
    NPY_MAGIC,
    _BAG_METADATA_START,
)
_PROPHESEE_HEADER = re.compile(
    rb"(%[^\n]*\n)*?% *(evt \d|format EVT|Data file containing|Version \d)"
)
_SIMULATED_CAMERA = b'type="string">DAVIS346_sim<'  # as an AEDAT4 header names it
_HEAD_BYTES = 1 << 16
_MIN_TEXT_EVENTS = 10
_POLARITY_CELL = re.compile(rb"[-+]?[012](\.0*)?(e\+00)?|true|false", re.IGNORECASE)


def first_bytes(path: Path, count: int = 16) -> bytes:
    """Return a file's start. The default is enough for any magic number."""
    with path.open("rb") as file:
        return file.read(count)


def is_prophesee(path: Path) -> bool:
    """Return whether a file has the header of Prophesee's RAW or DAT format."""
    return bool(_PROPHESEE_HEADER.match(first_bytes(path, _HEAD_BYTES)))


def is_recording(path: Path) -> bool:
    """Return whether a file looks like a recording, or like a part of a bag."""
    head = first_bytes(path, _HEAD_BYTES)
    if head.startswith(ZIP_MAGIC):  # as the checkpoints of training are too
        return any(name.lower().endswith((".npy", *TEXT_SUFFIXES)) for name in zip_members(path))
    return head.startswith(_RECORDING_MAGICS) or is_prophesee(path) or _has_rows_of_events(head)


def is_simulated(path: Path) -> bool:
    """Return whether a file is one that the simulator wrote, and can write again."""
    head = first_bytes(path, _HEAD_BYTES)
    return head.startswith(AEDAT_MAGIC) and _SIMULATED_CAMERA in head


def zip_members(path: Path) -> list[str]:
    """Return the files in a zip archive, without hidden ones. A damaged archive has none."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return []
    return [name for name in names if not re.search(r"(^|/)(\.[^/]|__MACOSX|$)", name)]


def _has_rows_of_events(head: bytes) -> bool:
    """Return whether text is rows of a few numbers, of which one column is a polarity."""
    rows = [re.split(rb'[\s,;"]+', line.strip(b' "')) for line in head.splitlines()[:-1]]
    rows = [row for row in rows if 4 <= len(row) <= 8 and row[0][:1].isdigit()]
    if len(rows) < _MIN_TEXT_EVENTS:
        return False
    # A track file's first column, of ids, may be as small as a polarity. Its last has decimals.
    first = int(b"." in rows[0][-1])
    for column in list(zip(*rows, strict=False))[first:]:
        polarities = [cell for cell in column if _POLARITY_CELL.fullmatch(cell)]
        if len(polarities) > 0.9 * len(rows) and len(set(polarities)) == 2:
            return True
    return False
