"""Blocked arms, wrong hand-eye transforms and corrupted tracks must not take the arm far."""

import numpy as np
import pytest
from support.points import Points
from support.servo_trials import PERIOD_US, Trial, direction

from gostop_ros.core.errors import GostopError

ASIDE = (0.02, 0, 0, 0, 0, 0)
BLOCKED = np.zeros((6, 6))
NOT_AS_COMMANDED = "does not move as commanded"


def started(start=ASIDE, **options):
    trial = Trial(np.random.default_rng(0), start, **options)
    assert not trial.enable()
    return trial


@pytest.mark.parametrize(
    ("start_m", "settings"),
    [
        (0.02, {}),
        (0.1, {"gain_per_s": 20, "max_speed_m_s": 1, "max_acceleration_m_s2": 50}),
        (0.005, {"axes": "x,y"}),
        pytest.param(0.02, {"max_speed_m_s": 0.005}, marks=pytest.mark.slow),
        pytest.param(0.001, {"gain_per_s": 5, "axes": "x"}, marks=pytest.mark.slow),
    ],
)
def test_a_blocked_arm_is_stopped_within_five_centimetres_at_any_speed(start_m, settings):
    trial = started((start_m, 0, 0, 0, 0, 0), **settings)
    trial.response = BLOCKED
    assert NOT_AS_COMMANDED in trial.run(15)
    assert trial.commanded_m < 0.05


@pytest.mark.parametrize("start_m", [0.01, 0.08])
@pytest.mark.parametrize("degrees", [90, -90, 180])
def test_a_wrong_hand_eye_transform_is_stopped_within_five_centimetres(degrees, start_m):
    trial = started((start_m, 0, 0, 0, 0, 0))
    trial.mount_wrongly((0, 0, np.radians(degrees)))
    assert NOT_AS_COMMANDED in trial.run(5)
    assert trial.commanded_m < 0.05


def test_an_arm_that_is_blocked_only_in_turning_or_only_later_is_stopped():
    trial = started((0, 0, 0, 0, 0, 0.2))
    trial.response = np.diag([1, 1, 1, 0, 0, 0])
    assert NOT_AS_COMMANDED in trial.run(0.35)

    trial = started((0.15, 0, 0, 0, 0, 0))
    assert not trial.run(0.5)
    trial.response = BLOCKED
    trial.commanded_m = 0
    assert NOT_AS_COMMANDED in trial.run(2)
    assert trial.commanded_m < 0.05


@pytest.mark.parametrize(
    ("start", "settings", "cause"),
    [
        ((0.1, 0, 0, 0, 0, 0), {"max_travel_m": 0.05}, "gone too far"),
        ((0, 0, 0, 0, 0, 1.0), {}, "turned too far"),
        (
            (0, 0, 0, 0, 0, 0.7),
            {"tool_frame": "tool0", "camera_in_tool": "0.6 0 0 0 0 0 1"},
            "gone too far",
        ),
    ],
)
def test_travel_and_turn_are_limited_from_where_it_was_enabled(start, settings, cause):
    trial = started(start, **settings)
    if "tool_frame" in settings:
        trial.mount_wrongly((0, 0, 0), (-0.6, 0, 0))  # from the tool's twist back to the camera's
    assert cause in trial.run(3)
    assert trial.farthest_m < 0.05
    assert not trial.enable()
    assert not trial.run(0.1)


@pytest.mark.parametrize(("background", "cause"), [(24, "gone too far"), (0, NOT_AS_COMMANDED)])
def test_a_moving_target_is_followed_while_other_tracks_confirm_the_arms_motion(background, cause):
    trial = Trial(np.random.default_rng(0), np.zeros(6), 12 + background, axes="x,y", gain_per_s=10)
    trial.servo.teach(trial.now, range(12))
    assert not trial.enable()

    def convey():
        trial.world[:12, 0] += 0.2 * PERIOD_US / 1e6

    assert cause in trial.run(2, convey)
    assert trial.farthest_m == pytest.approx(0.3 if background else 0.035, abs=0.012)


@pytest.mark.slow
def test_the_tracks_noise_at_the_goal_never_adds_up_to_a_stop():
    trial = started(np.zeros(6), gain_per_s=15)
    assert not trial.run(20)
    assert trial.commanded_m > 0.1
    assert trial.servo.run.converged


def test_it_has_converged_once_the_error_that_its_axes_can_remove_has_stayed_small():
    points = Points.servoing_from((0.01, 0, 0.02, 0, 0, 0), axes="x,y", gain_per_s=10)
    points.run(0.3)
    assert points.servo.run.fit.remaining_px < 1 < points.servo.run.fit.error_px
    assert not points.servo.run.converged
    points.run(0.2)
    assert points.servo.run.converged
    points.observe(state=np.ones(24))
    assert not points.servo.run.converged


def test_a_dry_run_shows_a_twist_for_as_long_as_the_arm_stays_away():
    trial = started((0.1, 0, 0, 0, 0, 0), dry_run=True)
    trial.response = BLOCKED
    assert not trial.run(2)
    assert trial.servo.twist[0] == pytest.approx(-0.2, rel=0.25)


def random_trial(rng):
    start = np.concatenate(
        [rng.uniform(0.02, 0.1) * direction(rng), rng.uniform(0, 0.35) * direction(rng)]
    )
    return Trial(
        rng,
        start,
        count=rng.integers(20, 33),
        gain_per_s=rng.uniform(1, 4),
        max_speed_m_s=float(rng.choice([0.02, 0.1, 0.25, 0.5])),
        depth_m=0.45 * 1.6 ** rng.uniform(-1, 1),
    )


def block(trial, rng):
    trial.arm.velocity = np.zeros(6)
    trial.response = BLOCKED


def mount_wrongly(trial, rng):
    trial.arm.velocity = np.zeros(6)
    angle = np.radians(rng.uniform(90, 180))
    trial.mount_wrongly(angle * direction(rng), rng.uniform(0, 0.1) * direction(rng))


def scatter(trial, rng):
    offsets = rng.normal(0, 20 / 300, trial.home.shape)
    trial.corrupt = lambda points: points + offsets


def jitter(trial, rng):
    trial.corrupt = lambda points: points + rng.normal(0, 20 / 300, points.shape)


def permute(trial, rng):
    order = rng.permutation(len(trial.home))
    trial.corrupt = lambda points: points[order]


def freeze(trial, rng):
    frozen = trial.normalised()
    trial.corrupt = lambda points: frozen


def mirror(trial, rng):
    at_fault = trial.normalised()
    trial.corrupt = lambda points: 2 * at_fault - points


@pytest.mark.slow
@pytest.mark.parametrize("fault", [block, mount_wrongly, scatter, jitter, permute, freeze, mirror])
def test_any_fault_at_any_time_stops_the_arm_within_a_short_travel(fault):
    travels_m = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        trial = random_trial(rng)
        assert not trial.enable()
        assert not trial.run(rng.choice([0, 0.1, 0.2]))
        fault(trial, rng)
        trial.commanded_m = 0
        assert trial.run(10), seed
        assert not trial.servo.twist.any()
        travels_m.append(trial.commanded_m)
    print(f"commanded after the fault, cm: {100 * np.percentile(travels_m, [50, 90, 100])}")
    assert max(travels_m) < 0.05


@pytest.mark.slow
def test_a_slow_arm_a_rough_transform_and_some_bad_tracks_cause_no_stop():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        trial = random_trial(rng)
        trial.mount_wrongly(np.radians(10) * direction(rng), 0.02 * direction(rng))
        trial.delay_s = rng.uniform(0, 0.05)
        offsets = np.zeros(trial.home.shape)
        offsets[: len(offsets) // 6] = rng.normal(0, 30 / 300, (len(offsets) // 6, 2))
        trial.corrupt = lambda points, offsets=offsets: points + offsets
        start_px = trial.error_px()
        assert not trial.enable(), seed
        assert not trial.run(4), seed
        assert trial.error_px() < start_px / 3, seed


def test_it_waits_for_a_hand_eye_transform_and_stops_if_that_changes():
    points = Points(tool_frame="tool0")
    points.servo.teach(points.now)
    with pytest.raises(GostopError, match="hand-eye"):
        points.servo.enable(points.now)
    points.servo.set_hand_eye(np.eye(4))
    points.servo.enable(points.now)
    points.servo.set_hand_eye(np.eye(4))
    assert points.servo.enabled
    points.servo.set_hand_eye(np.diag([-1.0, -1, 1, 1]))
    assert "transform changed" in points.servo.fault
