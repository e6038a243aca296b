"""The `gostop` command, with one module for each subcommand."""
