"""The `gostop` command, one file per verb."""
