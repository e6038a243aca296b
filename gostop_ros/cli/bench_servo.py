"""`gostop bench servo`."""

import dataclasses
import json
import logging
from enum import Enum
from typing import Annotated, Any

import typer

from gostop_ros.cli.common import JsonFlag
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
        list[Part] | None, typer.Option(help="Repeat it for several; all by default.")
    ] = None,
    trials: Annotated[
        int, typer.Option(min=1, max=1000, help="Of return. reload, hand and follow run 2 in 5.")
    ] = 20,
    seed: Annotated[int, typer.Option(min=0, help="Of the first trial.")] = 0,
    hold_s: Annotated[int, typer.Option(min=1, max=3600, help="Length of hold.")] = 60,
    latency_ms: Annotated[
        int, typer.Option(min=0, max=40, help="From a packet or a frame to its twist.")
    ] = 2,
    readout_ms: Annotated[
        int, typer.Option(min=0, max=50, help="From an exposure's end to its frame.")
    ] = 20,
    frame_ms: Annotated[
        int, typer.Option(min=10, max=100, help="Between frames: a multiple of 5.")
    ] = 40,
    follow_gate: Annotated[str, typer.Option(help="The tracker's gate in follow.")] = "time:5",
    follow_m_s2: Annotated[float, typer.Option(help="The acceleration limit in follow.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Servo a simulated arm on the tracks, and on KLT in the same camera's frames."""
    import cv2

    from gostop_ros.benchmarks.servo import suite
    from gostop_ros.benchmarks.servo.trials import FOLLOWING, Trials
    from gostop_ros.simulation.sensor import SensorModel
    from gostop_ros.tracking.components import make_components

    if frame_ms % 5:
        raise GostopError(f"frame_ms must be a multiple of 5, not {frame_ms}")
    cv2.setNumThreads(1)  # its pool only costs time on images this small
    following = TrackingSettings(device="cpu", gate=follow_gate)
    limits = dataclasses.replace(FOLLOWING, max_acceleration_m_s2=follow_m_s2)
    sensor = SensorModel(frame_interval_us=1000 * frame_ms)
    klt = Trials(None, 1000 * latency_ms, 1000 * readout_ms, sensor)
    seeds, fewer = range(seed, seed + trials), range(seed, seed + max(2 * trials // 5, 1))
    measures = {
        Part.RETURN: lambda loop: suite.returns(loop.come_back, seeds),
        Part.RELOAD: lambda loop: suite.returns(loop.find_again, fewer),
        Part.HOLD: lambda loop: suite.hold(loop, seed, hold_s),
        Part.HAND: lambda loop: suite.hands(loop, fewer),
        Part.FOLLOW: lambda loop: suite.following(loop, fewer, limits),
    }
    report: dict[str, Any] = {"latency_ms": latency_ms, "readout_ms": readout_ms, "klt": {}}
    for kind in dict.fromkeys(part or Part):
        logger.info(f"running {kind.value}")
        parts = make_components(
            following if kind is Part.FOLLOW else TrackingSettings(device="cpu")
        )
        ours, theirs = map(measures[kind], (dataclasses.replace(klt, parts=parts), klt))
        if kind is Part.FOLLOW:
            ours["share_of_klt"] = ours["error_px"] / theirs["error_px"]
        for into, figures in ((report, ours), (report["klt"], theirs)):
            into.update(figures if kind is Part.RETURN else {kind.value: figures})
        if not as_json:
            _print_beside(kind.value, ours, theirs)
    if as_json:
        print(json.dumps(report))


def _print_beside(title: str, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    print(f"{title:22}{'gostop':>8}{'KLT':>8}")
    for name in ours:
        values = (figures[name] for figures in (ours, theirs) if name in figures)
        cells = (f"{len(value) if name == 'faults' else value:8.3g}" for value in values)
        print(f"  {name:20}{''.join(cells)}", flush=True)
    for tracker, figures in (("gostop", ours), ("KLT", theirs)):
        for fault in figures["faults"]:
            print(f"  {tracker}: {fault}")
