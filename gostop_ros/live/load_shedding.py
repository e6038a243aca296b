"""What a live node gives up when it falls behind: first its short tick, then tracks."""

import logging
from enum import IntEnum

from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.engine import Engine

logger = logging.getLogger(__name__)


LONGEST_BACKLOG_US = 500_000  # a longer one is dropped, and that ends every track

_PERIOD_US = 100_000
_STANDING_BACKLOG_US = 10_000
_DRAINING_US = 20_000  # a backlog that shrinks this much in a period needs no help
_LONGEST_TICK_US = 4000
_PERIODS_BEFORE_SHEDDING = 3
_URGENT_BACKLOG_US = 100_000
_FEWEST_TRACKS = 4  # what a servo needs; with so few, the cost lies in the events
_KEPT_SHARE = 0.6
_BUSY_SHARE = 0.7  # of wall time on packets; below it, giving up work would not help
_CALM_PERIODS = 5
_CALM_PERIODS_IF_BUSY = 30  # the time may go on events, and not on tracks


class Stage(IntEnum):
    """How much has been given up."""

    KEEPING_UP = 0
    STRETCHED = 1
    SHEDDING = 2


class LoadShedder:
    """Judges by the least backlog of each period, so that a burst or a stall costs no track."""

    def __init__(self, tick_us: int) -> None:
        self.tick_us, self.most_tracks, self.shed_tracks = tick_us, MAX_TRACKS, 0
        self._own_tick_us = tick_us
        self._period_from_us: int | None = None
        self._least_us, self._busy_us = LONGEST_BACKLOG_US, 0
        self._standing_us = self._losing_periods = self._calm_periods = 0
        self._dropped_backlog = False

    @property
    def stage(self) -> Stage:
        """How much is given up now."""
        if self.most_tracks < MAX_TRACKS:
            return Stage.SHEDDING
        return Stage(self.tick_us > self._own_tick_us)

    def note_turn(self, behind_us: int, began_us: int, ended_us: int) -> bool:
        """Take a turn's backlog and its span of wall time. Return whether it is time to `steer`."""
        if behind_us > LONGEST_BACKLOG_US:
            self._dropped_backlog = True
            return True
        if self._period_from_us is None:
            self._period_from_us = began_us
        self._least_us = min(self._least_us, behind_us)
        self._busy_us += ended_us - began_us
        if (period_us := ended_us - self._period_from_us) < _PERIOD_US:
            return False
        is_busy = self._busy_us > _BUSY_SHARE * period_us
        is_behind = is_busy and self._least_us > _STANDING_BACKLOG_US
        is_losing = is_behind and self._least_us > self._standing_us - _DRAINING_US
        self._losing_periods = self._losing_periods + 1 if is_losing else 0
        self._calm_periods = 0 if is_behind else self._calm_periods + 1
        self._standing_us, self._period_from_us = self._least_us, ended_us
        self._least_us, self._busy_us = LONGEST_BACKLOG_US, 0
        is_calm = self._calm_periods >= (_CALM_PERIODS_IF_BUSY if is_busy else _CALM_PERIODS)
        return is_losing or (is_calm and bool(self.stage))

    def steer(self, engine: Engine, max_tracks: int) -> None:
        """Give up one thing more, or take one back, and say when the stage changes."""
        stage, tracks = self.stage, len(engine.living_tracks())
        if self._dropped_backlog:  # that ended every track, and as many must not start again
            self._dropped_backlog, self._calm_periods = False, 0
            self._standing_us, self._losing_periods = LONGEST_BACKLOG_US, 0
            self._stretch()
            self._allow_fewer(min(self.most_tracks, max_tracks))
        elif self._losing_periods:
            self._give_up(tracks)
        else:
            self._take_back(max_tracks)
        self.impose(engine)
        self.shed_tracks += tracks - len(engine.living_tracks())
        if self.stage > stage:
            what = "shedding tracks" if self.stage == Stage.SHEDDING else "stretching the tick"
            logger.warning(f"overloaded, {self._standing_us / 1000:.0f} ms behind: {what}")
        elif stage and not self.stage:
            logger.warning("the overload is over: the tick and max_tracks are as set")

    def impose(self, engine: Engine) -> None:
        """Chosen tracks do not come back, so they go only if the backlog is about to end all."""
        engine.set_tick(self.tick_us)
        is_dire = self._losing_periods and self._standing_us > LONGEST_BACKLOG_US / 2
        all_chosen = engine.living_tracks()["chosen"].all()
        engine.shed(self.most_tracks, chosen_too=bool(is_dire and all_chosen))

    def _give_up(self, tracks: int) -> None:
        is_lasting = self._losing_periods >= _PERIODS_BEFORE_SHEDDING
        if not self._stretch() and (is_lasting or self._standing_us > _URGENT_BACKLOG_US):
            self._allow_fewer(tracks)

    def _stretch(self) -> bool:
        factor = max(_LONGEST_TICK_US // self.tick_us, 1)
        self.tick_us *= factor
        return factor > 1

    def _allow_fewer(self, tracks: int) -> None:
        if tracks > _FEWEST_TRACKS:
            self.most_tracks = max(int(_KEPT_SHARE * tracks), _FEWEST_TRACKS)

    def _take_back(self, max_tracks: int) -> None:
        self._calm_periods = 0
        if self.stage == Stage.SHEDDING:
            more = self.most_tracks + max(self.most_tracks // 4, 2)
            self.most_tracks = more if more < max_tracks else MAX_TRACKS
        else:
            self.tick_us = max(self.tick_us // 2, self._own_tick_us)
