import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.points import PERIOD_US, Points, observation_of

from gostop_ros.core.errors import GostopError
from gostop_ros.servoing.observation import MESSAGE_FIELDS
from gostop_ros.servoing.safety import Now
from gostop_ros.tracking.tracks import State


def stamped(ahead_us):
    return lambda p: p.servo.update(observation_of(p.normalised(), p.t_us + ahead_us), p.now)


def polled(ros_us, steady_us):
    return lambda p: p.servo.poll(Now(p.t_us + ros_us, p.t_us + steady_us))


def repeating(points):
    """The clock crawls, and the same tracks come again and again."""
    for n in range(12):
        observation = observation_of(points.normalised(), points.t_us)
        points.servo.update(observation, Now(points.t_us + n, points.t_us + n * PERIOD_US))


def after_a_gap(points, gap_us):
    points.t_us += gap_us
    points.observe()


FAULTS = {
    "clock is frozen": polled(0, 51_000),
    "21 ms in the future": stamped(21_000),
    "went back": stamped(-1),
    "uncalibrated": lambda p: p.observe(x_normalized=[], y_normalized=[]),
    "error is too large": lambda p: p.observe(x=np.full(24, 900)),
    "stale: 605 ms": lambda p: after_a_gap(p, 600_000),
}
SCATTER_PX = np.random.default_rng(0).normal(0, 20, (24, 2))
PAUSES = {
    "stale: 51 ms": polled(51_000, 1000),
    "stale: 55 ms": repeating,
    "too few features: 4": lambda p: p.observe(state=State.COASTING * (np.arange(24) > 3)),
    "too few features: 0": lambda p: p.observe(x_normalized=np.full(24, np.nan)),
    "too few features: 1": lambda p: p.observe(uncertainty_px=20 * np.arange(24)),
    "too few features: 2": lambda p: p.observe(since_measurement_s=0.3 * np.arange(24)),
    "features disagree": lambda p: p.observe(offsets_px=SCATTER_PX),
    "disagree": lambda p: p.observe(id=np.random.default_rng(0).permutation(24)),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_fault_gives_zero_at_once_says_why_and_lasts_until_enabled_again(reason):
    points = Points.servoing_from()
    assert points.run(0.1)[-1].any()
    FAULTS[reason](points)
    assert not points.servo.twist.any()
    points.t_us += 100_000
    assert not points.run(0.1).any()
    assert reason in points.servo.fault
    points.servo.enable(points.now)
    assert points.run(0.1).any()
    assert not points.servo.fault


@pytest.mark.parametrize("reason", PAUSES)
@pytest.mark.parametrize("grace_ms", [500, 0])
def test_unusable_tracks_give_zero_at_once_and_the_servo_goes_on_after_them(reason, grace_ms):
    points = Points.servoing_from(grace_ms=grace_ms)
    assert points.run(0.1)[-1].any()
    PAUSES[reason](points)
    assert not points.servo.twist.any()
    assert reason in (points.servo.run.pause_reason if grace_ms else points.servo.fault)
    points.t_us += 60_000
    assert points.run(0.1).any() == bool(grace_ms)


@pytest.mark.parametrize("usable_every", [1000, 4])
def test_a_long_pause_is_a_stop_and_so_are_many_short_ones(usable_every):
    points = Points.servoing_from()
    for period in range(1, 300):
        points.observe(state=np.full(24, period % usable_every != 0))
        if not points.servo.enabled:
            break
    assert "too few features" in points.servo.fault
    assert period * PERIOD_US == 500_000


def test_a_badly_conditioned_goal_is_refused():
    with pytest.raises(GostopError, match="badly conditioned"):
        Points.servoing_from(half_width_m=0.02)


def test_four_features_are_too_few_to_show_an_outlier_unless_the_user_allows_them():
    with pytest.raises(GostopError, match="too few features"):
        Points.servoing_from(count=4, axes="x,y")
    assert Points.servoing_from(count=4, axes="x,y", min_features=4).run(0.1).any()


def test_it_starts_disabled_and_needs_a_goal():
    points = Points()
    with pytest.raises(GostopError, match="no goal"):
        points.servo.enable(points.now)
    points.servo.teach(points.now)
    assert not points.run(0.1, offsets_px=20).any()


def test_a_new_epoch_voids_the_goal_although_the_ids_are_the_same():
    points = Points.servoing_from()
    assert not points.run(0.1, epoch=2).any()
    with pytest.raises(GostopError, match=r"void.*new epoch"):
        points.servo.enable(points.now)


@pytest.mark.parametrize(("arm_gain", "stops"), [(-1, True), (0, False), (1, False)])
def test_an_arm_that_goes_the_wrong_way_is_stopped_within_a_centimetre(arm_gain, stops):
    points = Points.servoing_from(max_speed_m_s=0.02)
    points.run(2, arm_gain)
    assert ("keeps growing" in points.servo.fault) == stops
    assert points.pose[0, 3] < 0.03


def test_a_lowered_speed_limit_holds_at_once():
    points = Points.servoing_from((0.1, 0, 0, 0, 0, 0))
    points.run(0.1)
    points.servo.settings = dataclasses.replace(points.servo.settings, max_speed_m_s=0.01)
    assert np.linalg.norm(points.observe()[:3]) == pytest.approx(0.01)


def test_arrays_of_unequal_length_are_refused():
    with pytest.raises(GostopError, match="differ in length"):
        Points().observe(y=[1.0])


_CORRUPTION = st.tuples(
    st.sampled_from([name for name in MESSAGE_FIELDS if name not in ("id", "chosen")]),
    st.integers(0, 2**24 - 1),
    st.floats(width=32) | st.floats(-1, 1),
)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(-2000, 60_000), st.lists(_CORRUPTION, max_size=2)), max_size=12),
    st.sampled_from(["x,y,z,rx,ry,rz", "x,y", "rz"]),
    st.floats(0.01, 200),
)
@pytest.mark.filterwarnings("error")
def test_no_tracks_give_a_nan_or_break_a_limit(steps, axes, gain_per_s):
    lever = {"tool_frame": "tool0", "camera_in_tool": "0.5 0 0.3 0 0 0 1"}
    points = Points.servoing_from(
        (0.05, 0, 0, 0.1, 0, 0.2), axes=axes, gain_per_s=gain_per_s, lead_ms=20, **lever
    )
    limits = points.servo.settings
    last = points.servo.twist
    for elapsed_us, corruptions in steps:
        x, y = points.normalised().T
        fields = {"x_normalized": x, "y_normalized": y}
        for name, bits, value in corruptions:
            hit = bits >> np.arange(24) & 1
            fields[name] = np.where(hit, value, fields.get(name, 0))
        points.t_us += elapsed_us - PERIOD_US
        twist = points.observe(**fields)
        speeds, changes = (np.linalg.norm(t.reshape(2, 3), axis=1) for t in (twist, twist - last))
        assert (speeds <= np.array([limits.max_speed_m_s, limits.max_turn_rad_s]) + 1e-9).all()
        if points.servo.enabled and not points.servo.run.pause_reason:
            most = np.array([limits.max_acceleration_m_s2, limits.max_turn_acceleration_rad_s2])
            if elapsed_us > 1000 * limits.timeout_ms:  # it paused in the gap
                changes = speeds
            assert (changes <= most * max(elapsed_us, 0) / 1e6 + 1e-9).all()
        else:
            assert not twist.any()
        last = twist
