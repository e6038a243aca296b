"""A simulated DAVIS with exact ground truth: flat moving layers, and an arm over a table."""
