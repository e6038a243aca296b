"""Film a scene: the stream that a camera would give, and the exact tracks of its corners."""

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
_BORDER_PX = 8  # a true track ends this close to the image's edge


def _imu(scene: Scene, steps: Array) -> ImuBatch:
    """A level camera whose turning explains the background's shift and roll."""
    poses = scene.background_poses
    vx, vy, roll, _ = (poses[steps] - poses[steps - 1]).T * 1e6 / STEP_US
    samples = np.zeros(len(steps), IMU_SAMPLE)
    samples["t_us"], samples["accel_m_s2"] = steps * STEP_US, (0, -9.81, 0)
    samples["gyro_rad_s"] = np.column_stack([vy / _FOCAL_LENGTH_PX, -vx / _FOCAL_LENGTH_PX, -roll])
    return ImuBatch(samples, int(samples["t_us"][-1]))


def render(scene: Scene) -> Iterator[StreamItem]:
    """Events, frames and IMU samples from time 0. A frame comes when its exposure ends."""
    model, light = scene.recipe.sensor, scene.light(0)
    sensor = Sensor(model, light, np.random.default_rng(scene.seed))
    exposed, events = [light], []
    for step in range(1, scene.steps):
        t_us, light = step * STEP_US, scene.light(step)
        events.append(sensor.events(light, t_us))
        if t_us % model.frame_interval_us <= model.exposure_us:
            exposed.append(light)
        if t_us % model.frame_interval_us == model.exposure_us:
            image = sensor.frame(np.mean(exposed, axis=0))
            yield Frame(image, t_us - model.exposure_us // 2, model.exposure_us)
            exposed = []
        if len(events) == _STEPS_PER_BATCH or step == scene.steps - 1:
            yield EventBatch(joined(events), t_us)
            yield _imu(scene, np.arange(step, step - len(events), -2)[::-1])
            events = []


def render_all(scene: Scene) -> tuple[Array, list[Frame]]:
    """All of a short scene's events, and its frames."""
    items = list(render(scene))
    events = [item.events for item in items if isinstance(item, EventBatch)]
    return joined(events), [item for item in items if isinstance(item, Frame)]


@dataclass(frozen=True)
class Truth:
    """Exact tracks, indexed by track and then by step from `start_us`."""

    start_us: int
    xy: Array
    angle_and_log_scale: Array
    visible: Array
    in_view: Array  # false for good once the track has reached the border

    def rows(self, interval_us: int = 10_000) -> Array:
        """The tracks as rows of a track file, in time order."""
        sampled = np.arange(self.xy.shape[1]) % (interval_us // STEP_US) == 0
        steps, ids = np.nonzero((self.in_view & sampled).T)
        rows = np.empty(len(ids), ROW)
        rows["id"], rows["t_us"] = ids, self.start_us + steps * STEP_US
        rows["x"], rows["y"] = self.xy[ids, steps].T
        return rows


def true_tracks(scene: Scene, frame: Frame, count: int, corners: Array | None = None) -> Truth:
    """Follow the `count` corners that stay longest in view. By default, detect them in `frame`."""
    start_step = frame.t_us // STEP_US
    if corners is None:
        corners = Detector(scene.size).corners(frame.grey(), np.empty((0, 2)), 3 * count)
    # Where two layers meet they make corners that belong to neither.
    for layer in scene.layers[1:]:
        steps = np.full(len(corners), start_step)
        offsets = ((6, 0), (-6, 0), (0, 6), (0, -6))
        around = np.array([layer.covers(steps, corners + offset) for offset in offsets])
        corners = corners[around.all(axis=0) | ~around.any(axis=0)]
    xy = np.empty((len(corners), scene.steps - start_step, 2), np.float32)
    turns, visible = np.empty_like(xy), np.empty(xy.shape[:2], bool)
    for index, corner in enumerate(corners):
        xy[index], turns[index], visible[index] = scene.follow(corner, start_step)
    inside = ((xy >= _BORDER_PX) & (xy < np.array(scene.size) - _BORDER_PX)).all(axis=2)
    in_view = np.logical_and.accumulate(inside, axis=1)
    kept = np.argsort(-in_view.sum(axis=1), kind="stable")[:count]
    return Truth(frame.t_us, xy[kept], turns[kept], visible[kept], in_view[kept])
