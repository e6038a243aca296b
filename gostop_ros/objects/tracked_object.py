"""One object: its points, its motion and its state."""

import math

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.objects.appearance.correction import Correction, Corrector
from gostop_ros.objects.appearance.finder import Finder
from gostop_ros.objects.appearance.template import Appearance, Match
from gostop_ros.objects.detection import Region
from gostop_ros.objects.geometry.fit import Fit
from gostop_ros.objects.geometry.motion import INSTANT_S, Motion
from gostop_ros.objects.geometry.plane import projected
from gostop_ros.objects.geometry.view import View
from gostop_ros.objects.lens import Lens
from gostop_ros.objects.outlines import is_same_place
from gostop_ros.objects.points import POINT, find_tracks, judge, new_points, sightings
from gostop_ros.objects.report import ObjectReport
from gostop_ros.objects.supply import FEWEST_POINTS, Founding, Picture, latest_event_picture
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.event_ring import LONG_AGO_US
from gostop_ros.tracking.tracks import State, positions

_TRACKING_SIGMA_PX = 1.6  # as for a track
# Points that are few, or bunched, say little of the outline's far corners. Such an object is still
# supplied with points, and it is TRACKING for a while after each frame that confirms its outline.
_HELD_SIGMA_PX = 5.0
_CONFIRMED_SIGMA_PX = 2.6
_CONFIRMING_PX = 1.2
_CONFIRMED_US = 250_000
_TRACKING_SHARE = 0.6  # of the votes
# When many tracks fail at once, something covers the object, and may be dragging the others.
_USUAL_SHARE = 0.6
_USUAL_SPAN_US = 400_000
_GIVE_UP_US = 2_000_000
_LARGEST_MISFIT = 0.05  # of the diagonal, between the given corners and the rectangle's
_PICTURE_INTERVAL_US = 70_000
_SEARCH_AFTER_US = 150_000  # without TRACKING
_UNMATCHED_US = 400_000
_RESTING_PX_S = 40.0
_INHERITED_SHARE = 0.5  # of the corners' error, that a new point's anchor has


class TrackedObject:
    """Fits an object to its tracks at each update, and keeps it supplied with tracks."""

    def __init__(
        self,
        name: str,
        corners: Array,
        size_m: tuple[float, float] | None,
        t_us: int,
        lens: Lens,
        image_size: tuple[int, int],
    ) -> None:
        self.name = name
        self.state = State.COASTING
        self.points = np.empty(0, POINT)
        self._motion = Motion(corners, t_us, size_m, lens)
        self._founding: Founding | None = Founding(Region(corners, image_size), t_us)
        self._corrector = Corrector()
        self._finder: Finder | None = None
        self._usual_inliers = 0.0
        self._inlier_ids = np.empty(0, np.int64)
        self._was_resting = True  # when it was last TRACKING
        self._tracked_us = t_us
        self._held_us = t_us  # when its points last agreed, even if they left its outline vague
        self._confirmed_us = LONG_AGO_US  # the last frame that pinned its outline down
        self._matched_us = t_us  # the last frame that showed it where its tracks did
        self._picture_us = t_us  # the last one that was used
        misfit_px = np.linalg.norm(self._motion.view.pixels() - corners, axis=1).max()
        if size_m and misfit_px > _LARGEST_MISFIT * np.linalg.norm(corners[2] - corners[0]):
            raise GostopError(
                f"the corners are {misfit_px:.0f} px from any view of a {size_m[0]:g} x"
                f" {size_m[1]:g} m rectangle. Its width runs from corner 0 to corner 1"
            )

    def set_lens(self, lens: Lens) -> None:
        """Go on with another calibration."""
        motion = self._motion
        self._motion = Motion(motion.view.pixels(), motion.t_us, motion.size_m, lens)
        self._forget_search()

    def start_epoch(self, t_us: int) -> None:
        """Go on with a new engine, which has none of its tracks and may have another clock."""
        self._motion = self._motion.restarted(self._motion.view.pixels(), t_us)
        self.points = self.points[:0]
        self.state = State.LOST
        self._founding = None
        self._forget_search()
        self._tracked_us = t_us - _GIVE_UP_US
        self._held_us = self._tracked_us
        self._confirmed_us = LONG_AGO_US

    def update(self, engine: Engine, tracks: Array, quota: int, others: list[ObjectReport]) -> None:
        """Bring it up to the engine's time.

        Args:
            engine: The engine.
            tracks: Its present `TRACK`s.
            quota: How many of them this object may have.
            others: The other objects. It is not found where one of them is.
        """
        now_us = engine.now_us
        if self._founding:
            self._try_to_found(engine, self._founding, quota)
            return
        elapsed_us = now_us - self._motion.t_us
        indices = find_tracks(self.points, tracks)
        self.points = self.points.compress(indices >= 0)
        self._motion.predict(now_us)
        fitted = self._measure(tracks.take(indices[indices >= 0]))
        usual_share = min(elapsed_us / _USUAL_SPAN_US, 1)
        self._usual_inliers += usual_share * (len(self._inlier_ids) - self._usual_inliers)
        if fitted and fitted.inliers >= _USUAL_SHARE * self._usual_inliers:
            self._held_us = now_us
            self.state = State.COASTING
            is_confirmed = now_us - self._confirmed_us <= _CONFIRMED_US
            most_px = _CONFIRMED_SIGMA_PX if is_confirmed else _TRACKING_SIGMA_PX
            if self._sigma_px(fitted) <= most_px:
                self.state = State.TRACKING
                self._tracked_us = now_us
                self._was_resting = self._motion.speed_px_s < _RESTING_PX_S
            drop = judge(self.points, fitted, elapsed_us)
            drop[quota:] = True
            self._drop(engine, drop)
            self._use_picture(engine, quota)
        elif now_us - self._held_us >= _GIVE_UP_US or len(self.points) < FEWEST_POINTS:
            self.state = State.LOST
        else:
            self.state = State.COASTING
        self._motion.note_state(self.state)
        self._look_for(engine, quota, others)

    def report(self, t_us: int) -> ObjectReport:
        """Return what is known of it."""
        return self._motion.report(self.name, t_us, self.state, self._inlier_ids)

    # Following it.

    def _measure(self, tracks: Array) -> Fit | None:
        """Fit the motion to the points' tracks. Return the fit if they agree on it."""
        lens = self._motion.view.lens
        xy = positions(tracks)
        soon = xy + INSTANT_S * np.column_stack([tracks["vx_px_s"], tracks["vy_px_s"]])
        both = lens.normalised(np.concatenate([xy, soon]))
        seen = sightings(self.points, tracks, both[: len(xy)], lens.focal_px)
        fitted = self._motion.fitted(seen)
        self._inlier_ids = self.points["id"][fitted.weights > 0]
        if fitted.inliers < FEWEST_POINTS - 1 or not View(lens, fitted.homography).is_plausible():
            return None
        self._motion.accept(fitted, seen, (both[len(xy) :] - seen.xy) / INSTANT_S)
        return fitted if self._holds(fitted) else None

    def _sigma_px(self, fitted: Fit) -> float:
        return math.hypot(fitted.scatter_sigma, fitted.drift) * self._motion.view.lens.focal_px

    def _holds(self, fitted: Fit) -> bool:
        return (
            fitted.inliers >= FEWEST_POINTS
            and fitted.vote_share >= _TRACKING_SHARE
            and self._sigma_px(fitted) <= _HELD_SIGMA_PX
        )

    def _use_picture(self, engine: Engine, quota: int) -> None:
        """Undo the drift by a new frame or by the events, and start the tracks that are lacking."""
        frame = engine.usable_frame
        t_us = frame.t_us if frame else engine.now_us
        if t_us - self._picture_us < _PICTURE_INTERVAL_US:
            return
        self._picture_us = t_us
        lens = self._motion.view.lens
        is_short = len(self.points) < quota
        picture = Picture(t_us, frame) if frame else None
        if not frame:
            if correction := self._corrector.by_events(engine, self._motion):
                self._correct(self._motion.view, correction)
            picture = latest_event_picture(engine, self._motion.view) if is_short else None
        if not picture:
            return
        tracks = engine.tracks_at(picture.t_us)
        tracks = tracks.take(find_tracks(self.points, tracks))
        xy = positions(tracks)
        seen = sightings(self.points.copy(), tracks, lens.normalised(xy), lens.focal_px)
        fitted = self._motion.fitted_at(picture.t_us, seen)
        if not self._holds(fitted):
            return
        view = View(lens, fitted.homography)
        if frame and (correction := self._corrector.by_frame(frame, view, self._motion)):
            self._correct(view, correction)
            self._matched_us = frame.t_us
            if correction.error_px <= _CONFIRMING_PX:
                self._confirmed_us = frame.t_us
            self.points["is_vouched"] |= correction.match.shows(self.points["anchor"])
            view = correction.view
        if is_short:
            corners = picture.corners(Region(view.pixels(), engine.size), quota, xy)
            drift = math.hypot(fitted.drift, _INHERITED_SHARE * fitted.scatter_sigma)
            self._start(engine, picture, corners, view, drift * lens.focal_px)

    def _correct(self, view: View, correction: Correction) -> None:
        """Move the anchors so that the tracks, which gave one view, give the corrected one."""
        change = np.linalg.solve(correction.view.homography, view.homography)
        self.points["anchor"] = projected(change, self.points["anchor"].copy())
        self.points["drift_px"] = self.points["drift_px"].clip(max=correction.drift_px)

    def _drop(self, engine: Engine, drop: Array) -> None:
        if drop.any():
            engine.remove_all(self.points["id"][drop])
            self.points = self.points.compress(~drop)

    # Starting it, and finding it again.

    def _try_to_found(self, engine: Engine, founding: Founding, quota: int) -> None:
        founders = founding.founders(engine, quota)
        if founding.has_failed:
            self.state = State.LOST
        elif founders:
            picture, corners = founders
            self._founding = None
            self._found(engine, picture, corners, self._motion.view.pixels())
            if picture.frame:
                self._corrector.appearance = Appearance(picture.frame, self._motion.view)

    def _look_for(self, engine: Engine, quota: int, others: list[ObjectReport]) -> None:
        """Search the frames, if the tracks have lost it or no frame has lately borne them out."""
        frame = engine.usable_frame
        appearance = self._corrector.appearance
        if not (frame and appearance):
            return
        self._finder = self._finder or Finder(appearance)
        is_adrift = engine.now_us - self._tracked_us >= _SEARCH_AFTER_US
        if not is_adrift and frame.t_us - self._matched_us < _UNMATCHED_US:
            self._finder.rest()
            return
        found = self._finder.look(frame, self._motion.view, self._was_resting, not is_adrift)
        if not found or any(_is_at(other, found.match) for other in others):
            return
        picture = Picture(found.frame.t_us, found.frame)
        outline = found.match.view.pixels()
        corners = picture.corners(Region(outline, engine.size), quota)
        corners = corners[found.match.shows(found.match.view.anchors(corners))]
        if len(corners) >= FEWEST_POINTS:
            self._found(engine, picture, corners, outline)

    def _forget_search(self) -> None:
        if self._finder:
            self._finder.rest()

    def _found(self, engine: Engine, picture: Picture, corners: Array, outline: Array) -> None:
        """Begin anew, with the corners of a picture in which the object has an outline."""
        self._drop(engine, np.ones(len(self.points), bool))
        self._motion = self._motion.restarted(outline, picture.t_us)
        self._start(engine, picture, corners, self._motion.view, 0.0)
        self.points["is_vouched"] = True
        self.state = State.COASTING
        self._usual_inliers = 0.0
        self._picture_us = picture.t_us
        # No search begins until the tracks have had time to catch up.
        self._tracked_us = engine.now_us + 2 * (engine.now_us - picture.t_us)
        self._held_us = self._tracked_us
        self._matched_us = self._tracked_us
        self._confirmed_us = picture.t_us if picture.frame else LONG_AGO_US

    def _start(
        self, engine: Engine, picture: Picture, xy: Array, view: View, drift_px: float
    ) -> None:
        ids = engine.start_points(xy, picture.t_us, picture.frame)
        xy = xy[: len(ids)]
        added = new_points(ids, view.anchors(xy), xy, drift_px)
        self.points = np.concatenate([self.points, added], dtype=POINT)


def _is_at(report: ObjectReport, match: Match) -> bool:
    """Return whether another object lies where a match does, however it is turned."""
    corners = match.view.pixels()
    turned = (np.roll(report.corners, turn, axis=0) for turn in range(4))
    return report.state != State.LOST and any(is_same_place(corners, other) for other in turned)
