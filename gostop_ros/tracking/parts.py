"""Build the gate and the tracker that settings name."""

from pathlib import Path

from gostop_ros.errors import GostopError
from gostop_ros.settings import TrackingSettings, parse_gate
from gostop_ros.tracking.gates import Gate
from gostop_ros.tracking.gates.fixed import FixedGate
from gostop_ros.tracking.gates.policy import SHIPPED_POLICY, PolicyGate
from gostop_ros.tracking.trackers import Tracker
from gostop_ros.tracking.trackers.align import AlignTracker


def make_gate(settings: TrackingSettings) -> Gate:
    """The gate of `settings.gate`."""
    kind, number = parse_gate(settings.gate)
    if kind == "time":
        return FixedGate.by_time(number)
    if kind == "count":
        return FixedGate.by_count(int(number))
    return PolicyGate(Path(settings.policy or SHIPPED_POLICY).expanduser())


def make_tracker(settings: TrackingSettings, size: tuple[int, int]) -> Tracker:
    """The tracker of `settings.tracker`."""
    if settings.weights:
        raise GostopError(f"tracker align takes no weights, but weights is {settings.weights!r}")
    if settings.frames == "none":
        raise GostopError("tracker align cuts its templates from frames: use frames all or first")
    return AlignTracker(size)
