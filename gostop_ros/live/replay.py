"""Set a replay up so that it gives the tracks of `gostop track`."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs
from gostop_ros.live.presets import LiveSetup, preset_values
from gostop_ros.live.step_cost import measure_step_cost
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.settings import InputSettings, ReplaySettings, TrackerNodeSettings
from gostop_ros.streams.inputs import input_files, open_recording
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.offline import add_seeds, files_read, seeds_for
from gostop_ros.tracking.seeding.seeder import Seed
from gostop_ros.tracking.tracks import Sink

logger = logging.getLogger(__name__)


class ReplayPlan:
    """The recording, its seeds and the tracker. Nothing is fitted to this machine's speed."""

    def __init__(self, settings: ReplaySettings, given: Mapping[str, Any]) -> None:
        self.settings, self._refusals = settings, list[str]()
        given, path = dict(given), Path(settings.input).expanduser()
        every = given | dataclasses.asdict(settings)
        output = Path(settings.output).expanduser() if settings.output else None
        check_outputs([output], [*input_files(path), settings.seeds, *files_read(every)])
        self.recording = open_recording(path, InputSettings.picked_from(every))
        self._seeds = None
        if settings.seeds:
            self._seeds = seeds_for(self.recording, Path(settings.seeds).expanduser(), given)
            given["detect"] = False
        if (preset := TrackerNodeSettings(**given).preset) != "auto":
            given = preset_values(preset, given) | given
        tracking = TrackerNodeSettings(**given)
        parts = make_components(tracking)
        self.setup = LiveSetup(tracking, parts, measure_step_cost(parts.gate, parts.tracker))

    def start(self, live: LiveSupervisor, on_rows: Sink | None) -> Engine:
        """Begin an epoch at the recording's start."""
        self._refusals.clear()
        recording = self.recording
        engine = live.start_replay(recording.size, recording.start_us, on_rows, self._note_refusal)
        if self._seeds is not None:
            add_seeds(engine, self._seeds)
        return engine

    def check_seeds_started(self) -> None:
        """Refuse a run in which there were seeds, and none could be tracked."""
        if self._seeds is not None and len(self._refusals) >= len(self._seeds):
            raise GostopError(f"no seed could be tracked; {self._refusals[0]}")

    def _note_refusal(self, seed: Seed, reason: str) -> None:
        self._refusals.append(f"seed {seed.id} was not tracked: {reason}")
        logger.info(self._refusals[-1])
