# The tracks at one time. The arrays run in parallel, with one element for each track.

# The stamp is the host-clock time at which the positions hold. It stands still when the camera
# falls silent, so compare it with your clock before you act.
std_msgs/Header header

# New on every start, reset, loop of a recording and clock jump. Ids are never reused within an
# epoch, and mean nothing outside it.
uint64 epoch

uint32[] id

uint8 TRACKING=0  # the events confirm the position
uint8 COASTING=1  # not confirmed now, and perhaps predicted from neighbours: do not steer by it
uint8 LOST=2      # published once; the id does not come back
uint8[] state

uint8 NOT_LOST=0
uint8 LEFT_IMAGE=1
uint8 POOR_FIT=2       # occluded, or changed beyond recognition
uint8 REMOVED=3        # by ~/remove_features
uint8 EVENTS_MISSED=4  # packets were lost, or the camera fell silent
uint8 NOT_STARTED=5    # a chosen point that could not be placed in a frame
uint8 RESET=6          # the epoch ended
uint8 EVICTED=7        # by the tracker, to stay within max_tracks or to shed load
uint8[] loss_reason

# Raw pixels: x to the right and y down, with whole numbers at pixel centres.
float32[] x
float32[] y

# The mean velocity over the last window of events.
float32[] vx_px_s
float32[] vy_px_s

# Undistorted, on the plane z = 1 of the header's frame. Empty while the camera is uncalibrated.
float32[] x_normalized
float32[] y_normalized

# The estimated standard deviation of the position, along its worst direction.
# The truth lies within 2.45 times this, 95% of the time.
float32[] uncertainty_px

# The time since the track started, and since its position was last measured.
float32[] age_s
float32[] since_measurement_s

# The length of the last window of events.
float32[] window_s

# True if a user chose the point, and false if it was detected.
bool[] chosen
