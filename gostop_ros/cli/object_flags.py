"""The flags that choose objects."""

from typing import TYPE_CHECKING, Annotated

import typer

from gostop_ros.core.errors import GostopError

if TYPE_CHECKING:
    from gostop_ros.objects.outlines import Placement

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


def placements_of(
    outlines: list[str] | None, sizes: list[str] | None, are_needed: bool = False
) -> list["Placement"]:
    """Return the objects that the flags give. Those with no name are object0, object1 and so on."""
    from gostop_ros.objects.outlines import Placement, parse_numbers

    outlines = outlines or []
    if are_needed and not outlines:
        raise GostopError("--objects needs an object to track: give --object")
    sizes_m = [parse_numbers(size) for size in sizes or []]
    if len(sizes_m) not in (0, min(len(outlines), 1), len(outlines)):
        raise GostopError("give --object-size once for all of the --object flags, or once for each")
    placements = []
    for index, outline in enumerate(outlines):
        name, _, numbers = outline.rpartition("=")
        size_m = sizes_m[index % len(sizes_m)] if sizes_m else None
        placements.append(Placement(name or f"object{index}", parse_numbers(numbers), size_m))
    return placements
