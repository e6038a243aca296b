"""The `gostop bench` commands."""
