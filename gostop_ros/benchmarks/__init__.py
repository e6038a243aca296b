"""The measurements behind the `gostop bench` commands."""
