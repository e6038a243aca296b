"""Short training clips with ground truth: simulated, or cut from recordings."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, EventBatch, Frame, joined
from gostop_ros.evaluation.sequences import find_sequences
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.render import render_all
from gostop_ros.simulation.solid.scene import SolidScene
from gostop_ros.simulation.truth import Truth
from gostop_ros.streams.recording import Recording
from gostop_ros.training.policy.config import PolicyConfig
from gostop_ros.training.scenes import varied_tracks

_SIMULATED_SIZE = (224, 168)
_MAX_TRACKS = 40
_EXPOSURE_ALLOWANCE_S = 0.115  # an episode starts only at its scene's first frame
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_MIN_IN_VIEW_FRACTION = 0.5  # of an episode, for a recorded track to be used
_KEPT_RADIUS_PX = 48  # recorded events further than this from every track are dropped
_START_TOLERANCE_S = 0.001  # a true track may start this long after the episode's frame


@dataclass(frozen=True)
class Episode:
    """A first frame, the events after it, and the true tracks of its corners."""

    size: tuple[int, int]
    frame: Frame
    events: Array
    truth: Truth


def make_episode(seed: int, seconds: float, photos: Sequence[Path] = ()) -> Episode:
    """Render the simulator's random `solid` scene for a seed."""
    scene = SolidScene("solid", seed, seconds + _EXPOSURE_ALLOWANCE_S, _SIMULATED_SIZE, photos)
    events, frames = render_all(scene)
    truth = varied_tracks(scene, frames[0], _MAX_TRACKS)
    frame = replace(frames[0], t_us=truth.start_us)  # the truth is on the events' clock
    return Episode(_SIMULATED_SIZE, frame, events[events["t_us"] >= frame.t_us], truth)


def make_episodes(
    first_seed: int, count: int, seconds: float, min_tracks: int, photos: Sequence[Path] = ()
) -> Iterator[Episode]:
    """Render `count` episodes from `first_seed` up, skipping scenes with too few corners."""
    rendered = (make_episode(seed, seconds, photos) for seed in itertools.count(first_seed))
    usable = (episode for episode in rendered if len(episode.truth.xy) >= min_tracks)
    return itertools.islice(usable, count)


def _interpolate_truth(
    table: Array, start_us: int, seconds: float, size: tuple[int, int]
) -> Truth | None:
    """Interpolate the tracks that are visible at `start_us` to every step of an episode.

    Args:
        table: Rows of id, seconds, x, y and visibility.
        start_us: The episode's start.
        seconds: The episode's length.
        size: The sensor's width and height.

    Returns:
        The truth, without angles and scales, or None if no track is usable.
    """
    width, height = size
    steps = math.ceil(seconds * 1e6 / STEP_US) + 1
    times_s = (start_us + STEP_US * np.arange(steps)) / 1e6
    all_xy = []
    all_visible = []
    all_in_view = []
    for track_id in np.unique(table[:, 0]):
        rows = table[table[:, 0] == track_id]
        rows = rows[np.argsort(rows[:, 1], kind="stable")]
        row_times_s = rows[:, 1]
        x = np.interp(times_s, row_times_s, rows[:, 2])
        y = np.interp(times_s, row_times_s, rows[:, 3])
        visible = np.interp(times_s, row_times_s, rows[:, 4]) > 0.5
        is_known = (row_times_s[0] - _START_TOLERANCE_S <= times_s) & (times_s <= row_times_s[-1])
        is_inside = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
        in_view = np.logical_and.accumulate(is_known & is_inside)
        if visible[0] and in_view.mean() >= _MIN_IN_VIEW_FRACTION:
            all_xy.append(np.column_stack([x, y]))
            all_visible.append(visible)
            all_in_view.append(in_view)
        if len(all_xy) == _MAX_TRACKS:
            break
    if not all_xy:
        return None
    xy = np.array(all_xy, np.float32)
    warps = np.broadcast_to(np.eye(2, dtype=np.float32), (*xy.shape, 2))
    bodies = np.zeros(len(xy), int)
    return Truth(start_us, xy, warps, np.array(all_visible), np.array(all_in_view), bodies)


def _near_tracks_mask(truth: Truth, size: tuple[int, int]) -> Array:
    """Return a mask, (height, width), of the pixels within `_KEPT_RADIUS_PX` of any track."""
    width, height = size
    off_track = np.ones((height, width), np.uint8)
    x, y = np.rint(truth.xy[truth.in_view]).astype(int).T
    off_track[y, x] = 0
    return np.asarray(cv2.distanceTransform(off_track, cv2.DIST_C, 3) <= _KEPT_RADIUS_PX)


def _cut_episodes(recording: Recording, table: Array, seconds: float) -> Iterator[Episode]:
    """Yield consecutive episodes, each from a frame at which some true track is visible."""
    items = recording.items()
    for frame in items:
        if not isinstance(frame, Frame):
            continue
        truth = _interpolate_truth(table, frame.t_us, seconds, recording.size)
        if truth is None:
            continue
        is_near = _near_tracks_mask(truth, recording.size)
        batches = []
        for item in items:  # the same iterator, so the next episode starts after this one
            if isinstance(item, EventBatch):
                events = item.events[item.events["t_us"] >= frame.t_us]
                batches.append(events[is_near[events["y"], events["x"]]])
                if item.t_us > frame.t_us + seconds * 1e6:
                    break
        grey_frame = Frame(frame.grey(), frame.t_us, frame.exposure_us)
        yield Episode(recording.size, grey_frame, joined(batches), truth)


def _recorded_episodes(config: PolicyConfig, folder: Path) -> Iterator[Episode]:
    """Yield episodes from a folder's recordings, in a seeded order and at most a share of each."""
    if (folder / "train").is_dir():  # a data set's test split must stay unseen
        folder = folder / "train"
    sequences = find_sequences(folder)
    per_sequence = math.ceil((config.scenes + config.validation_scenes) / len(sequences))
    for index in np.random.default_rng(config.seed).permutation(len(sequences)):
        recording, table = sequences[index].open()
        if table is not None:
            episodes = _cut_episodes(recording, table, config.episode_s)
            yield from itertools.islice(episodes, per_sequence)


def find_photos(folder: Path) -> list[Path]:
    """Return the pictures in a folder and its subfolders, without hidden files."""
    paths = folder.rglob("[!.]*")
    photos = sorted(path for path in paths if path.suffix.lower() in _PHOTO_SUFFIXES)
    if not photos:
        raise GostopError(f"{folder} has no photographs ({', '.join(_PHOTO_SUFFIXES)})")
    return photos


def episodes_for(config: PolicyConfig, data: Path | None, photos: Path | None) -> Iterator[Episode]:
    """Return a run's training episodes, followed by its validation episodes.

    Args:
        config: Gives their number and length.
        data: A folder of recordings with true tracks, in place of the simulator. It may give
            fewer episodes than the config asks for.
        photos: A folder of photographs for the simulator's textures.
    """
    if data and photos:
        raise GostopError("photographs are for the simulator: give --data or --photos, not both")
    count = config.scenes + config.validation_scenes
    if data:
        return itertools.islice(_recorded_episodes(config, data), count)
    photo_paths = find_photos(photos) if photos else []
    return make_episodes(
        config.first_scene_seed, count, config.episode_s, config.tracks_per_scene, photo_paths
    )
