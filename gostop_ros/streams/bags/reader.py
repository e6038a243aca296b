"""Read a camera's streams from a ROS 1 or ROS 2 bag. Topics are found by their types."""

import itertools
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.serde import SerdeError

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import IMU_SAMPLE, MAX_SIDE_PX, Array, EventBatch, Frame, ImuBatch
from gostop_ros.settings import InputSettings, parse_size
from gostop_ros.streams.bags import types
from gostop_ros.streams.bags.records import Topic
from gostop_ros.streams.bags.storage import Storage
from gostop_ros.streams.calibration.intrinsics import Calibration, from_camera_info
from gostop_ros.streams.codecs.event_messages import (
    EventDecoder,
    EventMessage,
    has_no_time,
    stamp_us,
    states_size,
)
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES, EVENT_TYPES
from gostop_ros.streams.images import RENDERED_IMAGE_NAME, image_pixels
from gostop_ros.streams.monitor import RECORDING, Arrival, Continuity, StreamState, classify
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.recording import Recording, choose
from gostop_ros.streams.sensor_size import infer_size

_IMAGE_TYPES = (types.IMAGE, types.COMPRESSED_IMAGE)
_CAMERA_TYPES = (*EVENT_TYPES, *_IMAGE_TYPES, types.CAMERA_INFO, types.IMU)
_LARGEST_SIZE = (MAX_SIDE_PX, MAX_SIDE_PX)  # decodes the events of a sensor of any size
_IMU_BATCH_SAMPLES = 10


class BagRecording(Recording):
    """A bag. Each stream is read in its own pass, so their order in the file does not matter."""

    def __init__(self, path: Path, files: list[Path], settings: InputSettings) -> None:
        self._storage = Storage(files)
        self._descriptions: dict[Topic, Any] = {}  # see `_describe`
        self._first_errors: dict[Topic, GostopError] = {}
        self._sizeless_topics: set[Topic] = set()  # of events, whose messages say 0 x 0
        scan_report = self._scan_topics()

        cameras = self._topics_by_name(*EVENT_TYPES)
        if not cameras:
            problem = f"{path} has no messages of {', '.join(EVENT_TYPES)}, or with their fields"
            raise GostopError("; ".join([problem, *scan_report.warnings()]))
        if not settings.events_topic:  # a topic of triggers has the same type, but does not decode
            readable = {name: each for name, each in cameras.items() if each in self._descriptions}
            cameras = readable or cameras
        topic = choose(path, cameras, settings.events_topic, "events_topic")
        if topic not in self._descriptions:
            error = self._first_errors[topic]
            raise GostopError(f"{path}: no message on {topic.name} can be read: {error}")
        first: EventMessage = self._descriptions[topic]

        self._events_topic = topic
        self._has_other_cameras = len({_namespace(each) for each in cameras.values()}) > 1
        size = self._sensor_size(path, settings) or first.size
        self._image_topic = self._choose_image_topic(path, size, settings.image_topic)
        self._imu_topic = next(iter(self._topics_of_camera(types.IMU)), None)
        name = _namespace(topic) or first.frame_id or "camera"
        super().__init__(path, name, size, self._image_topic is not None)
        self.calibration = self._recorded_calibration()

    def _scan_topics(self) -> ReadReport:
        """Describe each camera topic by its first good message. Return the damage met."""

        def is_undescribed(topic: Topic) -> bool:
            return topic.type in _CAMERA_TYPES and not self._descriptions.get(topic)

        report = ReadReport()
        for topic, data in self._storage.messages(is_undescribed, report):
            try:
                self._descriptions[topic] = _describe(topic, data)
                if topic.type in EVENT_TYPES and not states_size(data, topic.ros1):
                    self._sizeless_topics.add(topic)
            except GostopError as error:
                self._first_errors.setdefault(topic, error)
        return report

    def _sensor_size(self, path: Path, settings: InputSettings) -> tuple[int, int] | None:
        """Return the size of a sensor whose messages state none, or None if they do."""
        if self._events_topic not in self._sizeless_topics:
            return None
        if settings.size:
            width, height = parse_size(settings.size)
            return width, height
        frame_sizes = (self._descriptions[topic] for topic in self._topics_of_camera(*_IMAGE_TYPES))
        return infer_size(path, self._coordinates(), next(frame_sizes, None))

    def _coordinates(self) -> Iterator[tuple[Array, Array]]:
        topic = self._events_topic
        decoder = EventDecoder(topic.type, topic.ros1, _LARGEST_SIZE)
        for _, data in self._storage.messages(topic.__eq__, ReadReport()):
            with suppress(GostopError):
                events = decoder.decode(data).packet.batch.events
                yield events["x"], events["y"]

    def _topics_by_name(self, *kinds: str) -> dict[str, Topic]:
        """Return all topics of some types, whether or not they can be read."""
        topics = (*self._descriptions, *self._first_errors)
        return {topic.name: topic for topic in topics if topic.type in kinds}

    def _is_beside_events(self, topic: Topic) -> bool:
        return _namespace(topic) == _namespace(self._events_topic)

    def _topics_of_camera(self, *kinds: str) -> list[Topic]:
        """Return readable topics in the events' namespace, or else any, if there is one camera."""
        topics = [topic for topic in self._descriptions if topic.type in kinds]
        beside = [topic for topic in topics if self._is_beside_events(topic)]
        return beside if beside or self._has_other_cameras else topics

    def _choose_image_topic(self, path: Path, size: tuple[int, int], wanted: str) -> Topic | None:
        """Return the topic that is wanted, or else the one most likely to hold the frames."""
        images = self._topics_by_name(*_IMAGE_TYPES)
        if wanted:
            return choose(path, images, wanted, "image_topic")
        likely = self._topics_of_camera(*_IMAGE_TYPES)
        likely = [topic for topic in likely if self._descriptions[topic] == size]
        if not likely:  # take unusable frames too, so that the user is told why they are skipped
            likely = [topic for topic in images.values() if self._is_beside_events(topic)]
        likely = [topic for topic in likely if not RENDERED_IMAGE_NAME.search(topic.name)]
        if not likely:
            return None
        # Prefer uncompressed images, and then the conventional name.
        likely = [topic for topic in likely if topic.type == types.IMAGE] or likely
        likely = [topic for topic in likely if topic.name.endswith("image_raw")] or likely
        return choose(path, {topic.name: topic for topic in likely}, "", "image_topic")

    def _recorded_calibration(self) -> Calibration | None:
        """Return the camera info from beside the events or the frames, if its size fits."""
        namespaces = {_namespace(each) for each in (self._events_topic, self._image_topic) if each}
        for topic, description in self._descriptions.items():
            if isinstance(description, Calibration) and _namespace(topic) in namespaces:
                return description if description.size == self.size else None
        return None

    def _events(self, report: ReadReport) -> Iterator[EventBatch]:
        topic = self._events_topic
        decoder = EventDecoder(topic.type, topic.ros1, self.size)
        state = StreamState()
        unreadable = 0  # messages since the last good one
        gap = False
        bad_packets = 0
        for _, data in self._storage.messages(topic.__eq__, report):
            # Arrays have no sequence numbers to tell whether damage to the file has cost any.
            gap |= topic.type in ARRAY_TYPES and report.bad_packets > bad_packets
            bad_packets = report.bad_packets
            try:
                message = decoder.decode(data)
                if message.size != self.size:
                    raise GostopError("the sensor's size changes to {} x {}".format(*message.size))
            except GostopError as error:
                report.skip_packet(error)
                unreadable += 1
                gap = True
                continue

            # The times are monitored later, as those of every format are.
            continuity, state, lost = classify(state, Arrival(message.packet.seq), RECORDING)
            if continuity is not Continuity.IN_ORDER:
                report.lost_packets += max(lost - unreadable, 0)  # those are counted already
                gap = True
            unreadable = 0

            batch = message.packet.batch
            if not has_no_time(batch):
                yield EventBatch(batch.events, batch.t_us, gap)
                gap = False

    def _frames(self, report: ReadReport) -> Iterator[Frame]:
        assert self._image_topic
        folder = posixpath.dirname(self._image_topic.name)
        exposure_topic = Topic(posixpath.join(folder, types.EXPOSURE_TOPIC), types.EXPOSURE)
        topics = (self._image_topic, exposure_topic)
        exposure_us_by_stamp: dict[int, int] = {}  # only the latest: it comes just before its image
        damage = ReadReport()  # the events' pass counts it, but may not meet all of it
        for topic, data in self._storage.messages(topics.__contains__, damage):
            try:
                message = _deserialize(topic, data)
                t_us = stamp_us(message.header.stamp)
                if topic.type == types.EXPOSURE:
                    half_exposure_us = max(t_us - stamp_us(message.time_ref), 0)
                    exposure_us_by_stamp = {t_us: 2 * half_exposure_us}
                else:
                    yield Frame(image_pixels(message), t_us, exposure_us_by_stamp.get(t_us, 0))
            except GostopError as error:
                report.skip_frame(error)
        report.note_cause(damage.first_fault)

    def _imu(self) -> Iterator[ImuBatch]:
        if not self._imu_topic:
            return
        rows = self._imu_rows(self._imu_topic)
        while batch := sorted(itertools.islice(rows, _IMU_BATCH_SAMPLES)):
            yield ImuBatch(np.array(batch, IMU_SAMPLE), batch[-1][0])

    def _imu_rows(self, topic: Topic) -> Iterator[tuple[Any, ...]]:
        """Yield each sample as the fields of an `IMU_SAMPLE`."""
        for _, data in self._storage.messages(topic.__eq__, ReadReport()):
            try:
                message = _deserialize(topic, data)
            except GostopError:
                continue  # not worth a warning: tracking does not use the IMU
            accel = message.linear_acceleration
            gyro = message.angular_velocity
            t_us = stamp_us(message.header.stamp)
            yield t_us, (accel.x, accel.y, accel.z), (gyro.x, gyro.y, gyro.z)


def _deserialize(topic: Topic, data: bytes | memoryview) -> Any:
    store = types.typestore(topic.ros1)
    deserialize = store.deserialize_ros1 if topic.ros1 else store.deserialize_cdr
    try:
        return deserialize(data, topic.type)
    except (SerdeError, AssertionError, ValueError, IndexError):
        raise GostopError(f"a message on {topic.name} is not a {topic.type}") from None


def _describe(topic: Topic, data: bytes | memoryview) -> Any:
    """Return what one message tells of its topic.

    That is the `EventMessage` for events, the width and height for images, True for an IMU, and
    the `Calibration` for camera info, or None if the camera is uncalibrated.
    """
    if topic.type in EVENT_TYPES:
        return EventDecoder(topic.type, topic.ros1, _LARGEST_SIZE).decode(data)
    message = _deserialize(topic, data)
    if topic.type == types.CAMERA_INFO:
        return from_camera_info(message)
    if topic.type == types.IMU:
        return True
    height, width = image_pixels(message).shape[:2]
    return width, height


def _namespace(topic: Topic) -> str:
    return posixpath.dirname(topic.name.removesuffix("/compressed")).strip("/")
