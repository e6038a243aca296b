"""The servo on the real engine, through the faults that a live tracker has."""

import numpy as np
import pytest

from gostop_ros.benchmarks.servo.loop import ClosedLoop
from gostop_ros.benchmarks.servo.sources import EngineSource
from gostop_ros.core.poses import pose_from_vector
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.rig import PERIOD_US, Rig
from gostop_ros.simulation.tabletop import Tabletop
from gostop_ros.tracking.components import make_components

pytestmark = pytest.mark.slow


@pytest.fixture
def loop():
    """A loop that has just begun to bring the arm back from 3 cm away."""
    rng = np.random.default_rng(0)
    source = EngineSource(make_components(TrackingSettings(device="cpu")), detect=True)
    loop = ClosedLoop(Rig(Tabletop(rng), rng), source, ServoSettings(gain_per_s=4), 2000, 20_000)
    loop.run(0.2)
    loop.rig.set_goal(loop.servo.teach(loop.now).xy)
    loop.rig.arm.move_to(pose_from_vector(np.array([0.03, 0, 0, 0, 0, 0])), 0.4)
    loop.run(0.4)
    loop.servo.enable(loop.now)
    loop.run(0.1)
    return loop


def test_a_lost_packet_is_only_a_pause_whether_the_arm_moves_or_rests(loop):
    for _ in range(2):
        loop.rig.advance()
        loop.source._engine.skip(loop.rig.now_us)
        loop.run(1.5)
        assert not loop.servo.fault
    assert loop.servo.run.converged


def test_features_that_were_shed_come_back(loop):
    loop.source._engine.shed(12)
    loop.run(PERIOD_US / 1e6)
    assert loop.servo.run.fit.tracking <= 12
    loop.run(1)
    assert loop.servo.run.fit.tracking > 24
