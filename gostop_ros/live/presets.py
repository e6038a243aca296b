"""Turn a live node's given parameters into settings and parts that fit this machine."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.inference.runner import BackEndError
from gostop_ros.live.step_cost import measure_step_cost
from gostop_ros.networks.weights import COMPACT, installed_path
from gostop_ros.settings import TrackerNodeSettings, parse_gate
from gostop_ros.tracking.budget import LONGEST_CALL_US, StepCost
from gostop_ros.tracking.components import Components, make_components

logger = logging.getLogger(__name__)


_LONGEST_LIVE_GATES = {"policy": 0, "time": 50, "count": 2000}


@dataclass(frozen=True)
class LiveSetup:
    """What a live node runs, and what a step of its tracker costs here."""

    settings: TrackerNodeSettings
    parts: Components
    step_cost: StepCost


def preset_values(preset: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that a preset sets, unless they are given."""
    if preset == "cpu":
        return {"tracker": "align", "device": "cpu", "tick_ms": 1.0}
    official = given.get("weights") or installed_path("blinktrack").exists()
    return {"tracker": "blinktrack" if official else COMPACT, "device": "tensorrt", "tick_ms": 0.4}


def check_live_gate(gate: str) -> None:
    """A track stays TRACKING while its window is open, however far its feature goes."""
    kind, number = parse_gate(gate)
    if number > (most := _LONGEST_LIVE_GATES[kind]):
        raise GostopError(f"gate {gate} would leave live tracks stale: use {kind}:{most} or less")


def set_up_live(given: Mapping[str, Any]) -> LiveSetup:
    """`auto` takes the gpu preset if its engines work and pass their check, and else cpu."""
    preset = TrackerNodeSettings(**given).preset
    if preset != "auto":
        return _set_up(preset, given)
    if given.get("device") == "cpu":
        logger.info("preset auto takes cpu, because device is cpu")
        return _set_up("cpu", given)
    try:
        return _set_up("gpu", given)
    except BackEndError as reason:
        if given.get("device", "auto") != "auto":
            raise
        logger.info(f"preset auto takes cpu, because {reason}")
        return _set_up("cpu", given)


def _set_up(preset: str, given: Mapping[str, Any]) -> LiveSetup:
    chosen = {name: value for name, value in given.items() if (name, value) != ("device", "auto")}
    settings = TrackerNodeSettings(**preset_values(preset, given) | chosen)
    check_live_gate(settings.gate)
    parts = make_components(settings)
    cost = measure_step_cost(parts.gate, parts.tracker)
    if not cost.tracks_that_fit:
        step_ms = (cost.call_us + cost.track_us) / 1000
        raise GostopError(
            f"tracker {parts.tracker.description} takes {step_ms:.0f} ms a step, but live tracking"
            f" allows {LONGEST_CALL_US / 1000:g}. Use a GPU, a lighter tracker, or `gostop track`"
        )
    if "max_tracks" not in given:
        settings = dataclasses.replace(
            settings, max_tracks=min(settings.max_tracks, cost.tracks_that_fit)
        )
    logger.info(
        f"preset {preset}: a {settings.tick_ms:g} ms tick and {settings.max_tracks} tracks."
        f" A step takes {cost.call_us:.0f} µs and {cost.track_us:.0f} µs a track,"
        f" so {cost.tracks_that_fit} tracks fit"
    )
    return LiveSetup(settings, parts, cost)
