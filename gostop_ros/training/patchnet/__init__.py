"""Supervised training of `patchnet`, on the windows that it meets while it tracks."""
