"""Read a bag's files as one sequence of serialised messages."""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.signatures import BAG_MAGICS, MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC, ZSTD_MAGIC
from gostop_ros.streams.bags import mcap, ros1, sqlite
from gostop_ros.streams.bags.files import bag_magic
from gostop_ros.streams.bags.records import Message, TopicFilter
from gostop_ros.streams.compression import ZstdError, ZstdFile, decompress
from gostop_ros.streams.read_report import ReadReport

_Reader = Callable[[Path, TopicFilter, ReadReport], Iterator[Message]]
_READERS: dict[bytes | None, _Reader] = {
    MCAP_MAGIC: mcap.read_messages,
    SQLITE_MAGIC: sqlite.read_messages,
    ROS1_MAGIC: ros1.read_messages,
}
_COPY_BYTES = 1 << 20
_MAX_COMPRESSION_RATIO = 1000  # a camera's bag has about 2


class Storage:
    """The files of one bag. A `.zstd` file is decompressed once, into the temporary folder."""

    def __init__(self, files: list[Path]) -> None:
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._files = [self._decompressed(path) for path in files]

    def messages(self, wanted: TopicFilter, report: ReadReport) -> Iterator[Message]:
        """Yield the decompressed messages of the wanted topics, and count problems in `report`."""
        for path in self._files:
            read_messages = _READERS.get(bag_magic(path))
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
        if bag_magic(path) != ZSTD_MAGIC:
            return path
        if self._scratch is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="gostop-")
        copy = Path(self._scratch.name, path.name)
        try:
            _decompress_file(path, copy)
        except OSError as error:
            raise GostopError(
                f"{path} cannot be decompressed into {tempfile.gettempdir()}: {error.strerror}."
                " Set TMPDIR to a folder with more room"
            ) from None
        return copy


def _decompress_file(path: Path, copy: Path) -> None:
    """Decompress as much of a bag as can be. The copy's reader will report if it is cut short."""
    max_bytes = max(_MAX_COMPRESSION_RATIO * path.stat().st_size, _COPY_BYTES)
    with ZstdFile(path) as source, copy.open("wb") as target:
        with suppress(EOFError, ZstdError):
            while block := source.read1(_COPY_BYTES):
                if target.tell() == 0 and not block.startswith(BAG_MAGICS):
                    raise GostopError(
                        f"{path} is compressed, but is no bag: unpack it with zstd -d"
                    )
                if target.tell() > max_bytes:
                    raise GostopError(
                        f"{path} decompresses to over {_MAX_COMPRESSION_RATIO} times its size."
                        " If it is a bag, unpack it with zstd -d"
                    )
                if block.count(0) == len(block):
                    target.seek(len(block), io.SEEK_CUR)  # a hole takes no room on the disk
                else:
                    target.write(block)
        target.truncate()
