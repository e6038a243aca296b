"""The inputs and outputs of `patchnet`, which its tracker, its module and its training share.

All of them are in the *heading frame*: its origin is the feature's predicted position, its x axis
points along the predicted motion, and its unit is the sensor's pixel.
"""

import numpy as np

KIND = "patchnet"
PARTS = ("step", "frame")  # its two graphs: one reads a window of events, and one a later frame
GRID = 24  # cells along each side of the patch
CELL_PX = 1.5
LEVER_PX = 10.0  # turns and warps are given as the way that they move a point at this radius

# The patch's channels. The window's events, less the predicted motion, are in three time bins.
# When it reads a later frame, that takes their place, in four channels like the template's.
SIGNED = 0  # ON minus OFF
UNSIGNED = 3  # ON plus OFF; negative off the sensor
# Three channels each: the gradient along x, that along y, and the density of events.
RECENT = 6  # as the events of the last few pixels of travel show them
LASTING = 9  # as those of the track's whole life do
# From the seed's frame: the two gradients, log intensity, and the strength of colour edges.
TEMPLATE = 12
CHANNELS = 16

# Numbers beside the patch. See tracking/trackers/patchnet/inputs.py.
CUES = 24
FRAME_CUE = -2.0  # cue 11 has this value for a frame, and is -1 to 1 for a window
SIDEWAYS_CUES = (0, 1, 2)  # these change sign in a mirror along x

# The outputs. The first ten correct the prediction.
OFFSET = 0  # x and y of the position at the window's end
MOVE = 2  # x and y of the way that the feature went during the window
END_MOVE = 4  # the same for its final velocity, times the window's length
WARP = 6  # a 2 x 2 matrix to add to the identity, row by row, times LEVER_PX
TURN = 10  # the patch's rotation during the window, times LEVER_PX
CORRECTIONS = 11
PRECISION = 11  # log a, log b and c of W = [[a, c], [0, b]]; W times the offset's error has size 1
VISIBLE = 14  # the log odds that nothing covers the point
WRONG = 15  # the log odds that the corrected position is over WRONG_PX from the point
LOG_ERROR = 16  # the log of the expected distance from the point, drift included
STILL = 17  # the log odds that the point has not moved at all during the window
OUTPUTS = 18
WRONG_PX = 3.5

# The signs that a mirror along x gives each channel and each correction.
MIRRORED_CHANNELS = np.array([1, 1, 1, 1, 1, 1, 1, -1, 1, 1, -1, 1, 1, -1, 1, 1], np.int8)
FRAME_ACROSS = 1  # a later frame's gradient along y, which changes sign too
MIRRORED_CORRECTIONS = np.array([1, -1, 1, -1, 1, -1, 1, -1, -1, 1, -1], np.float32)
