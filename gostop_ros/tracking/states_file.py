"""What the tracker node would publish, as CSV."""

from typing import TextIO

from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import Loss, State, figures


class StatesFile:
    """One row for each track at each look."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._has_header = file, False

    def write(self, engine: Engine) -> None:
        """Add the engine's report of now."""
        tracks, seconds = engine.report(), f"{engine.now_us / 1e6:.6f}"
        numbers = figures(tracks, engine.now_us)
        if not self._has_header:
            print(
                "seconds",
                "id",
                *numbers,
                "chosen",
                "state",
                "loss_reason",
                sep=",",
                file=self._file,
            )
            self._has_header = True
        row = f"{seconds},%d," + "%.4f," * len(numbers) + "%d,%s,%s\n"
        columns = [
            tracks["id"],
            *numbers.values(),
            tracks["chosen"],
            tracks["state"],
            tracks["loss"],
        ]
        self._file.writelines(
            row % (*values, State(state).name, Loss(loss).name)
            for *values, state, loss in zip(*(column.tolist() for column in columns), strict=True)
        )
