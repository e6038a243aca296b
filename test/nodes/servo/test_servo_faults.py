"""A replayed camera at real speed, the real tracker and the real servo, and then a fault."""

import dataclasses
import signal
import threading
import time

import pytest
from geometry_msgs.msg import TwistStamped
from gostop.msg import FeatureTracks
from gostop.srv import RemoveFeatures, Teach
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from std_srvs.srv import SetBool, Trigger

from gostop_ros.nodes.common.subscriptions import subscribe, take_waiting
from gostop_ros.simulation.recordings import record_scene
from gostop_ros.simulation.scenes import Scene
from gostop_ros.simulation.tabletop import CALIBRATION
from gostop_ros.streams.calibration.intrinsics import write_calibration

pytestmark = pytest.mark.slow

LIGHT_LOAD = {"tracker": "align", "max_tracks": 12, "publish_rate_hz": 100}
SIZE = (128, 96)
LENS = dataclasses.replace(
    CALIBRATION, size=SIZE, k=(100.0, 0.0, 64.0, 0.0, 100.0, 48.0, 0.0, 0.0, 1.0)
)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Few events, so that a busy machine still tracks them in real time."""
    path = tmp_path_factory.mktemp("small") / "handheld.aedat4"
    record_scene(Scene("handheld", 1, 2.0, SIZE), path)
    return path


class Pipeline:
    """A driver, a tracker and a servo, and the twists that come out."""

    def __init__(self, graph, recording, folder, **servo_parameters):
        self.graph = graph
        self.twists = []
        self.last = None
        write_calibration(folder / "lens.yaml", "sim", LENS)
        self._twists = subscribe(graph.node, TwistStamped, "arm/twist", None, 4000, reliable=True)
        self.driver = graph.start(
            "driver",
            source=str(recording),
            loop=True,
            packet_ms=5,
            calibration=str(folder / "lens.yaml"),
        )
        self.tracker = graph.start("tracker", **LIGHT_LOAD)
        # The recording does not obey, which the servo would otherwise stop for.
        disobeyed = {"gain_per_s": 0.1, "max_unconfirmed_m": 100}
        # A busy machine's tracker sheds all but four tracks.
        parameters = disobeyed | {"min_features": 3, "axes": "x,y,z,rz"} | servo_parameters
        self.servo = graph.start("servo", twist_topic="arm/twist", **parameters)
        graph.until(self._twists.get_publisher_count)

    def received(self):
        """Return each twist's DDS arrival time, which no busy test delays, and if it is nonzero."""
        for message, info in take_waiting(self._twists):
            self.last = message
            self.twists.append(
                (info["received_timestamp"], self.last.twist != TwistStamped().twist)
            )
        return self.twists

    def enable(self):
        return self.graph.call(SetBool, "servo/enable", data=True)

    def start_moving(self):
        """Teach and enable early in a loop of the recording, so that its seam is a second away."""

        def moving():
            self.graph.call(SetBool, "servo/enable", data=False)
            tracks = []
            listener = self.graph.node.create_subscription(
                FeatureTracks, "tracker/tracks", tracks.append, 1
            )
            self.graph.next(tracks, lambda message: 0.1 < max(message.age_s, default=0) < 0.6)
            self.graph.node.destroy_subscription(listener)
            self.taught = self.graph.call(Teach, "servo/teach")
            if not (self.taught.success and self.enable().success):
                print(f"not yet: {self.taught.message}")
                return False
            time.sleep(0.15)
            return self.received() and self.twists[-1][1]

        self.graph.until(moving)

    def check_stops(self, fault, name):
        """Cause a fault, time the zero, and return the reason. If busy, that may be staleness."""
        self.start_moving()
        self.received().clear()
        fault_ns = time.time_ns()
        fault()
        self.graph.until(lambda: not all(moves for _, moves in self.received()))
        first = [moves for _, moves in self.twists].index(False)
        print(f"{name}: zero after {(self.twists[first][0] - fault_ns) / 1e6:.0f} ms")
        # By its log, because a servo that is shutting down sends its last status only once.
        self.graph.until(lambda: "stopped: " in self.servo.output.rpartition("[servo]")[2])
        # On a busy machine the first zero may be a pause's, after which it moves until the fault.
        time.sleep(0.1)
        self.graph.until(lambda: not self.received()[-1][1])
        self.twists.clear()
        time.sleep(0.1)
        self.check_still()
        return self.servo.output.rpartition("stopped: ")[2]

    def check_still(self):
        assert not any(moves for _, moves in self.received())


@pytest.fixture
def pipeline(graph, recording, tmp_path):
    return Pipeline(graph, recording, tmp_path)


def test_it_stops_when_every_feature_is_lost_on_a_reset_and_when_the_driver_is_killed(
    graph, pipeline
):
    assert "disabled" in graph.status("servo: control").message
    assert not pipeline.received()

    remove = graph.node.create_client(RemoveFeatures, "tracker/remove_features")
    reset = graph.node.create_client(Trigger, "tracker/reset")
    graph.until(lambda: remove.service_is_ready() and reset.service_is_ready())

    def lose_all():
        remove.call_async(RemoveFeatures.Request(id=pipeline.taught.id))

    graph.until(lambda: "too few features" in pipeline.check_stops(lose_all, "every feature lost"))
    status = graph.status("servo: control", lambda status: "too few" in status.message)
    assert status.level == status.ERROR
    assert pipeline.last.header.frame_id == "davis_optical_frame"

    pipeline.check_stops(lambda: reset.call_async(Trigger.Request()), "reset")
    graph.until(lambda: "new epoch" in pipeline.enable().message)

    pipeline.check_stops(lambda: pipeline.driver.signal_program(signal.SIGKILL), "driver killed")
    assert not pipeline.enable().success
    pipeline.check_still()


def test_it_stops_when_the_tracker_is_killed_stays_so_after_a_restart_and_ends_on_zero(
    graph, pipeline
):
    def restart():
        pipeline.tracker.signal_program(signal.SIGKILL)
        graph.start("tracker", **LIGHT_LOAD)

    pipeline.check_stops(restart, "tracker killed")
    graph.until(lambda: "new epoch" in pipeline.enable().message)
    pipeline.check_still()

    pipeline.check_stops(lambda: pipeline.servo.signal_program(signal.SIGTERM), "shut down")
    assert pipeline.servo.wait(20) == 0


def test_it_stops_when_the_clock_freezes_whether_or_not_tracks_keep_coming(
    graph, recording, tmp_path
):
    tool = {"tool_frame": "tool0", "camera_in_tool": "0 0.05 0.1 0 0 0 1"}
    pipeline = Pipeline(graph, recording, tmp_path, use_sim_time=True, timeout_ms=500, **tool)
    clock = graph.node.create_publisher(Clock, "/clock", 1)
    frozen = []
    done = threading.Event()

    def tick():
        while not done.wait(0.008):  # ahead by half of the timeout, so that a late tick is no fault
            clock.publish(
                Clock(clock=Time(nanoseconds=min([time.time_ns(), *frozen]) + 250_000_000).to_msg())
            )

    def freeze_all():
        frozen.append(time.time_ns())
        pipeline.tracker.signal_program(signal.SIGSTOP)

    ticker = threading.Thread(target=tick)
    ticker.start()
    try:
        pipeline.check_stops(lambda: frozen.append(time.time_ns()), "clock")
        assert pipeline.last.header.frame_id == "tool0"
        graph.until(lambda: "clock is frozen" in pipeline.enable().message)
        frozen.clear()
        pipeline.check_stops(freeze_all, "clock and tracker")
    finally:
        pipeline.tracker.signal_program(signal.SIGCONT)
        done.set()
        ticker.join()
