"""Short simulated clips for the policy to practise on."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from gostop_ros.simulation.render import Truth, film_whole, true_tracks
from gostop_ros.simulation.scenes import Scene
from gostop_ros.streams.data import Array, Frame

_SIZE = (224, 168)
_CORNERS = 40
_EXPOSURE_ALLOWANCE_S = 0.01


@dataclass(frozen=True)
class Episode:
    """A first frame, the events after it, and its corners' exact tracks."""

    size: tuple[int, int]
    frame: Frame
    events: Array
    truth: Truth


def make_episode(seed: int, seconds: float) -> Episode:
    """Film the `random` scene of a seed."""
    scene = Scene("random", seed, seconds + _EXPOSURE_ALLOWANCE_S, _SIZE)
    events, (frame, *_) = film_whole(scene)
    # Not our detector's corners: users also choose weaker ones, and points on curved edges.
    found = cv2.goodFeaturesToTrack(frame.image, 2 * _CORNERS, 0.01, 8, blockSize=7)
    corners = np.empty((0, 2)) if found is None else found.reshape(-1, 2)
    truth = true_tracks(scene, frame, _CORNERS, corners)
    return Episode(_SIZE, frame, events[events["t_us"] >= frame.t_us], truth)


def make_episodes(
    first_seed: int, count: int, seconds: float, least_tracks: int
) -> Iterator[Episode]:
    """Film seeds from `first_seed` up, passing over scenes with too few corners."""
    episodes = (make_episode(seed, seconds) for seed in itertools.count(first_seed))
    return itertools.islice((e for e in episodes if len(e.truth.xy) >= least_tracks), count)
