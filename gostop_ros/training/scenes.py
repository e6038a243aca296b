"""What training takes from a simulated scene: the points to follow, and clips."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.records import Array, Frame
from gostop_ros.simulation.motion import STEP_US, log_uniform
from gostop_ros.simulation.render import AnyScene, true_tracks
from gostop_ros.simulation.truth import Truth


class Clip(NamedTuple):
    """The events and the frames from a seed's frame on, and the true tracks of its points."""

    events: Array
    frames: list[Frame]
    truth: Truth


def with_cut(clip: Clip, size: tuple[int, int], rng: np.random.Generator) -> Clip:
    """Return a clip whose view is upside down from a random time on, so that no point is seen."""
    cut_us = rng.integers(clip.truth.start_us, clip.events["t_us"][-1] + 1)
    events = clip.events.copy()
    after = events[np.searchsorted(events["t_us"], cut_us) :]
    after["x"] = size[0] - 1 - after["x"]
    after["y"] = size[1] - 1 - after["y"]
    later_frames = [
        replace(frame, image=frame.image[::-1, ::-1].copy()) if frame.t_us > cut_us else frame
        for frame in clip.frames[1:]
    ]
    visible = clip.truth.visible.copy()
    visible[:, (cut_us - clip.truth.start_us) // STEP_US + 1 :] = False
    return Clip(events, [clip.frames[0], *later_frames], replace(clip.truth, visible=visible))


def varied_tracks(scene: AnyScene, frame: Frame, count: int) -> Truth:
    """Return the true tracks of tips and corners, weak ones too, as users may choose them."""
    image = log_intensity(frame.grey(), 15)
    found = cv2.goodFeaturesToTrack(image, 5 * count // 2, 0.012, 5, blockSize=5)
    corners = np.empty((0, 2)) if found is None else found.reshape(-1, 2).astype(float)
    rng = np.random.default_rng([scene.seed, abs(frame.t_us)])
    jitter = rng.normal(0, 0.6, corners.shape)
    return true_tracks(scene, frame, count, corners + jitter, log_uniform(rng, 0.012, 0.05))
