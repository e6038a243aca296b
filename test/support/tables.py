"""A track table that is fed exact paths, in place of a tracker's estimates."""

import numpy as np

from gostop_ros.tracking.groups import neighbours, prediction
from gostop_ros.tracking.tick import NO_SLOTS
from gostop_ros.tracking.track_table import TrackTable
from gostop_ros.tracking.trackers import ESTIMATE, at_rest
from gostop_ros.tracking.tracks import make_rows
from gostop_ros.tracking.windows import new_windows

STOP_US = 10_000


class ScriptedTable:
    """Its slots are the tracks' ids. `path` gives their (n, 2) positions at a time in seconds."""

    def __init__(self, path):
        self.path = path
        self.now_us = 0
        self.table = TrackTable((2000, 2000), new_windows())
        self.history = self.table._arrays.history
        self.slots = np.arange(len(path(0)))
        seeds = make_rows(self.slots, 0, path(0))
        self.table.start(self.slots, seeds, chosen=True, has_frame=True)

    def to(self, t_s, slots=None):
        """Stop the tracks, or only some, at their true positions until a time."""
        slots = self.slots if slots is None else slots
        while self.now_us < round(t_s * 1e6):
            self.now_us += STOP_US
            estimates = at_rest(self.path(self.now_us / 1e6)[slots])
            self.table.update(slots, estimates, NO_SLOTS, self.now_us)
        return self

    def neighbourhood(self, slot):
        (neighbourhood,) = np.zeros(1, neighbours.NEIGHBOURHOOD)
        neighbours.choose(self.history, slot, self.slots, self.now_us, neighbourhood)
        return neighbourhood

    def predict(self, slot, neighbourhood):
        """Return a track's predicted `ESTIMATE`, and the witnesses that gave it."""
        (work,) = np.zeros(1, prediction.WORKSPACE)
        (estimate,) = np.zeros(1, ESTIMATE)
        prediction.predict(self.history, slot, neighbourhood, self.now_us, work, estimate)
        return estimate, work["witnesses"][: work["count"]]
