"""A bag's files as one run of messages. metadata.yaml is not read: it may be missing or wrong."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.bags import compression, mcap, ros1, sqlite
from gostop_ros.streams.bags.records import Message, Wanted
from gostop_ros.streams.read_report import ReadReport

_READERS = {mcap.MAGIC: mcap.messages, sqlite.MAGIC: sqlite.messages, ros1.MAGIC: ros1.messages}
MAGICS = (*_READERS, compression.ZSTD_MAGIC)
_FILE_NAME = re.compile(r"(?P<bag>.*?)(_(?P<part>\d+))?\.(mcap|db3|bag)(\.zstd|\.active)?")
_STEP_BYTES = 1 << 20


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its kind."""
    with path.open("rb") as file:
        return file.read(16)


def bag_files(folder: Path) -> list[Path]:
    """The parts of the bag in a folder, in order."""
    parts: dict[tuple[str, int], Path] = {}
    for path in sorted(folder.iterdir()):  # so an unpacked part comes before its packed twin
        if (name := _FILE_NAME.fullmatch(path.name)) and path.is_file():
            parts.setdefault((name["bag"], int(name["part"] or 0)), path)
    if len({bag for bag, _ in parts}) > 1:
        names = ", ".join(path.name for path in list(parts.values())[:10])
        raise GostopError(f"{folder} holds several bags. Give one of them: {names}")
    return [parts[key] for key in sorted(parts)]


class Storage:
    """Files that are compressed whole are unpacked once, into the temporary folder."""

    def __init__(self, files: list[Path]) -> None:
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._files = [
            self._unpacked(path) if first_bytes(path).startswith(compression.ZSTD_MAGIC) else path
            for path in files
        ]

    def messages(self, wanted: Wanted, damage: ReadReport) -> Iterator[Message]:
        """The wanted topics' messages, decompressed."""
        for path in self._files:
            start = first_bytes(path)
            read = next((read for magic, read in _READERS.items() if start.startswith(magic)), None)
            if not read:  # a recorder that dies may leave a last part with nothing in it
                damage.cut_short = True
                continue
            for topic, data in read(path, wanted, damage):
                try:
                    packed = not topic.ros1 and data[:4] == compression.ZSTD_MAGIC
                    yield topic, compression.decompress(data, "zstd" * packed)
                except GostopError as fault:
                    damage.skip_packet(fault)

    def _unpacked(self, path: Path) -> Path:
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="gostop-")
        unpacked = Path(self._scratch.name, path.name)
        with compression.open_zstd(path) as source, unpacked.open("wb") as target:
            try:
                while block := source.read1(_STEP_BYTES):
                    target.write(block)
                    if not target.tell() - len(block) and not block.startswith(tuple(_READERS)):
                        raise GostopError(f"{path} is compressed, but it is not a bag")
            except (EOFError, compression.ZstdError):
                pass  # the container's reader reports the cut
        return unpacked
