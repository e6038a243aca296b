"""Saved goals. They hold raw pixels, so that they stay valid after a new calibration.

Version 1 is a JSON object: `gostop_goal` (the version), `points` (pairs of x and y), and the frame
that the templates are cut from, as `width`, `height` and `image` (grey rows, in Base64).
"""

import base64
import json
import os
import re
from pathlib import Path

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.core.records import Array, check_sensor_size
from gostop_ros.servoing.goal import Goal
from gostop_ros.settings import MAX_TRACKS

_VERSION = 1
_MAX_FILE_BYTES = 8 << 20


def goal_path(folder: str, name: str) -> Path:
    """Return the file of a named goal. An empty `folder` is `servo_goals` in the ROS home."""
    # Any node can supply the name, so it must not be able to lead outside the folder.
    if not re.fullmatch(r"[\w-]{1,60}", name):
        raise GostopError(f"a goal's name is 1 to 60 letters, digits, _ and -, not {name[:80]!r}")
    if not folder:
        ros_home = os.environ.get("ROS_HOME") or "~/.ros"
        folder = f"{ros_home}/servo_goals"
    return Path(folder, f"{name}.json").expanduser()


def write_goal(path: Path, goal: Goal) -> None:
    """Write a goal. The file that it replaces is kept, with the suffix `.previous`."""
    if goal.image is None:
        raise GostopError("the goal has no templates, because no frame came when it was taught")
    fields = {
        "gostop_goal": _VERSION,
        "points": goal.xy.round(3).tolist(),
        "width": goal.image.shape[1],
        "height": goal.image.shape[0],
        "image": base64.b64encode(goal.image.tobytes()).decode(),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(fields) + "\n")
        if path.exists():
            path.with_suffix(".previous").write_bytes(path.read_bytes())


def read_goal(path: Path) -> tuple[Array, Array]:
    """Return a saved goal's points, (N, 2), and its grey image.

    Raises:
        GostopError: The file is not a valid goal of this version.
    """
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise GostopError(f"{path} is too large for a goal")
    try:
        fields = json.loads(path.read_bytes())
        version = int(fields["gostop_goal"])
        if version != _VERSION:
            raise GostopError(f"it has version {version}: upgrade gostop")
        width = int(fields["width"])
        height = int(fields["height"])
        points = np.array(fields["points"], float)
        check_sensor_size(width, height)
        image = np.frombuffer(base64.b64decode(fields["image"]), np.uint8).reshape(height, width)
        if not (points.shape[1:] == (2,) and len(points) <= MAX_TRACKS):
            raise GostopError(f"points must be 1 to {MAX_TRACKS} pairs of x and y")
        if not ((points >= -0.5) & (points <= (width - 0.5, height - 0.5))).all():
            raise GostopError("a point is not a number, or is outside its image")
    except KeyError as missing:
        raise GostopError(f"{path} is not a goal: it has no {missing}") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise GostopError(f"{path} is not a goal: {str(error)[:120]}") from None
    except GostopError as error:
        raise GostopError(f"{path}: {error}") from None
    return points, image
