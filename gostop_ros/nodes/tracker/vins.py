"""Publish the tracks at each frame's stamp, as VINS-Mono and VINS-Fusion read their features."""

import logging
from typing import Any

import numpy as np
from sensor_msgs.msg import PointCloud

from gostop_ros.core.records import Array
from gostop_ros.live.frame_tracks import FrameSampler, FrameTracks
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.nodes.common import serialised
from gostop_ros.nodes.tracker.feed import Feed

logger = logging.getLogger(__name__)

# Both read their channels by position, and in different orders. VINS-Fusion goes on to read a
# true position from three more channels, whether they are there or not.
_CHANNELS = {
    "~/vins_mono": ("id", "u", "v", "velocity_x", "velocity_y"),
    "~/vins_fusion": ("id", "camera_id", "u", "v", "velocity_x", "velocity_y", "gx", "gy", "gz"),
}
_EXACT_IDS = 1 << 24  # in a float32
_STEP_S = 0.001  # to take a velocity through the lens model


class VinsPublisher:
    """Publishes `~/vins_mono` and `~/vins_fusion`. With no subscriber, it does no work."""

    def __init__(self, node: Any, supervisor: LiveSupervisor, feed: Feed) -> None:
        self._supervisor = supervisor
        self._feed = feed
        self._publishers = {name: node.create_publisher(PointCloud, name, 10) for name in _CHANNELS}
        self._sampler: FrameSampler | None = None
        self._has_warned = False
        # VINS knows of no epochs, so each one's ids follow on from those of the last.
        self._epoch = 0
        self._first_id = 0
        self._next_id = 0

    def note_tracks(self, epoch: int, tracks: Array) -> None:
        """Take the `TRACK`s that were just reported, and publish any frame's that are now due."""
        engine = self._supervisor.engine
        subscribed = [n for n, each in self._publishers.items() if each.get_subscription_count()]
        if not (engine and subscribed):
            self._sampler = None
            return
        if epoch != self._epoch:
            self._epoch = epoch
            self._first_id = self._next_id
            self._sampler = None
        self._sampler = self._sampler or FrameSampler(engine)
        for sample in self._sampler.sample(tracks, self._supervisor.recent_frame_times_us()):
            self._publish(sample, subscribed)

    def _publish(self, sample: FrameTracks, topics: list[str]) -> None:
        feed = self._feed
        if not feed.calibration:
            if not self._has_warned:
                logger.warning("VINS gets no features until the camera is calibrated")
            self._has_warned = True
            return
        ids = self._first_id + sample.ids
        self._next_id = int(np.max(ids + 1, initial=self._next_id))
        normalised = feed.calibration.normalised(sample.xy)
        moved = feed.calibration.normalised(sample.xy + _STEP_S * sample.velocity_px_s)
        values = {"id": ids % _EXACT_IDS}
        values["u"], values["v"] = sample.xy.T
        values["velocity_x"], values["velocity_y"] = (moved - normalised).T / _STEP_S

        points = np.column_stack([normalised, np.ones(len(ids))])
        stamp_us = sample.t_us + feed.image_offset_us
        for topic in topics:
            channels = {name: values.get(name, np.zeros(len(ids))) for name in _CHANNELS[topic]}
            cloud = serialised.point_cloud(points, channels, stamp_us, feed.frame_id)
            self._publishers[topic].publish(cloud)
