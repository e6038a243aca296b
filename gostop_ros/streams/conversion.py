"""Write any recording as a ROS 2 bag or an AEDAT4 file."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.core.records import StreamItem
from gostop_ros.streams import aedat
from gostop_ros.streams.bags.files import bag_files
from gostop_ros.streams.bags.writer import BagWriter, CameraBagWriter
from gostop_ros.streams.packets import Packet, in_packets
from gostop_ros.streams.recording import Recording

_PACKET_PERIOD_US = 1000
_UNWRITABLE_SUFFIXES = (
    ".db3",
    ".h5",
    ".hdf5",
    ".npy",
    ".npz",
    ".txt",
    ".csv",
    ".aedat",
    ".raw",
    ".dat",
)


def is_folder_output(path: Path) -> bool:
    """Return whether an output's name asks for a bag folder, and not for a single file.

    Raises:
        GostopError: The name asks for a format that cannot be written, or is that of a folder
            that is not empty.
    """
    if path.suffix.lower() in _UNWRITABLE_SUFFIXES:
        raise GostopError(f"cannot write {path}: name a bag folder, an .mcap or an .aedat4 file")
    if path.suffix in (aedat.SUFFIX, ".mcap"):
        return False
    if path.is_dir() and any(path.iterdir()):
        raise GostopError(f"cannot write {path}: the folder is not empty. Name a new one")
    return True


def convert(
    recording: Recording, path: Path, on_progress: Callable[[int], None] = lambda t_us: None
) -> None:
    """Write a recording in another format, keeping its times.

    Args:
        recording: What to write.
        path: An `.aedat4` file, an `.mcap` file, or else a bag folder.
        on_progress: Called with the time that has been reached, in microseconds.
    """
    as_folder = is_folder_output(path)
    with replacing(path, folder=as_folder) as scratch:
        if as_folder:
            _write_bag(recording, scratch, on_progress)
        elif path.suffix == aedat.SUFFIX:
            _write_aedat(recording, scratch, on_progress)
        else:
            folder = scratch.with_suffix(".folder")  # rosbags writes only whole bag folders
            _write_bag(recording, folder, on_progress)
            bag_files(folder)[0].rename(scratch)


def _write_bag(recording: Recording, folder: Path, on_progress: Callable[[int], None]) -> None:
    with BagWriter(folder, compressed=True) as bag:
        writer = CameraBagWriter(bag, recording)
        for item in in_packets(recording, _PACKET_PERIOD_US):
            if isinstance(item, Packet):
                on_progress(item.start_us)
                writer.add(_starting_from_zero(item))
            else:
                writer.add(item)


def _starting_from_zero(packet: Packet) -> Packet:
    """Trim a packet that spans time 0. A first exposure may begin earlier, but no ROS time can."""
    if packet.start_us < 0 <= packet.batch.t_us:
        return dataclasses.replace(packet, start_us=0)
    return packet


def _write_aedat(recording: Recording, path: Path, on_progress: Callable[[int], None]) -> None:
    def items() -> Iterator[StreamItem]:
        for item in recording.items():
            on_progress(item.t_us)
            yield item

    aedat.write_recording(path, recording.camera_name, recording.size, items())
