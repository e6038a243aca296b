"""Write what the tracker node would publish, as CSV."""

from typing import TextIO

from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.track_files import NORMALIZED_COLUMNS
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import Loss, State, message_fields, positions


class StatesFile:
    """A CSV file that gains one row for each track at each call of `write`.

    With a calibration, the rows end in normalised coordinates.
    """

    def __init__(self, file: TextIO, calibration: Calibration | None = None) -> None:
        self._calibration = calibration
        self._file = file
        self._has_header = False

    def write(self, engine: Engine) -> None:
        """Append the engine's present report."""
        tracks = engine.report()
        numbers = message_fields(tracks, engine.now_us)
        if not self._has_header:
            names = ["seconds", "id", *numbers, "chosen", "state", "loss_reason"]
            names += NORMALIZED_COLUMNS if self._calibration else ()
            self._file.write(",".join(names) + "\n")
            self._has_header = True
        formats = [f"{engine.now_us / 1e6:.6f}", "%d", *["%.4f"] * len(numbers), "%d", "%s", "%s"]
        columns = [
            tracks["id"].tolist(),
            *(column.tolist() for column in numbers.values()),
            tracks["chosen"].tolist(),
            [State(state).name for state in tracks["state"].tolist()],
            [Loss(loss).name for loss in tracks["loss"].tolist()],
        ]
        if self._calibration:
            formats += ["%.6f"] * 2
            columns += self._calibration.normalised(positions(tracks)).T.tolist()
        row_format = ",".join(formats) + "\n"
        self._file.writelines(row_format % row for row in zip(*columns, strict=True))
