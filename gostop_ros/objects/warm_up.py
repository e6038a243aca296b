"""Compile the objects' kernels, or load them, before a live stream has to wait for that."""

import numpy as np

from gostop_ros.core.records import Frame
from gostop_ros.objects.appearance.edges import edge_picture
from gostop_ros.objects.appearance.template import Appearance
from gostop_ros.objects.geometry.motion import Motion
from gostop_ros.objects.geometry.plane import CORNERS
from gostop_ros.objects.lens import Lens
from gostop_ros.objects.points import find_tracks, judge, new_points, sightings
from gostop_ros.tracking.event_ring import KEPT_EVENT
from gostop_ros.tracking.tracks import TRACK, State


def warm_up_objects() -> None:
    """Take a made-up object through each kernel once."""
    side_px = 64
    corners = side_px / 2 + side_px / 4 * CORNERS
    lens = Lens(None)
    motion = Motion(corners, 0, None, lens)
    points = new_points(np.arange(4), CORNERS, corners, 0.0)
    tracks = np.zeros(4, TRACK)
    find_tracks(points, tracks)
    motion.predict(1)
    seen = sightings(points, tracks, lens.normalised(corners), lens.focal_px)
    fitted = motion.fitted(seen)
    motion.accept(fitted, seen, np.zeros((4, 2)))
    motion.report("", 1, State.COASTING, points["id"])
    motion.view.is_plausible()
    judge(points, fitted, 1)
    frame = Frame(np.zeros((side_px, side_px), np.uint8), 0)
    Appearance(frame, motion.view).match(frame, motion.view)
    edge_picture(np.zeros(1, KEPT_EVENT), *motion.path_since(0), (side_px, side_px))
