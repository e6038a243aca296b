"""Short clips for the policy to practise on: simulated, or cut from recordings with true tracks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, EventBatch, Frame, joined
from gostop_ros.evaluation.sequences import find_sequences
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.render import Truth, render_all, true_tracks
from gostop_ros.simulation.scenes import Scene
from gostop_ros.streams.recording import Recording
from gostop_ros.training.policy.config import PolicyConfig

_SIZE = (224, 168)
_CORNERS = 40
_EXPOSURE_ALLOWANCE_S = 0.01
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_LEAST_RECORDED_SHARE = 0.5  # of an episode's length
_KEPT_AROUND_PX = 48  # events further than this from every track are left out
_TIME_SLACK_S = 0.001


@dataclass(frozen=True)
class Episode:
    """A first frame, the events after it, and its corners' exact tracks."""

    size: tuple[int, int]
    frame: Frame
    events: Array
    truth: Truth


def make_episode(seed: int, seconds: float, photos: Sequence[Path] = ()) -> Episode:
    """Film the `random` scene of a seed."""
    scene = Scene("random", seed, seconds + _EXPOSURE_ALLOWANCE_S, _SIZE, photos)
    events, (frame, *_) = render_all(scene)
    # Not our detector's corners: users also choose weaker ones, and points on curved edges.
    found = cv2.goodFeaturesToTrack(frame.image, 2 * _CORNERS, 0.01, 8, blockSize=7)
    corners = np.empty((0, 2)) if found is None else found.reshape(-1, 2)
    truth = true_tracks(scene, frame, _CORNERS, corners)
    return Episode(_SIZE, frame, events[events["t_us"] >= frame.t_us], truth)


def make_episodes(
    first_seed: int, count: int, seconds: float, least_tracks: int, photos: Sequence[Path] = ()
) -> Iterator[Episode]:
    """Film seeds from `first_seed` up, passing over scenes with too few corners."""
    episodes = (make_episode(seed, seconds, photos) for seed in itertools.count(first_seed))
    return itertools.islice((e for e in episodes if len(e.truth.xy) >= least_tracks), count)


def _truth_from(table: Array, start_us: int, seconds: float, size: tuple[int, int]) -> Truth | None:
    """The tracks that can be seen at a time, interpolated to every step."""
    times_s = (start_us + STEP_US * np.arange(math.ceil(seconds * 1e6 / STEP_US) + 1)) / 1e6
    tracks = []
    for track_id in np.unique(table[:, 0]):
        own = table[table[:, 0] == track_id]
        own = own[np.argsort(own[:, 1], kind="stable")]
        x, y, visible = (np.interp(times_s, own[:, 1], own[:, column]) for column in (2, 3, 4))
        known = (own[0, 1] - _TIME_SLACK_S <= times_s) & (times_s <= own[-1, 1])
        inside = (x >= 0) & (x <= size[0] - 1) & (y >= 0) & (y <= size[1] - 1)
        in_view = np.logical_and.accumulate(known & inside)
        if visible[0] > 0.5 and in_view.mean() >= _LEAST_RECORDED_SHARE:
            tracks.append((np.column_stack([x, y]), visible > 0.5, in_view))
    if not tracks:
        return None
    xy, visible, in_view = (np.array(part[:_CORNERS]) for part in zip(*tracks, strict=True))
    return Truth(start_us, xy.astype(np.float32), np.zeros(0), visible, in_view)


def _near_tracks(truth: Truth, size: tuple[int, int]) -> Array:
    far = np.ones(size[::-1], np.uint8)
    x, y = np.rint(truth.xy[truth.in_view]).astype(int).T
    far[y, x] = 0
    return np.asarray(cv2.distanceTransform(far, cv2.DIST_C, 3) <= _KEPT_AROUND_PX)


def cut_episodes(recording: Recording, table: Array, seconds: float) -> Iterator[Episode]:
    """Episodes one after another, each from a frame at which some true track can be seen."""
    items = recording.items()
    for frame in items:
        if not isinstance(frame, Frame):
            continue
        if truth := _truth_from(table, frame.t_us, seconds, recording.size):
            near, parts = _near_tracks(truth, recording.size), []
            for item in items:
                if isinstance(item, EventBatch):
                    events = item.events[item.events["t_us"] >= frame.t_us]
                    parts.append(events[near[events["y"], events["x"]]])
                    if item.t_us > frame.t_us + seconds * 1e6:
                        break
            grey = Frame(frame.grey(), frame.t_us, frame.exposure_us)
            yield Episode(recording.size, grey, joined(parts), truth)


def _recorded(plan: PolicyConfig, folder: Path) -> Iterator[Episode]:
    """From `train` alone, if the folder has it beside `test`. No one recording gives them all."""
    sequences = find_sequences(folder / "train" if (folder / "train").is_dir() else folder)
    each = math.ceil((plan.scenes + plan.validation_scenes) / len(sequences))
    for index in np.random.default_rng(plan.seed).permutation(len(sequences)):
        recording, table = sequences[index].open()
        if table is not None:
            yield from itertools.islice(cut_episodes(recording, table, plan.episode_s), each)


def find_photos(folder: Path) -> list[Path]:
    """The pictures in and under a folder."""
    photos = sorted(p for p in folder.rglob("[!.]*") if p.suffix.lower() in _PHOTO_SUFFIXES)
    if not photos:
        raise GostopError(f"{folder} has no photographs ({', '.join(_PHOTO_SUFFIXES)})")
    return photos


def episodes_for(plan: PolicyConfig, data: Path | None, photos: Path | None) -> Iterator[Episode]:
    """As many episodes as a plan wants, or as `data` has. Validation takes the last ones."""
    count = plan.scenes + plan.validation_scenes
    if data and photos:
        raise GostopError("photographs are for the simulator: give --data or --photos, not both")
    if data:
        return itertools.islice(_recorded(plan, data), count)
    pictures = find_photos(photos) if photos else ()
    return make_episodes(
        plan.first_scene_seed, count, plan.episode_s, plan.tracks_per_scene, pictures
    )
