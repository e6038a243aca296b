"""Write ROS 2 bags in MCAP."""

import io
import zlib
from pathlib import Path
from typing import Any, cast

import numpy as np
from rosbags.interfaces import Connection
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.rosbag2.storage_mcap import McapWriter, write_channel, write_schema

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Frame, ImuBatch
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.bags import types
from gostop_ros.streams.codecs import libcaer_cmp
from gostop_ros.streams.codecs.event_messages import LAST_STAMP_US
from gostop_ros.streams.codecs.event_types import PACKET_TYPE
from gostop_ros.streams.packets import Packet
from gostop_ros.streams.recording import Recording

_METADATA_VERSION: Any = 8  # the newest that every supported ROS 2 reads, back to Humble
_UNKNOWN_COVARIANCE = np.zeros(9)
_NO_ESTIMATE_COVARIANCE = np.array([-1.0] + [0.0] * 8)  # how sensor_msgs/Imu marks an unused field
_CHUNK_BYTES = 1 << 17  # damage costs a whole chunk
_CHUNK_CRC_OFFSET = 33  # after the opcode, the record's length, two times and the records' length


class _CheckedMcapWriter(McapWriter):
    """rosbags' MCAP writer, with small chunks that have checksums."""

    def write(self, connection: Connection, timestamp: int, data: bytes | memoryview) -> None:
        # A killed recorder writes no summary, so chunks 1, 2, 4, 8 and so on repeat the topics.
        if len(self.chunks).bit_count() == 1 and not self.chunk.msgs:
            for schema in self.schemas:
                write_schema(self.chunk.bio, schema)
            for channel in self.channels:
                write_channel(self.chunk.bio, channel, self.schemas)
        super().write(connection, timestamp, data)
        if self.chunk.bio.tell() > _CHUNK_BYTES:
            self.close_chunk()

    def close_chunk(self) -> None:
        crc = zlib.crc32(self.chunk.bio.getvalue())
        start = self.bio.tell()
        super().close_chunk()
        self.bio.seek(start + _CHUNK_CRC_OFFSET)
        self.bio.write(crc.to_bytes(4, "little"))
        self.bio.seek(0, io.SEEK_END)


class _CheckedWriter(Writer):
    STORAGE_PLUGINS = {StoragePlugin.MCAP: _CheckedMcapWriter}  # noqa: RUF012


class BagWriter:
    """A context manager that writes serialised messages to a new bag folder."""

    def __init__(self, path: Path, compressed: bool) -> None:
        self._writer = _CheckedWriter(
            path, version=_METADATA_VERSION, storage_plugin=StoragePlugin.MCAP
        )
        if compressed:
            self._writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        self._connections: dict[tuple[str, str], Connection] = {}

    def __enter__(self) -> "BagWriter":
        self._writer.open()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._writer.__exit__(*exception)

    def write(self, topic: str, type_name: str, t_ns: int, data: bytes | memoryview) -> None:
        """Add a message. Its type must be registered in `types.typestore`."""
        key = (topic, type_name)
        if key not in self._connections:
            self._connections[key] = self._writer.add_connection(
                topic, type_name, typestore=types.typestore()
            )
        self._writer.write(self._connections[key], t_ns, data)

    def flush(self) -> None:
        """Pass all messages so far to the operating system, so that they survive a kill."""
        storage = cast(McapWriter, self._writer.storage)
        if storage.chunk.msgs:
            storage.close_chunk()
        storage.bio.flush()


class CameraBagWriter:
    """Writes a recording's streams as the driver would publish them, on the recording's clock."""

    def __init__(self, bag: BagWriter, recording: Recording) -> None:
        self._bag = bag
        self._width, self._height = recording.size
        self._calibration = recording.calibration
        self._last_info_s: int | None = None  # the whole second of the last camera_info

    def add(self, item: Frame | ImuBatch | Packet) -> None:
        """Write a frame, a batch of IMU samples or a packet of events."""
        if isinstance(item, Frame):
            self._add_frame(item)
        elif isinstance(item, ImuBatch):
            self._add_imu(item)
        else:
            self._add_packet(item)

    def _add_packet(self, packet: Packet) -> None:
        if packet.start_us // 1_000_000 != self._last_info_s:
            self._add_camera_info(packet.start_us)
        payload = libcaer_cmp.encode(packet.batch, packet.start_us)
        message = _message(
            PACKET_TYPE,
            header=_header(packet.start_us),
            height=self._height,
            width=self._width,
            seq=packet.seq,
            time_base=1000 * packet.start_us,
            encoding=libcaer_cmp.ENCODING,
            is_bigendian=False,
            events=np.frombuffer(payload, np.uint8),
        )
        self._write("events", message, packet.batch.t_us)

    def _add_frame(self, frame: Frame) -> None:
        header = _header(frame.t_us)
        if frame.exposure_us:
            start_us = max(frame.t_us - frame.exposure_us // 2, 0)
            exposure = _message(types.EXPOSURE, header=header, time_ref=_time(start_us), source="")
            self._write(types.EXPOSURE_TOPIC, exposure, frame.t_us)
        self._add_camera_info(frame.t_us)
        height, width, channels = np.atleast_3d(frame.image).shape
        image = _message(
            types.IMAGE,
            header=header,
            height=height,
            width=width,
            encoding="mono8" if channels == 1 else "bgr8",
            is_bigendian=0,
            step=width * channels,
            data=frame.image.ravel(),
        )
        self._write("image_raw", image, frame.t_us)

    def _add_camera_info(self, t_us: int) -> None:
        self._last_info_s = t_us // 1_000_000
        calibration = self._calibration
        if calibration is None:
            return
        whole_image = _message(
            "sensor_msgs/msg/RegionOfInterest",
            x_offset=0,
            y_offset=0,
            height=0,
            width=0,
            do_rectify=False,
        )
        message = _message(
            types.CAMERA_INFO,
            header=_header(t_us),
            height=self._height,
            width=self._width,
            distortion_model=calibration.model,
            d=np.array(calibration.d, float),
            k=np.array(calibration.k, float),
            r=np.array(calibration.r, float),
            p=np.array(calibration.p, float),
            binning_x=0,
            binning_y=0,
            roi=whole_image,
        )
        self._write("camera_info", message, t_us)

    def _add_imu(self, batch: ImuBatch) -> None:
        identity = _message("geometry_msgs/msg/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0)
        for t_us, accel_m_s2, gyro_rad_s in batch.samples.tolist():
            message = _message(
                types.IMU,
                header=_header(t_us, DriverSettings.imu_frame_id),
                orientation=identity,
                orientation_covariance=_NO_ESTIMATE_COVARIANCE,
                angular_velocity=_vector(*gyro_rad_s.tolist()),
                angular_velocity_covariance=_UNKNOWN_COVARIANCE,
                linear_acceleration=_vector(*accel_m_s2.tolist()),
                linear_acceleration_covariance=_UNKNOWN_COVARIANCE,
            )
            self._write("imu", message, t_us)

    def _write(self, name: str, message: Any, log_time_us: int) -> None:
        data = types.typestore().serialize_cdr(message, message.__msgtype__)
        self._bag.write(f"/davis/{name}", message.__msgtype__, 1000 * log_time_us, data)


def _message(type_name: str, **fields: Any) -> Any:
    return types.typestore().types[type_name](**fields)


def _vector(x: float, y: float, z: float) -> Any:
    return _message("geometry_msgs/msg/Vector3", x=x, y=y, z=z)


def _header(t_us: int, frame_id: str = DriverSettings.frame_id) -> Any:
    return _message("std_msgs/msg/Header", stamp=_time(t_us), frame_id=frame_id)


def _time(t_us: int) -> Any:
    if not 0 <= t_us < LAST_STAMP_US:
        raise GostopError(f"a bag cannot hold the time {t_us / 1e6:.6f} s")
    seconds, microseconds = divmod(t_us, 1_000_000)
    return _message("builtin_interfaces/msg/Time", sec=seconds, nanosec=1000 * microseconds)
