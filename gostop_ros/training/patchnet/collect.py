"""Render random solid scenes, and track them to collect labelled windows."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gostop_ros.core.records import Array, batch_of, joined
from gostop_ros.inference.network import Network
from gostop_ros.inference.onnx_runtime import OnnxRuntime
from gostop_ros.inference.runner import Runner
from gostop_ros.networks.patchnet_layout import KIND, PARTS
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.motion import STEP_US, log_uniform
from gostop_ros.simulation.render import render_all
from gostop_ros.simulation.solid.scene import SolidScene
from gostop_ros.tracking.components import Components
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.event_ring import EventRing, resident_ring
from gostop_ros.tracking.gates import LONGEST_WINDOW_US
from gostop_ros.tracking.windows import AskRule
from gostop_ros.training.patchnet.teacher import SAMPLE, TaughtTracker
from gostop_ros.training.scenes import Clip, varied_tracks, with_cut

_SIZE = (208, 156)
_TRACKS = 64
_CUT_SHARE = 0.04
_SHORTEST_US = 50_000
_SAMPLES_PER_TRACK = 70
_MOST_SAMPLES = 40_000


class _RandomGate:
    """Stands in for any policy: each track stops after its own move, count or time."""

    rule = AskRule(supported_events=12, length_us=8000, longest_us=LONGEST_WINDOW_US)
    description = "random"

    def __init__(self, rng: np.random.Generator, tracks: int) -> None:
        def log_uniforms(low: float, high: float) -> Array:
            return np.exp(rng.uniform(np.log(low), np.log(high), tracks))

        self._move_px = log_uniforms(1.2, 4.8)
        self._events = log_uniforms(60, 2000)
        self._length_us = log_uniforms(20_000, 600_000)

    def decide(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        supported = windows["supported"][slots]
        length_us = now_us - windows["start_us"][slots]
        events_per_px = (windows["moved_supported"][slots] + 40) / (
            windows["moved_px"][slots] + 0.5
        )
        move_px = np.maximum(
            supported / events_per_px, windows["speed_px_s"][slots] * length_us / 1.3e6
        )
        stop: Array = move_px >= self._move_px[slots]
        stop |= (supported >= self._events[slots]) | (length_us >= self._length_us[slots])
        return stop


class Job(NamedTuple):
    """A scene to collect windows from, and the network and the guidance to track it with."""

    seed: int
    graphs: tuple[bytes, ...]  # one for each of `PARTS`
    guidance: float
    photos: Sequence[Path]


@functools.lru_cache(maxsize=1)
def _runners(graphs: tuple[bytes, ...]) -> dict[str, Runner]:
    networks = (Network(KIND, graph, lambda: None, (_TRACKS,)) for graph in graphs)
    _, runners = OnnxRuntime().load(*networks, slots=0)
    return dict(zip(PARTS, runners, strict=True))


@functools.cache
def _workspace() -> tuple[TaughtTracker, Array]:
    """Return this process's tracker and the memory of its ring, which are slow to allocate."""
    cv2.setNumThreads(1)
    return TaughtTracker(_MOST_SAMPLES), resident_ring()


def _falling(count: int) -> Array:
    """Return probabilities that fall linearly, so that early frames are drawn more often."""
    return np.asarray(np.arange(count, 0, -1) / (count * (count + 1) / 2))


def collect(job: Job) -> Array:
    """Render a scene, track it whole and then from two random frames, and return `SAMPLE`s."""
    rng = np.random.default_rng(job.seed)
    scene = SolidScene("solid", job.seed, log_uniform(rng, 0.4, 3.0), _SIZE, job.photos)
    events, frames = render_all(scene)
    times_us = events["t_us"].copy()
    later = rng.choice(len(frames), 2, p=_falling(len(frames)))
    parts = []
    for index, length_s in zip((0, *later), (4, log_uniform(rng, 0.3, 1), 0.3), strict=True):
        frame = frames[index]
        first, last = np.searchsorted(times_us, [frame.t_us, frame.t_us + 1e6 * length_s])
        if frame.t_us > 0 and times_us[-1] - frame.t_us > _SHORTEST_US:
            truth = varied_tracks(scene, frame, round(log_uniform(rng, 0.35, 1) * _TRACKS))
            clip = Clip(events[first:last], frames[index:], truth)
            if len(truth.xy):
                is_cut = rng.random() < _CUT_SHARE and len(clip.events) > 0
                parts.append(_track(job, rng, with_cut(clip, _SIZE, rng) if is_cut else clip))
    return joined(parts, SAMPLE)


def _track(job: Job, rng: np.random.Generator, clip: Clip) -> Array:
    events, frames, truth = clip
    tracker, ring_memory = _workspace()
    # A longer tick puts more windows in each call of the network.
    moves_px = np.abs(np.diff(truth.xy[:, ::10], axis=1))[truth.in_view[:, 10::10]]
    speed_px_ms = np.percentile(moves_px, 98) / (10 * STEP_US / 1000)
    tick_ms = int(np.clip(1.5 / (speed_px_ms + 1e-6), 1, 8))
    has_groups = bool(rng.random() < 0.65)
    settings = TrackingSettings(
        tick_ms=tick_ms, referee=has_groups, max_tracks=_TRACKS, detect=False
    )
    gate = _RandomGate(rng, len(truth.xy))
    components = Components(gate, tracker, OnnxRuntime(), "", ring_memory)
    engine = Engine(_SIZE, settings, components=components)
    tracker.begin(truth, _runners(job.graphs), job.guidance, has_groups, rng)
    engine.start_tracks(frames[0], truth.xy[:, 0].astype(float))
    for frame in frames[1:] if rng.random() < 0.55 else ():
        engine.add_frame(frame)
    engine.add_events(batch_of(events))
    return tracker.samples(_SAMPLES_PER_TRACK)
