"""Build a user's tracker or gate, and check what it returns.

The kernels do not check their indices, so an array of the wrong length would corrupt memory.
"""

import inspect
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.plugins import GATE_GROUP, TRACKER_GROUP, load_class
from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import MAX_TRACKS, TrackingSettings
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.gates import Gate
from gostop_ros.tracking.trackers import ESTIMATE, FrameReader, Tracker
from gostop_ros.tracking.windows import AskRule


def load_tracker(settings: TrackingSettings) -> Tracker:
    """Build the user's tracker that `settings.tracker` names."""
    name = settings.tracker
    kind = _class_with(name, TRACKER_GROUP, ("seed", "step", "place"))
    if settings.weights and not _takes_settings(kind):
        raise GostopError(f"{name} cannot be given weights: its constructor takes no `settings`")
    tracker = _build(name, kind, settings)
    checked = _CheckedFrameReader if isinstance(tracker, FrameReader) else _CheckedTracker
    return checked(name, tracker)


def load_gate(settings: TrackingSettings) -> Gate:
    """Build the user's gate that `settings.gate` names."""
    name = settings.gate.strip()
    return _CheckedGate(name, _build(name, _class_with(name, GATE_GROUP, ("decide",)), settings))


def _class_with(name: str, group: str, methods: tuple[str, ...]) -> type:
    kind = load_class(name, group)
    missing = [method for method in methods if not callable(getattr(kind, method, None))]
    if missing:
        raise GostopError(f"{name} has no method {' or '.join(missing)}: see docs/plugins.md")
    return kind


def _takes_settings(kind: type) -> bool:
    return "settings" in inspect.signature(kind).parameters


def _build(name: str, kind: type, settings: TrackingSettings) -> Any:
    arguments = {"settings": settings} if _takes_settings(kind) else {}
    try:
        inspect.signature(kind).bind(**arguments)
    except TypeError as error:
        raise GostopError(f"{name} must be built from `settings` or nothing: {error}") from None
    return kind(**arguments)


class _CheckedTracker:
    def __init__(self, name: str, tracker: Any) -> None:
        self.description: str = getattr(tracker, "description", name)
        self.capacity: int = min(getattr(tracker, "capacity", MAX_TRACKS), MAX_TRACKS)
        self._name = name
        self._tracker = tracker

    def seed(self, slots: Array, xy: Array, frame: Frame | None, t_us: int) -> None:
        self._tracker.seed(slots, xy, frame, t_us)

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        return self._checked("step", self._tracker.step(slots, windows, ring, now_us), slots)

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        self._tracker.place(slots, estimates, t_us)

    def _checked(self, method: str, estimates: Any, slots: Array) -> Array:
        is_records = isinstance(estimates, np.ndarray) and estimates.dtype == ESTIMATE
        if not is_records or estimates.shape != slots.shape:
            raise GostopError(
                f"{self._name}.{method} must return an array of one ESTIMATE for each slot"
            )
        for field in ESTIMATE.names or ():
            if not np.isfinite(estimates[field]).all():
                raise GostopError(
                    f"{self._name}.{method} returned a {field} that is not finite."
                    " For a feature that is not found, return its last pose with a doubt of 1"
                )
        return np.array(estimates, ESTIMATE)  # a copy, because validation writes to it


class _CheckedFrameReader(_CheckedTracker):
    def read_frame(self, slots: Array, poses: Array, frame: Frame) -> Array:
        return self._checked("read_frame", self._tracker.read_frame(slots, poses, frame), slots)


class _CheckedGate:
    def __init__(self, name: str, gate: Any) -> None:
        rule = getattr(gate, "rule", None)
        if not isinstance(rule, AskRule):
            raise GostopError(f"{name} must have a `rule` that is an AskRule")
        self.rule = AskRule(*map(round, rule))  # other types would compile the kernels again
        self.description: str = getattr(gate, "description", name)
        self._name = name
        self._gate = gate

    def decide(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        stop = np.array(self._gate.decide(slots, windows, ring, now_us))
        if stop.dtype != bool or stop.shape != slots.shape:
            raise GostopError(f"{self._name}.decide must return one bool for each slot")
        return stop
