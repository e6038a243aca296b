"""Where the tracker node's input comes from: topics, or a recording."""

from typing import Protocol

from gostop_ros.streams.calibration.intrinsics import Calibration

# After this much work or waiting a feed returns, so that the node can answer its services.
MAX_POLL_US = 20_000
MAX_WAIT_US = 10_000


class Feed(Protocol):
    """Gives a `LiveSupervisor` its packets and frames. The engine runs on the source's own clock.

    Attributes:
        errors: Why messages were refused, under "events" or "frames". The diagnostics clear it.
        image_offset_us: What to add to an engine time to get the clock of the images' stamps.
        ended: Whether the input is over, so that the node should exit.
    """

    events_topic: str
    image_topic: str
    frame_id: str
    calibration: Calibration | None
    errors: dict[str, str]
    image_offset_us: int
    ended: bool

    def poll(self) -> None:
        """Wait briefly for input, and pass on what has arrived."""

    def stamp_us(self, t_us: int) -> int:
        """Return the stamp to publish for an engine time."""

    def lag_us(self, t_us: int) -> int:
        """Return how long ago an engine time was."""

    def drift_us(self) -> int:
        """Return how far the source's clock has moved against the host's."""

    def waiting_hint(self) -> str:
        """Return the end of the sentence "waiting for events on TOPIC", with any remedy."""

    def close(self) -> None:
        """Stop, whether or not the input has ended."""
