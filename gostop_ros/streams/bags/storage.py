"""Read a bag's files as one sequence of serialised messages."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.bags import mcap, ros1, sqlite
from gostop_ros.streams.bags.files import MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC, first_bytes
from gostop_ros.streams.bags.records import Message, TopicFilter
from gostop_ros.streams.compression import ZSTD_MAGIC, ZstdError, ZstdFile, decompress
from gostop_ros.streams.read_report import ReadReport

_Reader = Callable[[Path, TopicFilter, ReadReport], Iterator[Message]]
_READERS: dict[bytes, _Reader] = {
    MCAP_MAGIC: mcap.read_messages,
    SQLITE_MAGIC: sqlite.read_messages,
    ROS1_MAGIC: ros1.read_messages,
}
_COPY_BYTES = 1 << 20


class Storage:
    """The files of one bag. A `.zstd` file is decompressed once, into the temporary folder."""

    def __init__(self, files: list[Path]) -> None:
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._files = [self._decompressed(path) for path in files]

    def messages(self, wanted: TopicFilter, report: ReadReport) -> Iterator[Message]:
        """Yield the decompressed messages of the wanted topics, and count problems in `report`."""
        for path in self._files:
            read_messages = _reader_for(first_bytes(path))
            if read_messages is None:  # a recorder that dies may leave an empty last file
                report.cut_short = True
                continue
            for topic, data in read_messages(path, wanted, report):
                if topic.ros1 or data[:4] != ZSTD_MAGIC:
                    yield topic, data
                    continue
                try:
                    yield topic, decompress(data, "zstd")
                except GostopError as error:
                    report.skip_packet(error)

    def _decompressed(self, path: Path) -> Path:
        """Return a decompressed copy of a `.zstd` file, or any other file as it is."""
        if not first_bytes(path).startswith(ZSTD_MAGIC):
            return path
        if self._scratch is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="gostop-")
        copy = Path(self._scratch.name, path.name)
        with ZstdFile(path) as source, copy.open("wb") as target:
            try:
                while block := source.read1(_COPY_BYTES):
                    if target.tell() == 0 and _reader_for(block) is None:
                        raise GostopError(f"{path} is compressed, but it is not a bag")
                    target.write(block)
            except (EOFError, ZstdError):
                pass  # the copy is then cut short, which its reader will report
        return copy


def _reader_for(start: bytes) -> _Reader | None:
    """Return the reader for a file that starts with these bytes."""
    for magic, reader in _READERS.items():
        if start.startswith(magic):
            return reader
    return None
