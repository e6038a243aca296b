"""Keep a source open: wait for the camera, reconnect it, or loop a recording."""

import logging
from collections.abc import Callable
from pathlib import Path

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Frame, ImuBatch
from gostop_ros.driver.davis import Camera, CameraUnavailableError, UsbBus
from gostop_ros.driver.host_clock import Stamper
from gostop_ros.driver.source import Playback, Source, SourceEndedError
from gostop_ros.settings import DriverSettings
from gostop_ros.simulation.recordings import stand_in_recording
from gostop_ros.streams.calibration.intrinsics import (
    Calibration,
    read_calibration,
    saved_path,
    split_camera,
    write_calibration,
)
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.packets import Packet
from gostop_ros.streams.recording import Recording

logger = logging.getLogger(__name__)


_RETRY_US = 500_000
_HOST_STEP_US = 10_000


class Capture:
    """The driver, less ROS. `problem` says why there is no source, while there is none."""

    def __init__(
        self,
        settings: DriverSettings,
        bus: UsbBus,
        clock_us: Callable[[], int] = steady_us,
    ) -> None:
        self.settings, self._bus, self._clock_us = settings, bus, clock_us
        self.source: Source | None = None
        self.calibration: Calibration | None = None
        self.stamper = Stamper()
        self.problem, self.reconnects, self.ended = "", 0, False
        self._camera_name, self._retry_at_us = "", 0
        self._host_lead_us: tuple[int, int] | None = None  # over the steady clock: least and most
        self.recording: Recording | None = None
        if settings.calibration:
            # Fail now, not when a camera comes.
            split_camera(Path(settings.calibration).expanduser())[0].stat()
        if settings.source == "sim":
            self.recording = open_recording(stand_in_recording())
        elif settings.source != "camera":
            self.recording = open_recording(settings.source)
        self._open()

    def poll(self, host_clock_us: Callable[[], int]) -> list[Frame | ImuBatch | Packet]:
        """All that has come, on the host's clock."""
        if not self.source:
            if not self.ended and self._clock_us() >= self._retry_at_us:
                self._open()
            return []
        try:
            items = self.source.read()
        except SourceEndedError as reason:
            self.source = None
            if self.recording:
                for line in self.recording.warnings():
                    logger.info(line)
                self.ended = not (self.settings.loop or self.settings.source == "sim")
            else:
                self.reconnects += 1
                self._report(str(reason))
            return []
        before_us, host_us, after_us = self._clock_us(), host_clock_us(), self._clock_us()
        self._follow_host_clock(host_us - after_us, host_us - before_us)
        return self.stamper.stamp(items, host_us - (before_us - self.source.read_at_us))

    def configure(self, settings: DriverSettings) -> None:
        """Change settings now, and for every later reconnection."""
        if self.source:
            self.source.apply(settings)
        self.settings = settings

    def calibrate(self, calibration: Calibration) -> Path:
        """Adopt a calibration, and save it under the camera's name. Return where."""
        if not self.source:
            raise GostopError("no camera is connected")
        calibration.check_fits(self.source.size)
        write_calibration(path := saved_path(self.source.name), self.source.name, calibration)
        self.calibration = calibration
        return path

    def _follow_host_clock(self, least_us: int, most_us: int) -> None:
        """Start a new stream at a step. To the stamper, one ahead would look like delay."""
        if last := self._host_lead_us:
            step_us = max(least_us - last[1], 0) + min(most_us - last[0], 0)
            if abs(step_us) > _HOST_STEP_US:
                logger.info(f"the host's clock stepped by {step_us / 1e6:+.3f} s; starting anew")
                self.stamper = Stamper()
        self._host_lead_us = (least_us, most_us)

    def _open(self) -> None:
        self._retry_at_us = self._clock_us() + _RETRY_US
        try:
            source = (
                Playback(self.recording, self._clock_us)
                if self.recording
                else Camera(self.settings, self._bus, self._clock_us)
            )
        except (CameraUnavailableError, SourceEndedError) as reason:
            self._report(str(reason))
            return
        if source.name != self._camera_name:
            self.calibration = self._first_calibration(source)
        if self.problem or source.name != self._camera_name:
            logger.info("streaming {}, {} x {} px".format(source.name, *source.size))
        self.source, self.stamper, self.problem, self._camera_name = (
            source,
            Stamper(),
            "",
            source.name,
        )
        self._retry_at_us = 0 if self.recording else self._retry_at_us

    def _first_calibration(self, source: Source) -> Calibration | None:
        """The one given; else a recording's own; else the one saved under the camera's name."""
        given = self.settings.calibration
        if not given and self.recording and self.recording.calibration:
            return self.recording.calibration
        path = Path(given or saved_path(source.name)).expanduser()
        if given or path.exists():
            return read_calibration(path, source.size, [source.name])
        return None

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            logger.info(f"{problem}; waiting for it")
        self.problem = problem
