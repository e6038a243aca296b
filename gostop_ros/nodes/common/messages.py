"""Convert between ROS messages and arrays, with no Python loop over events or pixels."""

import array
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Twist, Vector3
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, Image, Imu
from std_msgs.msg import Header

from gostop_ros.core.records import Array, Frame
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.calibration.intrinsics import from_camera_info as read_camera_info
from gostop_ros.streams.codecs.event_messages import EventDecoder, stamp_us
from gostop_ros.streams.images import image_pixels as read_pixels
from gostop_ros.streams.packets import Packet

__all__ = ["read_camera_info", "read_pixels", "stamp_us"]  # shared with the bag reader

_ENCODINGS = {1: "mono8", 3: "bgr8", 4: "bgra8"}  # by number of channels


def sequence(code: str, values: Array) -> "array.array[Any]":
    """Convert to `array.array`, the one type whose elements a message's setter does not check."""
    return array.array(code, values.astype(code, copy=False).tobytes())


def header(t_us: int, frame_id: str) -> Any:
    """Return a std_msgs/Header."""
    seconds, microseconds = divmod(t_us, 1_000_000)
    return Header(stamp=Time(sec=seconds, nanosec=1000 * microseconds), frame_id=frame_id)


def twist_message(twist: Array) -> Any:
    """Return a geometry_msgs/Twist."""
    linear, angular = (Vector3(x=x, y=y, z=z) for x, y, z in twist.reshape(2, 3).tolist())
    return Twist(linear=linear, angular=angular)


def read_packet(message: Any) -> tuple[tuple[int, int], Packet]:
    """Return an EventPacket's sensor size and contents. Its encoding must be stateless."""
    decoded = EventDecoder().decode(serialize_message(message))
    return decoded.size, decoded.packet


def image_message(image: Array, t_us: int, frame_id: str) -> Any:
    """Return an Image, made from a grey or BGR array."""
    height, width, channels = np.atleast_3d(image).shape
    return Image(
        header=header(t_us, frame_id),
        height=height,
        width=width,
        encoding=_ENCODINGS[channels],
        step=width * channels,
        data=sequence("B", image),
    )


def read_frame(message: Any) -> Frame:
    """Return an Image as a grey frame."""
    t_us = stamp_us(message.header.stamp)
    return Frame(Frame(read_pixels(message), t_us).grey(), t_us)


def imu_message(t_us: int, accel_m_s2: Array, gyro_rad_s: Array, frame_id: str) -> Any:
    """Return an Imu message with no orientation."""
    message = Imu(header=header(t_us, frame_id))
    message.orientation_covariance[0] = -1  # the convention for "not measured"
    accel = message.linear_acceleration
    gyro = message.angular_velocity
    accel.x, accel.y, accel.z = accel_m_s2.tolist()
    gyro.x, gyro.y, gyro.z = gyro_rad_s.tolist()
    return message


def camera_info_message(
    calibration: Calibration | None, size: tuple[int, int], t_us: int, frame_id: str
) -> Any:
    """Return a CameraInfo. Its matrices are zero if there is no calibration."""
    message = CameraInfo(header=header(t_us, frame_id), width=size[0], height=size[1])
    if calibration:
        message.distortion_model = calibration.model
        message.k = list(calibration.k)
        message.d = list(calibration.d)
        message.r = list(calibration.r)
        message.p = list(calibration.p)
    return message
