"""Open any kind of recording."""

from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.settings import InputSettings, parse_size
from gostop_ros.streams import aedat
from gostop_ros.streams.bags import storage
from gostop_ros.streams.calibration.intrinsics import read_calibration
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.tables import array_files, datasets
from gostop_ros.streams.tables.columns import ColumnRecording


def open_recording(path: Path | str, settings: InputSettings | None = None) -> Recording:
    """Open a file or a folder, going by what it holds. `log` hears of what had to be inferred."""
    settings = settings or InputSettings()
    recording = _open(_whole_input(Path(path).expanduser()), settings)
    if (size := parse_size(settings.size)) and size != recording.size:
        raise GostopError("{} is {} x {} px, not {}".format(path, *recording.size, settings.size))
    if settings.calibration:
        names = (settings.events_topic, recording.camera_name)
        calibration = Path(settings.calibration).expanduser()
        recording.calibration = read_calibration(calibration, recording.size, names)
    return recording


def _whole_input(path: Path) -> Path:
    """The folder, for a file that stands for it: a bag's metadata, or a sequence's events."""
    if path.name == "metadata.yaml" and path.is_file():
        return path.parent
    folders = (path.parent.parent, path.parent)
    return next((folder for folder in folders if datasets.events_file(folder) == path), path)


def input_files(path: Path) -> list[Path]:
    """Every file of a recording, which no output may replace."""
    if not (folder := _whole_input(path)).is_dir():
        return [path]
    files = [folder / name for name in (*datasets.PARTS, "metadata.yaml")]
    files += [file for pattern in datasets.PART_PATTERNS for file in folder.glob(pattern)]
    return [folder, *files, *(() if datasets.events_file(folder) else storage.bag_files(folder))]


def is_recording_folder(folder: Path) -> bool:
    """Whether a folder is one sequence or one ROS 2 bag, and not a collection of recordings."""
    marks = (
        "metadata.yaml",
        f"{folder.name}.mcap",
        f"{folder.name}_0.mcap",
        f"{folder.name}_0.db3",
    )
    return bool(datasets.events_file(folder)) or any((folder / mark).is_file() for mark in marks)


def _open(path: Path, settings: InputSettings) -> Recording:
    if path.is_dir():
        if events := datasets.events_file(path):
            return datasets.SequenceFolder(path, events, settings)
        if files := storage.bag_files(path):
            return _open_bag(path, files, settings)
        raise GostopError(f"{path} holds no bag, and none of {', '.join(datasets.EVENT_FILES)}")
    if path.exists() and not path.is_file():
        raise GostopError(f"{path} is a pipe or a device; a recording is read more than once")
    if not (start := storage.first_bytes(path)):
        raise GostopError(f"{path} is empty")
    if start.startswith(storage.MAGICS):
        return _open_bag(path, [path], settings)
    if start.startswith(aedat.MAGIC[:9]) or path.suffix == aedat.SUFFIX:
        return aedat.Recording(path, settings.events_topic)
    if start.startswith((array_files.NPY_MAGIC, array_files.ZIP_MAGIC)):
        columns = array_files.numpy_columns(path, settings.events_topic)
    elif start.startswith(array_files.HDF5_MAGIC):
        columns = array_files.hdf5_columns(path, settings.events_topic)
    else:
        columns = array_files.text_columns(path)
    return ColumnRecording(path, columns, settings)


def _open_bag(path: Path, files: list[Path], settings: InputSettings) -> Recording:
    from gostop_ros.streams.bags.reader import BagRecording  # rosbags is slow to import

    return BagRecording(path, files, settings)
