"""Solid scenes: bodies that move and turn in depth, in colour, seen through a distorting lens."""
