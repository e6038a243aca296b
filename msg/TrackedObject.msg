# One object, at the stamp of the TrackedObjects that holds it.

string name

# New each time that an object is added, even under a name that was in use.
uint64 id

uint8 TRACKING=0  # its tracks confirm its place
uint8 COASTING=1  # not confirmed now: do not steer by it
uint8 LOST=2      # not final: it is looked for in later frames
uint8 state

# The four corners, in the order in which they were given, in raw pixels. They may lie outside
# the image.
float32[] x
float32[] y
float32[] vx_px_s
float32[] vy_px_s

# Undistorted, on the plane z = 1. Empty while the camera is uncalibrated.
float32[] x_normalized
float32[] y_normalized

# The estimated standard deviation of a corner's coordinates.
float32 uncertainty_px

# The tracks of the same epoch that agree with this place.
uint32[] track_id

# The fields below hold only if the object has a size, and the camera a calibration.
bool has_pose

# The origin is the rectangle's centre. x runs from corner 0 to corner 1, and y from corner 0 to
# corner 3.
geometry_msgs/PoseWithCovariance pose

# The velocity of that origin and the angular velocity, relative to the camera and in its axes.
geometry_msgs/Twist twist
