"""Recognise a bag's files. metadata.yaml is not read, because it may be missing or wrong."""

import re
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.compression import ZSTD_MAGIC

MCAP_MAGIC = b"\x89MCAP0\r\n"
SQLITE_MAGIC = b"SQLite format 3\0"
ROS1_MAGIC = b"#ROSBAG V2.0\n"
BAG_MAGICS = (MCAP_MAGIC, SQLITE_MAGIC, ROS1_MAGIC, ZSTD_MAGIC)

_FILE_NAME = re.compile(r"(?P<bag>.*?)(_(?P<split>\d+))?\.(mcap|db3|bag)(\.zstd|\.active)?")


def first_bytes(path: Path) -> bytes:
    """Return enough of a file's start to identify its format."""
    with path.open("rb") as file:
        return file.read(16)


def bag_files(folder: Path) -> list[Path]:
    """Return the files of the bag in a folder, in the order in which they were recorded.

    Raises:
        GostopError: The folder holds files of more than one bag.
    """
    files: dict[tuple[str, int], Path] = {}
    for path in sorted(folder.iterdir()):  # sorted, so `a.mcap` is preferred to `a.mcap.zstd`
        name = _FILE_NAME.fullmatch(path.name)
        if name and path.is_file():
            files.setdefault((name["bag"], int(name["split"] or 0)), path)
    if len({bag for bag, _ in files}) > 1:
        names = ", ".join(path.name for path in list(files.values())[:10])
        raise GostopError(f"{folder} holds several bags. Give one of them: {names}")
    return [files[key] for key in sorted(files)]
