"""Real-time feature tracking for event cameras.

    import gostop_ros

    rows = gostop_ros.track("clip.aedat4", max_tracks=64)
    rows = gostop_ros.track(events, images=images, image_times=times, points=xy)
    sure = rows[rows.state == gostop_ros.State.TRACKING]

`track` follows points through a whole recording, and `track_objects` follows boxes. `Tracker` does
both for a stream, batch by batch. None of them needs ROS. Bad input raises `GostopError`. What was
inferred or skipped is logged under `gostop_ros`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gostop_ros.core.errors import GostopError
    from gostop_ros.library.stream import Tracker
    from gostop_ros.library.whole import track, track_objects
    from gostop_ros.tracking.tracks import State

    __version__: str

__all__ = ["GostopError", "State", "Tracker", "track", "track_objects"]

# Imported on first use, because launch files and `gostop --help` must not wait for Numba.
_HOMES = {
    "GostopError": "core.errors",
    "State": "tracking.tracks",
    "Tracker": "library.stream",
    "track": "library.whole",
    "track_objects": "library.whole",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module(f"{__name__}.core.version").VERSION
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})
