"""Check each back end against the CPU, and time it."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gostop_ros.inference.runner import BackEnd
from gostop_ros.live.step_cost import Probe, least_time_us
from gostop_ros.networks.layouts import pattern_weights
from gostop_ros.networks.weights import installed_path, save
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_gate, make_tracker

logger = logging.getLogger(__name__)


AGREEMENT_PX = 0.01
_DECISIONS, _TRACKS, _CHECKED_TRACKS, _CHECKED_STEPS = 64, 16, 3, 3


@dataclass(frozen=True)
class Result:
    """`difference` is pixels for a tracker, and the share of other decisions for the policy."""

    network: str
    back_end: str
    batch: int
    batch_ms: float
    difference: float
    agrees: bool


def _settings(tracker: str, scratch: Path) -> TrackingSettings:
    if installed_path(tracker).exists():
        return TrackingSettings(tracker=tracker)
    logger.info(f"{tracker}'s weights are not installed; patterned ones do the same sums")
    weights = {key: value.astype(np.float32) for key, value in pattern_weights(tracker).items()}
    save(weights, path := scratch / f"{tracker}.safetensors")
    return TrackingSettings(tracker=tracker, weights=str(path))


def compare(back_ends: list[BackEnd], trackers: list[str]) -> Iterator[Result]:
    """The first back end is the reference. Times include cutting patches and every transfer."""
    align, decisions = TrackingSettings(), []
    for back_end in back_ends:
        gate = make_gate(TrackingSettings(tracker=trackers[0]), back_end)
        probe = Probe(gate, make_tracker(align, back_end), _DECISIONS)
        probe.step()
        decisions.append(probe.decide())
        share = float(np.mean(decisions[-1] != decisions[0]))
        time_us = least_time_us(probe.decide, 1000, 1)
        yield Result("policy", back_end.description, _DECISIONS, time_us / 1000, share, share == 0)
    with tempfile.TemporaryDirectory() as scratch:
        for name in trackers:
            settings, paths = _settings(name, Path(scratch)), []
            for back_end in back_ends:
                tracker = make_tracker(settings, back_end)
                probe = Probe(gate, tracker, _CHECKED_TRACKS)
                paths.append(np.array([probe.step() for _ in range(_CHECKED_STEPS)]))
                worst_px = float(np.abs(paths[-1] - paths[0]).max())
                time_us = least_time_us(Probe(gate, tracker, _TRACKS).step, 10, 2)
                yield Result(
                    name,
                    back_end.description,
                    _TRACKS,
                    time_us / 1000,
                    worst_px,
                    worst_px <= AGREEMENT_PX,
                )
