"""The tracks at each frame's stamp, for odometry that is built around frames."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import State, positions

_SETTLING_US = 10_000  # by this long after a frame, a moving track has been measured again
_OLDEST_US = 500_000  # with no frame for this long, the camera is taken to have none
_PERIOD_WITHOUT_FRAMES_US = 40_000


class FrameTracks(NamedTuple):
    """The tracks that were TRACKING at a time, with (n, 2) raw pixels and their velocities."""

    t_us: int
    ids: Array
    xy: Array
    velocity_px_s: Array


class FrameSampler:
    """Looks back at one engine's tracks, since a frame comes after the events of its time."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sampled_us = engine.now_us
        self._frame_seen_us = engine.now_us
        self._reports: deque[tuple[int, Array]] = deque()  # times, and the ids that were TRACKING

    def sample(self, tracks: Array, frame_times_us: list[int]) -> list[FrameTracks]:
        """Take the engine's latest report, and return the tracks at the frames that are now due."""
        now_us = self._engine.now_us
        self._reports.append((now_us, tracks["id"][tracks["state"] == State.TRACKING]))
        while len(self._reports) > 1 and self._reports[1][0] <= now_us - _OLDEST_US:
            self._reports.popleft()

        after_us = max(self._sampled_us, now_us - _OLDEST_US)
        until_us = now_us - _SETTLING_US
        due_us = sorted({t_us for t_us in frame_times_us if after_us < t_us <= until_us})
        if due_us:
            self._frame_seen_us = now_us
        elif now_us - self._frame_seen_us > _OLDEST_US:
            on_grid_us = until_us - until_us % _PERIOD_WITHOUT_FRAMES_US
            due_us = [on_grid_us] if on_grid_us > after_us else []
        self._sampled_us = max([self._sampled_us, *due_us])
        return [self._tracks_at(t_us) for t_us in due_us]

    def _tracks_at(self, t_us: int) -> FrameTracks:
        """Return the tracks that were TRACKING in the reports on both sides of a time."""
        earlier = [ids for reported_us, ids in self._reports if reported_us <= t_us]
        later = next(ids for reported_us, ids in self._reports if reported_us > t_us)
        trusted_ids = np.intersect1d(earlier[-1], later) if earlier else later[:0]
        tracks = self._engine.tracks_at(t_us)
        tracks = tracks[np.isin(tracks["id"], trusted_ids)]
        velocity_px_s = np.column_stack([tracks["vx_px_s"], tracks["vy_px_s"]])
        return FrameTracks(t_us, tracks["id"], positions(tracks), velocity_px_s)
