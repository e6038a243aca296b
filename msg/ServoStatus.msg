# What the servo is doing. One for each computed twist or change of state, and at least 20 a second.

# The stamp is by the servo's clock, and the frame is that of the twist.
std_msgs/Header header

uint8 DISABLED=0
uint8 SERVOING=1
uint8 PAUSED=2   # enabled, but sending zero until the tracks are usable again
uint8 STOPPED=3  # by a fault, until it is enabled again
uint8 state

# Why it is PAUSED or STOPPED, or why it could not start while it is DISABLED. Otherwise empty.
string reason

# True if no twist is sent to the arm.
bool dry_run

# True while it is SERVOING, and remaining_px has been within converged_px for 0.2 s.
bool converged

# The root mean square distance of the features from their goals, and the part of it that a motion
# along the axes in use would remove. Both are NaN while the tracks are not usable.
float32 error_px
float32 remaining_px

# The goal's features, and how many of them agree on the camera's displacement.
uint32 goal_features
uint32 agreeing_features

# The command. In a dry run, it is what would be sent.
geometry_msgs/Twist twist

# How far the commands have led from where the servo was last enabled. See max_travel_m and
# max_rotation_rad.
float32 travel_m
float32 rotation_rad

# The commanded travel that the tracks have not confirmed. See max_unconfirmed_m.
float32 unconfirmed_m
