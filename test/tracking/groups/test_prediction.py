"""Kriging a track's position from its neighbours'."""

import numpy as np
import pytest
from support.tables import ScriptedTable

from gostop_ros.tracking.groups.prediction import _novel_px
from gostop_ros.tracking.validation import thresholds

RNG = np.random.default_rng(0)
POINTS = np.vstack([[500, 500], RNG.uniform(440, 560, (10, 2))])
NEARNESS = np.append(1.2, RNG.uniform(0.85, 1.15, 10))  # track 0 is the nearest to the camera
OTHERS = np.arange(1, len(POINTS))


def sway(t_s):
    return np.array([40 * np.sin(4 * t_s), 25 * np.sin(7 * t_s)])


def flat(t_s):
    return POINTS + sway(t_s)


def deep(t_s):
    return POINTS + NEARNESS[:, None] * sway(t_s)


def hidden_for_a_while(path):
    """Return track 0's error, prediction and witnesses' slots, after it missed 0.2 s."""
    script = ScriptedTable(path).to(1.5)
    neighbourhood = script.neighbourhood(0)
    estimate, witnesses = script.to(1.7, OTHERS).predict(0, neighbourhood)
    error_px = np.hypot(*(path(1.7)[0] - (estimate["x"], estimate["y"])))
    return error_px, estimate, witnesses, neighbourhood["neighbours"]["slot"][witnesses["index"]]


def test_the_weights_solve_the_ordinary_kriging_system():
    script = ScriptedTable(deep).to(1.5)
    neighbourhood = script.neighbourhood(0)
    estimate, witnesses = script.predict(0, neighbourhood)
    count = len(witnesses)
    neighbours = neighbourhood["neighbours"][:count]
    offsets = neighbours["offset_px"]
    novel_px = _novel_px(neighbourhood, script.table.tracks[0])
    system = np.ones((count + 1, count + 1))
    system[-1, -1] = 0
    system[:count, :count] = (
        thresholds.WARP_SIGMA**2 * offsets @ offsets.T
        + thresholds.DEFORMATION * neighbourhood["deviations_px2"][:count, :count]
        + np.diag(witnesses["variance_px2"] + novel_px**2)
    )
    *weights, multiplier = np.linalg.solve(system, np.eye(count + 1)[-1])
    assert count == len(OTHERS)
    assert witnesses["weight"] == pytest.approx(weights, abs=1e-6)
    expected_xy = weights @ (deep(1.5)[neighbours["slot"]] - offsets)
    assert (estimate["x"], estimate["y"]) == pytest.approx(expected_xy, abs=1e-3)
    variance_px2 = -multiplier + novel_px**2 + thresholds.GROUP_FLOOR_PX**2
    assert estimate["sigma_px"] ** 2 == pytest.approx(variance_px2, rel=1e-4)


def test_a_track_on_a_flat_surface_is_predicted_exactly():
    error_px, estimate, _, _ = hidden_for_a_while(flat)
    assert error_px < 0.01
    assert estimate["sigma_px"] < 1.5


def test_parallax_is_learned():
    error_px, estimate, _, _ = hidden_for_a_while(deep)
    moves = deep(1.7) - deep(1.5)
    assert np.hypot(*(moves[0] - moves[1:].mean(axis=0))) > 5
    assert error_px < min(0.5, estimate["sigma_px"])


def test_a_neighbour_that_slips_is_left_out():
    def slipping(t_s):
        xy = flat(t_s)
        xy[3, 0] += 60 * max(t_s - 1.5, 0)
        return xy

    error_px, _, witnesses, slots = hidden_for_a_while(slipping)
    assert slots[witnesses["is_outlier"]].tolist() == [3]
    assert error_px < 0.01


def test_another_body_has_no_say():
    def two_bodies(t_s):
        xy = flat(t_s)
        xy[6:] = POINTS[6:] + sway(1.7 * t_s)[::-1]
        return xy

    error_px, _, witnesses, slots = hidden_for_a_while(two_bodies)
    assert abs(witnesses["weight"][slots >= 6].sum()) < 0.01
    assert error_px < 0.3


def test_neighbours_that_are_not_tracking_give_no_prediction():
    script = ScriptedTable(flat).to(0.5)
    neighbourhood = script.neighbourhood(0)
    script.table.coast(OTHERS)
    estimate, _ = script.predict(0, neighbourhood)
    assert estimate["sigma_px"] == np.inf
