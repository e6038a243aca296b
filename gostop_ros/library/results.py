"""The record arrays that the library returns."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.recfunctions import append_fields

from gostop_ros.core.records import Array, joined
from gostop_ros.objects.report import ObjectReport
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.track_files import NORMALIZED_COLUMNS
from gostop_ros.tracking.seeding.seeder import Seed
from gostop_ros.tracking.tracks import STATED_ROW, State, positions

logger = logging.getLogger(__name__)

Records = np.recarray[Any, np.dtype[Any]]

_OBJECT_ROW = np.dtype(
    [
        ("name", "U64"),
        ("t_us", "i8"),
        ("state", "u1"),
        ("corners", "f8", (4, 2)),
        ("sigma_px", "f8"),
        ("pose", "f8", (4, 4)),
        ("twist", "f8", 6),
        ("covariance", "f8", (6, 6)),
    ]
)


class RowCollector:
    """Gathers an engine's `STATED_ROW`s and its refusals.

    Attributes:
        refusals: Why each seed that could not be started was not, until `take`.
    """

    def __init__(self, calibration: Calibration | None) -> None:
        self.refusals: dict[int, str] = {}
        self._calibration = calibration
        self._parts: list[Array] = []

    def add(self, rows: Array) -> None:
        """Keep rows."""
        self._parts.append(rows)

    def refuse(self, seed: Seed, reason: str) -> None:
        """Note a seed that could not be started."""
        self.refusals[seed.id] = f"point {seed.id} was not tracked: {reason}"

    def take(self) -> Records:
        """Return the rows since the last call, and warn of the refusals."""
        rows = joined(self._parts, STATED_ROW)
        for track_id, refusal in self.refusals.items():
            rows["state"][rows["id"] == track_id] = State.LOST
            logger.warning(refusal)
        self._parts.clear()
        self.refusals.clear()
        return as_records(rows, self._calibration)


def as_records(rows: Array, calibration: Calibration | None) -> Records:
    """Return records of x and y, followed by normalised coordinates if there is a calibration."""
    if not calibration:
        return rows.view(np.recarray)
    columns = calibration.normalised(positions(rows)).T
    records: Records = append_fields(
        rows, NORMALIZED_COLUMNS, list(columns), usemask=False, asrecarray=True
    )
    return records


def object_records(reports: Iterable[ObjectReport]) -> Records:
    """Return a record for each report. What it does not have is NaN."""
    rows = []
    for report in reports:
        values = (getattr(report, name) for name in _OBJECT_ROW.names or ())
        rows.append(tuple(np.nan if value is None else value for value in values))
    return np.array(rows, _OBJECT_ROW).view(np.recarray)
