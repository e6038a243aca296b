"""`gostop bench servo`."""

import dataclasses
import json
import logging
import sys
from collections.abc import Callable
from enum import Enum
from typing import Annotated, Any

import typer

from gostop_ros.cli.common import JsonFlag, print_table
from gostop_ros.core.errors import GostopError
from gostop_ros.settings import TrackingSettings

logger = logging.getLogger(__name__)


class Part(str, Enum):
    """A kind of trial."""

    RETURN = "return"
    RELOAD = "reload"
    HOLD = "hold"
    HAND = "hand"
    FOLLOW = "follow"


def servo(
    part: Annotated[
        list[Part] | None,
        typer.Option(help="A part to run. Repeat it for several; all by default."),
    ] = None,
    trials: Annotated[
        int,
        typer.Option(
            min=1, max=1000, help="Trials of return. reload, hand and follow run 40% as many."
        ),
    ] = 20,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the first trial.")] = 0,
    hold_s: Annotated[int, typer.Option(min=1, max=3600, help="Duration of the hold part.")] = 60,
    latency_ms: Annotated[
        int, typer.Option(min=0, max=40, help="Delay from a packet or a frame to its twist.")
    ] = 2,
    readout_ms: Annotated[
        int, typer.Option(min=0, max=50, help="Delay from the end of an exposure to its frame.")
    ] = 20,
    frame_ms: Annotated[
        int, typer.Option(min=10, max=100, help="Interval between frames: a multiple of 5.")
    ] = 25,
    bandwidth_hz: Annotated[
        int, typer.Option(min=10, max=10_000, help="The event pixels' cutoff at full brightness.")
    ] = 150,
    follow_gate: Annotated[
        str, typer.Option(help="The tracker's gate in the follow part.")
    ] = TrackingSettings.gate,
    follow_m_s2: Annotated[float, typer.Option(help="Acceleration limit in the follow part.")] = 5,
    tune: Annotated[
        bool, typer.Option("--tune", help="Tune the follow part's gains again, on other seeds.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Servo a simulated arm on the tracks, and on KLT in the same camera's frames."""
    import cv2

    from gostop_ros.benchmarks.servo import suite
    from gostop_ros.benchmarks.servo.trials import FOLLOW_SETTINGS, Trials
    from gostop_ros.simulation.sensor import SensorModel
    from gostop_ros.tracking.components import make_components

    if frame_ms % 5:
        raise GostopError(f"frame_ms must be a multiple of 5, not {frame_ms}")
    cv2.setNumThreads(1)  # its pool only costs time on images this small
    default_tracking = TrackingSettings(device="cpu")
    follow_tracking = TrackingSettings(device="cpu", gate=follow_gate)
    follow_settings = dataclasses.replace(FOLLOW_SETTINGS, max_acceleration_m_s2=follow_m_s2)
    sensor = SensorModel(bandwidth_hz=bandwidth_hz, frame_interval_us=1000 * frame_ms)
    klt_trials = Trials(None, 1000 * latency_ms, 1000 * readout_ms, sensor)
    seeds = range(seed, seed + trials)
    fewer_seeds = seeds[: max(2 * trials // 5, 1)]
    measures: dict[Part, Callable[[Trials], dict[str, Any]]] = {
        Part.RETURN: lambda runner: suite.measure_returns(runner.return_to_goal, seeds),
        Part.RELOAD: lambda runner: suite.measure_returns(runner.return_to_saved_goal, fewer_seeds),
        Part.HOLD: lambda runner: suite.measure_hold(runner, seed, hold_s),
        Part.HAND: lambda runner: suite.measure_occlusion(runner, fewer_seeds),
        Part.FOLLOW: lambda runner: suite.measure_following(
            runner, fewer_seeds, follow_settings, tune
        ),
    }

    report: dict[str, Any] = {
        "latency_ms": latency_ms,
        "readout_ms": readout_ms,
        "frame_ms": frame_ms,
        "bandwidth_hz": bandwidth_hz,
        "klt": {},
    }
    for kind in dict.fromkeys(part or Part):  # each once, in the order given
        logger.info(f"running {kind.value}")
        components = make_components(follow_tracking if kind is Part.FOLLOW else default_tracking)
        gostop = measures[kind](dataclasses.replace(klt_trials, components=components))
        klt = measures[kind](klt_trials)
        if kind is Part.FOLLOW:
            gostop["share_of_klt"] = gostop["error_px"] / klt["error_px"]
        if kind is Part.RETURN:
            report.update(gostop)
            report["klt"].update(klt)
        else:
            report[kind.value] = gostop
            report["klt"][kind.value] = klt
        if not as_json:
            _print_comparison(kind.value, gostop, klt)
    if as_json:
        print(json.dumps(report))


def _print_comparison(title: str, gostop: dict[str, Any], klt: dict[str, Any]) -> None:
    """Print one part's metrics for both trackers, and then the reason of each fault."""
    rows = [[title, "gostop", "KLT"]]
    rows += [[f"  {name}", _cell(gostop, name), _cell(klt, name)] for name in gostop]
    print_table(rows)
    for tracker, metrics in (("gostop", gostop), ("KLT", klt)):
        for fault in metrics["faults"]:
            print(f"  {tracker}: {fault}")
    sys.stdout.flush()  # the next part may take minutes


def _cell(metrics: dict[str, Any], name: str) -> str:
    if name not in metrics:
        return ""
    if name == "faults":
        return str(len(metrics[name]))
    return f"{metrics[name]:.3g}"
