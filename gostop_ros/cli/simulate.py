"""`gostop simulate`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from gostop_ros.cli.common import progress_bar
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs, replacing

_SECONDS = (0.05, 600)


def simulate(
    scene: Annotated[
        str,
        typer.Argument(
            help="workcell, pan, handheld, approach, spin, whip, occluder, dim, flicker, still"
            " or random."
        ),
    ],
    output: Annotated[
        Path, typer.Argument(help="NAME.aedat4; NAME.gt.txt and NAME.seeds.txt go beside it.")
    ],
    seconds: Annotated[float, typer.Option(help="Length of the recording.")] = 3.0,
    seed: Annotated[
        int, typer.Option(min=0, help="Picks the textures, the motion and the noise.")
    ] = 0,
) -> None:
    """Make a recording with exact tracks."""
    from gostop_ros.simulation.recordings import record_scene
    from gostop_ros.simulation.scenes import Scene
    from gostop_ros.streams.aedat import SUFFIX
    from gostop_ros.streams.track_files import write_rows

    if not _SECONDS[0] <= seconds <= _SECONDS[1]:
        raise GostopError("seconds must be {} to {}, not {}".format(*_SECONDS, seconds))
    filmed = Scene(scene, seed, seconds)
    if output.suffix != SUFFIX:
        raise GostopError(f"the output {output} must be named {SUFFIX}")
    paths = [output, output.with_suffix(".gt.txt"), output.with_suffix(".seeds.txt")]
    check_outputs(paths)
    with ExitStack() as files, progress_bar("Rendering", seconds * 1e6) as advance:
        recording_path, truth_path, seeds_path = (
            files.enter_context(replacing(path)) for path in paths
        )
        truth = record_scene(filmed, recording_path, advance)
        rows = truth.rows()
        for path, chosen in (
            (truth_path, rows),
            (seeds_path, rows[rows["t_us"] == truth.start_us]),
        ):
            with path.open("w") as file:
                write_rows(file, chosen)
    print("wrote", *paths)
