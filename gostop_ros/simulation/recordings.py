"""Write simulated scenes as AEDAT4 recordings."""

from collections.abc import Callable, Iterator
from pathlib import Path

from gostop_ros.core.records import Frame, StreamItem
from gostop_ros.simulation.render import AnyScene, render, true_tracks
from gostop_ros.simulation.truth import Truth
from gostop_ros.streams.aedat import write_recording

_TRUE_TRACK_COUNT = 30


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
