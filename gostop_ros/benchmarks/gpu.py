"""Check each inference back end against the CPU's, and time it."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gostop_ros.inference.runner import BackEnd
from gostop_ros.live.step_cost import Probe, least_time_us
from gostop_ros.networks.layouts import synthetic_weights
from gostop_ros.networks.weights import installed_path, save
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_gate, make_tracker
from gostop_ros.tracking.gates import Gate

logger = logging.getLogger(__name__)

_MAX_DIFFERENCE_PX = 0.01
_POLICY_BATCH = 64
_TRACKER_BATCH = 16
_CHECKED_TRACKS = 3
_CHECKED_STEPS = 3


@dataclass(frozen=True)
class Result:
    """How one network ran on one back end.

    Attributes:
        network: "policy", or a tracker's name.
        back_end: The back end's description.
        batch: The number of tracks in the timed batch.
        batch_ms: The time for that batch, including patch extraction and every transfer.
        difference: From the reference back end. For a tracker, the largest difference in pixels;
            for the policy, the fraction of decisions that differ.
        agrees: Whether that difference is acceptable.
    """

    network: str
    back_end: str
    batch: int
    batch_ms: float
    difference: float
    agrees: bool


def compare(back_ends: list[BackEnd], trackers: list[str]) -> Iterator[Result]:
    """Run the policy, then each tracker, on every back end. The first back end is the reference."""
    policy_settings = TrackingSettings(tracker=trackers[0])
    gates = [make_gate(policy_settings, back_end) for back_end in back_ends]
    yield from _compare_policy(back_ends, gates)
    with tempfile.TemporaryDirectory() as scratch:
        for name in trackers:
            settings = _tracker_settings(name, Path(scratch))
            yield from _compare_tracker(back_ends, settings, gates[-1])


def _compare_policy(back_ends: list[BackEnd], gates: list[Gate]) -> Iterator[Result]:
    """Compare the decisions of each back end's gate on the same windows."""
    decisions = []
    for back_end, gate in zip(back_ends, gates, strict=True):
        align = make_tracker(TrackingSettings(tracker="align"), back_end)  # uses no back end
        probe = Probe(gate, align, _POLICY_BATCH)
        probe.step()
        decisions.append(probe.decide())
        difference = float(np.mean(decisions[-1] != decisions[0]))
        batch_ms = least_time_us(probe.decide, 1000, 1) / 1000
        agrees = difference == 0
        yield Result("policy", back_end.description, _POLICY_BATCH, batch_ms, difference, agrees)


def _compare_tracker(
    back_ends: list[BackEnd], settings: TrackingSettings, gate: Gate
) -> Iterator[Result]:
    """Compare one tracker's positions on each back end, over a few steps."""
    positions = []
    for back_end in back_ends:
        tracker = make_tracker(settings, back_end)
        probe = Probe(gate, tracker, _CHECKED_TRACKS)
        positions.append(np.array([probe.step() for _ in range(_CHECKED_STEPS)]))
        difference_px = float(np.abs(positions[-1] - positions[0]).max())
        batch_ms = least_time_us(Probe(gate, tracker, _TRACKER_BATCH).step, 10, 2) / 1000
        agrees = difference_px <= _MAX_DIFFERENCE_PX
        yield Result(
            settings.tracker, back_end.description, _TRACKER_BATCH, batch_ms, difference_px, agrees
        )


def _tracker_settings(tracker: str, scratch: Path) -> TrackingSettings:
    """Return a tracker's settings, with synthetic weights in `scratch` if it has none installed."""
    if installed_path(tracker).exists():
        return TrackingSettings(tracker=tracker)
    logger.info(f"{tracker}'s weights are not installed, so it is timed with synthetic ones")
    weights = {key: value.astype(np.float32) for key, value in synthetic_weights(tracker).items()}
    path = scratch / f"{tracker}.safetensors"
    save(weights, path)
    return TrackingSettings(tracker=tracker, weights=str(path))
