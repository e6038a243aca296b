"""`gostop pick`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gostop_ros.cli.common import OFFLINE_INPUT_FLAGS, InputArgument, with_flags
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs, replacing
from gostop_ros.settings import InputSettings

if TYPE_CHECKING:
    from gostop_ros.drawing.picker import Picker, Still

_DEFAULT_OUTPUT = Path("seeds.txt")


@with_flags(OFFLINE_INPUT_FLAGS)
def pick(
    recording_path: InputArgument,
    output: Annotated[
        Path | None, typer.Option(help=f"The seed file to write.  [default: {_DEFAULT_OUTPUT}]")
    ] = None,
    at: Annotated[
        float, typer.Option(min=0, help="Show the picture this many seconds after the start.")
    ] = 0,
    **given: Any,
) -> None:
    """Choose points and boxes in a recording with the mouse, and write them as a seed file."""
    import numpy as np

    from gostop_ros.drawing.picker import still_at
    from gostop_ros.streams.inputs import input_files, open_recording
    from gostop_ros.streams.track_files import ObjectRow, write_objects, write_rows
    from gostop_ros.tracking.tracks import make_rows

    if not math.isfinite(at):
        raise GostopError(f"at must be a number of seconds, not {at}")
    if not output and _DEFAULT_OUTPUT.exists():
        raise GostopError(f"{_DEFAULT_OUTPUT} exists already: name the file to write with --output")
    output = output or _DEFAULT_OUTPUT
    check_outputs([output], input_files(recording_path), keep_simulated=True)
    recording = open_recording(recording_path, InputSettings.picked_from(given))
    still = still_at(recording, recording.start_us + round(at * 1e6))
    picker = _run_window(still, recording_path.name)
    points = picker.points
    if len(points) == 0 and not picker.boxes:
        raise GostopError("nothing was chosen, so nothing was written")
    objects = [ObjectRow(f"box{i}", still.t_us, box) for i, box in enumerate(picker.boxes)]
    with replacing(output) as scratch, scratch.open("w") as file:
        write_rows(file, make_rows(np.arange(len(points)), still.t_us, points))
        write_objects(file, objects)
    print(f"wrote {output} (points: {len(points)}, boxes: {len(objects)})")


def _run_window(still: "Still", title: str) -> "Picker":
    """Show a still until the user has finished, or closes the window."""
    from matplotlib import pyplot

    from gostop_ros.drawing.picker import Picker

    try:
        figure = pyplot.figure(f"gostop pick {title}", figsize=(10, 8))
    except ImportError as error:
        raise GostopError(f"no window can be opened: {error}") from None
    if not figure.canvas.required_interactive_framework:
        raise GostopError(
            "no window can be opened: it needs a display, and Tk (apt install python3-tk) or Qt"
        )
    figure.subplots_adjust(0.05, 0.05, 0.98, 0.93)
    picker = Picker(figure, still)
    pyplot.show(block=False)
    while not picker.is_finished and pyplot.fignum_exists(figure.number):
        figure.canvas.start_event_loop(0.05)
    pyplot.close(figure)
    return picker
