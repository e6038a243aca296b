import numpy as np
import pytest

from gostop_ros.tracking.trackers import at_rest
from gostop_ros.tracking.tracks import TRACK, Loss, State
from gostop_ros.tracking.validation import thresholds
from gostop_ros.tracking.validation.judge import VERDICT, take_at_its_word
from gostop_ros.tracking.validation.states import next_state

WINDOW_US = 10_000
DOUBTED = {"doubt": 0.9}
FAINT = {"sigma_px": 1.01 * thresholds.TRACKING_SIGMA_PX}


def new_track(state=State.TRACKING, chosen=True):
    (track,) = np.zeros(1, TRACK)
    track["state"] = state
    track["chosen"] = chosen
    track["window_us"] = WINDOW_US
    return track


def stop(track, fields):
    (estimate,) = at_rest(np.array([[50, 40]]))
    for name, value in fields.items():
        estimate[name] = value
    (verdict,) = np.zeros(1, VERDICT)
    take_at_its_word(estimate, verdict)
    next_state(track, estimate, verdict, (100, 80))
    return track["state"], track["loss"]


@pytest.mark.parametrize("before", [State.TRACKING, State.COASTING])
@pytest.mark.parametrize(
    ("fields", "state", "loss"),
    [
        ({}, State.TRACKING, Loss.NOT_LOST),
        (FAINT, State.COASTING, Loss.NOT_LOST),
        ({"doubt": 1.01 * thresholds.TRACKING_DOUBT}, State.COASTING, Loss.NOT_LOST),
        ({"doubt": np.nan}, State.COASTING, Loss.NOT_LOST),
        ({"visibility": 0.99 * thresholds.TRACKING_VISIBILITY}, State.COASTING, Loss.NOT_LOST),
        ({"is_predicted": True}, State.COASTING, Loss.NOT_LOST),
        ({"x": 1}, State.LOST, Loss.LEFT_IMAGE),
        ({"x": 98}, State.LOST, Loss.LEFT_IMAGE),
        ({"y": 1}, State.LOST, Loss.LEFT_IMAGE),
        ({"y": 78}, State.LOST, Loss.LEFT_IMAGE),
        ({"x": np.nan}, State.LOST, Loss.LEFT_IMAGE),
        ({"sigma_px": np.nan}, State.LOST, Loss.POOR_FIT),
        ({"warp": 5 * np.eye(2)}, State.LOST, Loss.POOR_FIT),
        ({"warp": np.diag([1, -1])}, State.LOST, Loss.POOR_FIT),
    ],
)
def test_the_state_after_one_stop(before, fields, state, loss):
    assert stop(new_track(before), fields) == (state, loss)


@pytest.mark.parametrize(
    ("chosen", "fields", "lost_after_us"),
    [
        (True, DOUBTED, thresholds.GIVE_UP_US),
        (True, {"visibility": 0}, thresholds.GIVE_UP_US),
        (True, FAINT, None),
        (False, DOUBTED, thresholds.DETECTED_GIVE_UP_US),
        (False, FAINT, thresholds.DETECTED_GIVE_UP_US),
    ],
)
def test_how_long_a_track_coasts(chosen, fields, lost_after_us):
    track = new_track(State.COASTING, chosen)
    times_us = range(WINDOW_US, 3 * thresholds.GIVE_UP_US, WINDOW_US)
    lost_us = (t_us for t_us in times_us if stop(track, fields) == (State.LOST, Loss.POOR_FIT))
    assert next(lost_us, None) == lost_after_us


@pytest.mark.parametrize(("confirmed_stops", "is_lost"), [(1, True), (20, False)])
def test_only_a_lasting_recovery_keeps_a_track_alive(confirmed_stops, is_lost):
    track = new_track()
    stops = 30 * ([DOUBTED] * 20 + [{}] * confirmed_stops)
    assert any(stop(track, fields)[0] == State.LOST for fields in stops) == is_lost
