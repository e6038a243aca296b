"""The loop, closed through the real nodes on the simulated arm."""

import re
import signal
import sys

import cv2
import pytest
from gostop.msg import FeatureTracks, ServoStatus, TrackedObject, TrackedObjects
from gostop.srv import NamedGoal, Teach
from std_msgs.msg import Float64
from std_srvs.srv import SetBool, Trigger
from support.commands import GOSTOP, PROJECT

from gostop_ros.simulation.arm_settings import ON_SIMULATED_TIME, SERVO_TIMEOUT

pytestmark = pytest.mark.slow

READINGS_PER_S = 25


@pytest.fixture
def errors(graph):
    """The true errors of an arm that is running, with a tracker."""
    received = graph.hear(Float64, "sim_arm/true_error_px")
    graph.start("sim_arm", operator=False, tool_frame="tool0")
    graph.start("tracker", **ON_SIMULATED_TIME)
    return received


def start_servo(graph, **parameters):
    parameters |= ON_SIMULATED_TIME | SERVO_TIMEOUT
    # A busy machine pauses the servo often, and each time it starts again from rest.
    parameters |= {"max_acceleration_m_s2": 50, "max_turn_acceleration_rad_s2": 200}
    return graph.start("servo", gain_per_s=4, grace_ms=5000, **parameters)


def carry_away(graph, errors):
    graph.call(Trigger, "sim_arm/carry_away")
    errors.clear()
    graph.until(lambda: len(errors) > 1.6 * READINGS_PER_S)
    assert errors[-1].data > 50


def test_a_saved_goal_is_found_again_after_a_restart_and_reached(graph, errors, tmp_path):
    servo = start_servo(graph)
    graph.until(lambda: len(graph.call(Teach, "servo/teach").id) > 20 and len(errors) > 10)
    graph.until(
        lambda: (
            graph.call(Teach, "servo/teach").success
            and graph.call(NamedGoal, "servo/save_goal", name="home").success
        )
    )
    assert (tmp_path / "ros/servo_goals/home.json").exists()
    assert servo.interrupt() == 0
    graph.until(lambda: "servo" not in graph.node.get_node_names())

    start_servo(graph)
    carry_away(graph, errors)
    graph.call(Trigger, "tracker/reset")
    assert "No such file" in graph.call(NamedGoal, "servo/load_goal", name="other").message
    graph.until(lambda: graph.call(NamedGoal, "servo/load_goal", name="home").success)
    # A busy machine can stall the simulator for long enough to stop the servo.
    graph.until(
        lambda: (
            graph.call(SetBool, "servo/enable", data=True).success and graph.next(errors).data < 0.7
        )
    )
    assert not graph.set_parameter("servo", "max_speed_m_s", 99.0).successful
    assert graph.set_parameter("servo", "max_speed_m_s", 0.1).successful


def test_a_dry_run_sends_nothing_and_then_the_tool_is_steered_by_the_transform_in_tf(graph, errors):
    statuses = graph.hear(ServoStatus, "servo/status")

    def enable():
        return graph.call(SetBool, "servo/enable", data=True).success

    dry = start_servo(graph, tool_frame="tool0", dry_run=True)
    graph.until(lambda: len(graph.call(Teach, "servo/teach").id) > 20 and len(errors) > 10)
    graph.until(
        lambda: (
            graph.call(Teach, "servo/teach").success
            and graph.call(NamedGoal, "servo/save_goal", name="home").success
        )
    )
    carry_away(graph, errors)
    graph.until(lambda: enable() and graph.next(statuses).twist.linear.x)
    shown = graph.next(statuses, lambda status: status.state == ServoStatus.SERVOING)
    assert (shown.header.frame_id, shown.dry_run, shown.converged) == ("tool0", True, False)
    assert shown.error_px > 30
    assert not graph.node.count_publishers("servo/twist")
    assert dry.interrupt() == 0
    graph.until(lambda: "servo" not in graph.node.get_node_names())

    start_servo(graph, tool_frame="tool0")
    graph.until(lambda: graph.call(NamedGoal, "servo/load_goal", name="home").success)
    graph.until(lambda: enable() and graph.next(statuses).converged)
    assert graph.next(errors).data < 1.5


def test_the_examples_read_the_overlay_and_steer_the_arm(graph, errors, tmp_path):
    pytest.importorskip("cv_bridge")  # a sourced ROS 2 may lack it
    tracks = graph.hear(FeatureTracks, "tracker/tracks")
    graph.next(tracks, lambda message: len(message.id))
    # PyPI's port of cv_bridge takes cv2's type codes for those of OpenCV 4, which 5 has changed.
    as_in_4 = "import cv2, runpy, sys; cv2.CV_8UC3 = 16; runpy.run_path(sys.argv[1])"
    saver = graph.spawn(
        sys.executable, "-c", as_in_4, PROJECT / "examples/save_overlay.py", cwd=tmp_path
    )
    controller = graph.spawn(
        sys.executable,
        PROJECT / "examples/own_controller.py",
        "--ros-args",
        "-p",
        "use_sim_time:=true",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    graph.until(lambda: "holding" in controller.output)
    carry_away(graph, errors)
    carried_px = errors[-1].data
    graph.next(errors, lambda error: error.data < carried_px / 2)
    holds = controller.output.count("holding")
    graph.call(Trigger, "tracker/reset")
    graph.until(lambda: controller.output.count("holding") > holds)
    assert controller.interrupt() == 0

    assert saver.wait(20) == 0
    blue, green, _ = cv2.split(cv2.imread(str(tmp_path / "overlay.png")).astype(int))
    assert blue.shape == (260, 346)
    assert (green - blue > 100).sum() > 200  # the tracks' marks


def test_the_demo_brings_the_arm_back_and_writes_a_video_and_a_plot(graph, tmp_path):
    demo = graph.spawn(GOSTOP, "demo-servo", "--returns", 1, cwd=tmp_path)
    assert demo.wait(200) == 0
    assert float(re.search(r"back to (\S+) px", demo.output)[1]) < 1
    assert cv2.VideoCapture(str(tmp_path / "servo.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) > 7 * 25
    assert cv2.imread(str(tmp_path / "servo.png")).std() > 10


def test_the_arm_follows_an_object_that_is_given_as_a_box_through_a_passing_hand(graph, tmp_path):
    objects = graph.hear(TrackedObjects, "tracker/objects")
    demo = graph.spawn(GOSTOP, "demo-servo", "--moving-box", "--returns", 1, cwd=tmp_path)
    graph.until(lambda: demo.poll() is not None)
    assert demo.returncode == 0
    median_px, last_px = re.search(r"error of (\S+) px, and (\S+) px", demo.output).groups()
    assert float(median_px) < 3
    assert float(last_px) < 8
    assert not re.search("stopped: the (camera|error|arm|goal)", demo.output)
    assert any(m.objects[0].state == TrackedObject.TRACKING for m in objects[-40:])
