"""Run a gate and a tracker on a small simulated clip, to time them or to compare back ends."""

import functools
import time
from collections.abc import Callable

import numpy as np

from gostop_ros.core.records import NO_EVENTS, Array, Frame
from gostop_ros.inference.back_ends import open_back_end
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.render import render_all
from gostop_ros.simulation.scenes import Scene
from gostop_ros.tracking.budget import LONGEST_CALL_US, StepCost
from gostop_ros.tracking.components import Components
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.gates import Gate
from gostop_ros.tracking.trackers import Tracker

_SIZE = (128, 96)
_BORDER_PX = 20
_WINDOW_US = 8000
_MOVING_FROM_US = 60_000
_TIMED_BATCH = 16


@functools.cache
def _clip() -> tuple[Frame, Array]:
    """Return the clip's first frame, stamped 0, and its events."""
    events, frames = render_all(Scene("handheld", 1, 0.16, _SIZE))
    return Frame(frames[0].image, 0), events


class Probe:
    """An engine with tracks at random points, whose windows all end together."""

    def __init__(self, gate: Gate, tracker: Tracker, tracks: int) -> None:
        frame, events = _clip()
        settings = TrackingSettings(tick_ms=_WINDOW_US / 1000)
        components = Components(gate, tracker, open_back_end("cpu"))
        self._engine = Engine(_SIZE, settings, components=components)
        rng = np.random.default_rng(0)
        xy = rng.uniform(_BORDER_PX, np.array(_SIZE) - _BORDER_PX, (tracks, 2))
        self._engine.start_tracks(frame, xy)
        self._now_us = _MOVING_FROM_US
        asked = self._engine.run_to_decision(events, self._now_us)
        while len(asked):
            asked = self._engine.run_to_decision(NO_EVENTS, self._now_us)

    def step(self) -> Array:
        """Step the tracker on the next window, and return the (n, 2) positions."""
        start_us = self._now_us
        self._now_us += _WINDOW_US
        return self._engine.probe_tracker(start_us, self._now_us)

    def decide(self) -> Array:
        """Return the gate's stop mask for the present windows."""
        return self._engine.probe_gate(self._now_us)


def least_time_us(call: Callable[[], object], most_calls: int, most_s: float) -> float:
    """Return the time of the quickest of a few calls, after one to warm up.

    The quickest counts, because other programs can only add to the time.
    """
    call()
    times_s: list[float] = []
    while len(times_s) < most_calls and sum(times_s) < most_s:
        started_s = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - started_s)
    return 1e6 * min(times_s)


def measure_step_cost(gate: Gate, tracker: Tracker) -> StepCost:
    """Time a tracker on one track, and on a batch unless one is already too slow."""
    one_us = least_time_us(Probe(gate, tracker, 1).step, most_calls=10, most_s=0.3)
    if one_us > LONGEST_CALL_US:
        return StepCost(0, one_us)
    batch_us = least_time_us(Probe(gate, tracker, _TIMED_BATCH).step, most_calls=10, most_s=0.3)
    track_us = min(max((batch_us - one_us) / (_TIMED_BATCH - 1), 1), one_us)
    return StepCost(one_us - track_us, track_us)
