"""The simulated arm's node."""
