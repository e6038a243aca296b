"""`gostop eval FOLDER`, on small folders in each layout."""

import csv
import json
import shutil

import cv2
import h5py
import numpy as np
import pytest
from support.commands import gostop, gostop_json, refusal

from gostop_ros.core.records import ROW
from gostop_ros.evaluation.comparison import hold_until
from gostop_ros.streams.track_files import as_table, read_table
from gostop_ros.training.policy.config import PolicyConfig
from gostop_ros.training.policy.episodes import episodes_for

EDS_START_US = 1_640_000_000_000_000


def write_frames(clip, folder, digits):
    folder.mkdir(parents=True)
    for index, frame in enumerate(clip.frames):
        cv2.imwrite(str(folder / f"frame_{index:0{digits}}.png"), frame.image)


def write_hdf5(path, clip, start_us):
    with h5py.File(path, "w") as file:
        file["t"] = clip.events["t_us"] + start_us
        file["p"] = clip.events["on"]
        file["x"] = clip.events["x"]
        file["y"] = clip.events["y"]


@pytest.fixture(scope="module")
def published(clip, tmp_path_factory):
    """One EC and one EDS clip, with gt_tracks beside them."""
    root = tmp_path_factory.mktemp("published")
    times_us = np.array([frame.t_us for frame in clip.frames])
    ec = root / "ec_subseq/boxes_1_20"
    eds = root / "eds_subseq/rocket_1_20"
    write_frames(clip, ec / "images_corrected", 8)
    write_frames(clip, eds / "images_corrected", 10)
    np.savetxt(ec / "images.txt", times_us / 1e6, "%.9f")
    np.savetxt(eds / "images_timestamps.txt", times_us + EDS_START_US, "%d")
    columns = np.column_stack([clip.events[name] for name in clip.events.dtype.names])
    np.savetxt(ec / "events_corrected.txt", columns / [1e6, 1, 1, 1], "%.9f %d %d %d")
    write_hdf5(eds / "events_corrected.h5", clip, EDS_START_US)
    (root / "gt_tracks").mkdir()
    truth = as_table(clip.truth.rows(40_000))
    for folder, start_s in ((ec, 0), (eds, EDS_START_US / 1e6)):
        table = truth + np.array([0, start_s, 0, 0])
        np.savetxt(root / f"gt_tracks/{folder.name}.gt.txt", table, "%d %.9f %d %d")
    return root


@pytest.mark.slow
def test_ec_and_eds_are_scored_by_the_published_protocol(published, clip, tmp_path):
    summary = gostop_json("eval", published, "--official", "--output", tmp_path, "--jobs", 2)
    sequences = summary["methods"]["patchnet policy"]["sequences"]
    assert summary["efa"] == pytest.approx(np.mean([s["efa"] for s in sequences.values()]))
    assert summary["efa"] > 0.9
    for name, before_last_frame_s in (("boxes_1_20", 0.01), ("rocket_1_20", 0.005)):
        files = (published / f"gt_tracks/{name}.gt.txt", tmp_path / f"patchnet_policy/{name}.txt")
        assert gostop_json("eval", *files, "--official")["efa"] == pytest.approx(
            sequences[name]["efa"], abs=2e-3
        )
        rows = read_table(files[1])
        spans_s = [np.ptp(rows[rows[:, 0] == i, 1]) for i in np.unique(rows[:, 0])]
        frames_s = (clip.frames[-1].t_us - clip.frames[0].t_us) / 1e6
        assert spans_s == pytest.approx([frames_s - before_last_frame_s] * 10, abs=1e-5)


def test_a_lost_track_is_held_to_the_end():
    rows = np.array([(1, 0, 5, 5), (2, 0, 9, 9), (1, 10, 6, 6), (2, 50, 8, 8), (2, 60, 7, 7)], ROW)
    assert hold_until(rows, 50).tolist() == [*rows[:4].tolist(), (1, 50, 6, 6)]


@pytest.mark.slow
def test_gates_and_other_programs_are_compared_in_one_table(recording, tmp_path):
    data = tmp_path / "deft"
    data.mkdir()
    still = tmp_path / "still"
    still.mkdir()
    name = "=SUM($A$1)"  # a formula to a spreadsheet, and maths to Matplotlib
    truth = read_table(recording.with_suffix(".gt.txt"))
    shutil.copy(recording, data / f"{name}.aedat4")
    np.savetxt(data / f"{name}.gt.txt", truth)
    np.savetxt(still / f"{name}.txt", truth[truth[:, 1] == truth[0, 1]])
    output = tmp_path / "results"
    flags = ("--gate", "policy,time:5", "--gate", "COUNT:80", "--other", f"never moves={still}")
    printed = gostop("eval", data, *flags, "--output", output, "--jobs", 1).stdout
    summary = json.loads((output / "results.json").read_text())
    assert list(summary) == [
        "patchnet policy",
        "patchnet time:5",
        "patchnet count:80",
        "never moves",
    ]
    assert [method["efa"] > 0.9 for method in summary.values()] == [True, True, True, False]
    assert (
        f"{summary['patchnet time:5']['fa']:.3f} / {summary['patchnet time:5']['efa']:.3f}"
        in printed
    )
    with (output / "results.csv").open() as file:
        assert {row["sequence"] for row in csv.DictReader(file)} == {f"'{name}"}
    for picture in ("cost", "windows", "ages"):
        assert cv2.imread(str(output / f"{picture}.png")).std() > 10
    (still / f"{name}.txt").unlink()
    assert f"{name}.txt" in refusal("eval", data, "--other", still, "--output", output)


@pytest.mark.slow
def test_one_process_and_several_log_the_same_lines_and_none_for_each_run(recording, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    shutil.copy(recording, data / "clip.aedat4")
    truth = read_table(recording.with_suffix(".gt.txt"))
    truth[truth[:, 0] == 0, 2] = -20
    np.savetxt(data / "clip.gt.txt", truth)
    for jobs in (1, 2):
        flags = ("--gate", "time:10,time:20", "--output", tmp_path / "results", "--jobs", jobs)
        device, warning = gostop("eval", data, *flags).stderr.splitlines()
        assert device.startswith("device cpu: tracker patchnet")
        assert warning == "warning: clip: track 0 starts outside the image, and fails"


@pytest.mark.slow
def test_a_folder_with_nothing_to_score_is_refused(tmp_path):
    assert "NAME.gt.txt" in refusal("eval", tmp_path, "--output", tmp_path / "results")


@pytest.mark.slow
def test_multitrack_gives_episodes_from_its_training_half(clip, tmp_path):
    truth = as_table(clip.truth.rows()) - np.array([0, clip.truth.start_us / 1e6, 0, 0])
    hidden = (truth[:, 0] == 0) & (truth[:, 1] > 0.1)
    for name in ("train/20240101-1200_1", "train/20240101-1200_2", "test/20240101-1200_3"):
        write_frames(clip, tmp_path / name / "images", 6)
        for part in ("events", "tracks"):
            (tmp_path / name / part).mkdir()
        (tmp_path / name / "config.yaml").write_text("seed: 1")
        write_hdf5(tmp_path / name / "events/events.h5", clip, 0)
        np.savetxt(
            tmp_path / name / "tracks/shitomasi_custom_v5.gt.txt", np.column_stack([truth, ~hidden])
        )
    episodes = list(episodes_for(PolicyConfig(ticks=600), tmp_path, None))
    assert len(episodes) == 2
    assert episodes[0].truth.xy[:, 400] == pytest.approx(clip.truth.xy[:, 400], abs=1e-3)
    assert episodes[0].truth.visible[:2, 400].tolist() == [False, True]
    assert len(episodes[0].events) > 10_000
