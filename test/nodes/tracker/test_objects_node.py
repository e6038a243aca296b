"""Objects in the tracker node. It replays a recording itself, so a busy machine loses nothing."""

import signal
import sys

import numpy as np
import pytest
from geometry_msgs.msg import Point, PoseStamped
from gostop.msg import TrackedObject, TrackedObjects
from gostop.srv import AddObject, RemoveObject
from support.commands import PROJECT
from tf2_msgs.msg import TFMessage

from gostop_ros.core.poses import pose_from_quaternion
from gostop_ros.nodes.common.messages import stamp_us
from gostop_ros.simulation.recordings import record_scene
from gostop_ros.simulation.scenes import Scene
from gostop_ros.simulation.tabletop import CALIBRATION
from gostop_ros.streams.calibration.intrinsics import write_calibration
from gostop_ros.tracking.tracks import State

pytestmark = pytest.mark.slow


@pytest.fixture
def lens(tmp_path):
    write_calibration(tmp_path / "lens.yaml", "sim", CALIBRATION)
    return str(tmp_path / "lens.yaml")


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    path = tmp_path_factory.mktemp("still") / "still.aedat4"
    record_scene(Scene("still", 1, 2.0), path)
    return str(path)


def states(message):
    return {each.name: each.state for each in message.objects}


def corners(tracked):
    return np.column_stack([tracked.x, tracked.y])


def test_the_messages_states_are_the_engines():
    assert all(getattr(TrackedObject, state.name) == state for state in State)


def test_an_object_has_a_pose_only_while_tracking_and_outlasts_an_epoch(graph, recording, lens):
    objects = graph.hear(TrackedObjects, "left/tracker/objects")
    poses = graph.hear(PoseStamped, "left/tracker/objects/lid/pose")
    transforms = graph.hear(TFMessage, "/tf")
    given = {"object": "lid=123,90,100,80", "object_size": "0.1,0.08", "calibration": lens}
    graph.start("tracker", "-r", "__ns:=/left", input=str(recording), loop=True, **given)

    def tracked_epochs():
        return {m.epoch for m in objects if states(m) == {"lid": TrackedObject.TRACKING}}

    graph.until(lambda: len(tracked_epochs()) >= 2 and poses and transforms)
    assert len({message.objects[0].id for message in objects}) == 1
    unsure = {stamp_us(m.header.stamp) for m in objects if m.objects[0].state}
    sure = {stamp_us(m.header.stamp): m.objects[0] for m in objects if not m.objects[0].state}
    links = {stamp_us(m.transforms[0].header.stamp): m.transforms[0] for m in transforms}
    poses = {stamp_us(message.header.stamp): message.pose for message in poses}
    assert unsure - set(sure)
    assert not (unsure - set(sure)) & {*links, *poses}

    t_us = max(set(sure) & set(links) & set(poses))
    tracked = sure[t_us]
    at = poses[t_us].position
    turn = poses[t_us].orientation
    assert tracked.pose.pose == poses[t_us]
    assert links[t_us].child_frame_id == "left/objects/lid"
    assert (links[t_us].transform.translation.z, links[t_us].transform.rotation) == (at.z, turn)
    pose = pose_from_quaternion((at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w))
    seen = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (0.05, 0.04) @ pose[:3, :2].T
    seen += pose[:3, 3]
    normalised = CALIBRATION.normalised(corners(tracked))
    assert seen[:, :2] / seen[:, 2:] == pytest.approx(normalised, abs=0.005)
    assert at.z == pytest.approx(0.3, abs=0.06)
    assert len(tracked.track_id) >= 8
    assert (np.diag(np.reshape(tracked.pose.covariance, (6, 6))) > 0).all()


def test_objects_come_by_a_service_by_two_clicks_and_by_the_example(graph, still, lens):
    objects = graph.hear(TrackedObjects, "tracker/objects")
    # So slowly that no epoch ends between an object's adding and its first picture.
    graph.start("tracker", input=still, calibration=lens, loop=True, rate=0.1, clicks="objects")
    graph.status("tracker: tracks", lambda status: status.level == b"\0")

    def add(**request):
        return graph.call(AddObject, "tracker/add_object", **request)

    assert "cannot be named" in add(name="a/b", corners=[20.0, 20.0, 60.0, 60.0]).message
    assert "outside" in add(name="cup", corners=[300.0, 20.0, 60.0, 60.0]).message
    assert add(name="cup", corners=[20.0, 20.0, 60.0, 60.0]).success
    (cup,) = graph.next(objects, lambda m: states(m) == {"cup": TrackedObject.TRACKING}).objects
    assert corners(cup)[2] == pytest.approx((80, 80), abs=1)
    assert not cup.has_pose
    assert "are: cup" in graph.call(RemoveObject, "tracker/remove_object", name="mug").message
    assert graph.call(RemoveObject, "tracker/remove_object", name="cup").success
    graph.until(lambda: objects and not objects[-1].objects)

    clicks = graph.node.create_publisher(Point, "tracker/overlay_mouse_left", 10)
    graph.until(clicks.get_subscription_count)
    while not objects[-1].objects:  # the tracker may not have matched the publisher yet
        clicks.publish(Point(x=300.0, y=40.0))
        clicks.publish(Point(x=240.0, y=100.0))
        graph.status("tracker: tracks")
        graph.status("tracker: tracks")
    clicked = objects[-1].objects[0]
    assert clicked.name == "object0"
    assert corners(clicked)[0] == pytest.approx((240, 40), abs=1)

    example = graph.spawn(sys.executable, "-u", PROJECT / "examples/print_object_pose.py")
    graph.until(lambda: " m\n" in example.output)
    assert float(example.output.split(" m\n")[0].split()[-1]) == pytest.approx(0.448, abs=0.01)
    example.send_signal(signal.SIGHUP)
    example.wait(20)


def test_an_object_outside_the_image_ends_the_node_with_the_reason(graph, still):
    tracker = graph.start("tracker", input=still, object="300,20,60,60")
    assert tracker.wait(240) == 1
    assert "error: the object reaches outside the 346 x 260 image" in tracker.output
