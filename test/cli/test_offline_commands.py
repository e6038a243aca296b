import csv
import json
import os
import pty
import subprocess
import sys

import cv2
import pytest
from support.commands import GOSTOP, gostop, gostop_json, outside_data, refusal

pytestmark = pytest.mark.slow  # every test here runs the command in another process


def test_simulate_track_and_eval_with_every_output(recording, tmp_path):
    truth = recording.with_suffix(".gt.txt")
    tracks = tmp_path / "tracks.txt"
    stats_path = tmp_path / "stats.json"
    states_path = tmp_path / "states.csv"
    video_path = tmp_path / "video.mp4"
    outputs = ["--stats", stats_path, "--states", states_path, "--video", video_path]
    gostop("track", recording, "--seeds", truth, "--output", tracks, *outputs)
    assert gostop_json("eval", truth, tracks)["efa"] > 0.95
    stats = json.loads(stats_path.read_text())
    assert stats["recording_s"] == pytest.approx(2, abs=0.01)
    assert stats["decisions"] > stats["stops"] > 0 < stats["tracking_cpu_s"]
    last = list(csv.DictReader(states_path.read_text().splitlines()))[-1]
    assert (last["seconds"], last["state"]) == ("2.000000", "TRACKING")
    assert cv2.VideoCapture(str(video_path)).get(cv2.CAP_PROP_FRAME_COUNT) == 50

    seeds = recording.with_suffix(".seeds.txt")
    gostop("track", recording, "--seeds", seeds, "--output", tmp_path / "plain.txt")
    assert (tmp_path / "plain.txt").read_text() == tracks.read_text()


def test_a_real_clip_is_tracked_accurately(tmp_path):
    clip = outside_data("shake.aedat4")
    tracks = tmp_path / "tracks.txt"
    seeds = clip.with_suffix(".seeds.txt")
    gostop("track", clip, "--seeds", seeds, "--frames", "first", "--output", tracks)
    scores = gostop_json("eval", clip.with_suffix(".gt.txt"), tracks)
    assert scores["efa"] >= 0.97
    assert scores["median_error_px"] <= 0.6


def test_info_on_a_real_recording():
    expected = {"width": 346, "height": 260, "events": 78_830, "on_events": 41_257, "frames": 59}
    assert gostop_json("info", outside_data("traffic.aedat4")).items() >= expected.items()


def test_track_shows_progress_on_a_terminal(recording, tmp_path):
    screen, terminal = pty.openpty()
    command = [GOSTOP, "track", recording, "--output", tmp_path / "t.txt"]
    subprocess.run(
        command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, timeout=120, check=True
    )
    assert b"Tracking" in os.read(screen, 4096)


@pytest.mark.parametrize("tracker", ["patchnet", "align", "blinktrack-compact"])
def test_tracking_needs_neither_torch_nor_ros(recording, tmp_path, tracker):
    blocked = "import sys; sys.modules.update(torch=None, tensorrt_rtx=None, rclpy=None, onnx=None)"
    program = f"{blocked}; from gostop_ros.cli.main import main; main()"
    arguments = ["track", recording, "--tracker", tracker, "--output", tmp_path / "t.txt"]
    subprocess.run([sys.executable, "-c", program, *arguments], timeout=120, check=True)
    assert (tmp_path / "t.txt").stat().st_size


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"PK\3\4 a zip", "not an AEDAT4"),
        ("cut", "cut short within its header"),
    ],
)
def test_a_bad_recording_gets_one_line_and_no_output_is_touched(
    recording, tmp_path, content, cause
):
    bad = tmp_path / "bad.aedat4"
    output = tmp_path / "tracks.txt"
    if content is not None:
        bad.write_bytes(recording.read_bytes()[:100] if content == "cut" else content)
    output.write_text("precious")
    for command in (["track", bad, "--output", output], ["info", bad], ["live", "--source", bad]):
        line = refusal(*command)
        assert cause in line
        assert str(bad) in line
    assert output.read_text() == "precious"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gate", "time:0"], "gate must be policy, time:MS or count:N"),
        (["--tick-ms", "nan"], "tick_ms must be 0.1 to 50"),
        (["--max-tracks", "many"], "--max-tracks"),
        (["--tracker", "klt"], "tracker must be patchnet or align"),
        (["--policy", __file__], "not an ONNX model"),
        (["--video", "a.mov"], ".mp4, .gif or .avi"),
        (["--stats", "no/such/folder.json"], "folder is missing"),
        (["--speed", "9"], "--speed"),
    ],
)
def test_a_bad_flag_gets_one_line_and_no_output_is_touched(
    recording, tmp_path, monkeypatch, flags, cause
):
    monkeypatch.chdir(tmp_path)
    output = tmp_path / "tracks.txt"
    output.write_text("precious")
    assert cause in refusal("track", recording, "--output", output, *flags)
    assert (output.read_text(), list(tmp_path.iterdir())) == ("precious", [output])


def test_a_region_outside_the_image_is_refused_and_no_output_is_touched(recording, tmp_path):
    output = tmp_path / "tracks.txt"
    output.write_text("precious")
    flags = ("--output", output, "--detect-region", "500,0,9,9")
    result = gostop("track", recording, *flags, check=False)
    assert result.returncode != 0
    device, error = result.stderr.splitlines()  # the engine finds it, once its device is chosen
    assert device.startswith("device cpu")
    assert error.startswith("error: ")
    assert "leave nothing" in error
    assert (output.read_text(), list(tmp_path.iterdir())) == ("precious", [output])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 0.1 400 5", "line 3: seed 0 at (400, 5) is outside the 346 x 260 image"),
        ("0 99 50 50", "line 3: seed 0 is at 99.000000 s, but the recording runs from"),
    ],
)
def test_a_seed_outside_the_recording_is_refused(recording, tmp_path, row, cause):
    seeds = tmp_path / "seeds.txt"
    seeds.write_text(f"id t x y\n1 0.1 9 9\n{row}")
    assert cause in refusal("track", recording, "--seeds", seeds, "--output", tmp_path / "t.txt")


def test_no_output_replaces_an_input(recording):
    assert "also an input" in refusal("track", recording, "--output", recording)


def test_a_converted_bag_gives_the_same_tracks_and_is_not_written_over(recording, tmp_path):
    bag = tmp_path / "bag"
    tracks = [tmp_path / "direct.txt", tmp_path / "bag.txt"]
    gostop("convert", recording, bag)
    for source, output in zip((recording, bag), tracks, strict=True):
        gostop("track", source, "--output", output)
    assert tracks[0].read_text() == tracks[1].read_text()
    assert "also an input" in refusal("track", bag, "--output", bag / "bag.mcap")


def test_convert_refuses_a_folder_that_holds_bags_and_fills_an_empty_one(recording, tmp_path):
    day = tmp_path / "day1"
    day.mkdir()
    gostop("convert", recording, day)
    before = {path: path.read_bytes() for path in day.iterdir()}
    assert day / "day1.mcap" in before
    assert "not empty" in refusal("convert", recording, day)
    assert {path: path.read_bytes() for path in day.iterdir()} == before


def test_a_failed_conversion_leaves_nothing_behind(tmp_path):
    bag = tmp_path / "bag"
    early = tmp_path / "early.txt"
    early.write_text("40 40\n-0.5 1 1 1\n-0.4 2 2 0\n")
    assert "cannot hold the time -0.5" in refusal("convert", early, bag, "--time-unit", "s")
    assert list(tmp_path.iterdir()) == [early]


def test_a_recording_that_is_cut_short_gives_a_warning_and_its_tracks(recording, tmp_path):
    whole = recording.read_bytes()
    cut = tmp_path / "cut.aedat4"
    cut.write_bytes(whole[: len(whole) // 2])
    for command in (["info", cut], ["track", cut, "--output", tmp_path / "t.txt"]):
        assert f"warning: {cut}: it is cut short" in gostop(*command).stderr
    assert float((tmp_path / "t.txt").read_text().split()[-3]) > 0.5


def test_simulate_refuses_an_unknown_scene_and_its_help_names_the_known(tmp_path):
    known = refusal("simulate", "moon", tmp_path / "a.aedat4").partition("choose from ")[2]
    help_text = gostop("simulate", "--help").stdout
    assert all(name in help_text for name in known.split(", "))


def test_doctor_checks_tracking_and_fails_for_a_camera_that_is_not_there():
    result = gostop("doctor", "--serial", "no-such", check=False)
    assert result.returncode == 1
    assert "ok   tracking" in result.stdout
    assert "FAIL camera: absent" in result.stdout
    assert "device cpu" not in result.stderr
