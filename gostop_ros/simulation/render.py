"""Render a scene: the stream that a camera would give, and the exact tracks of its corners."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import (
    IMU_SAMPLE,
    ROW,
    Array,
    EventBatch,
    Frame,
    ImuBatch,
    StreamItem,
    joined,
)
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.scenes import Scene
from gostop_ros.simulation.sensor import Sensor
from gostop_ros.tracking.seeding.corners import Detector

_FOCAL_LENGTH_PX = 300.0
_STEPS_PER_BATCH = 20
_STEPS_PER_IMU_SAMPLE = 2
_BORDER_PX = 8  # a true track ends this close to the image's edge
_OUTLINE_PROBES_PX = ((6, 0), (-6, 0), (0, 6), (0, -6))


def _imu_batch(scene: Scene, steps: Array) -> ImuBatch:
    """Return the IMU samples of a level camera whose rotation explains the background's motion."""
    poses = scene.background_poses
    vx_px_s, vy_px_s, roll_rad_s, _ = (poses[steps] - poses[steps - 1]).T * 1e6 / STEP_US
    samples = np.zeros(len(steps), IMU_SAMPLE)
    samples["t_us"] = steps * STEP_US
    samples["accel_m_s2"] = (0, -9.81, 0)
    samples["gyro_rad_s"] = np.column_stack(
        [vy_px_s / _FOCAL_LENGTH_PX, -vx_px_s / _FOCAL_LENGTH_PX, -roll_rad_s]
    )
    return ImuBatch(samples, int(samples["t_us"][-1]))


def render(scene: Scene) -> Iterator[StreamItem]:
    """Yield events, frames and IMU samples from time 0. A frame comes when its exposure ends."""
    sensor = Sensor(scene.config.sensor, scene.light(0), np.random.default_rng(scene.seed))
    events_by_step = []
    for step in range(1, scene.steps):
        t_us = step * STEP_US
        light = scene.light(step)
        events_by_step.append(sensor.events(light, t_us))
        frame = sensor.expose(light, t_us)
        if frame:
            yield frame
        if len(events_by_step) == _STEPS_PER_BATCH or step == scene.steps - 1:
            yield EventBatch(joined(events_by_step), t_us)
            # Counted backwards, so that the last sample is at the end of the batch.
            imu_steps = np.arange(step, step - len(events_by_step), -_STEPS_PER_IMU_SAMPLE)
            yield _imu_batch(scene, imu_steps[::-1])
            events_by_step = []


def render_all(scene: Scene) -> tuple[Array, list[Frame]]:
    """Return all the events and all the frames of a scene that is short enough to hold."""
    items = list(render(scene))
    events = joined(item.events for item in items if isinstance(item, EventBatch))
    frames = [item for item in items if isinstance(item, Frame)]
    return events, frames


@dataclass(frozen=True)
class Truth:
    """N exact tracks, at S steps of `STEP_US`.

    Attributes:
        start_us: The time of the first step.
        xy: (N, S, 2) positions.
        angle_and_log_scale: (N, S, 2) each patch's rotation and scaling since the first step.
        visible: (N, S) whether the point is inside the image, with no layer over it.
        in_view: (N, S) true until the track first reaches the image's border.
    """

    start_us: int
    xy: Array
    angle_and_log_scale: Array
    visible: Array
    in_view: Array

    def rows(self, interval_us: int = 10_000) -> Array:
        """Return the tracks as `ROW`s of a track file, in time order."""
        sampled = np.arange(self.xy.shape[1]) % (interval_us // STEP_US) == 0
        steps, ids = np.nonzero((self.in_view & sampled).T)
        rows = np.empty(len(ids), ROW)
        rows["id"] = ids
        rows["t_us"] = self.start_us + steps * STEP_US
        rows["x"], rows["y"] = self.xy[ids, steps].T
        return rows


def true_tracks(scene: Scene, frame: Frame, count: int, corners: Array | None = None) -> Truth:
    """Return the exact tracks, from a frame's time on, of the corners that stay longest in view.

    Args:
        scene: The scene.
        frame: One of its frames.
        count: The most tracks to return.
        corners: (N, 2) candidates in that frame. By default they are detected.
    """
    start_step = frame.t_us // STEP_US
    if corners is None:
        corners = Detector(scene.size).corners(frame.grey(), np.empty((0, 2)), 3 * count)
    # Drop corners on an object's outline: there two layers make corners that belong to neither.
    for layer in scene.layers[1:]:
        steps = np.full(len(corners), start_step)
        covered = np.array([layer.covers(steps, corners + offset) for offset in _OUTLINE_PROBES_PX])
        corners = corners[covered.all(axis=0) | ~covered.any(axis=0)]

    xy = np.empty((len(corners), scene.steps - start_step, 2), np.float32)
    angle_and_log_scale = np.empty_like(xy)
    visible = np.empty(xy.shape[:2], bool)
    for index, corner in enumerate(corners):
        xy[index], angle_and_log_scale[index], visible[index] = scene.follow(corner, start_step)

    inside = ((xy >= _BORDER_PX) & (xy < np.array(scene.size) - _BORDER_PX)).all(axis=2)
    in_view = np.logical_and.accumulate(inside, axis=1)
    kept = np.argsort(-in_view.sum(axis=1), kind="stable")[:count]
    return Truth(frame.t_us, xy[kept], angle_and_log_scale[kept], visible[kept], in_view[kept])
