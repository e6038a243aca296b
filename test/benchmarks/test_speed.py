"""`gostop bench` measures what it says. No test asserts how fast anything is."""

import cv2
import numpy as np
import pytest
import yaml
from support.commands import PROJECT, gostop_json

from gostop_ros.benchmarks.speed import clips, offline, suite


@pytest.fixture(scope="module")
def small(recording):
    return clips.small_clip(recording)


@pytest.mark.slow
def test_the_larger_clips_have_the_stated_rate_and_size(small):
    busy = clips.busy_clip(small, 12e6, 0.1)
    wide = clips.wide_clip(small, (1280, 720), 0.2)
    assert len(busy.events) / busy.seconds == pytest.approx(12e6, rel=0.01)
    assert (wide.events["x"].max(), wide.events["y"].max()) == (1279, 719)
    assert wide.frames[0].image.shape == (720, 1280)
    for clip in (busy, wide):
        assert (np.diff(clip.events["t_us"]) >= 0).all()


@pytest.mark.slow
def test_the_library_and_the_baseline_are_timed_on_real_tracking(small):
    short = clips.wide_clip(small, small.size, 0.3)
    cpu, tracks = offline.library_cpu(short, max_tracks=12)
    assert tracks == 12
    assert min(cpu, offline.baseline_cpu(short), offline.decisions_per_s()) > 0


def test_the_economy_that_is_timed_is_the_one_that_ships():
    shipped = yaml.safe_load((PROJECT / "config/economy.yaml").read_text())
    assert suite.ECONOMY.items() <= shipped["/**/tracker"]["ros__parameters"].items()


@pytest.mark.slow
def test_the_soak_measures_the_real_nodes(recording):
    intervals = gostop_json("bench", "soak", "--input", recording, "--minutes", 0.2)
    assert len(intervals) == 10
    assert max(metrics["tracking"] for metrics in intervals) > 10
    assert all(metrics["tracker_memory_mb"] > 0 for metrics in intervals)


@pytest.mark.slow
def test_the_latencies_are_drawn(tmp_path):
    suite.draw_latencies(tmp_path / "latency.png", {"run": [0.5, 1.0, 4.0]})
    assert cv2.imread(str(tmp_path / "latency.png")).std() > 10
