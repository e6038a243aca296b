"""Open any kind of recording."""

from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.signatures import AEDAT_MAGIC, HDF5_MAGICS, first_bytes, is_prophesee
from gostop_ros.settings import InputSettings, parse_size
from gostop_ros.streams import aedat
from gostop_ros.streams.bags.files import bag_files, bag_magic
from gostop_ros.streams.calibration.intrinsics import read_calibration
from gostop_ros.streams.foreign_formats import refuse_foreign_format, refuse_headerless_format
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.tables import (
    datasets,
    hdf5_files,
    jaer_files,
    numpy_files,
    prophesee_files,
    text_files,
)
from gostop_ros.streams.tables.column_recording import ColumnRecording

_BAG_METADATA = "metadata.yaml"


def open_recording(path: Path | str, settings: InputSettings | None = None) -> Recording:
    """Open a file or a folder. Its format is detected from its content.

    Args:
        path: A bag, an AEDAT, Prophesee, HDF5, NumPy or text file, or a data set's sequence folder.
        settings: The topics to read, and what the recording does not state itself.

    Raises:
        GostopError: The recording cannot be read, or contradicts `settings`.
    """
    settings = settings or InputSettings()
    root = _recording_root(Path(path).expanduser())
    recording = _open_folder(root, settings) if root.is_dir() else _open_file(root, settings)
    size = parse_size(settings.size)
    if size and size != recording.size:
        width, height = recording.size
        raise GostopError(f"{path} is {width} x {height} px, not {settings.size}")
    if settings.calibration:
        recording.calibration = read_calibration(
            Path(settings.calibration).expanduser(),
            recording.size,
            sensor_names=(settings.events_topic, recording.camera_name),
        )
    return recording


def input_files(path: Path) -> list[Path]:
    """Return every path that belongs to a recording, so that no output replaces one."""
    root = _recording_root(path)
    if not root.is_dir():
        return [path]
    paths = [root, root / _BAG_METADATA, *datasets.sequence_files(root)]
    if not datasets.events_file(root):
        paths += bag_files(root)
    return paths


def is_recording_folder(folder: Path) -> bool:
    """Return whether a folder is one sequence or one ROS 2 bag, and not a set of recordings."""
    if datasets.events_file(folder):
        return True
    name = folder.name
    signs_of_a_bag = (_BAG_METADATA, f"{name}.mcap", f"{name}_0.mcap", f"{name}_0.db3")
    return any((folder / file_name).is_file() for file_name in signs_of_a_bag)


def _recording_root(path: Path) -> Path:
    """Return the folder if `path` is a bag's metadata or a sequence's events, or else `path`."""
    if path.name == _BAG_METADATA and path.is_file():
        return path.parent
    for folder in (path.parent.parent, path.parent):
        if datasets.events_file(folder) == path:
            return folder
    return path


def _open_folder(folder: Path, settings: InputSettings) -> Recording:
    events_path = datasets.events_file(folder)
    if events_path:
        return datasets.SequenceFolder(folder, events_path, settings)
    files = bag_files(folder)
    if files:
        return _open_bag(folder, files, settings)
    raise GostopError(f"{folder} holds no bag, and none of {', '.join(datasets.EVENT_FILES)}")


def _open_file(path: Path, settings: InputSettings) -> Recording:
    if path.exists() and not path.is_file():
        raise GostopError(f"{path} is a pipe or a device; a recording is read more than once")
    start = first_bytes(path)
    if not start:
        raise GostopError(f"{path} is empty")
    if bag_magic(path):
        return _open_bag(path, [path], settings)
    refuse_foreign_format(path)
    if start.startswith(jaer_files.MAGIC):
        columns = jaer_files.open_columns(path, settings)
    elif start.startswith(AEDAT_MAGIC) or path.suffix == aedat.SUFFIX:
        return aedat.Recording(path, settings.events_topic)
    elif numpy_files.is_numpy(path):
        columns = numpy_files.open_columns(path, settings)
    elif start.startswith(HDF5_MAGICS):
        columns = hdf5_files.open_columns(path, settings)
    elif is_prophesee(path):
        columns = prophesee_files.open_columns(path)
    else:
        refuse_headerless_format(path)
        columns = text_files.open_columns(path)
    return ColumnRecording(path, columns, settings)


def _open_bag(path: Path, files: list[Path], settings: InputSettings) -> Recording:
    from gostop_ros.streams.bags.reader import BagRecording  # rosbags is slow to import

    return BagRecording(path, files, settings)
