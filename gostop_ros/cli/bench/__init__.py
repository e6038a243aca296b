"""The `gostop bench` group of commands, and `gostop bench gpu`."""

import dataclasses
import json
import logging
from typing import TYPE_CHECKING, Annotated

import typer

from gostop_ros.cli.bench import accuracy, servo, speed
from gostop_ros.cli.common import JsonFlag, print_table
from gostop_ros.core.errors import GostopError

if TYPE_CHECKING:
    from gostop_ros.benchmarks.gpu import Result
    from gostop_ros.inference.runner import BackEnd

logger = logging.getLogger(__name__)

app = typer.Typer(rich_markup_mode=None)
app.callback(invoke_without_command=True)(speed.speed)
app.command()(accuracy.accuracy)
app.command()(speed.soak)
app.command()(servo.servo)


@app.command()
def gpu(
    tracker: Annotated[
        list[str] | None,
        typer.Option(
            help="The tracker to check: blinktrack-compact, blinktrack or deep-ev. Repeat the flag"
            " for several. By default, all are checked if there is a GPU."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check each GPU back end against the CPU, and time it.

    The exit status is 1 if no GPU can be used, or if a back end disagrees with the CPU.
    """
    from gostop_ros.benchmarks.gpu import compare
    from gostop_ros.networks.weights import COMPACT, KINDS

    for name in tracker or ():
        if name not in KINDS:
            raise GostopError(f"tracker must be {' or '.join(KINDS)}, not {name!r}")
    back_ends = _usable_back_ends()
    has_gpu = len(back_ends) > 1
    # The large networks take minutes on a CPU, which is wasted with no GPU to compare.
    default_trackers = list(reversed(KINDS)) if has_gpu else [COMPACT]

    results = []
    for result in compare(back_ends, tracker or default_trackers):
        results.append(result)
        network_is_done = len(results) % len(back_ends) == 0
        if network_is_done and not as_json:
            _print_network(results[-len(back_ends) :])
    if as_json:
        print(json.dumps([dataclasses.asdict(result) for result in results]))
    if not has_gpu:
        raise GostopError("no GPU could be used, so only the CPU was timed")
    if not all(result.agrees for result in results):
        raise GostopError("a back end disagrees with the CPU: do not use it")


def _usable_back_ends() -> "list[BackEnd]":
    """Open the CPU's back end, and then each GPU back end that works here."""
    from gostop_ros.inference.back_ends import GPU_DEVICES, open_back_end
    from gostop_ros.inference.runner import BackEndError

    back_ends = []
    for device in ("cpu", *GPU_DEVICES):
        try:
            back_ends.append(open_back_end(device))
        except BackEndError as reason:
            logger.info(f"device {device} cannot be used: {reason}")
    return back_ends


def _print_network(results: "list[Result]") -> None:
    """Print one network's results on each back end. The first is the reference."""
    reference = results[0]
    rows = [[reference.network, f"ms for {reference.batch}", "µs each", "check"]]
    for result in results:
        if result is reference:
            check = "the reference"
        elif result.agrees:
            check = f"agrees ({result.difference:.2g})"
        else:
            check = f"DISAGREES ({result.difference:.2g})"
        each_us = 1000 * result.batch_ms / result.batch
        rows.append([f"  {result.back_end}", f"{result.batch_ms:.3f}", f"{each_us:.1f}", check])
    print_table(rows)
    print()
