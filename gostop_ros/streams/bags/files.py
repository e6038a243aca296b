"""Recognise a bag's files. metadata.yaml is not read, because it may be missing or wrong."""

import re
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.signatures import BAG_MAGICS, MCAP_MAGIC, first_bytes

_FILE_NAME = re.compile(r"(?P<bag>.*?)(_(?P<split>\d+))?\.(mcap|db3|bag)(\.zstd|\.active)?")


def bag_magic(path: Path) -> bytes | None:
    """Return the magic number of a bag file's format, or None if the file is no bag."""
    start = first_bytes(path)
    for magic in BAG_MAGICS:
        if start.startswith(magic):
            return magic
    return MCAP_MAGIC if ends_as_mcap(path) else None  # its start is then damaged


def ends_as_mcap(path: Path) -> bool:
    """Return whether a file ends as an MCAP file does that was closed properly."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(MCAP_MAGIC), 0))
        return file.read() == MCAP_MAGIC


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
