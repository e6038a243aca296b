"""Keep a source open: wait for the camera, reconnect it, or loop a recording."""

import logging
from collections.abc import Callable
from pathlib import Path

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import EventBatch, Frame, ImuBatch
from gostop_ros.driver.davis import Camera
from gostop_ros.driver.host_clock import Stamper
from gostop_ros.driver.source import Playback, Source, SourceEndedError
from gostop_ros.driver.usb import CameraUnavailableError, UsbBus
from gostop_ros.settings import DriverSettings
from gostop_ros.simulation import tabletop
from gostop_ros.simulation.sim_source import sim_source_recording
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
_MAX_HOST_STEP_US = 10_000


class Capture:
    """Everything that the driver does, apart from ROS.

    Attributes:
        source: What is being read, or None while there is nothing.
        recording: The recording that stands in for a camera, if any.
        problem: Why the camera cannot be opened, or "".
        gaps: How many times the source has lost events.
        ended: Whether a recording has ended and will not loop.
    """

    def __init__(
        self,
        settings: DriverSettings,
        bus: UsbBus,
        clock_us: Callable[[], int] = steady_us,
    ) -> None:
        self.settings = settings
        self.source: Source | None = None
        self.recording: Recording | None = None
        self.calibration: Calibration | None = None
        self.stamper = Stamper()
        self.problem = ""
        self.reconnects = 0
        self.gaps = 0
        self.ended = False
        self._bus = bus
        self._clock_us = clock_us
        self._camera_name = ""
        self._retry_at_us = 0
        self._host_lead_bounds_us: tuple[int, int] | None = None

        if settings.calibration:
            # Report a missing file now, and not only when a camera is plugged in.
            path, _ = split_camera(Path(settings.calibration).expanduser())
            path.stat()
        if settings.source == "sim":
            self.recording = open_recording(sim_source_recording())
        elif settings.source != "camera":
            self.recording = open_recording(settings.source)
        self._open_source()

    def poll(self, host_clock_us: Callable[[], int]) -> list[Frame | ImuBatch | Packet]:
        """Return all that has arrived, on the host's clock. Reopen the source if it is closed."""
        if not self.source:
            if not self.ended and self._clock_us() >= self._retry_at_us:
                self._open_source()
            return []
        try:
            items = self.source.read()
        except SourceEndedError as reason:
            self._close_source(str(reason))
            return []
        self.gaps += any(isinstance(item, EventBatch) and item.after_gap for item in items)
        before_us = self._clock_us()
        host_us = host_clock_us()
        after_us = self._clock_us()
        self._restart_if_host_clock_stepped(host_us - after_us, host_us - before_us)
        since_read_us = before_us - self.source.read_at_us
        return self.stamper.stamp(items, host_us - since_read_us)

    def configure(self, settings: DriverSettings) -> None:
        """Apply settings now, and after every later reconnection."""
        if self.source:
            self.source.apply(settings)
        self.settings = settings

    def calibrate(self, calibration: Calibration) -> Path:
        """Adopt a calibration, save it under the camera's name, and return the file's path."""
        if not self.source:
            raise GostopError("no camera is connected")
        calibration.check_fits(self.source.size)
        path = saved_path(self.source.name)
        write_calibration(path, self.source.name, calibration)
        self.calibration = calibration
        return path

    def _restart_if_host_clock_stepped(self, low_us: int, high_us: int) -> None:
        """Start a new stream if the host's clock has stepped against the steady clock.

        The stamper cannot do this itself: to it, a step ahead looks like a delay. The two clocks
        cannot be read at one instant, so the host's lead is only known to lie between two bounds.
        """
        if self._host_lead_bounds_us:
            last_low_us, last_high_us = self._host_lead_bounds_us
            step_us = max(low_us - last_high_us, 0) + min(high_us - last_low_us, 0)
            if abs(step_us) > _MAX_HOST_STEP_US:
                logger.warning(
                    f"the host's clock stepped by {step_us / 1e6:+.3f} s; starting a new stream"
                )
                self.stamper = Stamper()
        self._host_lead_bounds_us = (low_us, high_us)

    def _open_source(self) -> None:
        source: Source
        if self.recording:
            source = Playback(self.recording, self._clock_us)
        else:
            self._retry_at_us = self._clock_us() + _RETRY_US
            try:
                source = Camera(self.settings, self._bus, self._clock_us)
            except (CameraUnavailableError, SourceEndedError) as reason:
                self._report_problem(str(reason))
                return
        is_new_camera = source.name != self._camera_name
        if is_new_camera:
            self.calibration = self._load_calibration(source)
        if is_new_camera or self.problem:
            logger.info("streaming {}, {} x {} px".format(source.name, *source.size))
        self.source = source
        self.stamper = Stamper()
        self.problem = ""
        self._camera_name = source.name

    def _close_source(self, reason: str) -> None:
        self.source = None
        if self.recording:
            for line in self.recording.warnings():
                logger.warning(line)
            self.ended = not (self.settings.loop or self.settings.source == "sim")
        else:
            self.reconnects += 1
            self._report_problem(reason)

    def _load_calibration(self, source: Source) -> Calibration | None:
        """Return the given calibration, else the recording's own, else the camera's saved one."""
        given = self.settings.calibration
        if not given and self.settings.source == "sim":
            return tabletop.CALIBRATION
        if not given and self.recording and self.recording.calibration:
            return self.recording.calibration
        path = Path(given or saved_path(source.name)).expanduser()
        if given or path.exists():
            return read_calibration(path, source.size, [source.name])
        return None

    def _report_problem(self, problem: str) -> None:
        if problem != self.problem:
            logger.warning(f"{problem}; waiting for it")
        self.problem = problem
