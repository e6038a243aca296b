"""Cap the camera's automatic exposure, which has no limit of its own."""

from datetime import timedelta
from typing import Any

from gostop_ros.core.records import Frame

# Half of it and the readout must fit in the tracker's `frame_delay_ms`, or every frame is late.
_CAP_US = 30_000
_TOLERANCE_US = 1000  # a frame's measured exposure is not exactly the one that was set
_BRIGHT_LEVEL = 110  # a mean grey level at which a shorter exposure would do


class ExposureCap:
    """Holds a camera's exposure at the cap while the light is too dim for a shorter one."""

    def __init__(self, device: Any) -> None:
        """Take a camera whose automatic exposure is on."""
        self._device = device
        self._is_holding = False

    def note_frame(self, frame: Frame) -> None:
        """Take the exposure from the camera's own control, or give it back."""
        is_too_long = frame.exposure_us > _CAP_US + _TOLERANCE_US
        if is_too_long and not self._is_holding:
            self._device.setAutoExposure(False)
            self._device.setExposureDuration(timedelta(microseconds=_CAP_US))
            self._is_holding = True
        elif self._is_holding and not is_too_long and frame.image[::4, ::4].mean() > _BRIGHT_LEVEL:
            self._device.setAutoExposure(True)
            self._is_holding = False
