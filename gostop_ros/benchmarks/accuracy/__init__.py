"""`gostop bench accuracy`: gostop and two other trackers, on simulated scenes."""
