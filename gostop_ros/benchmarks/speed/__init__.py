"""`gostop bench`: time the library, the command and the ROS graph, beside a peer."""
