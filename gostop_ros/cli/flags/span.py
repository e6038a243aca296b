"""The flags that take a part of a recording."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gostop_ros.core.parameters import Settings, parameter
from gostop_ros.settings import InputSettings

if TYPE_CHECKING:
    from gostop_ros.streams.recording import Recording


@dataclass(frozen=True)
class SpanSettings(Settings):
    """The part of a recording to use."""

    start: float = parameter(0.0, "Begin this many seconds after the recording's start.")
    end: float = parameter(float("inf"), "Stop this many seconds after the recording's start.")


SPAN_FLAGS = SpanSettings.declared()


def open_span(path: Path, given: Mapping[str, Any]) -> "Recording":
    """Open the part of a recording that the given flags name."""
    from gostop_ros.streams.excerpt import excerpt_of
    from gostop_ros.streams.inputs import open_recording

    span = SpanSettings.picked_from(given)
    return excerpt_of(open_recording(path, InputSettings.picked_from(given)), span.start, span.end)
