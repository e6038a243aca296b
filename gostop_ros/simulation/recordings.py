"""Simulated scenes as files."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from gostop_ros.core.outputs import replacing
from gostop_ros.core.paths import cache_path
from gostop_ros.core.records import Frame, StreamItem
from gostop_ros.simulation.render import Truth, render, true_tracks
from gostop_ros.simulation.scenes import Scene
from gostop_ros.streams.aedat import write_recording

logger = logging.getLogger(__name__)


_TRUE_TRACKS = 30
_STAND_IN = ("workcell", 0, 8.0)  # the scene, seed and seconds of `source:=sim`


def record_scene(
    scene: Scene, path: Path, on_progress: Callable[[int], None] = lambda t_us: None
) -> Truth:
    """Write a scene's recording, and return the exact tracks of its first frame's corners."""
    first_frames: list[Frame] = []

    def items() -> Iterator[StreamItem]:
        for item in render(scene):
            if isinstance(item, Frame) and not first_frames:
                first_frames.append(item)
            on_progress(item.t_us)
            yield item

    write_recording(path, "DAVIS346_sim", scene.size, items())
    return true_tracks(scene, first_frames[0], _TRUE_TRACKS)


def stand_in_recording() -> Path:
    """The recording that stands in for a camera. It is rendered once, and cached."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    path = cache_path(f"sim-{hashlib.sha256(sources).hexdigest()[:12]}.aedat4")
    if not path.exists():
        logger.info(f"rendering the simulated camera's {_STAND_IN[2]:g} s into {path}, once")
        with replacing(path) as scratch:
            record_scene(Scene(*_STAND_IN), scratch)
    return path
