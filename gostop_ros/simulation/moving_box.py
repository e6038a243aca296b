"""A box that slides about on the table, and a hand that passes over it now and then."""

import dataclasses

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.simulation import tabletop
from gostop_ros.simulation.motion import STEP_US, MotionProfile, random_path
from gostop_ros.simulation.tabletop import CALIBRATION, Tabletop

SIDE_M = 0.1
HEIGHT_M = 0.05
_CENTRE_XY = np.array(CALIBRATION.k)[[2, 5]]
_SIDE_PX = CALIBRATION.k[0] * SIDE_M / (tabletop.TABLE_DEPTH_M - HEIGHT_M)
TOP_BOX_PX = (*(_CENTRE_XY - _SIDE_PX / 2).tolist(), _SIDE_PX, _SIDE_PX)  # as seen from home

_MOTION_MM = MotionProfile(reach=(45, 30, 0, 0), move_s=(0.8, 1.4), rest_s=(0.1, 0.4))
_PATH_STEPS = 20_000_000 // STEP_US  # it then goes back the way it came
_HAND_PERIOD_S = 6.0
_HAND_OVERHEAD_S = 3.0  # into each period
_HAND_SPEED_M_S = 0.5
_FINGERS_CENTRED_M = np.array([0.05, -0.12, 0])


class MovingBox:
    """A scene that is still until `start_us` is set.

    Attributes:
        scene: The table, the box in the middle of the view from home, and the hand.
        start_us: When the box and the hand start to move.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.start_us: int | None = None
        self.scene = Tabletop(rng, box_count=0)
        self._offsets_m = random_path(rng, _MOTION_MM, _PATH_STEPS + 1)[:, :3] / 1000
        box = tabletop.printed_box(rng, np.zeros(2), SIDE_M, HEIGHT_M, yaw_rad=0.0)
        self.scene.boxes = [
            dataclasses.replace(box, trajectory=self._box_offset_m),
            *tabletop.hand(rng, _CENTRE_XY[0], self._hand_offset_m),
        ]

    def _elapsed_us(self, t_us: int) -> int:
        return 0 if self.start_us is None else max(t_us - self.start_us, 0)

    def _box_offset_m(self, t_us: int) -> Array:
        step = self._elapsed_us(t_us) // STEP_US % (2 * _PATH_STEPS)
        return np.asarray(self._offsets_m[min(step, 2 * _PATH_STEPS - step)])

    def _hand_offset_m(self, t_us: int) -> Array:
        past_s = self._elapsed_us(t_us) / 1e6 % _HAND_PERIOD_S - _HAND_OVERHEAD_S
        return np.asarray(_FINGERS_CENTRED_M + np.array([_HAND_SPEED_M_S * past_s, 0, 0]))
