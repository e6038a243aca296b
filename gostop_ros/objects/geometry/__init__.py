"""An object as a plane: its projection, its robust fit to the tracks, and its motion."""
