"""Build the gate and the tracker that the settings name, on the device that they name.

A new tracker needs an entry in `TRACKERS`, and its name in `settings.TRACKER_NAMES`. A new gate
needs an entry in `GATES`, and its syntax in `settings.parse_gate`. Any other name is a plug-in's.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.plugins import is_import_path
from gostop_ros.core.records import Array
from gostop_ros.inference.back_ends import GPU_DEVICES, open_back_end
from gostop_ros.inference.runner import BackEnd, BackEndError
from gostop_ros.networks.weights import COMPACT, PATCHNET, Weights
from gostop_ros.settings import TrackingSettings, parse_gate
from gostop_ros.tracking import tick
from gostop_ros.tracking.event_ring import resident_ring
from gostop_ros.tracking.frames import relocalizer
from gostop_ros.tracking.gates import Gate
from gostop_ros.tracking.gates.fixed import FixedGate
from gostop_ros.tracking.gates.policy import PolicyGate, shipped_policy
from gostop_ros.tracking.plugins import load_gate, load_tracker
from gostop_ros.tracking.trackers import Tracker
from gostop_ros.tracking.trackers.align import AlignTracker
from gostop_ros.tracking.trackers.assisted import AssistedTracker
from gostop_ros.tracking.trackers.compact import CompactTracker
from gostop_ros.tracking.trackers.patchnet import PatchNetTracker
from gostop_ros.tracking.trackers.published import PublishedTracker
from gostop_ros.tracking.validation.judge import find_judge, new_judge

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrackerKind:
    """How to build a tracker from the settings and a back end.

    A learned tracker takes weights. `device` auto tries a GPU only for one that gains from it.
    """

    build: Callable[[TrackingSettings, BackEnd], Tracker]
    is_learned: bool = True
    gains_from_gpu: bool = True


def _align(settings: TrackingSettings, back_end: BackEnd) -> Tracker:
    return AlignTracker()


def _patchnet(settings: TrackingSettings, back_end: BackEnd) -> Tracker:
    weights = Weights.find(PATCHNET, settings.weights)
    judge = find_judge(settings.judge, PATCHNET) if settings.referee else new_judge()
    return PatchNetTracker(weights, back_end, judge)


def _assisted(network: Tracker, is_checked: bool) -> Tracker:
    patchnet = PatchNetTracker(Weights.find(PATCHNET, ""), open_back_end("cpu"), new_judge())
    return AssistedTracker(network, patchnet, is_checked)


def _compact(settings: TrackingSettings, back_end: BackEnd) -> Tracker:
    network = CompactTracker(Weights.find(COMPACT, settings.weights), back_end)
    return _assisted(network, is_checked=False)


def _published(kind: str, filtered: bool) -> Callable[[TrackingSettings, BackEnd], Tracker]:
    def build(settings: TrackingSettings, back_end: BackEnd) -> Tracker:
        network = PublishedTracker(Weights.find(kind, settings.weights), back_end, filtered)
        return _assisted(network, is_checked=settings.referee)

    return build


TRACKERS = {
    PATCHNET: TrackerKind(_patchnet, gains_from_gpu=False),
    "align": TrackerKind(_align, is_learned=False, gains_from_gpu=False),
    COMPACT: TrackerKind(_compact),
    "blinktrack": TrackerKind(_published("blinktrack", filtered=False)),
    "blinktrack-kf": TrackerKind(_published("blinktrack", filtered=True)),
    "deep-ev": TrackerKind(_published("deep-ev", filtered=False)),
}
_PLUGIN = TrackerKind(lambda settings, _: load_tracker(settings), gains_from_gpu=False)


def _policy_gate(number: float, settings: TrackingSettings, back_end: BackEnd) -> Gate:
    path = Path(settings.policy or shipped_policy(settings.tracker)).expanduser()
    return PolicyGate(path, back_end, settings.tracker)


# Each is given the number after the colon in the `gate` parameter, the settings and a back end.
GATES: dict[str, Callable[[float, TrackingSettings, BackEnd], Gate]] = {
    "policy": _policy_gate,
    "time": lambda length_ms, *_: FixedGate.by_time(length_ms),
    "count": lambda events, *_: FixedGate.by_count(int(events)),
    "plugin": lambda _, settings, __: load_gate(settings),
}


@dataclass
class Components:
    """The parts of an engine that are slow to build. They may serve one engine after another."""

    gate: Gate
    tracker: Tracker
    back_end: BackEnd
    gate_setting: str = ""  # the `gate` parameter that `gate` was built from
    ring_memory: Array | None = None  # with none, each engine allocates its own

    def check_capacity(self, settings: TrackingSettings) -> None:
        """Refuse more tracks than the tracker has slots for."""
        if settings.max_tracks > self.tracker.capacity:
            raise GostopError(
                f"max_tracks must be at most {self.tracker.capacity} with {settings.tracker}"
            )

    def configure(self, settings: TrackingSettings) -> None:
        """Rebuild the gate if its parameter has changed. Refuse settings that cannot be met."""
        self.check_capacity(settings)
        if settings.gate != self.gate_setting:
            if is_import_path(settings.gate.strip()):  # any node on the network can ask for this
                raise GostopError("a gate can be named as module:Class only at the start")
            self.gate = make_gate(settings, self.back_end)
            self.gate_setting = settings.gate


def make_gate(settings: TrackingSettings, back_end: BackEnd) -> Gate:
    """Build the gate that `settings.gate` names."""
    name, number = parse_gate(settings.gate)
    return GATES[name](number, settings, back_end)


def make_tracker(settings: TrackingSettings, back_end: BackEnd) -> Tracker:
    """Build the tracker that `settings.tracker` names. There is no fallback to another."""
    kind = TRACKERS.get(settings.tracker, _PLUGIN)
    if settings.weights and not kind.is_learned:
        raise GostopError(
            f"tracker {settings.tracker} takes no weights, but weights is {settings.weights!r}"
        )
    return kind.build(settings, back_end)


def make_components(settings: TrackingSettings) -> Components:
    """Build on `settings.device`. `auto` takes the fastest that works, and logs why others fail."""
    if settings.device != "auto":
        return _make_on(settings.device, settings)
    devices = GPU_DEVICES if TRACKERS.get(settings.tracker, _PLUGIN).gains_from_gpu else ()
    reasons = []
    for device in devices:
        try:
            components = _make_on(device, settings)
            break
        except BackEndError as error:
            reasons.append(str(error))
    else:
        components = _make_on("cpu", settings)
    for reason in reasons:  # only now, so that bad weights give one line
        logger.info(reason)
    return components


def _make_on(device: str, settings: TrackingSettings) -> Components:
    try:
        back_end = open_back_end(device)
        tracker = make_tracker(settings, back_end)
        gate = make_gate(settings, back_end)
        tick.warm_up(gate, tracker)
        relocalizer.warm_up()
    except BackEndError as error:
        raise BackEndError(f"device {device} cannot be used: {error}") from error
    logger.info(f"device {device}: tracker {tracker.description}; gate {gate.description}")
    return Components(gate, tracker, back_end, settings.gate, resident_ring())
