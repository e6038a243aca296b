"""`gostop simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from gostop_ros.cli.common import progress_bar
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs, replacing

_MIN_SECONDS = 0.05
_MAX_SECONDS = 600


def simulate(
    scene: Annotated[
        str,
        typer.Argument(
            help="A solid scene (parallax, poster, rotor, linkage, ball, parts, or solid for a"
            " random one) or a flat one (workcell, pan, handheld, approach, spin, whip, occluder,"
            " dim, flicker, still or random)."
        ),
    ],
    output: Annotated[
        Path,
        typer.Argument(
            help="The NAME.aedat4 file to write. The true tracks are written to NAME.gt.txt, and"
            " their starting points to NAME.seeds.txt."
        ),
    ],
    seconds: Annotated[float, typer.Option(help="Duration of the recording.")] = 3.0,
    seed: Annotated[
        int, typer.Option(min=0, help="Random seed of the textures, the motion and the noise.")
    ] = 0,
) -> None:
    """Simulate a recording, with its ground-truth tracks."""
    from gostop_ros.simulation.recordings import record_scene
    from gostop_ros.simulation.render import make_scene
    from gostop_ros.streams.aedat import SUFFIX
    from gostop_ros.streams.track_files import write_rows

    if not _MIN_SECONDS <= seconds <= _MAX_SECONDS:
        raise GostopError(f"seconds must be {_MIN_SECONDS} to {_MAX_SECONDS}, not {seconds}")
    simulated_scene = make_scene(scene, seed, seconds)
    if output.suffix != SUFFIX:
        raise GostopError(f"the output {output} must be named {SUFFIX}")
    truth_path = output.with_suffix(".gt.txt")
    seeds_path = output.with_suffix(".seeds.txt")
    check_outputs([output, truth_path, seeds_path])
    with (
        replacing(output) as recording_scratch,
        replacing(truth_path) as truth_scratch,
        replacing(seeds_path) as seeds_scratch,
        progress_bar("Rendering", seconds * 1e6) as advance,
    ):
        truth = record_scene(simulated_scene, recording_scratch, advance)
        rows = truth.rows()
        with truth_scratch.open("w") as file:
            write_rows(file, rows)
        with seeds_scratch.open("w") as file:
            write_rows(file, rows[rows["t_us"] == truth.start_us])
    print("wrote", output, truth_path, seeds_path)
