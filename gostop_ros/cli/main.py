"""The entry point of the `gostop` command.

Each subcommand imports its heavy libraries only when it runs, so that --help is quick.
"""

import signal
import sys
import warnings
from typing import Annotated

import typer

from gostop_ros.cli import (
    bench,
    convert,
    demo_servo,
    doctor,
    evaluate,
    info,
    live,
    pick,
    simulate,
    track,
    train,
    view,
    weights,
)
from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.logs import send_logs_to_stderr

app = typer.Typer(
    help="Real-time feature tracking for event cameras.",
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(track.track)
app.command()(view.view)
app.command()(pick.pick)
app.command()(live.live)
app.command()(live.replay)
app.command("eval")(evaluate.evaluate)
app.command()(info.info)
app.command()(convert.convert)
app.command()(simulate.simulate)
app.command()(demo_servo.demo_servo)
app.command()(doctor.doctor)
app.add_typer(train.app, name="train")
app.add_typer(weights.app, name="weights")
app.add_typer(bench.app, name="bench")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from gostop_ros.core.version import VERSION

        print(f"gostop {VERSION}")
        raise typer.Exit


@app.callback()
def _global_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _exit_on_signal(number: int, _: object) -> None:
    """Exit by an exception, so that scratch files are removed as they are after Ctrl-C."""
    sys.exit(128 + number)


def main() -> None:
    """Run a subcommand. Bad input ends it with a one-line error instead of a traceback."""
    send_logs_to_stderr()
    # Matplotlib says this if the system has one too, and nothing here is plotted in 3D.
    warnings.filterwarnings("ignore", "Unable to import Axes3D")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, _exit_on_signal)
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="gostop", standalone_mode=False))
    except (GostopError, OSError) as error:
        sys.exit(f"error: {one_line(error)}")
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(128 + signal.SIGINT)  # the status that a shell gives an interrupted command
    except Exception as error:
        # Typer does not export the base class of its usage errors, so look for their method.
        if not hasattr(error, "format_message"):
            raise
        sys.exit(f"error: {error.format_message()}")
