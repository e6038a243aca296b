"""Track objects in a recording, beside `track_recording`."""

from collections.abc import Callable, Iterable

from numpy.typing import ArrayLike

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.objects.outlines import Placement, as_corners, as_size, check_name
from gostop_ros.objects.report import ObjectReport
from gostop_ros.objects.tracker import SLOTS_PER_OBJECT, ObjectTracker
from gostop_ros.settings import MAX_TRACKS, TrackerNodeSettings, TrackingSettings
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.track_files import misplaced_time
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.offline import Watcher, first_picture_us

REPORT_INTERVAL_US = round(1e6 / TrackerNodeSettings.publish_rate_hz)


def objects_watcher(
    objects: ObjectTracker,
    recording: Recording,
    placements: Iterable[Placement],
    on_reports: Callable[[list[ObjectReport]], None] | None = None,
) -> Watcher:
    """Return a watcher that adds each object at its time, and updates all of them.

    An object with no time is placed in the first frame, or at the start if there are no frames.

    Raises:
        GostopError: An object is malformed, or has a size but the camera no calibration.
    """
    waiting: list[tuple[int, Placement]] = []
    for placement in placements:
        check_name(placement.name)
        if any(placement.name == other.name for _, other in waiting):
            raise GostopError(f"two objects are named {placement.name}")
        as_corners(placement.corners, recording.size)
        check_pose_is_possible(placement.size_m, objects.calibration)
        t_us = first_picture_us(recording) if placement.t_us is None else placement.t_us
        if problem := misplaced_time(t_us, recording):
            raise GostopError(f"object {placement.name} {problem}")
        waiting.append((max(t_us, recording.start_us), placement))
    waiting.sort(key=lambda entry: entry[0])

    def update(engine: Engine) -> None:
        while waiting and waiting[0][0] <= engine.now_us:
            t_us, placement = waiting.pop(0)
            objects.add(engine, placement.name, placement.corners, placement.size_m, t_us)
        reports = objects.update(engine)
        if on_reports:
            on_reports(reports)

    return Watcher(REPORT_INTERVAL_US, update)


def check_pose_is_possible(size_m: ArrayLike | None, calibration: Calibration | None) -> None:
    """Refuse a malformed size, or one that would be of no use."""
    if as_size(size_m) and not calibration:
        raise GostopError("an object's size gives a pose only with a calibration: give one")


def max_tracks_for(object_count: int, seeds: Array | None) -> int:
    """Return the `max_tracks` that gives each object all of its points, beside any seeds."""
    wanted = SLOTS_PER_OBJECT * object_count
    wanted = max(wanted, TrackingSettings.max_tracks) if seeds is None else wanted + len(seeds)
    return min(wanted, MAX_TRACKS)
