"""`gostop eval`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from gostop_ros.cli.common import JsonFlag, show


def evaluate(
    truth: Annotated[Path, typer.Argument(help="The true tracks: rows of id seconds x y.")],
    tracks: Annotated[Path, typer.Argument(help="The tracks to score.")],
    official: Annotated[
        bool,
        typer.Option(
            "--official",
            help="Follow the published protocol, which forgives a track that ends early.",
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Score tracks against the truth."""
    from gostop_ros.evaluation.metrics import score
    from gostop_ros.streams.track_files import read_table

    show(dataclasses.asdict(score(read_table(truth), read_table(tracks), official)), as_json)
