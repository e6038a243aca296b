"""What is known of an object at one time, and the CSV file of that."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from gostop_ros.core.records import Array
from gostop_ros.objects.geometry.poses import quaternion_of
from gostop_ros.tracking.tracks import State

_CORNER_COLUMNS = [f"{axis}{corner}" for corner in range(4) for axis in "xy"]
_POSE_COLUMNS = ["tx", "ty", "tz", "qx", "qy", "qz", "qw"]


@dataclass(frozen=True)
class ObjectReport:
    """An object at a time. Use its place only while its state is TRACKING.

    The last three fields are None unless the object has a size and the camera a calibration. They
    are in the camera's optical frame, in metres, radians and seconds.

    Attributes:
        name: The name that it was added with.
        t_us: The engine's time.
        state: LOST is not final: the object is looked for in later frames.
        corners: (4, 2), in raw pixels, in the order given. They may lie outside the image.
        corner_velocities_px_s: (4, 2).
        sigma_px: The standard deviation of a corner's coordinates.
        track_ids: The tracks that agree with this report.
        size_m: Its width and height, if they were given.
        pose: 4 x 4, from the object's frame to the camera's. The origin is the rectangle's centre;
            x runs from corner 0 to corner 1, and y from corner 0 to corner 3.
        twist: (6,). The velocity of that origin, and then the angular velocity.
        covariance: (6, 6), of the position and of a small rotation about the camera's axes.
    """

    name: str
    t_us: int
    state: State
    corners: Array
    corner_velocities_px_s: Array
    sigma_px: float
    track_ids: Array
    size_m: tuple[float, float] | None = None
    pose: Array | None = None
    twist: Array | None = None
    covariance: Array | None = None

    @property
    def quaternion(self) -> Array | None:
        """The pose's rotation, as x, y, z and w."""
        return None if self.pose is None else quaternion_of(self.pose)


class ObjectsFile:
    """A CSV file with one row for each report. The pose's cells are empty where there is none."""

    def __init__(self, file: TextIO, has_poses: bool) -> None:
        self._file = file
        self._columns = ["seconds", "object", "state", *_CORNER_COLUMNS]
        if has_poses:
            self._columns += _POSE_COLUMNS
        file.write(",".join(self._columns) + "\n")

    def write(self, reports: Iterable[ObjectReport]) -> None:
        """Append reports."""
        for report in reports:
            cells = [f"{report.t_us / 1e6:.6f}", report.name, report.state.name]
            cells += [f"{value:.3f}" for value in report.corners.ravel().tolist()]
            if report.pose is not None:
                numbers = [*report.pose[:3, 3], *quaternion_of(report.pose)]
                cells += [f"{value:.6f}" for value in numbers]
            cells += [""] * (len(self._columns) - len(cells))
            self._file.write(",".join(cells) + "\n")
