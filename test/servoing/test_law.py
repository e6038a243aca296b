import numpy as np
import pytest
from support.points import PERIOD_US, Points

from gostop_ros.core.errors import GostopError
from gostop_ros.core.poses import pose_from_vector
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.simulation.arm import random_start
from gostop_ros.tracking.tracks import State

FAR = (0.06, -0.05, 0.05, 0.1, -0.2, 0.25)


@pytest.mark.parametrize("depth_m", [0.3, 0.5, 1.0])
def test_it_comes_back_even_if_the_depth_is_far_off(depth_m):
    points = Points.servoing_from(FAR, depth_m=depth_m)
    points.run(6)
    assert points.error_px() < 0.1
    assert np.abs(points.pose - np.eye(4)).max() < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_a_third_of_the_features_may_be_wrong_from_the_start(seed):
    rng = np.random.default_rng(seed)
    points = Points()
    offsets_px = np.zeros((24, 2))
    offsets_px[:8] = rng.choice([-1, 1], (8, 2)) * rng.uniform(5, 60, (8, 2))
    points.servo.teach(points.now)
    points.pose = random_start(rng)
    points.observe(offsets_px)
    points.servo.enable(points.now)
    points.run(5, offsets_px=offsets_px)
    assert points.error_px() < 0.1
    assert points.servo.run.fit.inliers == 16


def on_the_left(points, share):
    return points.home[:, :1] < np.quantile(points.home[:, 0], share)


BIASES_PX = np.random.default_rng(0).normal(0, 0.2, (24, 2))


@pytest.mark.parametrize("speed_px_s", [20, 200])
def test_half_of_the_features_may_be_dragged_away_while_they_claim_to_be_tracking(speed_px_s):
    points = Points.servoing_from((0,) * 6)
    for period in range(150):
        drag_px = on_the_left(points, 0.5) * (0, speed_px_s * period * PERIOD_US / 1e6)
        points.run(PERIOD_US / 1e6, offsets_px=BIASES_PX + drag_px)
        assert points.error_px() < 1
    assert points.servo.run.fit.inliers == 12


def test_features_that_stick_to_the_image_do_not_keep_the_arm_going():
    points = Points.servoing_from((0.03, 0.02, 0.02, 0, 0, 0.1))
    stuck_at = points.normalised()
    for _ in range(600):
        behind_px = 300 * on_the_left(points, 0.4) * (stuck_at - points.normalised())
        points.run(PERIOD_US / 1e6, offsets_px=BIASES_PX + behind_px)
    assert points.error_px() < 1


def test_a_target_is_followed_although_some_features_stay_on_the_background():
    points = Points.servoing_from((0,) * 6)
    on_target = ~on_the_left(points, 0.3)[:, 0]
    for period in range(600):
        points.world[on_target, 0] += 0.00025 * (period < 100)
        points.run(PERIOD_US / 1e6, offsets_px=BIASES_PX)
    assert 300 * np.abs(points.normalised() - points.home)[on_target].max() < 1


def test_an_uncertain_feature_counts_for_less_and_a_coasting_one_for_nothing():
    biased = np.arange(24) % 2

    def rest_px(**fields):
        points = Points.servoing_from((0,) * 6, axes="x,y")
        points.run(3, offsets_px=biased[:, None] * (0.8, 0), **fields)
        return points.error_px()

    assert rest_px() == pytest.approx(0.4, abs=0.1)
    assert rest_px(uncertainty_px=1.5 * biased) < 0.05
    assert rest_px(state=State.COASTING * biased) < 1e-6


def test_the_command_does_not_step_when_features_go_and_come():
    points = Points.servoing_from((0,) * 6, max_acceleration_m_s2=50, axes="x,y")
    going = np.arange(24) % 2
    held = {"arm_gain": 0, "offsets_px": going[:, None] * (1.0, 0)}
    twists = np.vstack([points.run(1, **held, state=State.COASTING * going * n) for n in (0, 1, 0)])
    speeds = twists[100:, 0]
    assert speeds.min() < speeds.max() / 50
    assert np.abs(np.diff(speeds)).max() < speeds.max() / 10


def test_only_the_named_axes_move():
    twists = Points.servoing_from(FAR, axes="X, y rz").run(0.5)
    assert twists.any(axis=0).tolist() == [True, True, False, False, False, True]


def test_a_high_gain_with_a_low_acceleration_limit_does_not_overshoot():
    points = Points.servoing_from(gain_per_s=50, max_acceleration_m_s2=0.2, axes="x")
    positions_m = 0.02 + np.cumsum(points.run(1.5)[:, 0]) * PERIOD_US / 1e6
    assert -1e-4 < positions_m.min() <= positions_m[-1] < 1e-4


def test_the_tools_twist_brings_back_a_camera_on_a_lever_along_the_same_path():
    turn = np.array([0.3, -1.1, 0.7])
    lever_m = [0.1, -0.05, 0.2]
    angle = np.linalg.norm(turn)
    numbers = [*lever_m, *(np.sin(angle / 2) * turn / angle), np.cos(angle / 2)]
    camera_in_tool = pose_from_vector(np.concatenate([lever_m, turn]))
    slow = {"gain_per_s": 0.5, "max_acceleration_m_s2": 50, "max_turn_acceleration_rad_s2": 200}
    direct = Points.servoing_from(FAR, **slow)
    direct.run(2)
    held = Points.servoing_from(
        FAR, tool_frame="tool0", camera_in_tool=" ".join(map(str, numbers)), **slow
    )
    for _ in range(400):
        tool = held.pose @ np.linalg.inv(camera_in_tool)
        held.pose = tool @ pose_from_vector(held.observe() * PERIOD_US / 1e6) @ camera_in_tool
    np.testing.assert_allclose(held.pose, direct.pose, atol=1e-4)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"camera_in_tool": "0 0 0.1 0 0 0 1"}, "needs a tool_frame"),
        ({"tool_frame": "t", "camera_in_tool": "0 0 100 0 0 0 1"}, "metres"),
        ({"tool_frame": "t", "camera_in_tool": "0 0 0.1 0 0 90"}, "qw"),
        ({"tool_frame": "t", "camera_in_tool": "0 0 0.1 0 0 0 0"}, "unit quaternion"),
        ({"tool_frame": "t", "camera_in_tool": "nan 0 0 0 0 0 1"}, "metres"),
        ({"axes": "x,yaw"}, "some of x,y,z"),
        ({"gain_per_s": float("nan")}, "gain_per_s"),
    ],
)
def test_unsafe_settings_are_refused(given, cause):
    with pytest.raises(GostopError, match=cause):
        ServoSettings(**given)


@pytest.mark.parametrize(("integral_ms", "lag_m"), [(0, 0.005), (200, 0.0)])
def test_integral_action_removes_the_lag_behind_a_steady_target(integral_ms, lag_m):
    settings = {"gain_per_s": 10, "integral_ms": integral_ms, "max_unconfirmed_m": 1}
    points = Points.servoing_from((0, 0, 0, 0, 0, 0), **settings)
    for _ in range(300):
        points.world[:, 0] += 0.05 * 0.005
        points.run(0.005)
    assert 0.075 - points.pose[0, 3] == pytest.approx(lag_m, abs=0.001)
