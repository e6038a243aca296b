from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import EVENT, ROW, EventBatch, Frame
from gostop_ros.evaluation.metrics import score
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.render import Truth, render_all, true_tracks
from gostop_ros.simulation.scenes import Scene
from gostop_ros.streams.track_files import as_table
from gostop_ros.tracking.engine import Engine


def events_of(*rows):
    return np.array(list(rows), EVENT)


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
        return self.truth.xy[:, (t_us - self.truth.start_us) // 500]


class Run:
    """An engine, the clip that it is fed, and all that it has said."""

    def __init__(self, clip, budget=None, **settings):
        self.clip, self.now_us, self._rows, self.refusals = clip, 0, [np.empty(0, ROW)], {}
        self.engine = Engine(
            clip.scene.size,
            TrackingSettings(**settings),
            self._rows.append,
            lambda seed, why: self.refusals.update({seed.id: why}),
            budget=budget,
        )
        self._frames = list(clip.frames)

    @classmethod
    def seeded(cls, clip, **settings):
        run = cls(clip, detect=False, **settings)
        for x, y in clip.truth.xy[:, 0].tolist():
            run.engine.add_point(x, y, clip.truth.start_us)
        return run

    def to(self, t_us, frame_latency_us=0):
        """Feed up to a time. A frame is held back as long as the latency allows."""
        while self._frames and self._frames[0].t_us + frame_latency_us < t_us:
            self.engine.add_frame(self._frames.pop(0))
        self.engine.add_events(self.clip.between(self.now_us, t_us))
        self.now_us = t_us
        return self

    def finished(self):
        self.to(int(self.clip.events["t_us"][-1]) + 1).engine.finish(self.now_us)
        return self

    def watched(self):
        """What is reported every 10 ms, beside the truth."""
        truth, samples = self.clip.truth, []
        for t_us in range(100_000, int(self.clip.events["t_us"][-1]), 10_000):
            step = (t_us - truth.start_us) // 500
            for track in self.to(t_us).engine.report():
                track_id = track["id"]
                error_px = np.hypot(*(truth.xy[track_id, step] - (track["x"], track["y"])))
                if truth.in_view[track_id, step]:
                    samples.append(
                        (
                            track_id,
                            t_us,
                            track["state"],
                            track["sigma_px"],
                            error_px,
                            truth.visible[track_id, step],
                        )
                    )
        return np.rec.fromrecords(samples, names="id,t_us,state,sigma_px,error_px,visible")

    @property
    def rows(self):
        return np.concatenate(self._rows)

    def scores(self):
        return score(as_table(self.clip.truth.rows()), as_table(self.rows))
