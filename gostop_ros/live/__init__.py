"""Run the engine in real time: lost packets, silence, overload, presets and replay. No ROS."""
