"""The version of gostop, which pyproject.toml declares."""

from importlib.metadata import version

VERSION = version("gostop-ros")
