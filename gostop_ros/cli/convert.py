"""`gostop convert`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gostop_ros.cli.common import InputArgument, reading_progress, with_flags
from gostop_ros.core.outputs import check_outputs
from gostop_ros.settings import InputSettings


@with_flags(InputSettings.declared())
def convert(
    recording_path: InputArgument,
    output: Annotated[
        Path, typer.Argument(help="The ROS 2 bag folder, .mcap file or .aedat4 file to write.")
    ],
    **given: Any,
) -> None:
    """Convert a recording to a ROS 2 bag (MCAP) or to AEDAT4."""
    from gostop_ros.streams import conversion
    from gostop_ros.streams.inputs import input_files, open_recording

    settings = InputSettings(**given)
    inputs: list[Path | str] = [*input_files(recording_path), settings.calibration]
    as_folder = conversion.is_folder_output(output)
    check_outputs([output], inputs, folders=as_folder, keep_simulated=True)
    recording = open_recording(recording_path, settings)
    with reading_progress("Converting", recording) as advance:
        conversion.convert(recording, output, advance)
    print(f"wrote {output}")
