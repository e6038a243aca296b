"""TRACKING means right at its stamp, whatever the gate, the tick and the stream do."""

import numpy as np
import pytest
from support.clips import Clip

from gostop_ros.core.errors import GostopError
from gostop_ros.live.presets import LiveSetup
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.settings import TrackerNodeSettings
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.streams.packets import Packet
from gostop_ros.tracking.budget import StepCost
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.tracks import State, positions

SCENES = ["handheld", "workcell", "pan", "approach", "spin", "occluder"]
GATES = ["policy", "time:2", "time:15", "time:50", "count:20", "count:300", "count:2000"]
END_US = 1_500_000
RUNS_A_SCENE = 3


class Drive:
    """Feeds a supervisor one clip, through random faults, and keeps each TRACKING error."""

    def __init__(self, clip, rng):
        self.clip = clip
        self.rng = rng
        self.errors_px = []
        self._truths = {}  # by epoch and id: the index of a chosen point's true track
        self._settings = {
            "tick_ms": float(rng.choice([0.4, 1, 2, 4])),
            "frames": str(rng.choice(["all", "all", "first", "none"])),
            "detect": bool(rng.integers(2)),
            "max_tracks": 24,
        }
        settings = self._with_random_gate()
        cost = StepCost(call_us=30, track_us=rng.choice([20, 80, 400]))
        setup = LiveSetup(settings, make_components(settings), cost)
        self.supervisor = LiveSupervisor(setup, self._note_errors)

    def run(self):
        rng = self.rng
        frames = list(self.clip.frames)
        start_us = 0
        seq = 0
        while start_us < END_US:
            end_us = min(start_us + int(rng.choice([500, 1000, 1000, 7000])), END_US)
            while frames and frames[0].t_us + 20_000 < end_us:
                self.supervisor.add_frame(frames.pop(0))
            packet = Packet(seq, start_us, self.clip.between(start_us, end_us))
            self.supervisor.add_packet(self.clip.scene.size, packet)
            seq += 1
            start_us = end_us
            if rng.random() < 0.05:
                self._add_points(end_us)
            if rng.random() < 0.003:
                self.supervisor.configure(self._with_random_gate())
            if rng.random() < 0.005:  # a stall, after which the packets come late
                self.supervisor.note_silence(int(rng.integers(20_000, 300_000)))
                self.supervisor.note_load(150_000, 1000 * seq, 1000 * seq + 150_000)
            if rng.random() < 0.005:  # lost packets
                seq += 1
                start_us += int(rng.choice([1000, 1000, 3000, 8000, 40_000]))
        return self.errors_px

    def _with_random_gate(self):
        return TrackerNodeSettings(gate=str(self.rng.choice(GATES)), **self._settings)

    def _add_points(self, now_us):
        """Choose true points that have no track, in a past frame or at any past time."""
        engine = self.supervisor.engine
        truth = self.clip.truth
        stamps_us = [frame.t_us for frame in self.clip.frames if frame.t_us + 20_000 < now_us]
        if not (engine and stamps_us):
            return
        t_us = int(self.rng.choice(stamps_us)) + int(self.rng.choice([0, 0, 15_000]))
        step = (t_us - truth.start_us) // STEP_US
        epoch = self.supervisor.epoch
        taken = {self._truths.get((epoch, id_)) for id_ in engine.living_tracks()["id"].tolist()}
        for index in np.flatnonzero(truth.visible[:, step] & truth.in_view[:, step]):
            if index not in taken and self.rng.random() < 0.6:
                try:
                    track_id = engine.add_point_now(*truth.xy[index, step].tolist(), t_us)
                except GostopError:
                    continue
                self._truths[epoch, track_id] = index

    def _note_errors(self, epoch, t_us, tracks):
        truth = self.clip.truth
        step = (t_us - truth.start_us) // STEP_US
        tracks = tracks[tracks["chosen"] & (tracks["state"] == State.TRACKING)]
        for track_id, xy in zip(tracks["id"].tolist(), positions(tracks), strict=True):
            self.errors_px.append(np.hypot(*(xy - truth.xy[self._truths[epoch, track_id], step])))


@pytest.mark.slow
def test_tracking_is_right_through_random_gates_ticks_stalls_gaps_and_added_points():
    errors_px = []
    for seed, scene in enumerate(SCENES):
        clip = Clip.of(scene, seed, END_US / 1e6 + 0.01, tracks=14)
        for run in range(RUNS_A_SCENE):
            errors_px += Drive(clip, np.random.default_rng([seed, run])).run()
    assert len(errors_px) > 20_000
    assert np.mean(np.array(errors_px) > 5) < 0.005
