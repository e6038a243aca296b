"""The points that training follows in a simulated scene."""

import cv2
import numpy as np

from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.records import Frame
from gostop_ros.simulation.motion import log_uniform
from gostop_ros.simulation.render import AnyScene, true_tracks
from gostop_ros.simulation.truth import Truth


def varied_tracks(scene: AnyScene, frame: Frame, count: int) -> Truth:
    """Return the true tracks of tips and corners, weak ones too, as users may choose them."""
    image = log_intensity(frame.grey(), 15)
    found = cv2.goodFeaturesToTrack(image, 5 * count // 2, 0.012, 5, blockSize=5)
    corners = np.empty((0, 2)) if found is None else found.reshape(-1, 2).astype(float)
    rng = np.random.default_rng([scene.seed, abs(frame.t_us)])
    jitter = rng.normal(0, 0.6, corners.shape)
    return true_tracks(scene, frame, count, corners + jitter, log_uniform(rng, 0.012, 0.05))
