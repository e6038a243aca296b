"""ROS 1 and ROS 2 bags.

`reader` finds a camera's topics among the messages that `storage` reads from a bag's files. Each
container format has a module with one `read_messages` function, which also reads a file that a
crash has left without its end or its index, and loses only the damaged part of a damaged one.
"""
