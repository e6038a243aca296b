"""`gostop bench`."""

import dataclasses
import json
import logging
from typing import Annotated

import typer

from gostop_ros.cli import bench_servo, bench_speed
from gostop_ros.cli.common import JsonFlag
from gostop_ros.core.errors import GostopError

logger = logging.getLogger(__name__)


app = typer.Typer(rich_markup_mode=None)
app.callback(invoke_without_command=True)(bench_speed.speed)
app.command()(bench_speed.soak)
app.command()(bench_servo.servo)


@app.command()
def gpu(
    tracker: Annotated[
        list[str] | None,
        typer.Option(
            help="blinktrack-compact, blinktrack or deep-ev. Repeat it for several; all by default."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check each back end against the CPU, and time them. Exit 1 if there is none, or one errs."""
    from gostop_ros.benchmarks.gpu import compare
    from gostop_ros.inference.back_ends import GPU_DEVICES, open_back_end
    from gostop_ros.inference.runner import BackEndError
    from gostop_ros.networks.weights import COMPACT, KINDS

    if unknown := set(tracker or ()) - set(KINDS):
        raise GostopError(f"tracker must be {' or '.join(KINDS)}, not {unknown.pop()!r}")
    back_ends = []
    for device in ("cpu", *GPU_DEVICES):
        try:
            back_ends.append(open_back_end(device))
        except BackEndError as reason:
            logger.info(f"device {device} cannot be used: {reason}")
    # The large networks take minutes on a CPU, which is wasted with no GPU to compare.
    trackers, results = tracker or (list(KINDS[::-1]) if back_ends[1:] else [COMPACT]), []
    for result in compare(back_ends, trackers):
        results.append(result)
        if not as_json:
            verdict = f"{'agrees' if result.agrees else 'DISAGREES'} ({result.difference:.2g})"
            is_reference = result.back_end == back_ends[0].description
            print(
                f"{result.network:19}{result.batch_ms:10.3f} ms for {result.batch}"
                f"{1000 * result.batch_ms / result.batch:11.1f} µs each  {result.back_end}:"
                f" {'the reference' if is_reference else verdict}",
                flush=True,
            )
    if as_json:
        print(json.dumps([dataclasses.asdict(result) for result in results]))
    if not back_ends[1:]:
        raise GostopError("no GPU could be used, so only the CPU was timed")
    if not all(result.agrees for result in results):
        raise GostopError("a back end disagrees with the CPU: do not use it")
