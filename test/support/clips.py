"""Simulated clips with their true tracks, and an engine to run on them."""

from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import EVENT, ROW, EventBatch, Frame
from gostop_ros.evaluation.metrics import score
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.render import render_all, true_tracks
from gostop_ros.simulation.scenes import Scene
from gostop_ros.simulation.truth import Truth
from gostop_ros.streams.track_files import as_table
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.seeding.corners import Detector


def events_of(*rows):
    """Return `EVENT`s, given tuples of time, x, y and polarity."""
    return np.array(list(rows), EVENT)


def detected_truth(scene, frame, corners):
    """Return the true tracks of the points that detection would take for these corners."""
    apexes = Detector(scene.size).at_apexes(frame.grey(), corners.astype(float))
    return scene.truth(apexes, frame.t_us // STEP_US)


@dataclass
class Clip:
    scene: Scene
    events: np.ndarray
    frames: list[Frame]
    truth: Truth

    @classmethod
    def of(cls, name, seed, seconds, size=(200, 150), tracks=10):
        scene = Scene(name, seed, seconds, size)
        events, frames = render_all(scene)
        return cls(scene, events, frames, true_tracks(scene, frames[0], tracks))

    def between(self, start_us, end_us):
        start, end = np.searchsorted(self.events["t_us"], [start_us, end_us])
        return EventBatch(self.events[start:end], end_us)

    def true_xy(self, t_us):
        return self.truth.xy[:, (t_us - self.truth.start_us) // STEP_US]


class Run:
    """An engine, the clip that it is fed, and the rows and refusals that it has given."""

    def __init__(self, clip, budget=None, components=None, **settings):
        self.clip = clip
        self.now_us = 0
        refusals = {}  # the engine's callback must not hold this run, or neither would be freed
        self.refusals = refusals
        self._rows = [np.empty(0, ROW)]
        self._frames = list(clip.frames)
        self.engine = Engine(
            clip.scene.size,
            TrackingSettings(**settings),
            self._rows.append,
            lambda seed, reason: refusals.update({seed.id: reason}),
            components,
            budget,
        )

    @classmethod
    def seeded(cls, clip, **settings):
        """Return a run that tracks the clip's true points, and detects no others."""
        run = cls(clip, detect=False, **settings)
        for x, y in clip.truth.xy[:, 0].tolist():
            run.engine.add_point(x, y, clip.truth.start_us)
        return run

    def to(self, t_us, frame_latency_us=0):
        """Feed the clip up to a time. A frame is held back as long as the latency allows."""
        while self._frames and self._frames[0].t_us + frame_latency_us < t_us:
            self.engine.add_frame(self._frames.pop(0))
        self.engine.add_events(self.clip.between(self.now_us, t_us))
        self.now_us = t_us
        return self

    def finished(self):
        self.to(int(self.clip.events["t_us"][-1]) + 1)
        self.engine.finish(self.now_us)
        return self

    def reports_with_truth(self):
        """Run to the end, and return a record every 10 ms for each track that is in view."""
        truth = self.clip.truth
        records = []
        for t_us in range(100_000, int(self.clip.events["t_us"][-1]), 10_000):
            step = (t_us - truth.start_us) // STEP_US
            for track in self.to(t_us).engine.report():
                track_id = track["id"]
                if not truth.in_view[track_id, step]:
                    continue
                error_px = np.hypot(*(truth.xy[track_id, step] - (track["x"], track["y"])))
                visible = truth.visible[track_id, step]
                records.append(
                    (track_id, t_us, track["state"], track["sigma_px"], error_px, visible)
                )
        return np.rec.fromrecords(records, names="id,t_us,state,sigma_px,error_px,visible")

    @property
    def rows(self):
        return np.concatenate(self._rows)

    def scores(self):
        return score(as_table(self.clip.truth.rows()), as_table(self.rows))
