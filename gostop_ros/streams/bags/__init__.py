"""ROS 1 and ROS 2 bags.

rosbags needs a bag's index, which a crash never writes and which grows with the recording. So the
containers are walked here, from front to back; rosbags decodes the standard messages, and writes.
"""
