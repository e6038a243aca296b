"""`gostop bench`: time the library, `gostop track` and the ROS nodes."""
