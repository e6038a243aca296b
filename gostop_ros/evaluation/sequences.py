"""Find the recordings of a data set, each with its true tracks."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.settings import InputSettings
from gostop_ros.streams.inputs import is_recording_folder, open_recording
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.track_files import read_truth

_TRUTH_SUFFIX = ".gt.txt"
_DEEPEST = 4
# Of the files that share a truth file's name, the likeliest to be its recording come first.
_RECORDING_SUFFIXES = (
    ".aedat4",
    ".mcap",
    ".db3",
    ".bag",
    ".h5",
    ".hdf5",
    ".npz",
    ".npy",
    ".csv",
    ".txt",
)


@dataclass(frozen=True)
class Sequence:
    """`name` is unique in its data set. With no `truth_path`, the recording knows its own."""

    name: str
    path: Path
    truth_path: Path | None

    def open(self, settings: InputSettings | None = None) -> tuple[Recording, Array | None]:
        """The recording, and its true tracks with their visibility; None if it has none."""
        recording = open_recording(self.path, settings)
        if not self.truth_path:
            return recording, recording.true_tracks()
        return recording, read_truth(self.truth_path)


def _found(folder: Path, depth: int) -> list[tuple[Path, Path | None]]:
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))
    by_name = {path.name.lower(): path for path in entries}
    found: list[tuple[Path, Path | None]] = []
    for path in entries:
        if path.is_dir() and is_recording_folder(path):
            found.append((path, by_name.get(path.name.lower() + _TRUTH_SUFFIX)))
        elif path.is_dir() and depth < _DEEPEST:
            found += _found(path, depth + 1)
        elif path.name.lower().endswith(_TRUTH_SUFFIX):
            stem = path.name.lower().removesuffix(_TRUTH_SUFFIX)
            files = [by_name.get(stem + suffix) for suffix in _RECORDING_SUFFIXES]
            if not (stem in by_name and by_name[stem].is_dir()) and any(files):
                found.append((next(filter(None, files)), path))
    return found


def find_sequences(folder: Path) -> list[Sequence]:
    """Sequence folders, and recordings with a `.gt.txt` beside them, in and under a folder."""
    if not folder.is_dir():
        raise GostopError(f"{folder} is not a folder")
    if is_recording_folder(folder):
        beside = folder.resolve().with_name(folder.resolve().name + _TRUTH_SUFFIX)
        return [Sequence(folder.resolve().name, folder, beside if beside.is_file() else None)]
    if not (found := _found(folder, 1)):
        raise GostopError(f"{folder} has no sequence folder, and no recording beside a NAME.gt.txt")
    stems = [path if path.is_dir() else path.with_suffix("") for path, _ in found]
    uses = Counter(stem.name for stem in stems)
    return [
        Sequence(
            stem.name if uses[stem.name] == 1 else "-".join(stem.relative_to(folder).parts), *paths
        )
        for stem, paths in zip(stems, found, strict=True)
    ]
