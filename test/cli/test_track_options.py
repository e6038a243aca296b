import csv

import numpy as np
import pytest
from support.commands import gostop, refusal

from gostop_ros.streams.calibration.intrinsics import Calibration, write_calibration
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.track_files import ObjectRow, read_table, write_objects

pytestmark = pytest.mark.slow

QUICK = ("--tracker", "align")


def test_a_part_is_tracked_from_the_truths_rows_within_it(recording, tmp_path):
    truth_path = recording.with_suffix(".gt.txt")
    output = tmp_path / "tracks.txt"
    span = ("--start", 1, "--end", 1.5)
    gostop("track", recording, *QUICK, *span, "--seeds", truth_path, "--output", output)
    rows = read_table(output)
    start_s = open_recording(recording).start_us / 1e6
    assert rows[:, 1].min() == pytest.approx(start_s + 1.01, abs=0.0101, rel=0)
    assert rows[:, 1].max() == pytest.approx(start_s + 1.5, abs=1e-6, rel=0)
    truth = read_table(truth_path)
    errors_px = []
    for track_id, seconds, x, _ in rows[rows[:, 1] == rows[:, 1].max()]:
        own = truth[truth[:, 0] == track_id]
        errors_px.append(abs(x - np.interp(seconds, own[:, 1], own[:, 2])))
    assert np.median(errors_px) < 1.5
    assert "It lasts" in refusal("track", recording, "--start", 9, "--output", output)


@pytest.mark.parametrize("name", ["tracks.txt", "tracks.csv"])
def test_a_calibration_adds_undistorted_coordinates(recording, tmp_path, name):
    k = (250.0, 0, 170.0, 0, 250.0, 130.0, 0, 0, 1)
    p = (*k[:3], 0, *k[3:6], 0, *k[6:], 0)
    lens = Calibration((346, 260), "plumb_bob", k, (-0.1, 0, 0, 0), (1, 0, 0, 0, 1, 0, 0, 0, 1), p)
    write_calibration(tmp_path / "camera.yaml", "camera", lens)
    outputs = ("--output", tmp_path / name, "--states", tmp_path / "states.csv")
    calibration = ("--calibration", tmp_path / "camera.yaml")
    gostop("track", recording, *QUICK, "--end", 0.3, *calibration, *outputs)

    delimiter = "," if name.endswith(".csv") else None
    rows = np.loadtxt(tmp_path / name, delimiter=delimiter, skiprows=1)
    assert np.array_equal(read_table(tmp_path / name), rows[:, :4])
    states = csv.DictReader((tmp_path / "states.csv").read_text().splitlines())
    names = ("x", "y", "x_normalized", "y_normalized")
    for table in (rows[:, 2:], np.array([[row[name] for name in names] for row in states], float)):
        normalised = table[:, 2:]
        distorted = normalised * (1 - 0.1 * np.sum(normalised**2, axis=1, keepdims=True))
        assert 250 * distorted + [170, 130] == pytest.approx(table[:, :2], abs=0.01)


def test_a_seed_file_may_hold_an_object_at_a_later_time(recording, tmp_path):
    t_us = open_recording(recording).start_us + 300_000
    seeds = tmp_path / "seeds.csv"
    with seeds.open("w") as file:
        write_objects(file, [ObjectRow("lid", t_us, (130, 80, 80, 100))])
    flags = (*QUICK, "--seeds", seeds, "--objects", tmp_path / "objects.csv")
    gostop("track", recording, *flags, "--end", 0.8)
    first, *_, last = csv.DictReader((tmp_path / "objects.csv").read_text().splitlines())
    assert float(first["seconds"]) == pytest.approx(t_us / 1e6, abs=0.006, rel=0)
    assert (first["object"], float(first["x2"]), last["state"]) == ("lid", 210, "TRACKING")
    assert "object lid is at" in refusal("track", recording, *flags, "--end", 0.1)
    seeds.write_text("object lid 0.3 130 80 80\n")
    assert "line 1: expected object, a name" in refusal("track", recording, *flags)
