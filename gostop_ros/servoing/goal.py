"""Where features should be in the image, and which tracks stand for them just now."""

from collections.abc import Collection

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.servoing.view import View

NO_TRACK = -1
_GONE_US = 300_000  # a track that was asked for has started by then
_USUAL_FOCAL_LENGTH_PX = 300.0  # for a goal of one point, which shows none


def spread(points: Array, weights: Array | None = None) -> float:
    """The root mean square distance of points from their centre."""
    shares = np.full(len(points), 1 / len(points)) if weights is None else weights / weights.sum()
    return float(np.sqrt(shares @ np.square(points - shares @ points).sum(axis=1)))


class Goal:
    """Holds in one epoch. `image`, if there is one, is the frame in which the points lie."""

    def __init__(self, view: View, xy: Array, normalised: Array, image: Array | None) -> None:
        self.epoch, self.xy, self.normalised, self.image = view.epoch, xy, normalised, image
        self.ids = np.full(len(xy), NO_TRACK)
        self._seen_us = np.full(len(xy), view.t_us - _GONE_US)
        self._given_up, self._chosen = np.zeros(len(xy), bool), np.zeros(len(xy), bool)
        across_px, across = spread(xy), spread(normalised)
        measurable = across_px > 1 and across > 1e-6
        self.focal_length_px = across_px / across if measurable else _USUAL_FOCAL_LENGTH_PX

    @classmethod
    def taught(cls, view: View, ids: Collection[int], former: "Goal | None") -> "Goal":
        """Take the given ids; else the tracks that a user chose; else all."""
        if absent := sorted(set(ids) - set(view.id[view.usable].tolist())):
            raise GostopError(f"these ids are not TRACKING: {str(absent[:20])[1:-1]}")
        chosen = view.chosen & ~view.removed
        if former:  # the tracker calls a track chosen even if it was the servo that asked for it
            chosen &= ~np.isin(view.id, former.ids[~former._chosen])
        wanted = np.isin(view.id, list(ids)) if ids else chosen | ~chosen.any()
        if not (rows := np.flatnonzero(wanted & view.usable)).size:
            raise GostopError(f"no {'chosen ' * bool(chosen.any())}feature is TRACKING")
        goal = cls(view, view.xy[rows], view.normalised[rows], image=None)
        goal.bind(np.arange(len(rows)), view.id[rows], view.t_us)
        goal._chosen = chosen[rows]
        return goal

    def bind(self, places: Array, ids: Array, t_us: int) -> None:
        """Let tracks stand for some of the points."""
        self.ids[places], self._seen_us[places] = ids, t_us

    def match(self, view: View) -> tuple[Array, Array]:
        """The places of the points that can steer, and their rows in the view."""
        places, rows = view.rows_of(self.ids)
        self._seen_us[places] = np.maximum(self._seen_us[places], view.t_us)
        self._given_up[places[view.removed[rows]]] = True
        usable = view.usable[rows]
        return places[usable], rows[usable]

    def missing(self, t_us: int) -> Array:
        """The places of the points that have no track, but for those that a user removed."""
        return np.flatnonzero((t_us - self._seen_us >= _GONE_US) & ~self._given_up)
