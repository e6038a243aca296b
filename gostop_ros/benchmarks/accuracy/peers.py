"""Run two other trackers on a simulated clip: OpenCV's KLT, and dv-processing's on events."""

import itertools
import time
from typing import NamedTuple

import cv2
import dv_processing as dv
import numpy as np

from gostop_ros.benchmarks import dv_tracker
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ROW, Array, Frame, joined
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.render import AnyScene, lasting
from gostop_ros.simulation.truth import Truth
from gostop_ros.streams.recording import Recording
from gostop_ros.tracking.tracks import make_rows, positions

_FIRST_MOVE_PX = 3.0
_MOVING_SHARE = 0.25  # of the true points
_SAME_POINT_PX = 0.1


class Run(NamedTuple):
    """A tracker's `ROW`s, the true ones of the points that it followed, and its CPU time."""

    rows: Array
    true_rows: Array
    cpu_s: float


def run_klt(recording: Recording, scene: AnyScene, truth: Truth) -> Run:
    """Follow the true points through all the frames, with OpenCV's default pyramidal KLT."""
    frames = [item for item in recording.items() if isinstance(item, Frame)]
    ids = np.arange(len(truth.xy))
    xy = truth.xy[:, 0].copy()
    rows = [make_rows(ids, truth.start_us, xy)]
    started_s = time.process_time()
    for before, after in itertools.pairwise(frames):
        moved, is_found, _ = cv2.calcOpticalFlowPyrLK(before.grey(), after.grey(), xy, xy.copy())
        xy = np.where(is_found, moved, xy)
        rows.append(make_rows(ids, after.t_us, xy))
    return Run(joined(rows, ROW), truth.rows(), time.process_time() - started_s)


def run_dv(recording: Recording, scene: AnyScene, truth: Truth) -> Run:
    """Follow the corners that dv-processing's tracker finds, as it cannot be given points.

    They are those that it finds once the scene has begun to move: before that it sees only noise.
    """
    moving_us = _first_move_us(truth)
    stores = dv_tracker.event_stores(recording)
    tracker = dv_tracker.new_tracker(recording.size)
    results: list[Array] = []
    started_s = time.process_time()
    for store in stores:
        tracker.accept(store)
        while (result := tracker.runTracking()) is not None:
            points = [(point.class_id, result.timestamp, *point.pt) for point in result.keypoints]
            if not results and result.timestamp < moving_us:
                tracker.removeTracks([track_id for track_id, *_ in points])
            elif points:
                tracker.setRedetectionStrategy(dv.features.NoRedetection())
                results.append(np.array(points, ROW))
    cpu_s = time.process_time() - started_s
    if not results:
        raise GostopError("dv-processing's tracker found no corner")
    return Run(joined(results, ROW), _true_rows(scene, results[0]), cpu_s)


def _first_move_us(truth: Truth) -> int:
    """Return when a good part of the true points have first moved, or the start if none does."""
    has_moved = np.linalg.norm(truth.xy - truth.xy[:, :1], axis=2) > _FIRST_MOVE_PX
    shares = has_moved.mean(axis=0)
    return truth.start_us + STEP_US * int(np.argmax(shares >= min(_MOVING_SHARE, shares.max())))


def _true_rows(scene: AnyScene, seeds: Array) -> Array:
    """Return the true `ROW`s of those seeds that would do as the benchmark's own."""
    truth = lasting(scene.truth(positions(seeds), int(seeds["t_us"][0]) // STEP_US))
    # The scene leaves some points out and adds others, so know the seeds by their places.
    distances_px = np.linalg.norm(truth.xy[:, :1] - positions(seeds), axis=2)
    indices, seed_indices = np.nonzero(distances_px < _SAME_POINT_PX)
    if len(indices) == 0:
        raise GostopError("dv-processing's tracker found no corner that stays in view")
    rows = truth.select(indices).rows()
    rows["id"] = seeds["id"][seed_indices][rows["id"]]
    return rows


PEERS = {"opencv-klt": run_klt, "dv-processing": run_dv}
