"""The flags that choose points and objects."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from gostop_ros.core.errors import GostopError

if TYPE_CHECKING:
    from gostop_ros.core.records import Array
    from gostop_ros.objects.outlines import Placement
    from gostop_ros.streams.recording import Recording
    from gostop_ros.streams.track_files import ObjectRow

ObjectOption = Annotated[
    list[str] | None,
    typer.Option(
        "--object",
        metavar="[NAME=]CORNERS",
        help="Track an object of the first frame: a box X,Y,WIDTH,HEIGHT, or four corners"
        " X0,Y0,...,X3,Y3, clockwise. It may be repeated.",
    ),
]
ObjectSizeOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="WIDTH,HEIGHT",
        help="The size in metres of the rectangle whose corners --object gives, for its pose. Give"
        " it once for all objects, or once for each.",
    ),
]


class Choices(NamedTuple):
    """What the user chose to track. With no points, corners are detected."""

    points: "Array | None"
    placements: list["Placement"]


def choices_of(
    recording: "Recording",
    seeds: Path | None,
    outlines: list[str] | None,
    sizes: list[str] | None,
    given: dict[str, Any],
) -> Choices:
    """Return the choices of the flags and the seed file. `given` gets a `max_tracks` for them."""
    from gostop_ros.objects.offline import max_tracks_for
    from gostop_ros.streams.track_files import read_objects, read_seeds
    from gostop_ros.tracking.offline import make_room

    points = None
    objects = read_objects(seeds) if seeds else []
    if seeds and len(rows := read_seeds(seeds, recording, may_be_empty=bool(objects))):
        make_room(rows, seeds, given.copy())
        points = rows
    placements = placements_of(outlines, sizes, objects)
    given.setdefault("max_tracks", max_tracks_for(len(placements), points))
    return Choices(points, placements)


def placements_of(
    outlines: list[str] | None, sizes: list[str] | None, rows: Sequence["ObjectRow"] = ()
) -> list["Placement"]:
    """Return the flags' objects, and then a seed file's. The unnamed are object0 and so on."""
    from gostop_ros.objects.outlines import Placement, parse_numbers

    placements = []
    for index, outline in enumerate(outlines or []):
        name, _, numbers = outline.rpartition("=")
        placements.append(Placement(name or f"object{index}", parse_numbers(numbers)))
    placements += [Placement(row.name, row.corners, t_us=row.t_us) for row in rows]
    sizes_m = [parse_numbers(size) for size in sizes or []]
    if len(sizes_m) not in (0, min(len(placements), 1), len(placements)):
        raise GostopError("give --object-size once for all of the objects, or once for each")
    return [
        dataclasses.replace(placement, size_m=size_m)
        for placement, size_m in zip(placements, itertools.cycle(sizes_m or [None]))
    ]
