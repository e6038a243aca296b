"""What the driver reads from: a camera, or a recording played in real time."""

from collections.abc import Callable
from typing import Protocol

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import StreamItem
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.playback import LONGEST_WAITED_GAP_US, Pace, Player
from gostop_ros.streams.recording import Recording


class SourceEndedError(GostopError):
    """The recording is over, or the camera is gone."""


class Source(Protocol):
    """A stream on the sensor's own clock.

    Attributes:
        name: The camera's model and serial number.
        size: The sensor's width and height.
        details: Facts to show in the diagnostics.
        read_at_us: A time on the steady clock by which everything in the last read had happened.
    """

    name: str
    size: tuple[int, int]
    details: dict[str, str]
    read_at_us: int

    def read(self) -> list[StreamItem]:
        """Return all that has arrived, without waiting.

        An empty batch of events says that time has passed and nothing fired.

        Raises:
            SourceEndedError: Nothing more will arrive.
        """

    def apply(self, settings: DriverSettings) -> None:
        """Change the sensor's settings, if it has any."""


class Playback:
    """A `Source` that plays a recording in real time, counted from the first read."""

    def __init__(self, recording: Recording, clock_us: Callable[[], int] = steady_us) -> None:
        self.name = recording.camera_name
        self.size = recording.size
        self.details = {"recording": str(recording.path)}
        self.read_at_us = 0
        self._clock_us = clock_us
        self._player = Player(recording)
        self._pace: Pace | None = None

    def read(self) -> list[StreamItem]:
        """Return all that is due. A long gap, such as a leap of the clock, is not waited out."""
        if self._player.ended:
            raise SourceEndedError("the recording has ended")
        self.read_at_us = self._clock_us()
        position_us = self._player.position_us
        latest_due_us = self.read_at_us + LONGEST_WAITED_GAP_US
        if self._pace is None or self._pace.due_at_us(position_us) > latest_due_us:
            self._pace = Pace(position_us, self.read_at_us)
        return self._player.read_until(self._pace.reached_us(self.read_at_us))

    def apply(self, settings: DriverSettings) -> None:
        """Do nothing: a recording has no settings."""
