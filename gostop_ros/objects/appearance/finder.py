"""Decide when to look for an object, and spread each search over the updates."""

from typing import NamedTuple

from gostop_ros.core.records import Frame
from gostop_ros.objects.appearance.search import Search, Searcher, is_convincing
from gostop_ros.objects.appearance.template import Appearance, Match
from gostop_ros.objects.geometry.view import View

_IN_PLACE_INTERVAL_US = 70_000
_REST_US = 200_000  # between searches of a whole frame
_TRACKING_REST_US = 1_500_000  # for an object that is TRACKING, but unlike its first picture


class Found(NamedTuple):
    """A frame, and the object in it."""

    frame: Frame
    match: Match


class Finder:
    """Finds one object again.

    An object that could be taken for another, or for itself turned or shifted, is found only where
    it was resting. Its first frame is searched for such look-alikes as soon as there is one.
    """

    def __init__(self, appearance: Appearance) -> None:
        self._appearance = appearance
        self._searcher = Searcher(appearance)
        self._is_unique: bool | None = None
        self._self_check = self._searcher.is_unique()
        self._search: tuple[Frame, Search] | None = None
        self._in_place_us: int | None = None
        self._searched_us: int | None = None

    def rest(self) -> None:
        """Use an update at which the object's place is not in doubt."""
        self._search = None
        self._searched_us = None
        self._in_place_us = None
        self._check_self()

    def look(self, frame: Frame, last: View, was_resting: bool, is_tracking: bool) -> Found | None:
        """Do about a millisecond's work, given the newest frame and where the object should be."""
        is_new = (
            self._in_place_us is None or frame.t_us - self._in_place_us >= _IN_PLACE_INTERVAL_US
        )
        if is_new and not is_tracking and (was_resting or self._is_unique):
            self._in_place_us = frame.t_us
            match = self._appearance.match(frame, last)
            return Found(frame, match) if is_convincing(match) else None
        if self._search:
            searched, search = self._search
            try:
                next(search)
            except StopIteration as end:
                self._search = None
                self._searched_us = frame.t_us
                return Found(searched, end.value) if end.value else None
        elif self._is_unique:
            rest_us = _TRACKING_REST_US if is_tracking else _REST_US
            if self._searched_us is None or frame.t_us - self._searched_us >= rest_us:
                self._search = (frame, self._searcher.search(frame, last))
        self._check_self()
        return None

    def _check_self(self) -> None:
        if self._is_unique is None:
            try:
                next(self._self_check)
            except StopIteration as end:
                self._is_unique = end.value
