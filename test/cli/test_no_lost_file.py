"""Whatever goes wrong with a command's output, no older file is lost and no scratch is left."""

import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from support.commands import GOSTOP, gostop, gostop_json, refusal

from gostop_ros.streams.track_files import read_table

pytestmark = pytest.mark.slow  # every test here runs the command in another process


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def test_no_command_replaces_another_recording(recording, folder):
    other = shutil.copy(recording, folder / "other.aedat4")
    assert "it is a recording" in refusal("track", recording, "--output", other)
    assert "it is a recording" in refusal("convert", recording, other)
    assert other.read_bytes() == recording.read_bytes()


def test_csv_video_alone_and_standard_output(recording, folder):
    gostop("track", recording, "--output", folder / "a.csv")
    assert (folder / "a.csv").read_text().startswith("id,seconds,x,y\n0,0.")
    gostop("track", recording, "--video", folder / "a.avi")
    assert {path.name for path in folder.iterdir()} == {"a.csv", "a.avi"}

    log = folder / "log"
    log.write_text("earlier lines\n")
    with log.open("a") as file:
        command = [GOSTOP, "track", recording, "--output", "/dev/stdout"]
        subprocess.run(command, stdout=file, timeout=240, check=True)
    assert log.read_text().startswith("earlier lines\n")
    assert np.array_equal(read_table(log), read_table(folder / "a.csv"))


@pytest.mark.parametrize("name", ["a.mp4", "a.gif", "a.avi", "a.aedat4", "a.mcap"])
def test_a_full_disk_is_an_error_that_keeps_the_older_file(recording, folder, name):
    output = folder / name
    output.write_text("precious")
    command = (
        ["convert", recording]
        if name[2:] in ("aedat4", "mcap")
        else ["track", recording, "--video"]
    )
    result = subprocess.run(
        [GOSTOP, *command, output],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == f"error: {output}: File too large"
    assert (output.read_text(), list(folder.iterdir())) == ("precious", [output])


def test_sigterm_leaves_no_scratch_folder(recording, folder):
    with subprocess.Popen([GOSTOP, "track", recording, "--video", folder / "a.mp4"]) as process:
        while process.poll() is None and not any(folder.iterdir()):
            time.sleep(0.01)
        time.sleep(0.05)
        process.terminate()
        assert process.wait(120) == 128 + signal.SIGTERM
    assert list(folder.iterdir()) == []


def test_an_unreadable_recording_does_not_cost_a_data_set_its_results(recording, folder, tmp_path):
    shutil.copy(recording, folder / "good.aedat4")
    (folder / "bad.aedat4").write_bytes(recording.read_bytes()[:100])
    for name in ("good", "bad"):
        shutil.copy(recording.with_suffix(".gt.txt"), folder / f"{name}.gt.txt")
    summary = gostop_json("eval", folder, "--output", tmp_path / "results", "--jobs", 1)
    assert (list(summary["sequences"]), list(summary["skipped"])) == (["good"], ["bad"])
    assert "good" in (tmp_path / "results/results.csv").read_text()
