"""Check all the time that the frames show what the events show.

A track that starts in a frame which does not is wrong from its start, and cannot tell.
"""

import itertools
import logging
from collections import deque
from collections.abc import Callable

from gostop_ros.core.records import Array, Frame
from gostop_ros.streams.corrected import Mismatch
from gostop_ros.tracking.event_ring import LONG_AGO_US, EventRing
from gostop_ros.tracking.frames.comparison import (
    Comparison,
    Explanation,
    Picture,
    best_shift,
    cell_px_for,
    dot,
    turned,
)
from gostop_ros.tracking.tick import Cohort

logger = logging.getLogger(__name__)

_BASELINE_US = 70_000  # the least time between the two frames, which is long against a real lag
LONGEST_LAG_US = 1_100_000
_TOLERATED_LAG_US = 40_000
# Between checks: until one says something, and after that.
_FIRST_INTERVAL_US = 35_000
_INTERVAL_US = 190_000
_SEARCH_INTERVAL_US = 1_000_000  # between searches in time that find nothing

# Correlations.
_CLEAR = 0.85  # no other explanation is looked for
_MATCH = 0.45
_UNRELATED = 0.2
_BETTER_NAME = 0.05  # a named fault gives way to one that explains this much more
# Shares of what is left unexplained with no fault, that a fault must explain.
_GAIN = 0.35
_DECISIVE_GAIN = 0.65  # one check is then enough

# Checks in a row.
_FAULTY_CHECKS = 2
_UNRELATED_CHECKS = 4
_AGREEING_CHECKS = 5

_UNEXPLAINED = Explanation(0.0, "the events show other things, as if from another camera or time")


def lagged(correlation: float, lag_us: int) -> Explanation:
    """Return the explanation that the events are stamped later than the frames by a lag."""
    side = "later" if lag_us > 0 else "earlier"
    words = f"the events are stamped {abs(lag_us) / 1e6:.2f} s {side}"
    return Explanation(correlation, words, Mismatch(lag_us=lag_us))


def _log_verdict(fault: Explanation | None) -> None:
    if fault is None:
        logger.warning("frames and events agree again, so frames are used again")
        return
    advice = ", and points cannot be chosen" if fault.moves_points else ""
    logger.warning(
        f"frames and events disagree: {fault.words}. Tracking goes on from the events alone, in"
        f" their pixels and on their clock{advice}."
    )


class AgreementMonitor:
    """Compares some of the frames with the events that the main cohort has read.

    `on_verdict` gets each fault as it is named or renamed, and None when it is over.

    Attributes:
        fault: How the events differ from the frames, if they do.
        agreed_us: A time at which they last agreed.
    """

    def __init__(
        self,
        ring: EventRing,
        main: Cohort,
        on_verdict: Callable[[Explanation | None], object] = _log_verdict,
    ) -> None:
        self.fault: Explanation | None = None
        self._on_verdict = on_verdict
        self.agreed_us = LONG_AGO_US
        self._ring = ring
        self._main = main
        self._cell_px = cell_px_for(ring.size)
        self._pictures: deque[Picture] = deque()
        self._due_us = LONG_AGO_US
        self._search_due_us = LONG_AGO_US
        self._is_first = True
        self._agreeing = 0
        self._disagreeing = 0

    @property
    def is_settled(self) -> bool:
        """Whether several checks in a row have agreed."""
        return self._agreeing >= _AGREEING_CHECKS

    def check(self, frame: Frame) -> None:
        """Take a frame that has just taken effect, and update `fault`."""
        pictures = self._pictures
        if pictures and frame.t_us - pictures[-1].frame.t_us < _FIRST_INTERVAL_US:
            return
        while pictures and pictures[0].frame.t_us < frame.t_us - LONGEST_LAG_US:
            pictures.popleft()
        pictures.append(Picture(frame, self._cell_px))
        # A long exposure ends after its frame takes effect, so its last events are still to come.
        ended = [each for each in pictures if self._has_ended(each.frame)]
        if frame.t_us < self._due_us or not (pairs := _pairs(ended)):
            return
        self._due_us = frame.t_us + (_FIRST_INTERVAL_US if self._is_first else _INTERVAL_US)
        before, after = pairs[0]
        comparison = Comparison(self._ring, self._main.read, before, after)
        events = comparison.event_change
        if events is None or comparison.frame_change is None:
            return
        self._is_first = False
        plain, fault = self._explain(comparison, comparison.frame_change, events, pairs)
        self._judge(plain, fault, before.frame.t_us)

    def _has_ended(self, frame: Frame) -> bool:
        return frame.t_us + frame.exposure_us // 2 <= self._main.now_us

    def _explain(
        self,
        comparison: Comparison,
        frames: Array,
        events: Array,
        pairs: list[tuple[Picture, Picture]],
    ) -> tuple[float, Explanation]:
        """Return the best correlation with no fault, and the best explanation by a fault."""
        plain = dot(frames, events)
        if plain < _CLEAR:
            plain = max(plain, comparison.best_lag(-_TOLERATED_LAG_US, _TOLERATED_LAG_US)[0])
        fault = max(turned(frames, events))
        if max(plain, fault.correlation) < _CLEAR:
            harmless, shift = best_shift(frames, events, self._cell_px)
            plain = max(plain, harmless)
            fault = max(fault, shift)
        # In a steady motion a lag looks like a shift, so a shift too is tried against it.
        is_open = plain < _MATCH or _gain(plain, fault) >= _GAIN
        if is_open and self._main.now_us >= self._search_due_us:
            fault = max(fault, self._search_in_time(comparison, events, pairs))
            if self.fault or self._disagreeing >= _FAULTY_CHECKS or plain > _UNRELATED:
                self._search_due_us = self._main.now_us + _SEARCH_INTERVAL_US
        return plain, fault

    def _search_in_time(
        self, newest: Comparison, events: Array, pairs: list[tuple[Picture, Picture]]
    ) -> Explanation:
        """Look for the newest frames' change in older events, and the other way round."""
        found = [newest.best_lag(-LONGEST_LAG_US, 0)]
        older = [Comparison(self._ring, self._main.read, *pair) for pair in pairs[1:]]
        fits = [
            -1 if each.frame_change is None else dot(each.frame_change, events) for each in older
        ]
        if older:
            found.append(older[fits.index(max(fits))].best_lag(0, LONGEST_LAG_US))
        correlation, lag_us = max(found)
        if abs(lag_us) <= _TOLERATED_LAG_US:
            return _UNEXPLAINED
        return lagged(correlation, lag_us)

    def _judge(self, plain: float, fault: Explanation, t_us: int) -> None:
        """Count a check for or against the frames, and change the verdict if that is enough."""
        gain = _gain(plain, fault)
        is_explained = fault.correlation >= _MATCH and gain >= _GAIN
        if is_explained or plain < _UNRELATED:
            self._agreeing = 0
            self._disagreeing += 1
            needed = _FAULTY_CHECKS if is_explained else _UNRELATED_CHECKS
            if self._disagreeing >= needed or (is_explained and gain >= _DECISIVE_GAIN):
                self._set_fault(fault if is_explained else _UNEXPLAINED)
            elif not self.fault:
                self._due_us = LONG_AGO_US
            return
        self._disagreeing = 0
        if plain >= _MATCH and gain <= 0:
            self.agreed_us = t_us
            self._agreeing += 1
            if self.fault and self.is_settled:
                self.fault = None
                self._on_verdict(None)

    def _set_fault(self, fault: Explanation) -> None:
        """Name the fault, unless it has as good a name: figures vary from check to check."""
        named = self.fault
        if not named or (
            fault.correlation > named.correlation + _BETTER_NAME and fault.words != named.words
        ):
            self.fault = fault
            self._on_verdict(fault)


def _gain(plain: float, fault: Explanation) -> float:
    return (fault.correlation - plain) / max(1 - plain, 1e-6)


def _pairs(pictures: list[Picture]) -> list[tuple[Picture, Picture]]:
    """Return pairs of an earlier and a later picture that follow each other, the newest first."""
    spaced = pictures[-1:]
    for picture in reversed(pictures):
        if spaced[-1].frame.t_us - picture.frame.t_us >= _BASELINE_US:
            spaced.append(picture)
    return [(before, after) for after, before in itertools.pairwise(spaced)]
