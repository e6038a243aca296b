"""Build the gate and the tracker that settings name, on the device that they name."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.inference.back_ends import GPU_DEVICES, open_back_end
from gostop_ros.inference.runner import BackEnd, BackEndError
from gostop_ros.networks.weights import COMPACT, Weights
from gostop_ros.settings import TrackingSettings, parse_gate
from gostop_ros.tracking.event_ring import resident_ring
from gostop_ros.tracking.frames import relocalizer
from gostop_ros.tracking.gates import Gate
from gostop_ros.tracking.gates.fixed import FixedGate
from gostop_ros.tracking.gates.policy import PolicyGate, shipped_policy
from gostop_ros.tracking.tick import warm_up
from gostop_ros.tracking.trackers import Tracker
from gostop_ros.tracking.trackers.align import AlignTracker
from gostop_ros.tracking.trackers.compact import CompactTracker
from gostop_ros.tracking.trackers.published import PublishedTracker
from gostop_ros.tracking.trackers.refereed import RefereedTracker

logger = logging.getLogger(__name__)


@dataclass
class Components:
    """Slow to build, so one set may serve one engine after another."""

    gate: Gate
    tracker: Tracker
    back_end: BackEnd
    gate_setting: str
    ring: Array = field(default_factory=resident_ring)

    def check_capacity(self, settings: TrackingSettings) -> None:
        """Refuse more tracks than the tracker has slots for."""
        if settings.max_tracks > self.tracker.most_tracks:
            raise GostopError(
                f"max_tracks must be at most {self.tracker.most_tracks} with {settings.tracker}"
            )

    def configure(self, settings: TrackingSettings) -> None:
        """Follow a change of the gate, or refuse settings that cannot be followed."""
        self.check_capacity(settings)
        if settings.gate != self.gate_setting:
            self.gate, self.gate_setting = make_gate(settings, self.back_end), settings.gate


def make_gate(settings: TrackingSettings, back_end: BackEnd) -> Gate:
    """The gate of `settings.gate`."""
    kind, number = parse_gate(settings.gate)
    if kind == "time":
        return FixedGate.by_time(number)
    if kind == "count":
        return FixedGate.by_count(int(number))
    return PolicyGate(
        Path(settings.policy or shipped_policy(settings.tracker)).expanduser(),
        back_end,
        settings.tracker,
    )


def make_tracker(settings: TrackingSettings, back_end: BackEnd) -> Tracker:
    """The tracker of `settings.tracker`, and never another."""
    if settings.tracker == "align":
        if settings.weights:
            raise GostopError(
                f"tracker align takes no weights, but weights is {settings.weights!r}"
            )
        return AlignTracker()
    weights = Weights.find(settings.tracker.removesuffix("-kf"), settings.weights)
    network: Tracker = (
        CompactTracker(weights, back_end)
        if weights.kind == COMPACT
        else PublishedTracker(weights, back_end, filtered=settings.tracker.endswith("-kf"))
    )
    return RefereedTracker(network) if settings.referee else network


def make_components(settings: TrackingSettings) -> Components:
    """Build on `settings.device`. `auto` takes the fastest that works, and says why not others."""

    def on(device: str) -> Components:
        try:
            back_end = open_back_end(device)
            tracker = make_tracker(settings, back_end)
            parts = Components(make_gate(settings, back_end), tracker, back_end, settings.gate)
            warm_up(parts.gate, parts.tracker)
            relocalizer.warm_up()
        except BackEndError as error:
            raise BackEndError(f"device {device} cannot be used: {error}") from error
        logger.info(
            f"device {device}: tracker {parts.tracker.description}; gate {parts.gate.description}"
        )
        return parts

    if settings.device != "auto":
        return on(settings.device)
    # With align the only network is the policy, which takes less time than a trip to a GPU.
    for device in GPU_DEVICES if settings.tracker != "align" else ():
        try:
            return on(device)
        except BackEndError as error:
            logger.info(str(error))
    return on("cpu")
