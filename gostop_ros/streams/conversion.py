"""Write any recording as a ROS 2 bag or an AEDAT4 file."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.core.records import StreamItem
from gostop_ros.streams import aedat
from gostop_ros.streams.bags.storage import bag_files
from gostop_ros.streams.bags.writer import BagWriter, CameraBagWriter
from gostop_ros.streams.packets import Packet, in_packets
from gostop_ros.streams.recording import Recording

_PACKET_US = 1000
_NOT_WRITTEN = (".db3", ".h5", ".hdf5", ".npy", ".npz", ".txt", ".csv", ".aedat", ".raw")


def is_folder_output(path: Path) -> bool:
    """Whether an output's name asks for a bag folder. Refuse one that cannot or must not be."""
    if path.suffix.lower() in _NOT_WRITTEN:
        raise GostopError(f"cannot write {path}: name a bag folder, an .mcap or an .aedat4 file")
    if path.suffix in (aedat.SUFFIX, ".mcap"):
        return False
    if path.is_dir() and any(path.iterdir()):
        raise GostopError(f"cannot write {path}: the folder is not empty. Name a new one")
    return True


def convert(
    recording: Recording, path: Path, on_progress: Callable[[int], None] = lambda t_us: None
) -> None:
    """Write a bag folder, a bare .mcap or an .aedat4 file, by `path`'s name. Times are kept."""
    as_folder = is_folder_output(path)
    with replacing(path, folder=as_folder) as scratch:
        if path.suffix == aedat.SUFFIX:
            _write_aedat(recording, scratch, on_progress)
            return
        folder = scratch if as_folder else scratch.with_suffix(".folder")
        with BagWriter(folder, compressed=True) as bag:
            writer = CameraBagWriter(bag, recording)
            for item in in_packets(recording, _PACKET_US):
                if isinstance(item, Packet):
                    on_progress(item.start_us)
                    if item.start_us < 0 <= item.batch.t_us:  # a first exposure may begin before 0
                        item = dataclasses.replace(item, start_us=0)  # noqa: PLW2901
                writer.add(item)
        if not as_folder:
            bag_files(folder)[0].rename(scratch)


def _write_aedat(recording: Recording, path: Path, on_progress: Callable[[int], None]) -> None:
    def items() -> Iterator[StreamItem]:
        for item in recording.items():
            on_progress(item.t_us)
            yield item

    aedat.write_recording(path, recording.camera_name, recording.size, items())
