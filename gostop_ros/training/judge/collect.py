"""Track random solid scenes as in use, and keep each track's evidence with its true error."""

import functools
from dataclasses import replace

import numpy as np

from gostop_ros.core.records import Array, batch_of, joined
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.motion import STEP_US, log_uniform
from gostop_ros.simulation.render import render_all
from gostop_ros.simulation.solid.scene import SolidScene
from gostop_ros.simulation.truth import Truth
from gostop_ros.tracking.components import Components, make_components
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.gates import Gate
from gostop_ros.tracking.validation import evidence
from gostop_ros.tracking.validation.judge import CASE, Judged
from gostop_ros.training.scenes import Clip, varied_tracks, with_cut

HEARING = np.dtype(
    [
        ("evidence", "f4", evidence.ENTRIES),
        ("seconds", "f4"),  # for which its verdict stands
        ("error_px", "f4"),
        ("visible", "f4"),
    ]
)
SIZE = (256, 192)
_MOST_TRACKS = 56
_CUT_SHARE = 0.12
_SHORTEST_US = 200_000
_LONGEST_STANDING_S = 0.25


class _Listener:
    """A gate that also copies each new hearing. It is asked between any two stops of a track."""

    def __init__(self, gate: Gate, cases: Array) -> None:
        self.rule = gate.rule
        self.description = gate.description
        self.heard: list[Array] = []
        self._gate = gate
        self._cases = cases
        self._copied = np.zeros(len(cases), np.int64)

    def decide(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        hearings = self._cases["hearings"][slots]
        self.heard.append(self._cases.take(slots[hearings > self._copied[slots]]))
        self._copied[slots] = hearings
        return self._gate.decide(slots, windows, ring, now_us)


@functools.lru_cache(maxsize=1)
def _components(settings: TrackingSettings) -> Components:
    return make_components(settings)


def render_clips(seed: int) -> list[Clip]:
    """Return a random scene from its first frame on, and from a later one."""
    rng = np.random.default_rng(seed)
    scene = SolidScene("solid", seed, log_uniform(rng, 1.2, 6), SIZE)
    events, frames = render_all(scene)
    clips = []
    for index in (0, int(rng.integers(len(frames)))):
        frame = frames[index]
        later = events[np.searchsorted(events["t_us"], frame.t_us) :]
        if frame.t_us > 0 and len(later) and later["t_us"][-1] - frame.t_us > _SHORTEST_US:
            clips.append(Clip(later, frames[index:], varied_tracks(scene, frame, _MOST_TRACKS)))
    return [clip for clip in clips if len(clip.truth.xy)]


def collect(settings: TrackingSettings, seed: int) -> list[Array]:
    """Return the `HEARING`s of each track of a scene, which is tracked in several ways."""
    rng = np.random.default_rng([seed, 1])
    tracks = []
    clips = render_clips(seed)
    for events, frames, truth in clips[:1] + clips:
        count = np.ceil(log_uniform(rng, 0.2, 1) * len(truth.xy))
        clip = Clip(events, frames, truth.select(rng.permutation(len(truth.xy))[: int(count)]))
        if rng.random() < _CUT_SHARE:
            clip = with_cut(clip, SIZE, rng)
        used = rng.choice(["all", "first", "none"], p=[0.35, 0.45, 0.2])
        run = replace(settings, frames=str(used), max_tracks=_MOST_TRACKS, detect=False)
        tracks += _track(clip, run, _components(settings))
    return tracks


def _track(clip: Clip, settings: TrackingSettings, components: Components) -> list[Array]:
    assert isinstance(components.tracker, Judged)
    events, frames, truth = clip
    listener = _Listener(components.gate, components.tracker.judge.cases)
    engine = Engine(SIZE, settings, components=replace(components, gate=listener))
    for x, y in truth.xy[:, 0].tolist():
        engine.add_point(x, y, frames[0].t_us)
    cuts = np.searchsorted(events["t_us"], [frame.t_us for frame in frames[1:]])
    for frame, batch in zip(frames, np.split(events, cuts), strict=True):
        if settings.frames == "all" or frame is frames[0]:
            engine.add_frame(frame)
        if len(batch):
            engine.add_events(batch_of(batch))
    heard = joined(listener.heard, CASE)
    ids = np.unique(heard["id"])
    tracks = (_labelled(heard[heard["id"] == track], truth, track) for track in ids)
    return [track for track in tracks if len(track)]


def _labelled(cases: Array, truth: Truth, track: int) -> Array:
    """Return a track's `HEARING`s, from copies of its `CASE`, for as long as it is in view."""
    steps = np.clip((cases["heard_us"] - truth.start_us) // STEP_US, 0, truth.xy.shape[1] - 1)
    hearings = np.empty(len(cases), HEARING)
    hearings["evidence"] = cases["heard"][:, : evidence.ENTRIES]
    standing_s = np.diff(steps, append=truth.xy.shape[1]) * STEP_US / 1e6
    hearings["seconds"] = np.clip(standing_s, 0, _LONGEST_STANDING_S)
    hearings["error_px"] = np.linalg.norm(cases["heard_xy"] - truth.xy[track, steps], axis=1)
    hearings["visible"] = truth.visible[track, steps]
    return hearings.compress(truth.in_view[track, steps])
