"""Start tracks: corner detection, its schedule, and points that users choose."""
