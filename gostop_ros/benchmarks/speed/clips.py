"""One small clip, and the larger ones that are made from it."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, EventBatch, Frame, batch_of, joined
from gostop_ros.simulation.render import render_all
from gostop_ros.simulation.scenes import Scene
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.recording import Recording

_START_US = 1_000_000
_MOST_EVENTS, _LEAST_EVENTS = 8_000_000, 100_000
_LONGEST_US = 3_000_000
_BATCH_US = 10_000
_COPIES = 4  # of each event: what thresholds a quarter as high would give
_RUN = 500
_FRAME_US = 40_000


class Clip(Recording):
    """A recording in memory."""

    def __init__(self, size: tuple[int, int], events: Array, frames: list[Frame]) -> None:
        self.events, self.frames = events, frames
        self.seconds = float(np.ptp(events["t_us"]) / 1e6)
        super().__init__(Path("clip"), "bench", size, bool(frames))

    def _events(self, damage: ReadReport) -> Iterator[EventBatch]:
        times_us = self.events["t_us"]
        cuts = np.searchsorted(times_us, np.arange(times_us[0], times_us[-1], _BATCH_US)[1:])
        return (batch_of(joined([part])) for part in np.split(self.events, cuts) if len(part))

    def _frames(self, damage: ReadReport) -> Iterator[Frame]:
        return iter(self.frames)


def small_clip(path: Path | None) -> Clip:
    """The start of a recording, or else a simulated stop-and-go scene."""
    if not path:
        scene = Scene("pan", 11, _LONGEST_US / 1e6)
        size, start_us, (events, frames) = scene.size, 0, render_all(scene)
    else:
        recording, parts, frames, count = open_recording(path), [], [], 0
        size, start_us = recording.size, recording.start_us
        for item in recording.items():
            if isinstance(item, Frame):
                frames.append(item)
            elif isinstance(item, EventBatch):
                parts.append(item.events)
                count += len(item.events)
            if item.t_us - start_us > _LONGEST_US or count > _MOST_EVENTS:
                break
        if count < _LEAST_EVENTS:
            raise GostopError(
                f"{path} starts with {count} events, but timing needs {_LEAST_EVENTS}"
            )
        events = joined(parts)
    shift_us = _START_US - start_us
    events["t_us"] += shift_us
    return Clip(size, events, [Frame(f.grey(), f.t_us + shift_us, f.exposure_us) for f in frames])


def busy_clip(clip: Clip, rate_hz: float, seconds: float) -> Clip:
    """A steady event rate: the clip forwards and backwards, with lower thresholds and no rests."""
    backwards = clip.events[::-1].copy()
    backwards["on"] = 1 - backwards["on"]
    count, period = round(rate_hz * seconds / _COPIES), 2 * len(clip.events)
    # Runs are repeated, and not single events, which would pass for those of hot pixels.
    runs = np.arange(count - count % _RUN).reshape(-1, _RUN).repeat(_COPIES, axis=0)
    events = joined([clip.events, backwards]).take(runs.ravel(), mode="wrap")
    events["t_us"] = _START_US + np.arange(len(events)) * 1e6 // rate_hz
    places = np.searchsorted(clip.events["t_us"], [frame.t_us for frame in clip.frames]).tolist()
    turn = [*zip(places, clip.frames, strict=True)]
    turn += [(period - place, frame) for place, frame in turn[::-1]]
    frames: list[Frame] = []
    for first, (place, frame) in itertools.product(range(0, count, period), turn):
        t_us = _START_US + round((first + place) * _COPIES * 1e6 / rate_hz)
        if first + place < count and (not frames or t_us - frames[-1].t_us >= _FRAME_US):
            frames.append(Frame(frame.image, t_us, 0))
    return Clip(clip.size, events, frames)


def wide_clip(clip: Clip, size: tuple[int, int], seconds: float) -> Clip:
    """The clip side by side with itself, over a large sensor."""
    (width, height), end_us = clip.size, _START_US + seconds * 1e6
    lefts, tops = np.mgrid[0 : size[0] : width, 0 : size[1] : height].reshape(2, -1)
    events = clip.events[clip.events["t_us"] < end_us].repeat(len(lefts))
    events["x"] += np.resize(lefts, len(events))
    events["y"] += np.resize(tops, len(events))
    repeats = (len(np.unique(tops)), len(np.unique(lefts)))
    frames = [
        Frame(
            np.tile(frame.image, repeats)[: size[1], : size[0]].copy(),
            frame.t_us,
            frame.exposure_us,
        )
        for frame in clip.frames
        if frame.t_us < end_us
    ]
    return Clip(size, events[(events["x"] < size[0]) & (events["y"] < size[1])], frames)
