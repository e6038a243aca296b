"""Convert between ROS messages and arrays, with no Python loop over events, pixels or tracks."""

import array
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from event_camera_msgs.msg import EventPacket
from gostop.msg import FeatureTracks
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, Image, Imu
from std_msgs.msg import Header

from gostop_ros.core.records import Array, Frame
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.calibration.intrinsics import from_camera_info as read_camera_info
from gostop_ros.streams.codecs import libcaer_cmp
from gostop_ros.streams.codecs.event_messages import EventDecoder, stamp_us
from gostop_ros.streams.images import image_pixels as read_pixels
from gostop_ros.streams.packets import Packet
from gostop_ros.tracking.tracks import message_fields, positions

__all__ = ["read_camera_info", "read_pixels", "stamp_us"]  # shared with the bag reader

_ENCODINGS = {1: "mono8", 3: "bgr8", 4: "bgra8"}  # by number of channels


def _sequence(code: str, values: Array) -> "array.array[Any]":
    """Convert to `array.array`, the one type whose elements a message's setter does not check."""
    return array.array(code, values.astype(code, copy=False).tobytes())


def header(t_us: int, frame_id: str) -> Any:
    """Return a std_msgs/Header."""
    seconds, microseconds = divmod(t_us, 1_000_000)
    return Header(stamp=Time(sec=seconds, nanosec=1000 * microseconds), frame_id=frame_id)


def packet_message(packet: Packet, size: tuple[int, int], frame_id: str) -> Any:
    """Return an EventPacket whose stamp and time base are both the packet's start."""
    return EventPacket(
        header=header(packet.start_us, frame_id),
        width=size[0],
        height=size[1],
        seq=packet.seq,
        time_base=1000 * packet.start_us,
        encoding=libcaer_cmp.ENCODING,
        events=array.array("B", libcaer_cmp.encode(packet.batch, packet.start_us)),
    )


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
        data=_sequence("B", image),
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


def tracks_message(
    tracks: Array,
    epoch: int,
    t_us: int,
    frame_id: str,
    calibration: Calibration | None,
    offset_us: int = 0,
) -> Any:
    """Return a FeatureTracks of `TRACK`s at the engine time `t_us`, stamped `offset_us` later."""
    normalised = calibration.normalised(positions(tracks)) if calibration else np.empty((0, 2))
    floats = message_fields(tracks, t_us) | {
        "x_normalized": normalised[:, 0],
        "y_normalized": normalised[:, 1],
    }
    return FeatureTracks(
        header=header(t_us + offset_us, frame_id),
        epoch=epoch,
        id=_sequence("I", tracks["id"]),
        state=_sequence("B", tracks["state"]),
        loss_reason=_sequence("B", tracks["loss"]),
        chosen=tracks["chosen"].tolist(),
        **{name: _sequence("f", values) for name, values in floats.items()},
    )
