# All objects at one time. The header and the epoch are those of the FeatureTracks that follows it.
std_msgs/Header header
uint64 epoch
TrackedObject[] objects
