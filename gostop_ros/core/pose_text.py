"""A camera's pose on a tool, as a parameter. Launch files import this, so it needs no library."""

import math
import re
from collections.abc import Sequence

_MAX_OFFSET_M = 2.0  # a larger offset was surely given in millimetres
_EXPECTED = f"x y z qx qy qz qw: metres, within {_MAX_OFFSET_M:g}, and a unit quaternion"


def words(text: str) -> list[str]:
    """Split text at spaces, commas, semicolons and square brackets, in lower case."""
    return re.findall(r"[^\s,;\[\]]+", text.lower())


def check_pose(numbers: Sequence[float]) -> None:
    """Raise a `ValueError` that says what is expected, unless the numbers are such a pose."""
    is_near = math.hypot(*numbers[:3]) <= _MAX_OFFSET_M
    is_unit_quaternion = abs(math.hypot(*numbers[3:]) - 1) < 0.01
    if not (len(numbers) == 7 and is_near and is_unit_quaternion):
        raise ValueError(_EXPECTED)


def parse_pose(text: str) -> tuple[float, ...]:
    """Return the seven numbers of `x y z qx qy qz qw`, or none for empty text."""
    try:
        numbers = tuple(map(float, words(text)))
    except ValueError:
        raise ValueError(_EXPECTED) from None
    if numbers:
        check_pose(numbers)
    return numbers
