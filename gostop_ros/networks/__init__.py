"""Torch modules, and the checkpoints and graphs that they come from and go to."""
