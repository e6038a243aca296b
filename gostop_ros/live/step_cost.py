"""Run a gate and a tracker on a small simulated clip, to time them or to compare back ends."""

import functools
import time
from collections.abc import Callable

import numpy as np

from gostop_ros.core.records import ROW, Array, Frame
from gostop_ros.simulation.render import render_all
from gostop_ros.simulation.scenes import Scene
from gostop_ros.tracking.budget import LONGEST_CALL_US, StepCost
from gostop_ros.tracking.gates import Gate
from gostop_ros.tracking.tick import Stepper, TrackBatch
from gostop_ros.tracking.trackers import Tracker
from gostop_ros.tracking.tracks import positions

_SIZE = (128, 96)
_WINDOW_US = 8000
_MOVING_FROM_US = 60_000
_TIMED_BATCH = 16


@functools.cache
def _clip() -> tuple[Frame, Array]:
    events, frames = render_all(Scene("handheld", 1, 0.16, _SIZE))
    return frames[0], events


class Probe:
    """Some tracks that all stop together."""

    def __init__(self, gate: Gate, tracker: Tracker, tracks: int) -> None:
        frame, events = _clip()
        self._stepper, self._slots = Stepper(_SIZE, _WINDOW_US, gate, tracker), np.arange(tracks)
        seeds = np.zeros(tracks, ROW)
        seeds["x"], seeds["y"] = (
            np.random.default_rng(0).uniform(20, np.array(_SIZE) - 20, (tracks, 2)).T
        )
        self._stepper.history.append(events)
        self._stepper.start(seeds, self._slots, frame.image, chosen=False)
        self._lane = TrackBatch.starting_at(self._slots, 0, 0)
        self._now_us = 0
        self._fill(_MOVING_FROM_US)

    def _fill(self, length_us: int) -> None:
        self._stepper.flush(self._slots, self._now_us)
        self._now_us += length_us
        while len(self._stepper.observe(self._lane, self._now_us)):
            pass

    def step(self) -> Array:
        """Step the tracker on the next window, and return the positions."""
        self._fill(_WINDOW_US)
        stepper = self._stepper
        return positions(
            stepper.tracker.step(self._slots, stepper.windows, stepper.history, self._now_us)
        )

    def decide(self) -> Array:
        """Ask the gate about the present windows."""
        stepper = self._stepper
        return stepper.gate.decide(self._slots, stepper.windows, stepper.history, self._now_us)


def least_time_us(call: Callable[[], object], most_calls: int, most_s: float) -> float:
    """The quickest of a few calls after a first: other programs can only add to the time."""
    call()
    times_s: list[float] = []
    while len(times_s) < most_calls and sum(times_s) < most_s:
        started_s = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - started_s)
    return 1e6 * min(times_s)


def measure_step_cost(gate: Gate, tracker: Tracker) -> StepCost:
    """Time a tracker on one track, and on a batch unless one is already too slow."""
    one_us = least_time_us(Probe(gate, tracker, 1).step, 10, 0.3)
    if one_us > LONGEST_CALL_US:
        return StepCost(0, one_us)
    batch_us = least_time_us(Probe(gate, tracker, _TIMED_BATCH).step, 10, 0.3)
    track_us = min(max((batch_us - one_us) / (_TIMED_BATCH - 1), 1), one_us)
    return StepCost(one_us - track_us, track_us)
