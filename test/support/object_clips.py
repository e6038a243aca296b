"""Clips of square cards that move as a test says, and a run of objects on one."""

import dataclasses

import numpy as np

from gostop_ros.objects.geometry.plane import CORNERS
from gostop_ros.objects.tracker import ObjectTracker
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.render import render_all
from gostop_ros.simulation.scenes import Layer, Scene
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.tracking.tracks import State
from support.clips import Clip, Run

SIZE = (200, 150)
SIDE_PX = 56
FOCAL_PX = 250.0
_K = (FOCAL_PX, 0, 99.5, 0, FOCAL_PX, 74.5, 0, 0, 1)
CALIBRATION = Calibration(
    SIZE, "plumb_bob", _K, (), (1, 0, 0, 0, 1, 0, 0, 0, 1), (*_K[:3], 0, *_K[3:6], 0, *_K[6:], 0)
)


def card_texture(seed):
    squares = np.exp(np.random.default_rng(seed).uniform(-2.5, 0, (7, 7))).astype(np.float32)
    return squares.repeat(SIDE_PX // 7, axis=0).repeat(SIDE_PX // 7, axis=1)


def clip_of_cards(seconds, *cards):
    """Each card is a square texture, and rows of seconds, x, y and angle that it moves through."""
    scene = Scene("still", 1, seconds, SIZE)
    times_s = np.arange(scene.steps) * STEP_US / 1e6
    for texture, path in cards:
        knots_s, *values = np.transpose(path)
        place = np.interp(times_s, knots_s, np.arange(len(path)))
        eased = place - np.sin(2 * np.pi * place) / (2 * np.pi)
        x, y, angle = (np.interp(eased, np.arange(len(path)), each) for each in values)
        turns = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        turns = turns.transpose(2, 0, 1)
        shifts = np.column_stack([x, y]) - turns.sum(axis=2) * (len(texture) - 1) / 2
        warps = np.concatenate([turns, shifts[:, :, None]], axis=2)
        scene.layers.append(Layer(texture, np.ones_like(texture), warps))
    return Clip(scene, *render_all(scene), truth=None)


def true_corners(clip, card, t_us, side_px=SIDE_PX):
    layer = clip.scene.layers[1 + card]
    texels = (len(layer.texture) - 1 + side_px * CORNERS) / 2
    return np.column_stack([texels, np.ones(4)]) @ layer.warps[t_us // STEP_US].T


class ObjectRun:
    """Objects on a clip's cards, named card0, card1 and so on."""

    def __init__(self, clip, cards=(0,), size_m=None, side_px=SIDE_PX, **settings):
        self.clip = clip
        self.objects = ObjectTracker(CALIBRATION if size_m else None)
        self.reports = []
        self._side_px = side_px
        self._settings = {"detect": False, "gate": "count:150", **settings}
        self.run = Run(clip, **self._settings).to(10_000)
        t_us = clip.frames[0].t_us
        for card in cards:
            corners = true_corners(clip, card, t_us, side_px)
            self.objects.add(self.run.engine, f"card{card}", corners, size_m, t_us)

    def to(self, end_us):
        for t_us in range(self.run.now_us + 5000, end_us + 1, 5000):
            self.reports += self.objects.update(self.run.to(t_us).engine)
        return self

    def restart_at(self, t_us):
        """Go on with a new engine, which misses all before a time."""
        frames = [frame for frame in self.clip.frames if frame.t_us > t_us]
        self.run = Run(dataclasses.replace(self.clip, frames=frames), **self._settings)
        self.run.engine.skip(t_us)
        self.run.now_us = t_us

    def states(self, name="card0"):
        return [report.state for report in self.reports if report.name == name]

    def worst_error_px(self):
        """Return the largest mean error of the corners, in any report that is TRACKING."""
        errors_px = []
        for report in self.reports:
            if report.state == State.TRACKING:
                truth = true_corners(self.clip, int(report.name[-1]), report.t_us, self._side_px)
                errors_px.append(np.linalg.norm(report.corners - truth, axis=1).mean())
        return max(errors_px)
