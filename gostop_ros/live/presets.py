"""Turn a live node's parameters into settings, a gate and a tracker that suit this machine."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.inference.runner import BackEndError
from gostop_ros.live.step_cost import measure_step_cost
from gostop_ros.networks.weights import COMPACT, installed_path
from gostop_ros.settings import TrackerNodeSettings
from gostop_ros.tracking.budget import LONGEST_CALL_US, StepCost
from gostop_ros.tracking.components import Components, make_components

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveSetup:
    """What a live node runs, and what a step of its tracker costs on this machine."""

    settings: TrackerNodeSettings
    components: Components
    step_cost: StepCost


def preset_values(preset: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults that the preset `cpu` or `gpu` sets."""
    if preset == "cpu":
        return {"tracker": "patchnet", "device": "cpu", "tick_ms": 1.0}
    has_official_weights = given.get("weights") or installed_path("blinktrack").exists()
    tracker = "blinktrack" if has_official_weights else COMPACT
    return {"tracker": tracker, "device": "tensorrt", "tick_ms": 0.4}


def set_up_live(given: Mapping[str, Any]) -> LiveSetup:
    """Build a live node's setup from the parameters that the user gave.

    The preset `auto` means `gpu` if its back end works and passes its check, and else `cpu`.
    """
    preset = TrackerNodeSettings(**given).preset
    if preset != "auto":
        return _set_up_preset(preset, given)
    if given.get("device") == "cpu":
        logger.info("preset auto takes cpu, because device is cpu")
        return _set_up_preset("cpu", given)
    try:
        return _set_up_preset("gpu", given)
    except BackEndError as reason:
        if given.get("device", "auto") != "auto":
            raise
        logger.info(f"preset auto takes cpu, because {reason}")
        return _set_up_preset("cpu", given)


def _set_up_preset(preset: str, given: Mapping[str, Any]) -> LiveSetup:
    overrides = dict(given)
    if overrides.get("device") == "auto":  # which leaves the choice to the preset
        del overrides["device"]
    settings = TrackerNodeSettings(**(preset_values(preset, given) | overrides))

    components = make_components(settings)
    cost = measure_step_cost(components.gate, components.tracker)
    if not cost.tracks_that_fit:
        step_ms = (cost.call_us + cost.track_us) / 1000
        raise GostopError(
            f"tracker {components.tracker.description} takes {step_ms:.0f} ms a step,"
            f" but live tracking allows {LONGEST_CALL_US / 1000:g}."
            " Use a GPU, a lighter tracker, or `gostop track`"
        )
    if "max_tracks" not in given:
        max_tracks = min(settings.max_tracks, cost.tracks_that_fit)
        settings = dataclasses.replace(settings, max_tracks=max_tracks)
    logger.info(
        f"preset {preset}: a {settings.tick_ms:g} ms tick and {settings.max_tracks} tracks."
        f" A step takes {cost.call_us:.0f} µs and {cost.track_us:.0f} µs a track,"
        f" so {cost.tracks_that_fit} tracks fit"
    )
    return LiveSetup(settings, components, cost)
