"""Find the recordings of a data set, each with its true tracks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.settings import InputSettings
from gostop_ros.streams.inputs import is_recording_folder, open_recording
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.track_files import read_truth

_TRUTH_SUFFIX = ".gt.txt"
_MAX_DEPTH = 4
# If several files share a truth file's name, the first in this order is taken as its recording.
_RECORDING_SUFFIXES = (
    ".aedat4",
    ".mcap",
    ".db3",
    ".bag",
    ".aedat",
    ".raw",
    ".dat",
    ".h5",
    ".hdf5",
    ".npz",
    ".npy",
    ".csv",
    ".txt",
    ".zip",
)


@dataclass(frozen=True)
class DataSetSequence:
    """One recording of a data set.

    Attributes:
        name: A name that is unique in the data set.
        path: The recording's file or folder.
        truth_path: The file of its true tracks, or None if the recording's reader finds them.
    """

    name: str
    path: Path
    truth_path: Path | None

    def open(self, settings: InputSettings | None = None) -> tuple[Recording, Array | None]:
        """Return the recording, and its true tracks or None if it has none.

        The true tracks have the columns id, seconds, x, y and visible.
        """
        recording = open_recording(self.path, settings)
        if not self.truth_path:
            return recording, recording.true_tracks()
        return recording, read_truth(self.truth_path)


def find_sequences(folder: Path) -> list[DataSetSequence]:
    """Return the sequence folders, and the recordings with a `.gt.txt`, in and under a folder.

    Raises:
        GostopError: If there are none.
    """
    if not folder.is_dir():
        raise GostopError(f"{folder} is not a folder")
    if is_recording_folder(folder):
        name = folder.resolve().name
        truth_beside = folder.resolve().with_name(name + _TRUTH_SUFFIX)
        return [DataSetSequence(name, folder, truth_beside if truth_beside.is_file() else None)]

    found = list(_search(folder, depth=1))
    if not found:
        raise GostopError(f"{folder} has no sequence folder, and no recording beside a NAME.gt.txt")
    name_counts = Counter(_without_suffix(path).name for path, _ in found)
    sequences = []
    for path, truth_path in found:
        stem = _without_suffix(path)
        name = stem.name
        if name_counts[name] > 1:  # add the folders, to make it unique
            name = "-".join(stem.relative_to(folder).parts)
        sequences.append(DataSetSequence(name, path, truth_path))
    return sequences


def _without_suffix(path: Path) -> Path:
    return path if path.is_dir() else path.with_suffix("")


def _search(folder: Path, depth: int) -> Iterator[tuple[Path, Path | None]]:
    """Yield each recording under a folder, with its truth file. Names match in any case."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))
    by_name = {path.name.lower(): path for path in entries}
    for path in entries:
        name = path.name.lower()
        if path.is_dir() and is_recording_folder(path):
            yield path, by_name.get(name + _TRUTH_SUFFIX)
        elif path.is_dir() and depth < _MAX_DEPTH:
            yield from _search(path, depth + 1)
        elif name.endswith(_TRUTH_SUFFIX):
            recording = _recording_file(name.removesuffix(_TRUTH_SUFFIX), by_name)
            if recording:
                yield recording, path


def _recording_file(stem: str, by_name: dict[str, Path]) -> Path | None:
    """Return the recording file that `stem.gt.txt` belongs to, among one folder's entries."""
    if stem in by_name and by_name[stem].is_dir():
        return None  # the truth belongs to that folder
    for suffix in _RECORDING_SUFFIXES:
        if stem + suffix in by_name:
            return by_name[stem + suffix]
    return None
