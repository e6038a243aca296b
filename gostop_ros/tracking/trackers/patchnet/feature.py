"""What `patchnet` holds for one feature, and for one window while the network looks at it."""

import numpy as np

from gostop_ros.tracking.trackers import ESTIMATE
from gostop_ros.tracking.trackers.patchnet.pictures import PLANES

TEMPLATE_PX = 72
MEMORY_CELLS = 32  # along each side
MEMORY_PLANES = 3  # signed events times the x and the y of their move's direction; all events
MEMORIES = 2  # the recent one, then the lasting one
MOST_EVENTS = 4096  # of one window; any more are the oldest, and are left out

FEATURE = np.dtype(
    [
        ("estimate", ESTIMATE),
        ("t_us", "i8"),  # of the estimate
        ("spin_rad_s", "f8"),
        ("heading", "f8", 2),  # a unit vector along the latest motion
        ("event_rate_hz", "f8"),  # in the last window; 0 if the velocity was given, not measured
        ("moved_us", "i8"),  # when it was last seen to move
        ("travel_px", "f8"),  # since it was seeded
        # What the last step said, which the next one reads.
        ("last_offset_px", "f8", 2),
        ("last_sigma_px", "f8"),
        ("last_error_px", "f8"),
        ("visible_log_odds", "f8"),
        ("wrong_log_odds", "f8"),
        ("was_placed", "?"),
        # The seed's frame.
        ("has_frame", "?"),
        ("has_colour", "?"),
        ("exposure_end_us", "i8"),
        ("blur_px", "f8"),  # how far the feature moved during the exposure
        ("template", "f4", (TEMPLATE_PX, TEMPLATE_PX, PLANES)),
        # The memories of events. See memory.py.
        ("memory_axes", "f8", (2, 2)),  # from a memory's pixels to those of the seeded patch
        ("swept_px", "f8", (MEMORIES, 2, 2)),
        ("memory", "f4", (MEMORIES, MEMORY_CELLS * MEMORY_CELLS * MEMORY_PLANES)),
    ],
    align=True,
)

PREDICTION = np.dtype(
    [
        ("length_s", "f8"),  # of the window
        ("xy", "f8", 2),  # at the window's end
        ("warp", "f8", (2, 2)),
        ("move_px", "f8", 2),  # during the window
        ("turn_rad", "f8"),
        ("heading", "f8", 2),
        ("unscaled_move_px", "f8"),  # what the velocity alone predicts
        ("supported", "i8"),
        ("count", "i8"),
        # Each event's x, y, sign, and the share of the move that is still to come. Newest first.
        ("events", "f4", (MOST_EVENTS, 4)),
    ],
    align=True,
)
