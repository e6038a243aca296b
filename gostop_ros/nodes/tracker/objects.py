"""The tracker node's objects: their services, their topics and their frames in TF."""

import itertools
import logging
import posixpath
import time
from typing import Any

from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, TransformStamped, Vector3
from gostop.msg import TrackedObject, TrackedObjects
from gostop.srv import AddObject, RemoveObject
from tf2_msgs.msg import TFMessage

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.services import service_callback
from gostop_ros.nodes.tracker.feed import Feed
from gostop_ros.objects.report import ObjectReport
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.tracking.tracks import State

logger = logging.getLogger(__name__)

_SECOND_CLICK_US = 10_000_000  # a first click is forgotten after this long


class ObjectInterface:
    """Serves `~/add_object` and `~/remove_object`, and publishes the supervisor's objects."""

    def __init__(self, node: Any, supervisor: LiveSupervisor, feed: Feed) -> None:
        self._node = node
        self._supervisor = supervisor
        self._objects = supervisor.objects
        self._feed = feed
        self._publisher = node.create_publisher(TrackedObjects, "~/objects", 10)
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", 100)
        self._pose_publishers: dict[str, Any] = {}
        # An object named `tool0` must not take the place of a robot's frame.
        self._frame_prefix = posixpath.join(node.get_namespace(), "objects").lstrip("/")
        node.create_service(AddObject, "~/add_object", service_callback(self._add))
        node.create_service(RemoveObject, "~/remove_object", service_callback(self._remove))
        self._ids: dict[str, int] = {}
        self._new_ids = itertools.count(time.time_ns())  # new even across restarts of the node
        self._had_objects = False
        self._first_click_xy = (0.0, 0.0)
        self._first_click_until_us = 0

    def click(self, x: float, y: float, t_us: int | None) -> None:
        """Take a click in the frame of a time. Two clicks are the opposite corners of a new box."""
        if steady_us() >= self._first_click_until_us:
            self._first_click_xy = (x, y)
            self._first_click_until_us = steady_us() + _SECOND_CLICK_US
            logger.info("now click the object's opposite corner")
            return
        self._first_click_until_us = 0
        first_x, first_y = self._first_click_xy
        box = (min(x, first_x), min(y, first_y), abs(x - first_x), abs(y - first_y))
        names = (f"object{index}" for index in itertools.count())
        name = next(name for name in names if name not in self._objects.names)
        self._objects.add(self._supervisor.running_engine(), name, box, None, t_us)
        logger.info(f"added {name}")

    def publish(self, epoch: int, stamp_us: int) -> None:
        """Publish the latest reports, while there are any. One empty message follows the last."""
        reports = self._objects.reports
        if not (reports or self._had_objects):
            return
        self._had_objects = bool(reports)
        header = messages.header(stamp_us, self._feed.frame_id)
        if self._publisher.get_subscription_count():
            objects = [self._object_message(report) for report in reports]
            self._publisher.publish(TrackedObjects(header=header, epoch=epoch, objects=objects))
        for report in reports:
            if report.pose is not None:
                self._publish_pose(report, header)

    def _add(self, request: Any, response: Any) -> str:
        stamp_us = messages.stamp_us(request.stamp)
        t_us = stamp_us - self._feed.image_offset_us if stamp_us else None
        size_m = list(request.size_m) or None
        engine = self._supervisor.running_engine()
        self._objects.add(engine, request.name, request.corners, size_m, t_us)
        self._ids.pop(request.name, None)
        if size_m and not self._feed.calibration:
            return f"added {request.name}, which has no pose until the camera is calibrated"
        return f"added {request.name}"

    def _remove(self, request: Any, response: Any) -> str:
        if not self._objects.remove(request.name):
            names = ", ".join(self._objects.names) or "none"
            raise GostopError(f"there is no object {request.name[:64]!r}; the objects are: {names}")
        self._ids.pop(request.name, None)
        if request.name in self._pose_publishers:
            self._node.destroy_publisher(self._pose_publishers.pop(request.name))
        return f"removed {request.name}"

    def _object_message(self, report: ObjectReport) -> Any:
        if report.name not in self._ids:
            self._ids[report.name] = next(self._new_ids)
        return _object_message(report, self._ids[report.name], self._objects.calibration)

    def _publish_pose(self, report: ObjectReport, header: Any) -> None:
        if report.name not in self._pose_publishers:
            topic = f"~/objects/{report.name}/pose"
            self._pose_publishers[report.name] = self._node.create_publisher(PoseStamped, topic, 10)
        publisher = self._pose_publishers[report.name]
        is_heard = publisher.get_subscription_count() or self._tf_publisher.get_subscription_count()
        if report.state != State.TRACKING or not is_heard:
            return
        pose = _pose_message(report)
        publisher.publish(PoseStamped(header=header, pose=pose))
        link = TransformStamped(header=header, child_frame_id=f"{self._frame_prefix}/{report.name}")
        position = pose.position
        link.transform.translation = Vector3(x=position.x, y=position.y, z=position.z)
        link.transform.rotation = pose.orientation
        self._tf_publisher.publish(TFMessage(transforms=[link]))


def _pose_message(report: ObjectReport) -> Any:
    quaternion = report.quaternion
    assert report.pose is not None
    assert quaternion is not None
    x, y, z = report.pose[:3, 3].tolist()
    qx, qy, qz, qw = quaternion.tolist()
    return Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))


def _object_message(report: ObjectReport, object_id: int, calibration: Calibration | None) -> Any:
    message = TrackedObject(
        name=report.name,
        id=object_id,
        state=int(report.state),
        uncertainty_px=float(report.sigma_px),
        track_id=messages.sequence("I", report.track_ids),
    )
    pairs = {("x", "y"): report.corners, ("vx_px_s", "vy_px_s"): report.corner_velocities_px_s}
    if calibration:
        pairs["x_normalized", "y_normalized"] = calibration.normalised(report.corners)
    for names, values in pairs.items():
        for name, column in zip(names, values.T, strict=True):
            setattr(message, name, messages.sequence("f", column))
    if report.twist is not None and report.covariance is not None:
        message.has_pose = True
        message.pose.pose = _pose_message(report)
        message.pose.covariance = report.covariance.ravel()
        message.twist = messages.twist_message(report.twist)
    return message
