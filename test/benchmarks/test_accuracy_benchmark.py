import csv
import json

import pytest
from support.commands import gostop_json, refusal

from gostop_ros.core.version import VERSION

pytestmark = pytest.mark.slow


def test_every_method_is_scored_and_eval_repeats_our_score(tmp_path):
    flags = ("--tracker", "align", "--gate", "time:10", "--jobs", 1)
    scene = ("--scene", "handheld", "--seconds", 0.6, "--seed", 3)
    printed = gostop_json("bench", "accuracy", *flags, *scene, "--output", tmp_path)
    results = json.loads((tmp_path / "flat/results.json").read_text())
    assert printed == {"flat": results}
    assert list(results) == ["align time:10", "opencv-klt", "dv-processing"]
    assert results["opencv-klt"]["efa"] > 0.8
    assert results["dv-processing"]["median_error_px"] < 5  # its truth is that of its own corners

    ours = results["align time:10"]
    assert (ours["version"], ours["seed"], ours["settings"]["frames"]) == (VERSION, 3, "first")
    assert ours["usable"] > 0.8
    with (tmp_path / "flat/by_track.csv").open() as file:
        ages = [float(row["age"]) for row in csv.DictReader(file) if "align" in row["method"]]
    assert sum(ages) / len(ages) == pytest.approx(ours["efa"])
    again = gostop_json("eval", tmp_path / "flat/clips", *flags, "--output", tmp_path / "again")
    assert again["efa"] == ours["efa"]


def test_an_unknown_scene_is_refused_before_any_work(tmp_path):
    assert "rotor" in refusal("bench", "accuracy", "--scene", "fan", "--output", tmp_path / "a")
    assert not (tmp_path / "a").exists()
