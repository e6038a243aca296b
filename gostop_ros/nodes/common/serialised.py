"""Write the frequent messages straight in CDR, their form on the wire.

A publisher takes those bytes. Building a message object and having rclpy convert it takes several
times as long, and for a point cloud it takes Python for each point.
"""

import struct
from collections.abc import Mapping

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.codecs import libcaer_cmp
from gostop_ros.streams.packets import Packet
from gostop_ros.tracking.tracks import message_fields, positions

_LITTLE_ENDIAN_CDR = b"\0\1\0\0"
_TRACKS_FLOATS = (  # in the order of FeatureTracks.msg
    "x",
    "y",
    "vx_px_s",
    "vy_px_s",
    "x_normalized",
    "y_normalized",
    "uncertainty_px",
    "age_s",
    "since_measurement_s",
    "window_s",
)


class _Writer:
    """Writes a message's std_msgs/Header, and then its other fields in turn."""

    def __init__(self, t_us: int, frame_id: str) -> None:
        seconds, microseconds = divmod(t_us, 1_000_000)
        self._data = bytearray(struct.pack("<iI", seconds, 1000 * microseconds))
        self.string(frame_id)

    def numbers(self, layout: str, *values: int, alignment: int = 4) -> None:
        self._data += bytes(-len(self._data) % alignment) + struct.pack(layout, *values)

    def sequence(self, length: int, data: bytes) -> None:
        """Write a sequence whose elements need an alignment of 4 bytes at most."""
        self.numbers("<I", length)
        self._data += data

    def string(self, text: str) -> None:
        data = text.encode() + b"\0"
        self.sequence(len(data), data)

    def array(self, values: Array, dtype: str) -> None:
        self.sequence(len(values), values.astype(dtype).tobytes())

    def finish(self) -> bytes:
        return _LITTLE_ENDIAN_CDR + self._data


def event_packet(packet: Packet, size: tuple[int, int], frame_id: str) -> bytes:
    """Return an EventPacket whose stamp and time base are both the packet's start."""
    width, height = size
    events = libcaer_cmp.encode(packet.batch, packet.start_us)
    writer = _Writer(packet.start_us, frame_id)
    writer.numbers("<II", height, width)
    writer.numbers("<QQ", packet.seq, 1000 * packet.start_us, alignment=8)
    writer.string(libcaer_cmp.ENCODING)
    writer.numbers("?", False, alignment=1)  # is_bigendian
    writer.sequence(len(events), events)
    return writer.finish()


def feature_tracks(
    tracks: Array,
    epoch: int,
    t_us: int,
    frame_id: str,
    calibration: Calibration | None,
    offset_us: int = 0,
) -> bytes:
    """Return a FeatureTracks of `TRACK`s at the engine time `t_us`, stamped `offset_us` later."""
    normalised = calibration.normalised(positions(tracks)) if calibration else np.empty((0, 2))
    floats = message_fields(tracks, t_us)
    floats["x_normalized"], floats["y_normalized"] = normalised.T
    writer = _Writer(t_us + offset_us, frame_id)
    writer.numbers("<Q", epoch, alignment=8)
    writer.array(tracks["id"], "<u4")
    writer.array(tracks["state"], "u1")
    writer.array(tracks["loss"], "u1")
    for name in _TRACKS_FLOATS:
        writer.array(floats[name], "<f4")
    writer.array(tracks["chosen"], "?")
    return writer.finish()


def point_cloud(points: Array, channels: Mapping[str, Array], t_us: int, frame_id: str) -> bytes:
    """Return a sensor_msgs/PointCloud of (n, 3) points, with channels of n values each."""
    writer = _Writer(t_us, frame_id)
    writer.array(points, "<f4")
    writer.numbers("<I", len(channels))
    for name, values in channels.items():
        writer.string(name)
        writer.array(values, "<f4")
    return writer.finish()
