"""What the subcommands share: flags made from declared parameters, progress bars and tables."""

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
from rich.table import Table
from rich.text import Text

from gostop_ros.core.parameters import Parameter
from gostop_ros.settings import InputSettings

if TYPE_CHECKING:
    from gostop_ros.streams.recording import Recording

logger = logging.getLogger(__name__)

Command = Callable[..., None]

InputArgument = Annotated[
    Path,
    typer.Argument(
        metavar="INPUT",
        help="A ROS bag; an AEDAT, Prophesee, HDF5, NumPy or text file; or a sequence's folder.",
    ),
]
Jobs = Annotated[
    int,
    typer.Option(min=0, max=256, help="Number of processes to run at once. 0 uses one per core."),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]

# Offline tracking works in raw pixels, so it has no use for a calibration.
OFFLINE_INPUT_FLAGS = {
    name: parameter for name, parameter in InputSettings.declared().items() if name != "calibration"
}


def with_flags(declared: Mapping[str, Parameter]) -> Callable[[Command], Command]:
    """Return a decorator that gives a command one flag for each declared parameter.

    The command's signature must end with `**given`. It receives the validated values of the flags
    that the user typed, and no others, so that it can tell them from defaults.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            for name, parameter in declared.items():
                value = arguments.pop(name)
                if value is not None:
                    arguments[name] = parameter.checked(name, value)
            command(**arguments)

        # Typer builds the command line from the signature, so replace `**given` with the flags.
        parameters = list(inspect.signature(command).parameters.values())[:-1]
        parameters += [_flag(name, parameter) for name, parameter in declared.items()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flag(name: str, parameter: Parameter) -> inspect.Parameter:
    """Return the keyword argument from which Typer makes a parameter's flag."""
    help_text = parameter.meaning
    if parameter.allowed:
        help_text += f" Allowed: {parameter.allowed}."
    if parameter.default != "":
        help_text += f"  [default: {parameter.default}]"
    option = typer.Option(help=help_text, show_default=False)
    annotation = Annotated[type(parameter.default) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


@contextmanager
def progress_bar(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show a progress bar on standard error, if that is a terminal.

    Yields:
        A function that takes how much of `total` is done.
    """
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(label, total=total)
        yield lambda done: progress.update(task, completed=done)


@contextmanager
def reading_progress(label: str, recording: "Recording") -> Iterator[Callable[[int], None]]:
    """Show progress through a recording, and afterwards warn of anything that was skipped in it.

    Yields:
        A function that takes the time reached, in microseconds.
    """
    # Finding the end can take a whole pass over the file, so do it only if the bar is shown.
    total_us = recording.end_us - recording.start_us if sys.stderr.isatty() else 1
    with progress_bar(label, total_us) as advance:
        yield lambda t_us: advance(t_us - recording.start_us)
    warn(recording.warnings())


def warn(lines: Iterable[str]) -> None:
    """Log each line as a warning."""
    for line in lines:
        logger.warning(line)


def hide_engine_logs() -> None:
    """Stop each new engine from logging its device, for commands that make their own reports."""
    logging.getLogger("gostop_ros.tracking").setLevel(logging.WARNING)


def print_table(rows: Sequence[Sequence[str]], first_row: int = 0) -> None:
    """Print rows of text in aligned columns. No cell is cut or wrapped to fit the terminal.

    Args:
        rows: The cells of each row, starting with the header if there is one.
        first_row: The index of the first row to print. A table that grows slowly can be printed
            a row at a time, with the earlier rows still setting the columns' widths.
    """
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(cell) for cell in row))  # a plain str would be read as markup
    console = Console(width=sys.maxsize, height=len(rows), color_system=None)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines()[first_row:]:
        print(line.rstrip(), flush=True)


def print_results(results: Mapping[str, object], as_json: bool) -> None:
    """Print named values, as a JSON object or as a table of two columns."""
    if as_json:
        print(json.dumps(results))
        return
    rows = []
    for name, value in results.items():
        rounded = round(value, 6) if isinstance(value, float) else value
        rows.append([name, str(rounded)])
    print_table(rows)
