"""`gostop bench` without a subcommand, and `gostop bench soak`."""

import dataclasses
import json
import logging
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gostop_ros.cli.common import JsonFlag, hide_engine_logs, print_table
from gostop_ros.cli.live import check_ros, missing_ros_modules
from gostop_ros.core.outputs import check_outputs, replacing

if TYPE_CHECKING:
    from gostop_ros.benchmarks.speed.suite import Measurement

logger = logging.getLogger(__name__)

_SOAK_INTERVALS = 10

InputOption = Annotated[
    Path | None,
    typer.Option("--input", help="Use the start of this recording instead of a simulated clip."),
]


def speed(
    context: typer.Context,
    recording: InputOption = None,
    picture: Annotated[
        Path, typer.Option(help="The image file to plot the nodes' latencies in.")
    ] = Path("latency.png"),
    seconds: Annotated[
        float, typer.Option(min=1, max=600, help="Duration of each run of the ROS nodes.")
    ] = 8,
    offline: Annotated[bool, typer.Option(help="Time the library and gostop track.")] = True,
    ros: Annotated[bool, typer.Option(help="Time the ROS nodes, if ROS 2 is set up.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Time the library, gostop track and the ROS nodes.

    The library's cost is compared with a baseline, dv-processing's EventFeatureLKTracker.
    """
    hide_engine_logs()  # this callback also runs before each subcommand
    if context.invoked_subcommand:
        return
    if ros and missing_ros_modules():
        logger.info("ROS 2 is not set up here, so the nodes are not timed")
        ros = False
    if ros:
        check_outputs([picture], [recording])
    _run_suite(recording, picture, seconds, offline=offline, ros=ros, as_json=as_json)


def _run_suite(
    recording: Path | None,
    picture: Path,
    seconds: float,
    *,
    offline: bool,
    ros: bool,
    as_json: bool,
) -> None:
    """Take the measurements, printing each group as soon as it is complete."""
    import cv2

    from gostop_ros.benchmarks.speed import clips, suite

    cv2.setNumThreads(1)
    clip = clips.small_clip(recording)
    measurements: list[Measurement] = []
    latencies_ms: dict[str, list[float]] = {}

    def report(group: "list[Measurement]") -> None:
        measurements.extend(group)
        if not as_json:
            print_table([measurement.cells() for measurement in group])
            print()

    with tempfile.TemporaryDirectory() as folder:
        if offline:
            for group in suite.measure_offline(clip, Path(folder)):
                report(group)
        if ros:
            for run in suite.measure_live(clip, Path(folder), seconds):
                latencies_ms[run.name] = run.latencies_ms
                report(run.measurements)
    if as_json:
        print(json.dumps([dataclasses.asdict(measurement) for measurement in measurements]))
    if ros:
        with replacing(picture) as scratch:
            suite.draw_latencies(scratch, latencies_ms)
        logger.info(f"wrote {picture}")


def soak(
    recording: InputOption = None,
    minutes: Annotated[float, typer.Option(min=0.2, max=10_000, help="How long to run.")] = 30,
    as_json: JsonFlag = False,
) -> None:
    """Loop a clip through the ROS nodes for a long time.

    Ten rows of results show whether memory use, latency or packet loss grows.
    """
    check_ros()
    from gostop_ros.benchmarks.speed import clips
    from gostop_ros.benchmarks.speed.live import running_nodes
    from gostop_ros.nodes.bench_probe import isolated_ros
    from gostop_ros.streams.conversion import convert

    intervals = []
    with tempfile.TemporaryDirectory() as folder, isolated_ros():
        bag = Path(folder, "soak.mcap")
        convert(clips.small_clip(recording), bag)
        with running_nodes(bag, {}, latency_from_packets=False) as nodes:
            for number in range(1, _SOAK_INTERVALS + 1):
                metrics, _ = nodes.measure(60 * minutes / _SOAK_INTERVALS)
                intervals.append({"minute": number * minutes / _SOAK_INTERVALS} | metrics)
                if not as_json:
                    _print_newest_interval(intervals)
    if as_json:
        print(json.dumps(intervals))


def _print_newest_interval(intervals: list[dict[str, float]]) -> None:
    """Print the last row of the soak's table, after the header if it is also the first."""
    header = list(intervals[0])
    rows = [[f"{metrics[key]:.5g}" for key in header] for metrics in intervals]
    print_table([header, *rows], first_row=0 if len(rows) == 1 else len(rows))
