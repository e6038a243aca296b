"""The servo node's goals: teaching, saving and loading them, and giving their points tracks."""

import contextlib
import posixpath
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import rclpy.task
from gostop.srv import AddFeatures, NamedGoal, RemoveFeatures, Teach
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.records import Array
from gostop_ros.nodes.common import messages
from gostop_ros.servoing.goal import NO_TRACK
from gostop_ros.servoing.goal_file import goal_path, read_goal, write_goal
from gostop_ros.servoing.goal_matching import Search, warm_up
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.streams.calibration.intrinsics import Calibration

_FINDING_US = 3_000_000
_POLL_US = 50_000


def answering(serve: Callable[[Any, Any], str]) -> Callable[[Any, Any], Any]:
    """A service's callback. The message is what `serve` returns, or the refusal that it raises."""

    def answer(request: Any, response: Any) -> Any:
        try:
            response.message, response.success = serve(request, response), True
        except (GostopError, OSError) as refusal:
            response.message = one_line(refusal)
        return response

    return answer


class GoalServices:
    """Searches run in a thread of their own, and the tracker's answers are never waited for."""

    def __init__(self, node: Any, servo: Servo, now: Callable[[], Now]) -> None:
        self._servo, self._now, settings = servo, now, servo.settings
        self._calibration: Calibration | None = None
        warm_up()
        self._worker = ThreadPoolExecutor(1)
        self._searching: tuple[Search, Future[tuple[Array, Array]]] | None = None
        self._added: set[int] = set()  # the tracks that it asked for
        self._added_epoch, self._refusal = 0, ""
        self._loads: list[tuple[int, Any]] = []  # when each began, and the future of its answer
        self._polled_at_us = 0

        info_topic = posixpath.join(posixpath.dirname(settings.image_topic), "camera_info")
        node.create_subscription(
            Image, settings.image_topic, self._on_image, qos_profile_sensor_data
        )
        node.create_subscription(CameraInfo, info_topic, self._on_info, qos_profile_sensor_data)
        self._add = node.create_client(AddFeatures, f"{settings.tracker_node}/add_features")
        self._remove = node.create_client(
            RemoveFeatures, f"{settings.tracker_node}/remove_features"
        )
        node.create_service(Teach, "~/teach", answering(self._teach))
        node.create_service(NamedGoal, "~/save_goal", answering(self._save))
        # In a group of its own, so that other callbacks run while it waits.
        node.create_service(
            NamedGoal, "~/load_goal", self._load, callback_group=ReentrantCallbackGroup()
        )

    def tend(self) -> None:
        """Call this every few milliseconds."""
        if self._searching and self._searching[1].done():
            self._ask_for_tracks(self._searching[0], *self._searching[1].result())
            self._searching = None
        if not self._searching and (search := self._servo.search()):
            self._searching = search, self._worker.submit(search.run)
        if self._loads and (now := self._now()).steady_us - self._polled_at_us >= _POLL_US:
            self._polled_at_us = now.steady_us
            self._answer_load(now)

    def close(self) -> None:
        """Give the tracker its room back."""
        self._release(kept=set())
        self._worker.shutdown()

    def _on_image(self, message: Any) -> None:
        with contextlib.suppress(GostopError):  # the tracker reports bad frames
            self._servo.frame = messages.read_frame(message)

    def _on_info(self, message: Any) -> None:
        calibration = None
        with contextlib.suppress(GostopError):
            calibration = messages.read_camera_info(message)
        if self._calibration and calibration != self._calibration:
            self._servo.void_goal("the calibration changed")
        self._calibration = calibration

    def _teach(self, request: Any, response: Any) -> str:
        goal = self._servo.teach(self._now(), request.id)
        self._release(kept=set(goal.ids.tolist()))
        response.id, (response.x, response.y) = goal.ids.tolist(), goal.xy.T.tolist()
        caveat = (
            "" if goal.image is not None else ", but no frame: it cannot be saved or found again"
        )
        return f"the goal has {len(goal.xy)} features{caveat}"

    def _save(self, request: Any, response: Any) -> str:
        self._servo.check_disabled()
        path = goal_path(self._servo.settings.goal_folder, request.name)
        write_goal(path, self._servo.present_goal())
        return f"saved to {path}"

    async def _load(self, request: Any, response: Any) -> Any:
        if answering(self._start_loading)(request, response).success:
            self._loads.append((self._now().steady_us, answer := rclpy.task.Future()))
            response.success, response.message = await answer
        return response

    def _start_loading(self, request: Any, response: Any) -> str:
        self._servo.check_disabled()
        if self._loads:
            raise GostopError("another goal is being loaded")
        xy, image = read_goal(goal_path(self._servo.settings.goal_folder, request.name))
        if not self._calibration:
            raise GostopError("the camera is uncalibrated, or no camera_info has come")
        self._servo.load(self._now(), xy, image, self._calibration)
        self._release(kept=set())
        self._refusal = ""
        return ""

    def _answer_load(self, now: Now) -> None:
        ((since_us, answer),) = self._loads
        try:
            found, wanted = self._servo.appraise(now).tracking, len(self._servo.present_goal().xy)
            answer.set_result((True, f"found {found} of the goal's {wanted} features"))
        except GostopError as reason:
            if now.steady_us - since_us < _FINDING_US:
                return
            answer.set_result((False, f"loaded, and still looking: {reason}{self._refusal}"))
        self._loads.clear()

    def _ask_for_tracks(self, search: Search, places: Array, xy: Array) -> None:
        goal = search.goal
        if not (len(places) and goal is self._servo.goal and self._add.service_is_ready()):
            return

        def bind(call: Any) -> None:
            response, ids = call.result(), np.array(call.result().id, np.int64)
            self._refusal = next(
                (f". The tracker says: {why}" for why in response.reason if why), ""
            )
            if response.epoch == goal.epoch and len(ids) == len(places):
                if response.epoch != self._added_epoch:
                    self._added, self._added_epoch = set(), response.epoch
                started = ids != NO_TRACK
                goal.bind(places[started], ids[started], self._now().ros_us)
                self._added.update(ids[started].tolist())
                self._release(kept=set(self._servo.goal.ids.tolist() if self._servo.goal else ()))

        (x, y), stamp = xy.T.tolist(), messages.header(search.frame.t_us, "").stamp
        self._add.call_async(AddFeatures.Request(stamp=stamp, x=x, y=y)).add_done_callback(bind)

    def _release(self, kept: set[int]) -> None:
        """Chosen tracks are never displaced, so those of old goals would fill the tracker."""
        if unused := sorted(self._added - kept):
            self._remove.call_async(RemoveFeatures.Request(epoch=self._added_epoch, id=unused))
        self._added &= kept
