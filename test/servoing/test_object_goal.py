"""The servo on the exact corners of a square, 0.8 m away, with exact tracks behind it."""

import dataclasses

import numpy as np
import pytest
from support.points import PERIOD_US, Points

from gostop_ros.core.errors import GostopError
from gostop_ros.core.poses import pose_from_vector
from gostop_ros.servoing.object_goal import ObjectView
from gostop_ros.tracking.tracks import State


class Square(Points):
    def __init__(self, side_m=0.4, **settings):
        outline = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])
        self.corners_m = side_m / 2 * outline + (0, 0, 0.8)
        self.names = ["lid"]
        self.changes = {}
        self.epoch = 1
        super().__init__(**settings)

    def observe(self):
        seen = (self.corners_m - self.pose[:3, 3]) @ self.pose[:3, :3]
        normalised = seen[:, :2] / seen[:, 2:]
        xy = 300 * normalised + (173, 130)
        t_us = self.t_us + PERIOD_US
        depth_m = seen[:, 2].mean()
        view = ObjectView(7, self.epoch, t_us, State.TRACKING, xy, 0 * xy, normalised, 0.2, depth_m)
        view = dataclasses.replace(view, **self.changes)
        self.servo.update_objects(dict.fromkeys(self.names, view))
        return super().observe(epoch=self.epoch)

    def start(self):
        self.servo.teach_object(self.now, "lid")
        self.pose = pose_from_vector(np.array([0.02, 0, 0, 0, 0, 0]))
        self.observe()
        self.servo.enable(self.now)
        return self


def test_it_comes_back_at_the_rate_of_its_gain_because_the_pose_gives_the_depth():
    square = Square(gain_per_s=4, depth_m=0.1).start()
    square.run(0.5)
    assert square.pose[0, 3] == pytest.approx(0.02 * np.exp(-2), rel=0.15)


def test_a_small_object_is_followed_without_tilting():
    square = Square(side_m=0.1).start()
    assert not square.servo.goal.may_tilt
    twists = square.run(0.2)
    assert twists[-1, 0] < 0
    assert not twists[:, 3:5].any()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"state": State.COASTING}, "is COASTING"),
        ({"state": State.LOST}, "is LOST"),
        ({"uncertainty_px": np.nan}, "is uncertain"),
        ({"t_us": -100_000}, "no report as recent"),
        ({"normalised": np.empty((0, 2))}, "no valid corners"),
        ({"xy": np.full((4, 2), np.nan)}, "no valid corners"),
    ],
)
def test_an_object_in_doubt_pauses_the_servo(changes, reason):
    square = Square().start()
    square.changes = changes
    assert not square.run(0.1).any()
    assert reason in square.servo.run.pause_reason
    square.changes = {}
    assert square.run(0.1).any()


def test_a_new_epoch_stops_the_servo_but_keeps_the_goal():
    square = Square().start()
    square.epoch = 2
    square.observe()
    assert "new epoch" in square.servo.fault
    square.servo.enable(square.now)
    assert square.run(0.1).any()


def test_an_object_that_is_replaced_voids_the_goal():
    square = Square().start()
    square.changes = {"id": 8}
    assert not square.observe().any()
    assert "removed or replaced" in square.servo.fault


def test_the_only_object_is_one_that_is_still_reported():
    square = Square()
    assert square.servo.only_object() == "lid"
    square.names = ["lid", "cup"]
    square.observe()
    with pytest.raises(GostopError, match="one of the objects lid, cup"):
        square.servo.only_object()
    with pytest.raises(GostopError, match="no object 'mug'"):
        square.servo.teach_object(square.now, "mug")
    square.changes = {"epoch": 0}
    square.observe()
    assert not square.servo.only_object()
