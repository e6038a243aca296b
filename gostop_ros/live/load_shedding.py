"""Reduce a live node's work when it falls behind: first by a longer tick, then by fewer tracks.

The backlog is the span of event time that waits in the node's queue.
"""

import logging
from enum import IntEnum

from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.engine import Engine

logger = logging.getLogger(__name__)

# A longer backlog is dropped, and that ends every track. This one holds a pause of 0.4 s, and the
# time that the driver then takes to send the missed packets again.
MAX_BACKLOG_US = 750_000

_PERIOD_US = 100_000  # of wall time, between decisions
_TOLERATED_BACKLOG_US = 10_000
_URGENT_BACKLOG_US = 100_000
_CATCHING_UP_US = 20_000  # an engine that gains this much on the clock in a period needs no help
_BUSY_SHARE = 0.7  # of wall time on packets; below it, giving up work would not help
_MAX_TICK_US = 4000
_PERIODS_BEFORE_SHEDDING = 3
_KEPT_SHARE = 0.6  # of the tracks, at each step of shedding
_MIN_TRACKS = 4  # what a servo needs; with so few, the cost lies in the events
_ROOMY_SHARE = 0.6  # of wall time on packets; below it, there is room for a quarter more work
_PERIODS_BEFORE_RESTORING = 5
_PATIENCE_WITHOUT_ROOM = 6  # times as long; the time may go on events, and not on tracks
_HOLD_GROWTH = 4  # each time that the overload returns after work was restored
_LONGEST_HOLD_PERIODS = 600


class Stage(IntEnum):
    """How much work has been given up."""

    KEEPING_UP = 0
    STRETCHED = 1  # the tick is longer than `tick_ms`
    SHEDDING = 2  # fewer than `max_tracks` are allowed


class LoadShedder:
    """Sets the engine's tick and its number of tracks from the backlog.

    It goes by the smallest backlog of each period, so that a burst or a stall costs no track. If
    the overload returns after work was restored, it holds back for longer, and so it settles.

    Attributes:
        tick_us: The tick in force.
        track_limit: The most tracks allowed, or `MAX_TRACKS` while none are being shed.
        shed_tracks: How many tracks it has ended.
    """

    def __init__(self, tick_us: int) -> None:
        self.tick_us = tick_us
        self.track_limit = MAX_TRACKS
        self.shed_tracks = 0
        self._configured_tick_us = tick_us
        self._least_tracks = _MIN_TRACKS
        # The period in progress.
        self._period_start_us: int | None = None
        self._tracked_at_start_us = 0
        self._min_backlog_us = MAX_BACKLOG_US
        self._busy_us = 0
        # The periods before it.
        self._last_backlog_us = 0
        self._overloaded_periods = 0
        self._periods_keeping_up = 0
        self._periods_with_room = 0
        self._backlog_was_dropped = False
        # How many periods must pass before work is restored: for the first step, and for the next.
        self._hold_periods = _PERIODS_BEFORE_RESTORING
        self._awaited_periods = _PERIODS_BEFORE_RESTORING
        self._has_restored = False

    @property
    def stage(self) -> Stage:
        """How much work is given up now."""
        if self.track_limit < MAX_TRACKS:
            return Stage.SHEDDING
        if self.tick_us > self._configured_tick_us:
            return Stage.STRETCHED
        return Stage.KEEPING_UP

    def observe(self, backlog_us: int, tracked_us: int, began_us: int, ended_us: int) -> bool:
        """Take a span of wall time spent on packets, their backlog, and the engine's time after it.

        Returns:
            Whether it is time to call `adjust`.
        """
        if backlog_us > MAX_BACKLOG_US:
            self._backlog_was_dropped = True
            return True
        if self._period_start_us is None:
            self._period_start_us = began_us
            self._tracked_at_start_us = tracked_us
        self._min_backlog_us = min(self._min_backlog_us, backlog_us)
        self._busy_us += ended_us - began_us
        period_us = ended_us - self._period_start_us
        if period_us < _PERIOD_US:
            return False

        is_busy = self._busy_us > _BUSY_SHARE * period_us
        is_behind = is_busy and self._min_backlog_us > _TOLERATED_BACKLOG_US
        # The backlog does not show this: after a pause it grows, as packets are sent again.
        is_catching_up = tracked_us - self._tracked_at_start_us >= period_us + _CATCHING_UP_US
        is_overloaded = is_behind and not is_catching_up
        self._overloaded_periods = self._overloaded_periods + 1 if is_overloaded else 0
        self._periods_keeping_up = 0 if is_behind else self._periods_keeping_up + 1
        has_room = not is_behind and self._busy_us < _ROOMY_SHARE * period_us
        self._periods_with_room = self._periods_with_room + 1 if has_room else 0
        self._last_backlog_us = self._min_backlog_us

        self._period_start_us = ended_us
        self._tracked_at_start_us = tracked_us
        self._min_backlog_us = MAX_BACKLOG_US
        self._busy_us = 0

        if self.stage == Stage.KEEPING_UP and self._periods_keeping_up >= _LONGEST_HOLD_PERIODS:
            self._hold_periods = _PERIODS_BEFORE_RESTORING
            self._has_restored = False
        return is_overloaded or self._can_restore()

    def adjust(self, engine: Engine, max_tracks: int, kept_tracks: int = 0) -> None:
        """Reduce or restore the work by one step, and log any change of stage.

        It does not go below `kept_tracks`: an object that is lost costs more, as it is looked for.
        """
        self._least_tracks = max(kept_tracks, _MIN_TRACKS)
        stage_before = self.stage
        tracks_before = len(engine.living_tracks())
        if self._backlog_was_dropped or self._overloaded_periods:
            self._hold_back()
        if self._backlog_was_dropped:
            self._reduce_after_drop(max_tracks)
        elif self._overloaded_periods:
            self._reduce(tracks_before)
        else:
            self._restore(max_tracks)
        self.apply(engine)
        self.shed_tracks += tracks_before - len(engine.living_tracks())

        if self.stage > stage_before:
            action = "shedding tracks" if self.stage == Stage.SHEDDING else "stretching the tick"
            logger.warning(f"overloaded, {self._last_backlog_us / 1000:.0f} ms behind: {action}")
        elif self.stage == Stage.KEEPING_UP and stage_before != Stage.KEEPING_UP:
            logger.warning("the overload is over: the tick and max_tracks are as set")

    def apply(self, engine: Engine) -> None:
        """Apply the current tick and track limit to an engine.

        Tracks that a user chose are not detected again, so they are shed only when no others are
        left and the backlog is about to be dropped, which would end them all.
        """
        engine.set_tick(self.tick_us)
        is_critical = self._overloaded_periods > 0 and self._last_backlog_us > MAX_BACKLOG_US / 2
        only_chosen_left = bool(engine.living_tracks()["chosen"].all())
        engine.shed(self.track_limit, chosen_too=is_critical and only_chosen_left)

    def _can_restore(self) -> bool:
        without_room = min(_PATIENCE_WITHOUT_ROOM * self._hold_periods, _LONGEST_HOLD_PERIODS)
        return self.stage != Stage.KEEPING_UP and (
            self._periods_with_room >= self._awaited_periods
            or self._periods_keeping_up >= without_room
        )

    def _hold_back(self) -> None:
        """Start the wait before work is restored: a longer one, if restoring it was a mistake."""
        if self._has_restored:
            self._hold_periods = min(_HOLD_GROWTH * self._hold_periods, _LONGEST_HOLD_PERIODS)
        self._has_restored = False
        self._awaited_periods = self._hold_periods
        self._periods_keeping_up = 0
        self._periods_with_room = 0

    def _reduce(self, tracks: int) -> None:
        if self._stretch_tick():
            return
        is_lasting = self._overloaded_periods >= _PERIODS_BEFORE_SHEDDING
        if is_lasting or self._last_backlog_us > _URGENT_BACKLOG_US:
            self._lower_track_limit(tracks)

    def _reduce_after_drop(self, max_tracks: int) -> None:
        """Take both steps at once. The drop ended every track, and as many must not start again."""
        self._backlog_was_dropped = False
        self._last_backlog_us = MAX_BACKLOG_US
        self._overloaded_periods = 0
        self._stretch_tick()
        self._lower_track_limit(min(self.track_limit, max_tracks))

    def _stretch_tick(self) -> bool:
        """Lengthen the tick to its longest allowed multiple. Return whether that changed it."""
        factor = max(_MAX_TICK_US // self.tick_us, 1)
        self.tick_us *= factor
        return factor > 1

    def _lower_track_limit(self, tracks: int) -> None:
        if tracks > self._least_tracks:
            self.track_limit = max(int(_KEPT_SHARE * tracks), self._least_tracks)

    def _restore(self, max_tracks: int) -> None:
        """Allow a quarter more tracks. Once all are allowed, halve the tick."""
        self._has_restored = True
        self._awaited_periods = _PERIODS_BEFORE_RESTORING
        self._periods_keeping_up = 0
        self._periods_with_room = 0
        if self.stage == Stage.SHEDDING:
            limit = self.track_limit + max(self.track_limit // 4, 2)
            self.track_limit = limit if limit < max_tracks else MAX_TRACKS
        else:
            self.tick_us = max(self.tick_us // 2, self._configured_tick_us)
