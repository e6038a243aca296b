"""Set up a replay so that it gives the tracks of `gostop track`."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs
from gostop_ros.core.records import Array
from gostop_ros.live.presets import timed_setup, with_preset
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.settings import InputSettings, ReplaySettings
from gostop_ros.streams.inputs import input_files, open_recording
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.frames.registration import registered
from gostop_ros.tracking.offline import add_seeds, files_read, seeds_for
from gostop_ros.tracking.seeding.seeder import Seed
from gostop_ros.tracking.tracks import Sink

logger = logging.getLogger(__name__)


class Replay:
    """A recording, its seeds and its tracker. Nothing is adapted to this machine's speed.

    Attributes:
        output: The track file to write, if any.
    """

    def __init__(self, settings: ReplaySettings, given: Mapping[str, Any]) -> None:
        """Open the recording. `given` holds the tracking parameters that the user set."""
        self.settings = settings
        self.output = Path(settings.output).expanduser() if settings.output else None
        path = Path(settings.input).expanduser()
        parameters = {**given, **dataclasses.asdict(settings)}
        check_outputs([self.output], [*input_files(path), settings.seeds, *files_read(parameters)])
        self.recording = open_recording(path, InputSettings.picked_from(parameters))

        given = dict(given)
        self._seeds: Array | None = None
        self._refusals: list[str] = []
        if settings.seeds:
            self._seeds = seeds_for(self.recording, Path(settings.seeds).expanduser(), given)
            given["detect"] = False
        self.setup = timed_setup(with_preset(given))
        self.recording = registered(self.recording, self.setup.settings, self._seeds)

    def start(self, supervisor: LiveSupervisor, on_rows: Sink | None) -> Engine:
        """Start an epoch at the recording's start, with the seeds, and return its engine."""
        self._refusals.clear()
        engine = supervisor.start_replay(
            self.recording.size, self.recording.start_us, on_rows, self._note_refusal
        )
        if self._seeds is not None:
            add_seeds(engine, self._seeds)
        return engine

    def check_seeds_started(self) -> None:
        """Raise a `GostopError` if there were seeds and none of them could be tracked."""
        if self._seeds is not None and len(self._refusals) >= len(self._seeds):
            raise GostopError(f"no seed could be tracked; {self._refusals[0]}")

    def _note_refusal(self, seed: Seed, reason: str) -> None:
        message = f"seed {seed.id} was not tracked: {reason}"
        self._refusals.append(message)
        logger.warning(message)
