"""A camera's streams in a bag. Topics are found by their types."""

import itertools
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.serde import SerdeError

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import IMU_SAMPLE, EventBatch, Frame, ImuBatch
from gostop_ros.settings import InputSettings
from gostop_ros.streams.bags import types
from gostop_ros.streams.bags.records import Topic
from gostop_ros.streams.bags.storage import Storage
from gostop_ros.streams.calibration.intrinsics import Calibration, from_camera_info
from gostop_ros.streams.codecs.event_messages import (
    EventDecoder,
    EventMessage,
    is_timeless,
    stamp_us,
)
from gostop_ros.streams.codecs.event_types import EVENT_TYPES
from gostop_ros.streams.images import image_pixels
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.recording import Recording, choose

_SURVEYED = (*EVENT_TYPES, types.IMAGE, types.COMPRESSED_IMAGE, types.CAMERA_INFO, types.IMU)
_PICTURES_OF_EVENTS = re.compile("overlay|render|preview|visuali[sz]|accumul|depth|time_surface")
_IMU_BATCH = 10


def _deserialised(topic: Topic, data: bytes | memoryview) -> Any:
    store = types.typestore(topic.ros1)
    try:
        return (store.deserialize_ros1 if topic.ros1 else store.deserialize_cdr)(data, topic.type)
    except (SerdeError, AssertionError, ValueError, IndexError):
        raise GostopError(f"a message on {topic.name} is not a {topic.type}") from None


def _describe(topic: Topic, data: bytes | memoryview) -> Any:
    """What a topic's first good message says of it."""
    if topic.type in EVENT_TYPES:
        return EventDecoder(topic.type, topic.ros1).decode(data)
    message = _deserialised(topic, data)
    if topic.type == types.CAMERA_INFO:
        return from_camera_info(message)
    return True if topic.type == types.IMU else image_pixels(message).shape[1::-1]


def _namespace(topic: Topic) -> str:
    return posixpath.dirname(topic.name.removesuffix("/compressed")).strip("/")


class BagRecording(Recording):
    """Each stream is read in a pass of its own, so their order in the file does not matter."""

    def __init__(self, path: Path, files: list[Path], settings: InputSettings) -> None:
        self._storage = Storage(files)
        self._found: dict[Topic, Any] = {}
        faults = self._survey()
        cameras = {t.name: t for t in (*self._found, *faults) if t.type in EVENT_TYPES}
        if not settings.events_topic:  # a topic of triggers has the same type
            cameras = {name: t for name, t in cameras.items() if t in self._found} or cameras
        if not cameras:
            cut = "; it is cut short" * self.damage.cut_short
            raise GostopError(f"{path} has no messages of {', '.join(EVENT_TYPES)}{cut}")
        self._events_topic = topic = choose(path, cameras, settings.events_topic, "events_topic")
        if topic not in self._found:
            raise GostopError(f"{path}: no message on {topic.name} can be read: {faults[topic]}")
        first: EventMessage = self._found[topic]
        self._other_cameras = {_namespace(t) for t in cameras.values()} - {_namespace(topic)}
        self._image_topic = self._choose_images(path, first.size, faults, settings.image_topic)
        self._imu_topic = next(iter(self._near(types.IMU)), None)
        name = _namespace(topic) or first.frame_id or "camera"
        super().__init__(path, name, first.size, self._image_topic is not None)
        self.calibration = self._own_calibration()

    def _survey(self) -> dict[Topic, GostopError]:
        """Describe each topic. Return why the first message was refused, where it was."""
        faults: dict[Topic, GostopError] = {}
        self.damage = ReadReport()
        for topic, data in self._storage.messages(
            lambda topic: topic.type in _SURVEYED and not self._found.get(topic), self.damage
        ):
            try:
                self._found[topic] = _describe(topic, data)
            except GostopError as fault:
                faults.setdefault(topic, fault)
        return faults

    def _near(self, *kinds: str) -> list[Topic]:
        """Topics beside the events' own; failing those, any that are not another camera's."""
        topics = [topic for topic in self._found if topic.type in kinds]
        beside = [topic for topic in topics if _namespace(topic) == _namespace(self._events_topic)]
        return beside or ([] if self._other_cameras else topics)

    def _choose_images(
        self, path: Path, size: tuple[int, int], faults: dict[Topic, GostopError], wanted: str
    ) -> Topic | None:
        kinds = (types.IMAGE, types.COMPRESSED_IMAGE)
        every = {t.name: t for t in (*self._found, *faults) if t.type in kinds}
        if wanted:
            return choose(path, every, wanted, "image_topic")
        beside = [t for t in every.values() if _namespace(t) == _namespace(self._events_topic)]
        likely = [t for t in self._near(*kinds) if self._found[t] == size] or beside
        likely = [topic for topic in likely if not _PICTURES_OF_EVENTS.search(topic.name)]
        likely = [topic for topic in likely if topic.type == types.IMAGE] or likely
        likely = [topic for topic in likely if topic.name.endswith("image_raw")] or likely
        return choose(path, {t.name: t for t in likely}, "", "image_topic") if likely else None

    def _own_calibration(self) -> Calibration | None:
        anchors = {_namespace(topic) for topic in (self._events_topic, self._image_topic) if topic}
        for topic, found in self._found.items():
            if isinstance(found, Calibration) and _namespace(topic) in anchors:
                return found if found.size == self.size else None
        return None

    def _events(self, damage: ReadReport) -> Iterator[EventBatch]:
        topic, last_seq, refused, gap = self._events_topic, None, 0, False
        decoder = EventDecoder(topic.type, topic.ros1)
        for _, data in self._storage.messages(topic.__eq__, damage):
            try:
                message = decoder.decode(data)
                if message.size != self.size:
                    raise GostopError("the sensor's size changes to {} x {}".format(*message.size))
            except GostopError as fault:
                damage.skip_packet(fault)
                refused, gap = refused + 1, True
                continue
            seq, batch = message.packet.seq, message.packet.batch
            if last_seq is not None and seq - last_seq not in (0, 1):
                damage.lost_packets += max(seq - last_seq - 1 - refused, 0)
                gap = True
            last_seq, refused = seq, 0
            if not is_timeless(batch):
                yield EventBatch(batch.events, batch.t_us, gap)
                gap = False

    def _frames(self, damage: ReadReport) -> Iterator[Frame]:
        assert self._image_topic
        beside = posixpath.join(posixpath.dirname(self._image_topic.name), types.EXPOSURE_TOPIC)
        topics, exposures_us = (self._image_topic, Topic(beside, types.EXPOSURE)), {}
        for topic, data in self._storage.messages(topics.__contains__, ReadReport()):
            try:
                message = _deserialised(topic, data)
                t_us = stamp_us(message.header.stamp)
                if topic.type == types.EXPOSURE:
                    exposures_us = {t_us: max(2 * (t_us - stamp_us(message.time_ref)), 0)}
                else:
                    yield Frame(image_pixels(message), t_us, exposures_us.get(t_us, 0))
            except GostopError as fault:
                damage.skip_frame(fault)

    def _imu(self) -> Iterator[ImuBatch]:
        rows = self._imu_rows(self._imu_topic) if self._imu_topic else iter(())
        while batch := sorted(itertools.islice(rows, _IMU_BATCH)):
            yield ImuBatch(np.array(batch, IMU_SAMPLE), batch[-1][0])

    def _imu_rows(self, topic: Topic) -> Iterator[tuple[Any, ...]]:
        for _, data in self._storage.messages(topic.__eq__, ReadReport()):
            try:
                message = _deserialised(topic, data)
            except GostopError:
                continue  # tracking does not use it
            vectors = (message.linear_acceleration, message.angular_velocity)
            yield stamp_us(message.header.stamp), *((v.x, v.y, v.z) for v in vectors)
