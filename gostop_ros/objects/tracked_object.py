"""One object: its points, its motion and its state."""

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, Frame
from gostop_ros.objects.detection import Region
from gostop_ros.objects.fit import Fit, Sightings
from gostop_ros.objects.lens import Lens
from gostop_ros.objects.motion import Motion
from gostop_ros.objects.outlines import is_clockwise
from gostop_ros.objects.plane import CORNERS, NO_SIZE, projected
from gostop_ros.objects.points import POINT, find_tracks, judge, new_points, sightings
from gostop_ros.objects.poses import pose_of
from gostop_ros.objects.report import ObjectReport
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import State, positions

FEWEST_POINTS = 4
_TRACKING_SIGMA_PX = 1.6
_TRACKING_SHARE = 0.6  # of the votes
_GIVE_UP_US = 2_000_000
_LARGEST_MISFIT = 0.05  # of the diagonal, between the given corners and the rectangle's
_INSTANT_S = 1e-3
_SUPPLY_INTERVAL_US = 40_000
_EVENTS_PER_PX2 = 0.5  # make a picture in which to detect
_LONGEST_PICTURE_US = 300_000
_NO_POINTS = np.empty((0, 2))


class TrackedObject:
    """Fits an object to its tracks at each update, and keeps it supplied with tracks."""

    def __init__(
        self, name: str, corners: Array, size_m: tuple[float, float] | None, t_us: int, lens: Lens
    ) -> None:
        self.name = name
        self.state = State.COASTING
        self.points = np.empty(0, POINT)
        self._size_m = size_m
        self._motion = self._motion_from(corners, t_us, lens)
        self._chosen_us: int | None = t_us  # until it has founders
        self._tracked_us = t_us
        self._supplied_us = t_us - _SUPPLY_INTERVAL_US
        self._frame_us = t_us
        self._inlier_ids = np.empty(0, np.int64)
        misfit_px = np.linalg.norm(self._motion.pixels() - corners, axis=1).max()
        if size_m and misfit_px > _LARGEST_MISFIT * np.linalg.norm(corners[2] - corners[0]):
            raise GostopError(
                f"the corners are {misfit_px:.0f} px from any view of a {size_m[0]:g} x"
                f" {size_m[1]:g} m rectangle. Its width runs from corner 0 to corner 1"
            )

    def set_lens(self, lens: Lens) -> None:
        """Go on with another calibration."""
        self._motion = self._motion_from(self._motion.pixels(), self._motion.t_us, lens)

    def start_epoch(self, t_us: int) -> None:
        """Go on with a new engine, which has none of its tracks and may have another clock."""
        self._motion = self._motion_from(self._motion.pixels(), t_us, self._motion.lens)
        self.points = self.points[:0]
        self.state = State.LOST
        self._chosen_us = None
        self._tracked_us = t_us - _GIVE_UP_US
        self._supplied_us = t_us
        self._frame_us = t_us

    def update(self, engine: Engine, tracks: Array, quota: int) -> None:
        """Bring it up to the engine's time, given the present `TRACK`s and its share of them."""
        now_us = engine.now_us
        if self._chosen_us is not None:
            self._found(engine, self._chosen_us, quota)
            return
        elapsed_us = now_us - self._motion.t_us
        indices = find_tracks(self.points, tracks)
        self.points = self.points.compress(indices >= 0)
        tracks = tracks.take(indices[indices >= 0])
        self._motion.predict(now_us)
        fitted = self._measure(tracks)
        if fitted is None:
            is_lost = now_us - self._tracked_us >= _GIVE_UP_US or len(tracks) < FEWEST_POINTS
            self.state = State.LOST if is_lost else State.COASTING
            return
        self.state = State.TRACKING
        self._tracked_us = now_us
        drop = judge(self.points, fitted, elapsed_us)
        drop[quota:] = True
        self._drop(engine, drop)
        if now_us - self._supplied_us >= _SUPPLY_INTERVAL_US and len(self.points) < quota:
            self._supplied_us = now_us
            self._supply(engine, quota)

    def report(self, t_us: int) -> ObjectReport:
        """Return what is known of it."""
        motion = self._motion
        soon = projected(motion.ahead(_INSTANT_S), CORNERS)
        xy = motion.lens.pixels(np.concatenate([projected(motion.homography, CORNERS), soon]))
        is_rigid = motion.half_size != NO_SIZE
        return ObjectReport(
            name=self.name,
            t_us=t_us,
            state=self.state,
            corners=xy[:4],
            corner_velocities_px_s=(xy[4:] - xy[:4]) / _INSTANT_S,
            sigma_px=motion.sigma_px,
            track_ids=self._inlier_ids,
            size_m=self._size_m,
            pose=pose_of(motion.homography, motion.half_size) if is_rigid else None,
            twist=motion.velocity if is_rigid else None,
            covariance=motion.covariance if is_rigid else None,
        )

    def _motion_from(self, corners: Array, t_us: int, lens: Lens) -> Motion:
        half_size = NO_SIZE
        if self._size_m and lens.calibration:
            half_size = (self._size_m[0] / 2, self._size_m[1] / 2)
        return Motion(corners, t_us, half_size, lens)

    def _measure(self, tracks: Array) -> Fit | None:
        """Fit the motion to the points' tracks. Return the fit if it is sure."""
        lens = self._motion.lens
        xy = positions(tracks)
        soon = xy + _INSTANT_S * np.column_stack([tracks["vx_px_s"], tracks["vy_px_s"]])
        both = lens.normalised(np.concatenate([xy, soon]))
        seen = sightings(self.points, tracks, both[: len(xy)], lens.focal_px)
        fitted = self._motion.fitted(seen)
        is_inlier = fitted.weights > 0
        self._inlier_ids = self.points["id"][is_inlier]
        if is_inlier.sum() < FEWEST_POINTS - 1 or not _is_plausible(fitted.homography):
            return None
        self._motion.accept(fitted, seen, (both[len(xy) :] - seen.xy) / _INSTANT_S)
        return fitted if self._is_sure(fitted, seen) else None

    def _is_sure(self, fitted: Fit, seen: Sightings) -> bool:
        is_inlier = fitted.weights > 0
        return bool(
            is_inlier.sum() >= FEWEST_POINTS
            and seen.votes[is_inlier].sum() >= _TRACKING_SHARE * seen.votes.sum()
            and fitted.corner_sigma * self._motion.lens.focal_px <= _TRACKING_SIGMA_PX
        )

    def _drop(self, engine: Engine, drop: Array) -> None:
        if drop.any():
            engine.remove_all(self.points["id"][drop])
            self.points = self.points.compress(~drop)

    def _found(self, engine: Engine, t_us: int, quota: int) -> None:
        """Start the founders, once a frame or the events show the object as it was chosen."""
        if engine.now_us < max(t_us, self._supplied_us + _SUPPLY_INTERVAL_US // 4):
            return
        self._supplied_us = engine.now_us
        region = Region(self._motion.pixels(), engine.size)
        frame = engine.frame_at(t_us)
        corners = _NO_POINTS
        if frame:
            corners = region.corners_in_frame(frame, _NO_POINTS, quota, quota)
        if len(corners) < FEWEST_POINTS:
            frame = None
            events = region.events_within(engine.recent_events(engine.now_us - t_us))
            wanted = int(_EVENTS_PER_PX2 * region.area_px2)
            if len(events) >= wanted:
                corners = region.corners_in_events(events[:wanted], _NO_POINTS, quota, quota)
        if len(corners) >= FEWEST_POINTS:
            self._start(engine, corners, frame.t_us if frame else t_us, frame, None)
            self._chosen_us = None

    def _supply(self, engine: Engine, quota: int) -> None:
        """Start tracks where the object has none: in a new frame, or else in the latest events."""
        frame = engine.usable_frame
        if frame and frame.t_us <= self._frame_us:
            return
        if frame:
            self._frame_us = frame.t_us
            t_us = frame.t_us
        else:
            region = Region(self._motion.pixels(), engine.size)
            events = region.events_within(engine.recent_events(_LONGEST_PICTURE_US))
            wanted = int(_EVENTS_PER_PX2 * region.area_px2)
            if not region.is_in_view or len(events) < wanted:
                return
            picture = engine.recent_events(engine.now_us - int(events["t_us"][-wanted]))
            t_us = int(events["t_us"][-wanted // 2])
        tracks = engine.tracks_at(t_us)
        tracks = tracks.take(find_tracks(self.points, tracks))
        taken_xy = positions(tracks)
        lens = self._motion.lens
        seen = sightings(self.points.copy(), tracks, lens.normalised(taken_xy), lens.focal_px)
        fitted = self._motion.fitted_at(t_us, seen)
        if not self._is_sure(fitted, seen):
            return
        region = Region(self._motion.pixels(CORNERS, fitted.homography), engine.size)
        if not region.is_in_view:
            return
        count = quota - len(self.points)
        if frame:
            corners = region.corners_in_frame(frame, taken_xy, quota, count)
        else:
            corners = region.corners_in_events(
                region.events_within(picture), taken_xy, quota, count
            )
        self._start(engine, corners, t_us, frame, fitted.homography)

    def _start(
        self, engine: Engine, xy: Array, t_us: int, frame: Frame | None, homography: Array | None
    ) -> None:
        ids = engine.start_points(xy, t_us, frame)
        xy = xy[: len(ids)]
        are_founders = homography is None
        anchors = self._motion.anchors(
            xy, self._motion.homography if homography is None else homography
        )
        added = new_points(ids, anchors, xy, are_founders)
        self.points = np.concatenate([self.points, added], dtype=POINT)


def _is_plausible(homography: Array) -> bool:
    """Return whether a plane lies in front of the camera, and shows its face."""
    is_in_front = homography[2, 2] > abs(homography[2, 0]) + abs(homography[2, 1])
    return bool(is_in_front) and is_clockwise(projected(homography, CORNERS))
