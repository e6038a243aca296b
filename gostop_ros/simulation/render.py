"""Render a scene: the stream that a camera would give, and the exact tracks of its corners."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import (
    IMU_SAMPLE,
    Array,
    EventBatch,
    Frame,
    ImuBatch,
    StreamItem,
    joined,
)
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.scenes import FLAT_NAMES, Scene
from gostop_ros.simulation.sensor import DAVIS346_SIZE, Sensor
from gostop_ros.simulation.solid.scene import SOLID_NAMES, SolidScene
from gostop_ros.simulation.truth import Truth
from gostop_ros.tracking.seeding.corners import Detector, corner_strength

AnyScene = Scene | SolidScene

_STEPS_PER_BATCH = 20
_STEPS_PER_IMU_SAMPLE = 2
_LEAST_SPACING_PX = 4
_LEAST_VISIBLE_SHARE = 0.6  # of a true track's length


def make_scene(
    name: str,
    seed: int,
    seconds: float,
    size: tuple[int, int] = DAVIS346_SIZE,
    photos: Sequence[Path] = (),
) -> AnyScene:
    """Return the flat or solid scene of a name."""
    if name in SOLID_NAMES:
        return SolidScene(name, seed, seconds, size, photos)
    if name in FLAT_NAMES:
        return Scene(name, seed, seconds, size, photos)
    names = ", ".join((*SOLID_NAMES, *FLAT_NAMES))
    raise GostopError(f"there is no scene {name!r}: choose from {names}")


def _imu_batch(scene: AnyScene, steps: Array) -> ImuBatch:
    """Return the IMU samples of a level camera at some steps."""
    samples = np.zeros(len(steps), IMU_SAMPLE)
    samples["t_us"] = steps * STEP_US
    samples["accel_m_s2"] = (0, -9.81, 0)
    samples["gyro_rad_s"] = scene.gyro_rad_s(steps)
    return ImuBatch(samples, int(samples["t_us"][-1]))


def render(scene: AnyScene) -> Iterator[StreamItem]:
    """Yield events, frames and IMU samples from time 0. A frame comes when its exposure ends."""
    before = scene.light(0)
    sensor = Sensor(scene.sensor, before, np.random.default_rng(scene.seed))
    events_by_key = []
    batch_start = 0
    for last_key, key in itertools.pairwise(scene.key_steps().tolist()):
        light = scene.light(key)
        events_by_key.append(sensor.events(light, key * STEP_US))
        for step in range(last_key + 1, key + 1):
            if sensor.is_exposing(step * STEP_US):
                weight = np.float32((key - step) / (key - last_key))
                frame = sensor.expose(light + weight * (before - light), step * STEP_US)
                if frame:
                    yield frame
        before = light
        if key - batch_start >= _STEPS_PER_BATCH or key == scene.steps - 1:
            yield EventBatch(joined(events_by_key), key * STEP_US)
            # Counted backwards, so that the last sample is at the end of the batch.
            yield _imu_batch(scene, np.arange(key, batch_start, -_STEPS_PER_IMU_SAMPLE)[::-1])
            events_by_key = []
            batch_start = key


def render_all(scene: AnyScene) -> tuple[Array, list[Frame]]:
    """Return all the events and all the frames of a scene that is short enough to hold."""
    items = list(render(scene))
    events = joined(item.events for item in items if isinstance(item, EventBatch))
    frames = [item for item in items if isinstance(item, Frame)]
    return events, frames


def lasting(truth: Truth) -> Truth:
    """Return the tracks that are in view for a third of the time, and seen for most of that."""
    lengths = truth.in_view.sum(axis=1)
    seen_share = (truth.visible & truth.in_view).sum(axis=1) / np.maximum(lengths, 1)
    is_long = lengths >= truth.in_view.shape[1] / 3
    return truth.select(is_long & truth.visible[:, 0] & (seen_share >= _LEAST_VISIBLE_SHARE))


def true_tracks(
    scene: AnyScene,
    frame: Frame,
    count: int,
    corners: Array | None = None,
    least_strength: float = 0.03,
) -> Truth:
    """Return exact tracks from a frame's exposure on, of points that are seen for long.

    Args:
        scene: The scene. A solid one adds the tips of its outlines to the candidates.
        frame: One of its frames.
        count: The most tracks to return. In a solid scene, the wall gets a third of them at most
            while there are others.
        corners: (N, 2) candidates in that frame. By default they are detected.
        least_strength: The `corner_strength` that a solid scene's point must have within 2 px.
    """
    grey = frame.grey()
    if corners is None:
        corners = Detector(scene.size).corners(grey, np.empty((0, 2)), 3 * count)
    truth = scene.truth(corners, (frame.t_us - scene.sensor.frame_offset_us) // STEP_US)
    if isinstance(scene, Scene):
        lengths = truth.in_view.sum(axis=1)
        return truth.select(np.argsort(-lengths, kind="stable")[:count])

    truth = lasting(truth)
    strength = cv2.dilate(corner_strength(grey), np.ones((5, 5), np.uint8))
    kept: list[int] = []
    for index in np.random.default_rng(scene.seed).permutation(len(truth.xy)):
        xy = truth.xy[index, 0]
        clearance_px = np.linalg.norm(truth.xy[kept, 0] - xy, axis=1).min(initial=np.inf)
        if (
            clearance_px >= _LEAST_SPACING_PX
            and strength[round(xy[1]), round(xy[0])] >= least_strength
        ):
            kept.append(index)
    on_wall = [index for index in kept if truth.bodies[index] == 0]
    on_bodies = [index for index in kept if truth.bodies[index] != 0]
    wall_count = count if len(on_bodies) < count // 8 else count // 3
    return truth.select(np.array([*on_wall[:wall_count], *on_bodies][:count], int))
