"""What the verbs share: flags made from the declared parameters, progress bars and results."""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from gostop_ros.parameters import Parameter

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


def log(text: str) -> None:
    """Say something that is not the result."""
    print(text, file=sys.stderr, flush=True)


def show(figures: Mapping[str, object], as_json: bool) -> None:
    """Print named results."""
    if as_json:
        print(json.dumps(figures))
        return
    for name, value in figures.items():
        print(f"{name:18}{round(value, 6) if isinstance(value, float) else value}")
