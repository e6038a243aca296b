"""Write simulated scenes as AEDAT4 recordings."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from gostop_ros.core.outputs import replacing
from gostop_ros.core.paths import cache_path
from gostop_ros.core.records import Frame, StreamItem
from gostop_ros.simulation.render import AnyScene, render, true_tracks
from gostop_ros.simulation.scenes import Scene
from gostop_ros.simulation.truth import Truth
from gostop_ros.streams.aedat import write_recording

logger = logging.getLogger(__name__)

_TRUE_TRACK_COUNT = 30
_SIM_SOURCE_SECONDS = 8.0


def record_scene(
    scene: AnyScene, path: Path, on_progress: Callable[[int], None] = lambda t_us: None
) -> Truth:
    """Write a scene's recording, and return the exact tracks of its first frame's corners.

    `on_progress` is called with the time of each item that is rendered.
    """
    first_frame: Frame | None = None

    def items() -> Iterator[StreamItem]:
        nonlocal first_frame
        for item in render(scene):
            if isinstance(item, Frame) and first_frame is None:
                first_frame = item
            on_progress(item.t_us)
            yield item

    write_recording(path, "DAVIS346_sim", scene.size, items())
    assert first_frame, "the scene is shorter than one exposure"
    return true_tracks(scene, first_frame, _TRUE_TRACK_COUNT)


def sim_source_recording() -> Path:
    """Return the recording that `source:=sim` plays. It is rendered once, and cached."""
    # The name holds a digest of the simulator's code, so that a changed simulator renders anew.
    digest = hashlib.sha256()
    for module in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(module.read_bytes())
    path = cache_path(f"sim-{digest.hexdigest()[:12]}.aedat4")
    if not path.exists():
        logger.info(f"rendering the simulated camera's {_SIM_SOURCE_SECONDS:g} s into {path}, once")
        with replacing(path) as scratch:
            record_scene(Scene("workcell", seed=0, seconds=_SIM_SOURCE_SECONDS), scratch)
    return path
