"""Write ROS 2 bags, in MCAP."""

from pathlib import Path
from typing import Any, cast

import numpy as np
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.rosbag2.storage_mcap import McapWriter

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Frame, ImuBatch
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.bags import types
from gostop_ros.streams.codecs import libcaer_cmp
from gostop_ros.streams.codecs.event_messages import LAST_STAMP_US
from gostop_ros.streams.codecs.event_types import PACKET_TYPE
from gostop_ros.streams.packets import Packet
from gostop_ros.streams.recording import Recording

_HUMBLE_VERSION = 8  # the newest metadata that every supported ROS 2 reads


class BagWriter:
    """A new bag folder, of serialised messages."""

    def __init__(self, path: Path, compressed: bool) -> None:
        self._writer = Writer(path, version=_HUMBLE_VERSION, storage_plugin=StoragePlugin.MCAP)  # type: ignore[arg-type]
        if compressed:
            self._writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        self._connections: dict[tuple[str, str], Any] = {}

    def __enter__(self) -> "BagWriter":
        self._writer.open()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._writer.__exit__(*failure)

    def write(self, topic: str, kind: str, t_ns: int, data: bytes | memoryview) -> None:
        """Add a message of a type that `types.typestore` knows."""
        if not (connection := self._connections.get((topic, kind))):
            connection = self._writer.add_connection(topic, kind, typestore=types.typestore())
            self._connections[topic, kind] = connection
        self._writer.write(connection, t_ns, data)

    def flush(self) -> None:
        """Hand all messages so far to the system, so that they outlive this process."""
        storage = cast(McapWriter, self._writer.storage)
        if storage.chunk.msgs:
            storage.close_chunk()
        storage.bio.flush()


def _message(kind: str, *fields: Any) -> Any:
    return types.typestore().types[kind](*fields)


def _time(t_us: int) -> Any:
    if not 0 <= t_us < LAST_STAMP_US:
        raise GostopError(f"a bag cannot hold the time {t_us / 1e6:.6f} s")
    return _message("builtin_interfaces/msg/Time", t_us // 1_000_000, t_us % 1_000_000 * 1000)


class CameraBagWriter:
    """Writes a recording's streams as the driver would publish them, on the recording's clock."""

    def __init__(self, bag: BagWriter, recording: Recording) -> None:
        self._bag, self._size, self._calibration = bag, recording.size, recording.calibration
        self._info_second: int | None = None

    def add(self, item: Frame | ImuBatch | Packet) -> None:
        """Write one item."""
        if isinstance(item, Frame):
            self._add_frame(item)
        elif isinstance(item, ImuBatch):
            self._add_imu(item)
        else:
            start_us = item.start_us
            if start_us // 1_000_000 != self._info_second:
                self._add_camera_info(start_us)
            payload = np.frombuffer(libcaer_cmp.encode(item.batch, start_us), np.uint8)
            fields = (item.seq, 1000 * start_us, libcaer_cmp.ENCODING, False, payload)
            self._write(
                "events", PACKET_TYPE, start_us, *self._size[::-1], *fields, at_us=item.batch.t_us
            )

    def _add_frame(self, frame: Frame) -> None:
        if frame.exposure_us:
            start = _time(max(frame.t_us - frame.exposure_us // 2, 0))
            self._write(types.EXPOSURE_TOPIC, types.EXPOSURE, frame.t_us, start, "")
        self._add_camera_info(frame.t_us)
        height, width, channels = np.atleast_3d(frame.image).shape
        layout = ("mono8" if channels == 1 else "bgr8", 0, width * channels)
        pixels = frame.image.ravel()
        self._write("image_raw", types.IMAGE, frame.t_us, height, width, *layout, pixels)

    def _add_camera_info(self, t_us: int) -> None:
        self._info_second = t_us // 1_000_000
        if calibration := self._calibration:
            matrices = (np.array(getattr(calibration, name), float) for name in "dkrp")
            whole = _message("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
            fields = (*self._size[::-1], calibration.model, *matrices, 0, 0, whole)
            self._write("camera_info", types.CAMERA_INFO, t_us, *fields)

    def _add_imu(self, batch: ImuBatch) -> None:
        unknown, absent = np.zeros(9), np.array([-1.0, *[0] * 8])
        orientation = _message("geometry_msgs/msg/Quaternion", 0.0, 0.0, 0.0, 1.0)
        for t_us, *vectors in batch.samples.tolist():
            accel, gyro = (_message("geometry_msgs/msg/Vector3", *v.tolist()) for v in vectors)
            fields = (orientation, absent, gyro, unknown, accel, unknown)
            self._write("imu", types.IMU, t_us, *fields)

    def _write(self, name: str, kind: str, t_us: int, *fields: object, at_us: int = 0) -> None:
        frame_id = DriverSettings.imu_frame_id if kind == types.IMU else DriverSettings.frame_id
        message = _message(kind, _message("std_msgs/msg/Header", _time(t_us), frame_id), *fields)
        data = types.typestore().serialize_cdr(message, kind)
        self._bag.write(f"/davis/{name}", kind, 1000 * max(t_us, at_us), data)
