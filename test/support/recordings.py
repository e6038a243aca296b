"""Write bags as other recorders do, and gather what a recording gives."""

import numpy as np
from rosbags import rosbag1, rosbag2

from gostop_ros.core.records import NO_EVENTS, EventBatch, Frame
from gostop_ros.streams.bags.types import typestore
from gostop_ros.streams.codecs.event_types import PACKET_TYPE
from support import wire

CONTAINERS = (
    "mcap",
    "mcap-storage",
    "mcap-file",
    "mcap-message",
    "sqlite3",
    "sqlite3-file",
    "sqlite3-message",
    "ros1",
    "ros1-bz2",
    "ros1-lz4",
)


def write_bag(path, container, messages):
    """`messages` are a topic, a type, a time in µs and the bytes. Return the file that has them."""
    storage, _, compression = container.upper().partition("-")
    if ros1 := storage == "ROS1":
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 50_000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        mode = rosbag2.CompressionMode[compression or "NONE"]
        writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, kind, t_us, data in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=typestore(ros1))
            writer.write(connections[topic], 1000 * t_us, data)
    return path if ros1 else next(file for file in path.iterdir() if file.suffix != ".yaml")


def packets(events, encoding="libcaer", topic="/cam/events", kind=PACKET_TYPE, **options):
    return [
        (topic, kind, int(part["t_us"][0]), wire.packet(part, encoding, seq, kind=kind, **options))
        for seq, part in enumerate(wire.in_periods(events, 1000))
    ]


def events_in(items):
    batches = [item.events for item in items if isinstance(item, EventBatch)]
    return np.concatenate([NO_EVENTS, *batches])


def frames_in(items):
    return [item for item in items if isinstance(item, Frame)]


def same(events, others):
    return events.tolist() == others.tolist()
