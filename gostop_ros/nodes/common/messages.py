"""Between ROS messages and our arrays. No Python runs for each event, pixel or track."""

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
from gostop_ros.tracking.tracks import figures, positions

__all__ = ["read_camera_info", "read_pixels", "stamp_us"]  # shared with the bag reader

_ENCODINGS = {1: "mono8", 3: "bgr8", 4: "bgra8"}  # by number of channels


def _sequence(code: str, values: Array) -> "array.array[Any]":
    """Anything but an `array.array` makes the message's setter look at every element."""
    return array.array(code, values.astype(code, copy=False).tobytes())


def header(t_us: int, frame_id: str) -> Any:
    """A std_msgs/Header."""
    seconds, microseconds = divmod(t_us, 1_000_000)
    return Header(stamp=Time(sec=seconds, nanosec=1000 * microseconds), frame_id=frame_id)


def packet_message(packet: Packet, size: tuple[int, int], frame_id: str) -> Any:
    """An EventPacket whose stamp and time base are both the packet's start."""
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
    """The sensor's size, and the packet, of an encoding that carries no state between packets."""
    decoded = EventDecoder().decode(serialize_message(message))
    return decoded.size, decoded.packet


def image_message(image: Array, t_us: int, frame_id: str) -> Any:
    """An Image from a grey or BGR array."""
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
    """An Image as a grey frame."""
    t_us = stamp_us(message.header.stamp)
    return Frame(Frame(read_pixels(message), t_us).grey(), t_us)


def imu_message(t_us: int, accel_m_s2: Array, gyro_rad_s: Array, frame_id: str) -> Any:
    """An Imu with no orientation."""
    message = Imu(header=header(t_us, frame_id))
    message.orientation_covariance[0] = -1
    accel, gyro = message.linear_acceleration, message.angular_velocity
    accel.x, accel.y, accel.z = accel_m_s2.tolist()
    gyro.x, gyro.y, gyro.z = gyro_rad_s.tolist()
    return message


def camera_info_message(
    calibration: Calibration | None, size: tuple[int, int], t_us: int, frame_id: str
) -> Any:
    """A CameraInfo; its matrices are zero if there is no calibration."""
    message = CameraInfo(header=header(t_us, frame_id), width=size[0], height=size[1])
    if calibration:
        message.distortion_model = calibration.model
        for name in "kdrp":
            setattr(message, name, list(getattr(calibration, name)))
    return message


def tracks_message(
    tracks: Array,
    epoch: int,
    t_us: int,
    frame_id: str,
    calibration: Calibration | None,
    offset_us: int = 0,
) -> Any:
    """A FeatureTracks from `TRACK`s. The offset is from their clock to the stamp's."""
    normalised = calibration.normalised(positions(tracks)) if calibration else np.empty((0, 2))
    floats = figures(tracks, t_us) | {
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
