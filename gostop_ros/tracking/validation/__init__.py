"""Decide whether a tracker's estimate can be trusted."""
