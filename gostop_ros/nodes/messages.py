"""Between ROS messages and our arrays. No Python runs for each event, pixel or track."""

import array
from typing import Any

import cv2
import numpy as np
from builtin_interfaces.msg import Time
from event_camera_msgs.msg import EventPacket
from gostop.msg import FeatureTracks
from sensor_msgs.msg import CameraInfo, Image, Imu
from std_msgs.msg import Header

from gostop_ros.errors import GostopError
from gostop_ros.streams import libcaer_cmp
from gostop_ros.streams.calibration import Calibration
from gostop_ros.streams.clock import Packet
from gostop_ros.streams.data import Array, Frame, check_sensor_size
from gostop_ros.tracking.tracks import figures, positions

_ENCODINGS = {1: "mono8", 3: "bgr8", 4: "bgra8"}  # by number of channels
_READABLE = {  # the number of channels, and the conversion to grey
    "mono8": (1, None),
    "8UC1": (1, None),
    "bgr8": (3, cv2.COLOR_BGR2GRAY),
    "rgb8": (3, cv2.COLOR_RGB2GRAY),
    "bgra8": (4, cv2.COLOR_BGRA2GRAY),
    "rgba8": (4, cv2.COLOR_RGBA2GRAY),
}
_LAST_STAMP_US = (1 << 31) * 1_000_000 - libcaer_cmp.LONGEST_SPAN_US


def _sequence(code: str, values: Array) -> "array.array[Any]":
    """Anything but an `array.array` makes the message's setter look at every element."""
    return array.array(code, values.astype(code, copy=False).tobytes())


def stamp_us(stamp: Any) -> int:
    """A ROS time in microseconds."""
    return int(stamp.sec * 1_000_000 + stamp.nanosec // 1000)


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
    """The sensor's size, and the packet."""
    if message.encoding != libcaer_cmp.ENCODING:
        raise GostopError(
            f"events are encoded as {message.encoding[:40]!r}, not {libcaer_cmp.ENCODING}"
        )
    size, start_us = (message.width, message.height), message.time_base // 1000
    check_sensor_size(*size)
    if start_us >= _LAST_STAMP_US:
        raise GostopError(f"a packet's time base, {message.time_base} ns, is past any ROS time")
    return size, Packet(message.seq, start_us, libcaer_cmp.decode(message.events, start_us, size))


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


def read_pixels(message: Any) -> Array:
    """An Image's pixels, as rows, columns and channels."""
    if message.encoding not in _READABLE:
        raise GostopError(
            f"frames are encoded as {message.encoding[:40]!r}, not {', '.join(_READABLE)}"
        )
    row_bytes = message.width * _READABLE[message.encoding][0]
    if not (
        0 < row_bytes <= message.step and 0 < len(message.data) == message.height * message.step
    ):
        raise GostopError("a frame's size does not match its data")
    rows = np.frombuffer(message.data, np.uint8).reshape(message.height, message.step)
    return rows[:, :row_bytes].reshape(message.height, message.width, -1)


def read_frame(message: Any) -> Frame:
    """An Image as a grey frame."""
    pixels, conversion = read_pixels(message), _READABLE[message.encoding][1]
    grey = pixels[:, :, 0].copy() if conversion is None else cv2.cvtColor(pixels, conversion)
    return Frame(grey, stamp_us(message.header.stamp))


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


def read_camera_info(message: Any) -> Calibration | None:
    """A CameraInfo's calibration, if it has one."""
    if message.k[0] == 0:
        return None
    matrices = (tuple(map(float, getattr(message, name))) for name in "kdrp")
    return Calibration((message.width, message.height), message.distortion_model, *matrices)


def tracks_message(
    tracks: Array, epoch: int, t_us: int, frame_id: str, calibration: Calibration | None
) -> Any:
    """A FeatureTracks from `TRACK`s."""
    normalised = calibration.normalised(positions(tracks)) if calibration else np.empty((0, 2))
    floats = figures(tracks, t_us) | {
        "x_normalized": normalised[:, 0],
        "y_normalized": normalised[:, 1],
    }
    return FeatureTracks(
        header=header(t_us, frame_id),
        epoch=epoch,
        id=_sequence("I", tracks["id"]),
        state=_sequence("B", tracks["state"]),
        loss_reason=_sequence("B", tracks["loss"]),
        chosen=tracks["chosen"].tolist(),
        **{name: _sequence("f", values) for name, values in floats.items()},
    )
