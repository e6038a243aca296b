"""Turn a live node's parameters into settings, a gate and a tracker that suit this machine."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.inference.back_ends import GPU_DEVICES
from gostop_ros.live.step_cost import measure_step_cost
from gostop_ros.networks.weights import COMPACT, installed_path
from gostop_ros.settings import TrackerNodeSettings
from gostop_ros.tracking.budget import LONGEST_CALL_US, StepCost
from gostop_ros.tracking.components import TRACKERS, Components, make_components

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveSetup:
    """What a live node runs, and what a step of its tracker costs on this machine."""

    settings: TrackerNodeSettings
    components: Components
    step_cost: StepCost


def with_preset(given: Mapping[str, Any]) -> TrackerNodeSettings:
    """Return the given parameters, and for the others the defaults of their preset."""
    preset = TrackerNodeSettings(**given).preset
    defaults: dict[str, Any] = {}
    if preset == "cpu":
        defaults = {"device": "cpu"}
    elif preset == "gpu":
        has_official_weights = given.get("weights") or installed_path("blinktrack").exists()
        tracker = "blinktrack" if has_official_weights else COMPACT
        defaults = {"tracker": tracker, "device": "tensorrt", "tick_ms": 0.4}
    chosen = {name: value for name, value in given.items() if (name, value) != ("device", "auto")}
    return TrackerNodeSettings(**(defaults | chosen))


def set_up_live(given: Mapping[str, Any]) -> LiveSetup:
    """Build a live node's setup from the parameters that the user gave.

    Raises:
        GostopError: A parameter is wrong, or the tracker is too slow to run live.
    """
    settings = with_preset(given)
    setup = _on_best_device(settings) if settings.device == "auto" else timed_setup(settings)
    settings = setup.settings
    cost = setup.step_cost
    if not cost.tracks_that_fit:
        step_ms = (cost.call_us + cost.track_us) / 1000
        raise GostopError(
            f"tracker {setup.components.tracker.description} takes {step_ms:.0f} ms a step,"
            f" but live tracking allows {LONGEST_CALL_US / 1000:g}."
            " Use a GPU, a lighter tracker, or `gostop track`"
        )
    if "max_tracks" not in given:
        max_tracks = min(settings.max_tracks, cost.tracks_that_fit)
        settings = dataclasses.replace(settings, max_tracks=max_tracks)
    logger.info(
        f"preset {settings.preset}: a {settings.tick_ms:g} ms tick and {settings.max_tracks} tracks"
        f" on {settings.device}. A step takes {cost.call_us:.0f} µs"
        f" and {cost.track_us:.0f} µs a track"
    )
    return dataclasses.replace(setup, settings=settings)


def timed_setup(settings: TrackerNodeSettings) -> LiveSetup:
    """Build the gate and the tracker, and time them."""
    components = make_components(settings)
    return LiveSetup(settings, components, measure_step_cost(components.gate, components.tracker))


def _on_best_device(settings: TrackerNodeSettings) -> LiveSetup:
    """Take the first device that holds `max_tracks`, or else the one that holds the most.

    A GPU is tried only for a tracker that can gain from one. It runs the same network as the CPU,
    and is checked against it, so it can differ only in speed.
    """
    setups = []
    kind = TRACKERS.get(settings.tracker)  # a plug-in has none
    for device in GPU_DEVICES if kind and kind.gains_from_gpu else ():
        try:
            setup = timed_setup(dataclasses.replace(settings, device=device))
        except Exception as error:  # noqa: BLE001 - whatever a GPU raises, the CPU is left
            logger.info(f"device auto passes over {device}: {error}")
            continue
        if setup.step_cost.tracks_that_fit >= settings.max_tracks:
            return setup
        logger.info(f"device {device} holds only {setup.step_cost.tracks_that_fit} tracks")
        setups.append(setup)
    on_cpu = timed_setup(dataclasses.replace(settings, device="cpu"))
    return max([on_cpu, *setups], key=lambda setup: setup.step_cost.tracks_that_fit)
