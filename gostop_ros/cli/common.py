"""What the verbs share: flags made from the declared parameters, progress bars and results."""

import functools
import inspect
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from gostop_ros.core.parameters import Parameter

if TYPE_CHECKING:
    from gostop_ros.streams.recording import Recording

logger = logging.getLogger(__name__)


InputArgument = Annotated[
    Path,
    typer.Argument(
        metavar="INPUT",
        help="A ROS bag, an AEDAT4, HDF5, NumPy or text file, or a data set's sequence folder.",
    ),
]
Jobs = Annotated[
    int, typer.Option(min=0, max=256, help="Processes to run at once. 0 is one for each core.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def with_flags(
    declared: Mapping[str, Parameter],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a verb a flag for each parameter. Those that are given reach its `**given`, checked."""

    def flag(name: str, parameter: Parameter) -> inspect.Parameter:
        allowed = f" {parameter.allowed}." if parameter.allowed else ""
        default = f"  [default: {parameter.default}]" if parameter.default != "" else ""
        option = typer.Option(help=parameter.meaning + allowed + default, show_default=False)
        annotation = Annotated[type(parameter.default) | None, option]  # type: ignore[valid-type]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def decorate(verb: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(verb)
        def run(**values: Any) -> None:
            flags = {name: values.pop(name) for name in declared}
            verb(
                **values,
                **{k: declared[k].checked(k, v) for k, v in flags.items() if v is not None},
            )

        *own, _ = inspect.signature(verb).parameters.values()
        parameters = [*own, *(flag(*entry) for entry in declared.items())]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


@contextmanager
def progress_bar(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal's standard error, and give the function that moves it."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(label, total=total)
        yield lambda done: progress.update(task, completed=done)


@contextmanager
def reading(label: str, recording: "Recording") -> Iterator[Callable[[int], None]]:
    """Show progress by a recording's time, and afterwards what had to be passed over in it."""
    total_us = recording.end_us - recording.start_us if sys.stderr.isatty() else 1  # costs a pass
    with progress_bar(label, total_us) as advance:
        yield lambda t_us: advance(t_us - recording.start_us)
    warn(recording.warnings())


def warn(lines: Iterable[str]) -> None:
    """Say what went wrong without ending the run."""
    for line in lines:
        logger.warning(line)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print cells in columns, under the first row. Nothing is cut to fit the terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def show(figures: Mapping[str, object], as_json: bool) -> None:
    """Print named results."""
    if as_json:
        print(json.dumps(figures))
        return
    for name, value in figures.items():
        print(f"{name:18}{round(value, 6) if isinstance(value, float) else value}")
