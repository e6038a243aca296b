"""The servo node's goals: teaching, saving and loading them, and requesting tracks for them."""

import contextlib
import functools
import posixpath
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import rclpy.task
from gostop.srv import AddFeatures, NamedGoal, RemoveFeatures, Teach
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.services import service_callback
from gostop_ros.servoing.goal import NO_TRACK, Goal
from gostop_ros.servoing.goal_file import goal_path, read_goal, write_goal
from gostop_ros.servoing.goal_matching import GoalSearch, warm_up
from gostop_ros.servoing.object_goal import ObjectGoal
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.streams.calibration.intrinsics import Calibration

_LOAD_TIMEOUT_US = 3_000_000
_LOAD_CHECK_INTERVAL_US = 50_000


class _RunningSearch(NamedTuple):
    search: GoalSearch
    result: Future[tuple[Array, Array]]


class _PendingLoad(NamedTuple):
    start_steady_us: int
    result: Any  # an rclpy future of the response's `success` and `message`


class GoalServices:
    """Serves `~/teach`, `~/save_goal` and `~/load_goal`, and finds the goal's untracked points.

    It never blocks the node: searches run in a thread of their own, and calls to the tracker are
    asynchronous.
    """

    def __init__(self, node: Any, servo: Servo, now: Callable[[], Now]) -> None:
        self._servo = servo
        self._now = now
        self._calibration: Calibration | None = None
        warm_up()
        self._search_thread = ThreadPoolExecutor(1)
        self._running_search: _RunningSearch | None = None
        self._requested_ids: set[int] = set()  # the tracks that this node has added
        self._requested_epoch = 0
        self._tracker_refusal = ""  # why the tracker last declined to add a track
        self._pending_load: _PendingLoad | None = None
        self._last_load_check_us = 0

        image_topic = servo.settings.image_topic
        info_topic = posixpath.join(posixpath.dirname(image_topic), "camera_info")
        node.create_subscription(Image, image_topic, self._on_image, qos_profile_sensor_data)
        node.create_subscription(CameraInfo, info_topic, self._on_info, qos_profile_sensor_data)
        tracker = servo.settings.tracker_node
        self._add_client = node.create_client(AddFeatures, f"{tracker}/add_features")
        self._remove_client = node.create_client(RemoveFeatures, f"{tracker}/remove_features")
        node.create_service(Teach, "~/teach", service_callback(self._teach))
        node.create_service(NamedGoal, "~/save_goal", service_callback(self._save))
        # In a group of its own, so that other callbacks run while it waits.
        node.create_service(
            NamedGoal, "~/load_goal", self._load, callback_group=ReentrantCallbackGroup()
        )

    def poll(self) -> None:
        """Collect and start searches, and answer a pending load. Call it every few milliseconds."""
        running = self._running_search
        if running and running.result.done():
            indices, xy = running.result.result()
            self._request_tracks(running.search, indices, xy)
            self._running_search = None
        if not self._running_search:
            search = self._servo.next_search()
            if search:
                result = self._search_thread.submit(search.run)
                self._running_search = _RunningSearch(search, result)
        if self._pending_load:
            self._check_load(self._pending_load)

    def close(self) -> None:
        """Remove the tracks that this node added, and end the search thread."""
        self._remove_requested_tracks(keep=set())
        self._search_thread.shutdown()

    def _on_image(self, message: Any) -> None:
        with contextlib.suppress(GostopError):  # the tracker reports bad frames
            self._servo.frame = messages.read_frame(message)

    def _on_info(self, message: Any) -> None:
        try:
            calibration = messages.read_camera_info(message)
        except GostopError:
            calibration = None
        if self._calibration and calibration != self._calibration:
            self._servo.discard_goal("the calibration changed")
        self._calibration = calibration

    def _teach(self, request: Any, response: Any) -> str:
        if request.id and request.object:
            raise GostopError("give ids or an object, and not both")
        name = "" if request.id else request.object or self._servo.only_object()
        if name:
            return self._teach_object(name, response)
        goal = self._servo.teach(self._now(), request.id)
        self._remove_requested_tracks(keep=set(goal.ids.tolist()))
        response.id = goal.ids.tolist()
        response.x, response.y = goal.xy.T.tolist()
        message = f"the goal has {len(goal.xy)} features"
        if goal.image is None:
            message += ", but no frame: it cannot be saved or found again"
        return message

    def _teach_object(self, name: str, response: Any) -> str:
        goal = self._servo.teach_object(self._now(), name)
        self._remove_requested_tracks(keep=set())
        response.x, response.y = goal.xy.T.tolist()
        depth = f"{goal.depth_m:.3f} m away" if goal.depth_m else "taken to be depth_m away"
        message = f"the goal is the object {goal.name}, {depth}"
        if not goal.may_tilt:
            message += ". It is too small to show a tilt, so the camera will not tilt"
        return message

    def _save(self, request: Any, response: Any) -> str:
        self._servo.check_disabled()
        if isinstance(self._servo.goal, ObjectGoal):
            raise GostopError("the goal of an object cannot be saved: teach one of tracks")
        path = goal_path(self._servo.settings.goal_folder, request.name)
        write_goal(path, self._servo.require_goal())
        return f"saved to {path}"

    async def _load(self, request: Any, response: Any) -> Any:
        """Load a goal, and respond once `_check_load` has a result."""
        response = service_callback(self._start_load)(request, response)
        if response.success:
            result = rclpy.task.Future()
            self._pending_load = _PendingLoad(self._now().steady_us, result)
            response.success, response.message = await result
        return response

    def _start_load(self, request: Any, response: Any) -> str:
        self._servo.check_disabled()
        if self._pending_load:
            raise GostopError("another goal is being loaded")
        xy, image = read_goal(goal_path(self._servo.settings.goal_folder, request.name))
        if not self._calibration:
            raise GostopError("the camera is uncalibrated, or no camera_info has come")
        self._servo.load(self._now(), xy, image, self._calibration)
        self._remove_requested_tracks(keep=set())
        self._tracker_refusal = ""
        return ""

    def _check_load(self, load: _PendingLoad) -> None:
        """Give a load its result, if the servo is now ready or the time is up."""
        now = self._now()
        if now.steady_us - self._last_load_check_us < _LOAD_CHECK_INTERVAL_US:
            return
        self._last_load_check_us = now.steady_us
        try:
            found = self._servo.check_ready(now).tracking
            total = len(self._servo.require_goal().xy)
            load.result.set_result((True, f"found {found} of the goal's {total} features"))
        except GostopError as reason:
            if now.steady_us - load.start_steady_us < _LOAD_TIMEOUT_US:
                return
            message = f"loaded, and still looking: {reason}"
            if self._tracker_refusal:
                message += f". The tracker says: {self._tracker_refusal}"
            load.result.set_result((False, message))
        self._pending_load = None

    def _request_tracks(self, search: GoalSearch, indices: Array, xy: Array) -> None:
        """Ask the tracker to follow the points that a search found, unless the goal has changed."""
        is_current = search.goal is self._servo.goal
        if not (len(indices) and is_current and self._add_client.service_is_ready()):
            return
        x, y = xy.T.tolist()
        stamp = messages.header(search.frame.t_us, "").stamp
        call = self._add_client.call_async(AddFeatures.Request(stamp=stamp, x=x, y=y))
        call.add_done_callback(functools.partial(self._on_tracks_added, search.goal, indices))

    def _on_tracks_added(self, goal: Goal, indices: Array, call: Any) -> None:
        """Assign the tracker's new tracks to the points of the goal that they were added for."""
        response = call.result()
        ids = np.array(response.id, np.int64)
        refusals = [reason for reason in response.reason if reason]
        self._tracker_refusal = refusals[0] if refusals else ""
        if response.epoch != goal.epoch or len(ids) != len(indices):
            return
        if response.epoch != self._requested_epoch:
            self._requested_ids = set()
            self._requested_epoch = response.epoch
        started = ids != NO_TRACK
        goal.assign_tracks(indices[started], ids[started], self._now().ros_us)
        self._requested_ids.update(ids[started].tolist())

        current_goal = self._servo.goal  # it may have changed during the call
        in_use = set(current_goal.ids.tolist()) if current_goal else set()
        self._remove_requested_tracks(keep=in_use)

    def _remove_requested_tracks(self, keep: set[int]) -> None:
        """Remove the tracks that this node added, except `keep`.

        The tracker never displaces a chosen track, so those of old goals would fill it.
        """
        unused = sorted(self._requested_ids - keep)
        if unused:
            request = RemoveFeatures.Request(epoch=self._requested_epoch, id=unused)
            self._remove_client.call_async(request)
        self._requested_ids &= keep
