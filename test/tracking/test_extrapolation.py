"""Reported positions are those of the present, and a stale one is not TRACKING."""

import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.tracking.extrapolation import bring_to_present
from gostop_ros.tracking.tracks import TRACK, State
from gostop_ros.tracking.windows import WINDOW, events_per_px


def reported(speed_px_s, counted_px, is_carried=False):
    """Return a track from x = 0, 10 ms after its stop, whose events suggest a move."""
    tracks = np.zeros(1, TRACK)
    tracks["vx_px_s"] = speed_px_s
    tracks["sigma_px"] = 0.3
    tracks["is_carried"] = is_carried
    windows = np.zeros(1, WINDOW)
    windows["supported"] = counted_px * events_per_px(windows[0])
    bring_to_present(tracks, windows, np.arange(1), 10_000)
    return tracks[0]


def test_a_track_goes_on_at_its_velocity_and_grows_less_sure():
    track = reported(200, 2)
    assert (track["x"], track["y"], track["state"]) == pytest.approx((2, 0, State.TRACKING))
    assert 0.3 < track["sigma_px"] < 1


def test_a_track_at_rest_stays_as_it_is():
    track = reported(0, 0)
    assert (track["x"], track["sigma_px"], track["state"]) == pytest.approx((0, 0.3, 0))


def test_a_sudden_stop_is_not_overshot_unless_the_group_carries_the_track():
    assert reported(300, 0)["x"] < 1
    assert reported(300, 0, is_carried=True)["x"] == pytest.approx(3)


@pytest.mark.parametrize(("speed_px_s", "counted_px"), [(0, 8), (2000, 20)])
def test_a_sudden_start_or_a_long_way_makes_a_track_coast(speed_px_s, counted_px):
    assert reported(speed_px_s, counted_px)["state"] == State.COASTING


@pytest.fixture(scope="module")
def clips():
    return [Clip.of(scene, 7, 1.0) for scene in ("handheld", "whip")]


@pytest.mark.parametrize("tracker", ["patchnet", "align"])
@pytest.mark.parametrize("gate", ["time:50", "count:2000", "time:5000"])
@pytest.mark.slow
def test_a_slow_gate_leaves_no_stale_track_tracking(clips, tracker, gate):
    runs = [Run.seeded(clip, tracker=tracker, gate=gate, frames="first") for clip in clips]
    reports = np.concatenate([run.reports_with_truth() for run in runs])
    errors_px = reports["error_px"][reports["state"] == State.TRACKING]
    assert np.sum(errors_px > 5) <= 0.005 * len(errors_px)
    assert len(errors_px) > 0.3 * len(reports)
