"""Image-based visual servoing: goals, the control law and its safety rules. No ROS."""
