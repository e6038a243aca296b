"""Where the tracker node's input comes from: topics, or a recording."""

from typing import Protocol

from gostop_ros.streams.calibration.intrinsics import Calibration


class Feed(Protocol):
    """Gives `LiveSupervisor` its packets and frames. The engine runs on the source's own clock."""

    events_topic: str
    image_topic: str
    frame_id: str
    calibration: Calibration | None
    faults: dict[str, str]  # why messages were refused, under "events" or "frames"
    stream_offset_us: int  # from the engine's clock to that of the images' stamps
    ended: bool

    def poll(self) -> float:
        """Pass on what has come. Return how many seconds may pass before the next call."""

    def stamp_us(self, t_us: int) -> int:
        """The stamp for tracks that hold at a time of the engine's."""

    def lag_us(self, t_us: int) -> int:
        """How long ago a time of the engine's was."""

    def drift_us(self) -> int:
        """How far the source's clock has moved against the host's."""

    def waiting_hint(self) -> str:
        """What to do if no events come."""

    def close(self) -> None:
        """Stop, whether or not the input has ended."""
