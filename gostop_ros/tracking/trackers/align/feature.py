"""What `align` holds for one feature."""

import numpy as np

TEMPLATE_PX = 81  # room for the patch when it is turned, and seen at half size
TEMPLATE_CENTRE = TEMPLATE_PX // 2

# Every second pixel of the patch is sampled: 15 x 15, in rows of 16 for SIMD.
SAMPLE_ROWS, SAMPLE_COLUMNS = 15, 16
SAMPLES = SAMPLE_ROWS * SAMPLE_COLUMNS

# The filter's state: a pose (x, y, angle, log scale), the log of the gain (events for one unit
# of log brightness), and the pose's velocity.
POSE, GAIN, VELOCITY, STATE = 4, 4, 5, 9
# A step's joint state puts the pose at the window's start first. Events bear on its first SOLVED.
SOLVED, JOINT = POSE + VELOCITY, POSE + STATE

FEATURE = np.dtype(
    [
        ("t_us", "i8"),  # of the mean and the covariance
        ("mean", "f8", STATE),
        ("covariance", "f8", (STATE, STATE)),
        ("move_px", "f8"),  # in the last window
        ("event_rate_hz", "f8"),  # in the last window
        ("velocity_px_s", "f8", 2),  # the last window's mean: steadier than the filter's
        ("lead_px", "f8", 2),
        ("edge_slope", "f8"),  # of the template's edges, in log brightness a pixel
        ("health", "f8"),
        ("read_us", "i8"),  # the last step; later than t_us while windows show no move
        ("held_events", "i8"),  # those windows' supported events
        ("held_counts", "f4", SAMPLES),  # and their samples
        ("seen", "f4", 4),  # left, top, right and bottom of the template's part inside its frame
        ("template", "f4", (3, TEMPLATE_PX**2)),  # log brightness, and its slopes along x and y
    ],
    align=True,
)
