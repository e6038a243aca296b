import json

import numpy as np
import pytest
from support.points import Points, observation_of

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Frame
from gostop_ros.servoing.goal import Goal
from gostop_ros.servoing.goal_file import goal_path, read_goal, write_goal
from gostop_ros.servoing.goal_matching import GoalSearch
from gostop_ros.simulation.arm import HOME, random_start
from gostop_ros.simulation.rig import Rig
from gostop_ros.simulation.tabletop import CALIBRATION, Tabletop
from gostop_ros.tracking.seeding.corners import Detector
from gostop_ros.tracking.tracks import Loss, State

IDS = np.arange(24)


def goal_in(image, xy=None):
    if xy is None:
        xy = Detector(CALIBRATION.size).corners(image, np.empty((0, 2)), 32)
    return Goal(observation_of(xy, 0), xy, CALIBRATION.normalised(xy), image)


def search(goal, image):
    return GoalSearch(goal, Frame(image, 0), np.arange(len(goal.xy)), IDS[:0], goal.xy[:0]).run()


def rig_and_image(seed, start=HOME):
    rng = np.random.default_rng(seed)
    rig = Rig(Tabletop(rng), rng, start, with_events=False)
    return rig, rig.advance()[1].image


def test_it_teaches_the_given_ids_or_else_the_chosen_or_else_all_that_are_tracking():
    points = Points()
    points.observe(state=IDS == 0)
    assert points.servo.teach(points.now).ids.tolist() == list(range(1, 24))
    points = Points()
    points.observe(state=IDS == 0, chosen=IDS < 9)
    assert points.servo.teach(points.now).ids.tolist() == list(range(1, 9))
    assert points.servo.teach(points.now, range(10, 20)).ids.tolist() == list(range(10, 20))


def test_tracks_that_the_servo_asked_for_are_not_taken_for_the_users_own():
    points = Points()
    points.servo.teach(points.now).assign_tracks(IDS[:5], IDS[:5] + 100, points.t_us)
    points.observe(id=IDS + 100 * (IDS < 5), chosen=IDS < 5)
    assert len(points.servo.teach(points.now).ids) == 24


@pytest.mark.parametrize(
    ("ids", "cause"), [([0, 1, 2, 3, 99], "not TRACKING: 0, 99"), ([1, 2], "too few")]
)
def test_a_refused_goal_leaves_the_old_one(ids, cause):
    points = Points()
    goal = points.servo.teach(points.now)
    points.observe(state=IDS == 0)
    with pytest.raises(GostopError, match=cause):
        points.servo.teach(points.now, ids)
    assert points.servo.goal is goal


def test_the_goal_cannot_change_while_the_arm_moves():
    points = Points.servoing_from()
    with pytest.raises(GostopError, match="disable"):
        points.servo.teach(points.now)


def test_lost_points_are_looked_for_but_not_those_that_a_user_removed():
    points = Points()
    points.servo.frame = Frame(np.zeros((260, 346), np.uint8), points.t_us)
    points.servo.teach(points.now)
    reasons = np.select(
        [IDS == 0, IDS == 1, IDS == 2], [Loss.REMOVED, Loss.LEFT_IMAGE, Loss.EVICTED]
    )
    points.observe(state=State.LOST * (IDS < 3), loss_reason=reasons)
    points.run(0.4, id=IDS + 100 * (IDS < 3))
    points.servo.frame = Frame(points.servo.frame.image, points.t_us)
    assert points.servo.next_search().missing.tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_a_saved_goal_is_found_from_ten_centimetres_and_twenty_degrees_away(seed, tmp_path):
    write_goal(tmp_path / "goal.json", goal_in(rig_and_image(seed)[1]))
    xy, image = read_goal(tmp_path / "goal.json")
    rig, later = rig_and_image(seed, random_start(np.random.default_rng(seed)))
    rig.set_goal(xy)
    indices, found_xy = search(goal_in(image, xy), later)
    errors_px = np.hypot(*(found_xy - rig.true_xy()[indices]).T)
    in_view = ((rig.true_xy() > 12) & (rig.true_xy() < (333, 247))).all(axis=1)
    assert len(indices) >= max(in_view.sum() / 2, 4)
    assert np.median(errors_px) < 0.3
    assert errors_px.max() < 3  # a corner on a box's rim belongs to two depths


def test_nothing_is_found_in_another_scene_a_blank_one_or_a_repeating_one():
    goal = goal_in(rig_and_image(0)[1])
    assert not len(search(goal, rig_and_image(1)[1])[0])
    assert not len(search(goal, np.zeros_like(goal.image))[0])
    tiled = np.tile(goal.image[100:140, 100:140], (8, 10))
    assert not len(search(goal_in(tiled[:260, :346].copy()), tiled[25:285, 25:371].copy())[0])


def test_saving_again_keeps_the_former_goal(tmp_path):
    first, second = (goal_in(rig_and_image(seed)[1]) for seed in (0, 1))
    path = goal_path(str(tmp_path / "new"), "bin-3")
    write_goal(path, first)
    write_goal(path, second)
    assert (read_goal(path)[1] == second.image).all()
    assert (read_goal(path.with_suffix(".previous"))[0] == first.xy).all()


@pytest.mark.parametrize("name", ["", "../up", "/etc/x", "a.b", "a\n", "x" * 61])
def test_a_name_that_could_be_a_path_is_refused(name):
    with pytest.raises(GostopError, match="name"):
        goal_path("", name)


VERSION_1 = {
    "gostop_goal": 1,
    "points": [[1.5, 2]],
    "width": 48,
    "height": 32,
    "image": "AQID" * 512,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_one_stays_readable(tmp_path, encoding):
    (path := tmp_path / "goal.json").write_text(json.dumps(VERSION_1), encoding)
    xy, image = read_goal(path)
    assert (xy.tolist(), image.shape, image[1, :3].tolist()) == ([[1.5, 2]], (32, 48), [1, 2, 3])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a goal"),
        ("[]", "not a goal"),
        ("{}", "has no 'gostop_goal'"),
        (json.dumps(VERSION_1 | {"gostop_goal": 2}), "upgrade"),
        (json.dumps(VERSION_1 | {"image": "AQID"}), "not a goal"),
        (json.dumps(VERSION_1 | {"points": []}), "pairs"),
        (json.dumps(VERSION_1 | {"points": [[float("nan"), 2]]}), "outside"),
        (" " * (9 << 20), "too large"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, cause):
    (path := tmp_path / "goal.json").write_text(text)
    with pytest.raises(GostopError, match=f"goal.json.*{cause}"):
        read_goal(path)
