import numpy as np
import pytest
from support.column_files import WRITERS

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs, replacing
from gostop_ros.streams.aedat import write_recording


def replace(path, write):
    with replacing(path) as scratch:
        write(scratch)


@pytest.mark.parametrize(
    "kind", ["HDF5", "npz", "npy table", "gzipped text", "zipped text", "text with a header"]
)
def test_no_output_replaces_a_recording_whatever_its_name(tmp_path, kind):
    WRITERS[kind](tmp_path / "tracks.txt")
    with pytest.raises(GostopError, match="it is a recording"):
        check_outputs([tmp_path / "tracks.txt"])


def test_an_older_track_file_is_replaced(tmp_path):
    path = tmp_path / "tracks.txt"
    np.savetxt(
        path, [(index % 2, index / 100, 1, 20 + index) for index in range(99)], "%d %.6f %.3f %.3f"
    )
    replace(path, lambda scratch: scratch.write_text("new"))
    assert path.read_text() == "new"


def test_only_a_simulation_replaces_a_simulated_recording(tmp_path):
    def writer(camera_name, side=64):
        return lambda path: write_recording(path, camera_name, (side, side), [])

    path = tmp_path / "a.aedat4"
    replace(path, writer("DAVIS346_sim"))
    replace(path, writer("DAVIS346_sim", 99))
    for write in (writer("DAVIS346_01"), lambda scratch: scratch.write_text("tracks")):
        with pytest.raises(GostopError, match="it is a recording"):
            replace(path, write)
    assert b">99<" in path.read_bytes()
