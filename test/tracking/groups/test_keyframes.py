import numpy as np
import pytest
from support.tables import STOP_US, ScriptedTable

from gostop_ros.tracking.groups.keyframes import KEYFRAMES
from gostop_ros.tracking.trails import TRAIL_LENGTH


def circling(t_s):
    return np.array([[500, 500], [540, 480]]) + 60 * np.array([np.cos(3 * t_s), np.sin(3 * t_s)])


def test_keyframes_reach_from_the_start_to_a_moment_ago_and_outlast_the_trail():
    script = ScriptedTable(circling).to(8)
    keyframes = script.history.keyframes
    ages_s = np.sort(script.now_us - keyframes.times_us) / 1e6
    assert len(set(ages_s)) == KEYFRAMES
    assert ages_s[0] < 0.05
    assert ages_s[-1] == 8 > TRAIL_LENGTH * STOP_US / 1e6
    assert np.diff(ages_s)[-5:].min() > 3 * np.diff(ages_s)[:5].max()
    script.neighbourhood(0)  # which reads the newest poses
    for t_us, poses in zip(keyframes.times_us, keyframes.poses[:2].T, strict=True):
        assert np.column_stack([poses["x"], poses["y"]]) == pytest.approx(circling(t_us / 1e6))


def test_a_long_rest_forgets_nothing():
    script = ScriptedTable(lambda t_s: circling(min(t_s, 1))).to(1.1)
    before = script.history.keyframes.times_us.tolist()
    assert script.to(6).history.keyframes.times_us.tolist() == before
