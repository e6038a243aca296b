"""The recording that `source:=sim` plays: the moving box, from a camera that is carried about."""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gostop_ros.core.outputs import replacing
from gostop_ros.core.paths import cache_path
from gostop_ros.core.poses import pose_from_vector
from gostop_ros.core.records import StreamItem
from gostop_ros.simulation.moving_box import MovingBox
from gostop_ros.simulation.rig import Rig
from gostop_ros.simulation.tabletop import SIZE
from gostop_ros.streams.aedat import write_recording

logger = logging.getLogger(__name__)

_STILL_US = 200_000  # at the start, so that an object can be given in the first frames
_MOVE_S = 2.0
_WAYPOINTS = (  # a translation in metres and a rotation vector. Each looks at the table's middle
    (0.16, 0.02, 0.08, 0.03, -0.38, 0.2),
    (0.02, 0.14, 0.12, 0.36, -0.05, -0.25),
    (-0.16, -0.05, 0.06, -0.1, 0.36, 0.1),
    (0.0, 0.0, 0.0, 0.0, 0.0, 0.0),
)


def sim_source_recording() -> Path:
    """Return the recording's path. It is rendered once, and cached."""
    # The name holds a digest of the simulator's code, so that a changed simulator renders anew.
    digest = hashlib.sha256()
    for module in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(module.read_bytes())
    path = cache_path(f"sim-{digest.hexdigest()[:12]}.aedat4")
    if not path.exists():
        logger.info(f"rendering the simulated camera's recording into {path}, once")
        with replacing(path) as scratch:
            write_recording(scratch, "DAVIS346_sim", SIZE, _items())
    return path


def _items() -> Iterator[StreamItem]:
    rng = np.random.default_rng(0)
    box = MovingBox(rng)
    box.start_us = _STILL_US
    rig = Rig(box.scene, rng)
    yield from _until(rig, _STILL_US)
    for waypoint in _WAYPOINTS:
        rig.arm.move_to(pose_from_vector(np.array(waypoint)), _MOVE_S)
        yield from _until(rig, rig.now_us + round(1e6 * _MOVE_S))


def _until(rig: Rig, t_us: int) -> Iterator[StreamItem]:
    while rig.now_us < t_us:
        batch, frame = rig.advance()
        if frame:
            yield frame
        yield batch
