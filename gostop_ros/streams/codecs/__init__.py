"""Event encodings on the wire, and the ROS messages that carry them."""
