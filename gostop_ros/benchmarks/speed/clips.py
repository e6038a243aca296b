"""The benchmark's inputs: one small clip, and the busier and wider clips made from it."""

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

_START_US = 1_000_000  # every clip is shifted to start here
_MAX_DURATION_US = 3_000_000
_MIN_EVENTS = 100_000
_MAX_EVENTS = 8_000_000
_BATCH_US = 10_000

# A busy clip has this many copies of each event, as contrast thresholds a quarter as high would
# give. It repeats runs of events, because a single event repeated would look like a hot pixel.
_COPIES = 4
_RUN_LENGTH = 500
_MIN_FRAME_INTERVAL_US = 40_000


class Clip(Recording):
    """A recording held in memory."""

    def __init__(self, size: tuple[int, int], events: Array, frames: list[Frame]) -> None:
        self.events = events
        self.frames = frames
        self.seconds = float(np.ptp(events["t_us"]) / 1e6)
        super().__init__(Path("clip"), "bench", size, bool(frames))

    def _events(self, report: ReadReport) -> Iterator[EventBatch]:
        times_us = self.events["t_us"]
        boundaries_us = np.arange(times_us[0] + _BATCH_US, times_us[-1], _BATCH_US)
        for events in np.split(self.events, np.searchsorted(times_us, boundaries_us)):
            if len(events):
                yield batch_of(joined([events]))  # a copy, since readers may write to it

    def _frames(self, report: ReadReport) -> Iterator[Frame]:
        return iter(self.frames)


def small_clip(path: Path | None) -> Clip:
    """Return the start of a recording or, with no path, a simulated stop-and-go scene."""
    if path:
        recording = open_recording(path)
        size = recording.size
        start_us = recording.start_us
        events, frames = _read_start(recording)
    else:
        scene = Scene("pan", 11, _MAX_DURATION_US / 1e6)
        size = scene.size
        start_us = 0
        events, frames = render_all(scene)
    shift_us = _START_US - start_us
    events["t_us"] += shift_us
    frames = [Frame(frame.grey(), frame.t_us + shift_us, frame.exposure_us) for frame in frames]
    return Clip(size, events, frames)


def _read_start(recording: Recording) -> tuple[Array, list[Frame]]:
    """Return a recording's first events and frames, up to the limits of duration and count."""
    batches = []
    frames = []
    count = 0
    for item in recording.items():
        if isinstance(item, Frame):
            frames.append(item)
        elif isinstance(item, EventBatch):
            batches.append(item.events)
            count += len(item.events)
        if item.t_us - recording.start_us > _MAX_DURATION_US or count > _MAX_EVENTS:
            break
    if count < _MIN_EVENTS:
        raise GostopError(
            f"{recording.path} starts with {count} events, but timing needs {_MIN_EVENTS}"
        )
    return joined(batches), frames


def busy_clip(clip: Clip, rate_hz: float, seconds: float) -> Clip:
    """Return a clip with a constant event rate, made by playing `clip` forwards and backwards."""
    backwards = clip.events[::-1].copy()
    backwards["on"] = 1 - backwards["on"]
    cycle = joined([clip.events, backwards])

    source_count = round(rate_hz * seconds / _COPIES)  # the events needed, before copying
    runs = np.arange(source_count - source_count % _RUN_LENGTH).reshape(-1, _RUN_LENGTH)
    events = cycle.take(runs.repeat(_COPIES, axis=0).ravel(), mode="wrap")
    events["t_us"] = _START_US + np.arange(len(events)) * 1e6 // rate_hz
    return Clip(clip.size, events, _busy_frames(clip, rate_hz, source_count))


def _busy_frames(clip: Clip, rate_hz: float, source_count: int) -> list[Frame]:
    """Retime a clip's frames for `busy_clip`, so that each keeps its place among the events."""
    cycle_length = 2 * len(clip.events)
    indices = np.searchsorted(clip.events["t_us"], [frame.t_us for frame in clip.frames]).tolist()
    forwards = list(zip(indices, clip.frames, strict=True))
    backwards = [(cycle_length - index, frame) for index, frame in reversed(forwards)]

    frames: list[Frame] = []
    for cycle_start in range(0, source_count, cycle_length):
        for index_in_cycle, frame in forwards + backwards:
            index = cycle_start + index_in_cycle
            t_us = _START_US + round(index * _COPIES * 1e6 / rate_hz)
            is_due = not frames or t_us - frames[-1].t_us >= _MIN_FRAME_INTERVAL_US
            if index < source_count and is_due:
                frames.append(Frame(frame.image, t_us, 0))
    return frames


def wide_clip(clip: Clip, size: tuple[int, int], seconds: float) -> Clip:
    """Return the first `seconds` of a clip, tiled to fill a sensor of `size`."""
    width, height = size
    tile_width, tile_height = clip.size
    end_us = _START_US + seconds * 1e6
    # The top left corner of each tile. Both have the shape (columns, rows).
    lefts, tops = np.mgrid[0:width:tile_width, 0:height:tile_height]
    columns, rows = lefts.shape

    events = clip.events[clip.events["t_us"] < end_us].repeat(lefts.size)
    events["x"] += np.resize(lefts, len(events))
    events["y"] += np.resize(tops, len(events))
    events = events[(events["x"] < width) & (events["y"] < height)]

    frames = []
    for frame in clip.frames:
        if frame.t_us < end_us:
            image = np.tile(frame.image, (rows, columns))[:height, :width].copy()
            frames.append(Frame(image, frame.t_us, frame.exposure_us))
    return Clip(size, events, frames)
