"""`gostop bench` by itself, and `gostop bench soak`."""

import dataclasses
import itertools
import json
import logging
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from gostop_ros.cli.common import JsonFlag
from gostop_ros.cli.live import check_ros, missing_ros_modules, node_process
from gostop_ros.core.outputs import check_outputs, replacing

logger = logging.getLogger(__name__)


_SOAK_PARTS = 10
Input = Annotated[
    Path | None,
    typer.Option("--input", help="A recording whose start stands in for the simulated clip."),
]


def speed(
    context: typer.Context,
    recording: Input = None,
    picture: Annotated[Path, typer.Option(help="Where to draw the latencies.")] = Path(
        "latency.png"
    ),
    seconds: Annotated[float, typer.Option(min=1, max=600, help="Length of each ROS run.")] = 8,
    offline: Annotated[bool, typer.Option(help="Time the library and the command.")] = True,
    ros: Annotated[bool, typer.Option(help="Time the nodes, if ROS 2 is set up.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Time the library, the command and the ROS graph, beside dv-processing's tracker."""
    if context.invoked_subcommand:
        return
    import cv2

    from gostop_ros.benchmarks.speed import clips, suite

    if ros and missing_ros_modules():
        logger.info("ROS 2 is not set up here, so the nodes are not timed")
        ros = False
    check_outputs([picture] * ros, [recording])
    cv2.setNumThreads(1)
    small, measures, latencies_ms = clips.small_clip(recording), [], dict[str, list[float]]()
    with tempfile.TemporaryDirectory() as folder:
        for measure in itertools.chain(
            suite.offline_measures(small, Path(folder)) if offline else (),
            suite.live_measures(small, Path(folder), node_process, seconds, latencies_ms)
            if ros
            else (),
        ):
            measures.append(measure)
            if not as_json:
                print(measure.line(), flush=True)
    if as_json:
        print(json.dumps([dataclasses.asdict(measure) for measure in measures]))
    if ros:
        with replacing(picture) as scratch:
            suite.draw_latencies(scratch, latencies_ms)
        logger.info(f"wrote {picture}")


def soak(
    recording: Input = None,
    minutes: Annotated[float, typer.Option(min=0.2, max=10_000, help="How long to run.")] = 30,
    as_json: JsonFlag = False,
) -> None:
    """Leave the nodes running on a loop, and show whether memory, latency or losses grow."""
    check_ros()
    from gostop_ros.benchmarks.speed import clips
    from gostop_ros.benchmarks.speed.live import private_ros, running_graph
    from gostop_ros.streams.conversion import convert

    parts = []
    with tempfile.TemporaryDirectory() as folder, private_ros():
        convert(clips.small_clip(recording), bag := Path(folder, "soak.mcap"))
        with running_graph(node_process, bag, packets=False) as graph:
            for part in range(1, _SOAK_PARTS + 1):
                figures, _ = graph.measure(60 * minutes / _SOAK_PARTS)
                parts.append(figures := {"minute": part * minutes / _SOAK_PARTS} | figures)
                if not as_json:
                    if part == 1:
                        print(*figures, sep="  ")
                    print(*(f"{v:{len(k)}.5g}" for k, v in figures.items()), sep="  ", flush=True)
    if as_json:
        print(json.dumps(parts))
