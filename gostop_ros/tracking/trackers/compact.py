"""`blinktrack-compact`: the small learned tracker that ships with the package."""

import cv2
import numpy as np

from gostop_ros.compiled import kernel
from gostop_ros.inference.runner import BackEnd
from gostop_ros.networks.weights import Weights
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.streams.data import Array
from gostop_ros.tracking.history import EventHistory
from gostop_ros.tracking.surfaces import plain_crop, time_surfaces
from gostop_ros.tracking.trackers import ESTIMATE
from gostop_ros.tracking.trackers.compact_layout import PATCH_PX, REFERENCE_PX, reference_image

_HEALTH_BIAS = 1.0  # on the log odds: kicks and occluders make training more doubtful than life


@kernel
def _take(
    poses: Array, slots: Array, moves: Array, judgements: Array, lengths_us: Array, estimates: Array
) -> None:
    for index, slot in enumerate(slots):
        pose, move, estimate = poses[slot], moves[index], estimates[index]
        for i in range(4):
            pose[i] += move[i]
        estimate.x, estimate.y, estimate.angle_rad, estimate.log_scale = (
            pose[0],
            pose[1],
            pose[2],
            pose[3],
        )
        length_s = max(lengths_us[index], 1) / 1e6
        estimate.vx_px_s, estimate.vy_px_s = move[0] / length_s, move[1] / length_s
        estimate.health = 1 / (1 + np.exp(-judgements[index, 0] - _HEALTH_BIAS))
        estimate.covariance_px2[0, 0] = estimate.covariance_px2[1, 1] = np.exp(
            2 * judgements[index, 1]
        )


class CompactTracker:
    """Its back end holds each slot's reference and memory; the pose is held here."""

    most_tracks = MAX_TRACKS

    def __init__(self, weights: Weights, back_end: BackEnd) -> None:
        self.description = f"{weights.kind} in {back_end.description}"
        self._state, (self._runner,) = back_end.load(
            weights.network("step"), slots=self.most_tracks
        )
        self._poses = np.zeros((self.most_tracks, 4))

    def seed(self, slots: Array, xy: Array, grey: Array, t_us: int) -> None:
        """Cut each slot's reference from the frame."""
        image, size = reference_image(grey), (REFERENCE_PX, REFERENCE_PX)
        references = np.array([[cv2.getRectSubPix(image, size, centre)] for centre in xy.tolist()])
        self._state.clear(slots)
        self._state.write("reference", slots, references)
        self._poses[slots] = np.pad(xy, ((0, 0), (0, 2)))

    def step(self, slots: Array, windows: Array, history: EventHistory, now_us: int) -> Array:
        """Move the slots by their windows."""
        poses, starts_us = self._poses[slots], windows["start_us"][slots]
        columns, rows = plain_crop(poses[:, 0], PATCH_PX), plain_crop(poses[:, 1], PATCH_PX)
        surface = time_surfaces(history.ring, history.head, starts_us, now_us, columns, rows)
        poses[:, :2] -= np.rint(poses[:, :2])
        outputs = self._runner.run({"surface": surface, "pose": poses.astype(np.float32)}, slots)
        estimates = np.zeros(len(slots), ESTIMATE)
        _take(
            self._poses, slots, outputs["move"], outputs["judgement"], now_us - starts_us, estimates
        )
        return estimates

    def release(self, slots: Array) -> None:
        """Nothing is held that the next `seed` does not overwrite."""
