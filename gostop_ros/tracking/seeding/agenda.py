"""The engine's work between ticks: frames, new tracks, and tracks that are behind."""

from collections import deque
from collections.abc import Callable
from functools import partial

from gostop_ros.core.records import Frame
from gostop_ros.settings import MAX_TRACKS, TrackingSettings
from gostop_ros.tracking.backfill import Backfill
from gostop_ros.tracking.event_ring import LONG_AGO_US
from gostop_ros.tracking.frames.agreement import AgreementMonitor
from gostop_ros.tracking.frames.corrector import FrameCorrector
from gostop_ros.tracking.frames.relocalizer import FrameRelocalizer
from gostop_ros.tracking.frames.store import FrameStore
from gostop_ros.tracking.seeding.scheduler import DetectionScheduler
from gostop_ros.tracking.seeding.seeder import RefusalSink, Seeder
from gostop_ros.tracking.seeding.starter import Starter
from gostop_ros.tracking.trackers import FrameReader

_FRAME_LIFE_US = 300_000  # after it takes effect


class Agenda:
    """Does each piece of that work at a tick of its own, so that none is long.

    Attributes:
        detection_limit: Detection stops at this many tracks, or at `max_tracks`.
        checked_frame: The newest frame that has taken effect and passed its check.
    """

    def __init__(
        self, backfill: Backfill, settings: TrackingSettings, on_refusal: RefusalSink | None
    ) -> None:
        stepper = backfill.stepper
        self.detection_limit = MAX_TRACKS
        self.frames = FrameStore(round(settings.frame_delay_ms * 1000))
        self.frames.is_used = settings.frames != "none"
        self.monitor = AgreementMonitor(stepper.ring, backfill.main)
        self._checks_frames = self.frames.is_used
        self._backfill = backfill
        self._frame_uses: list[Callable[[Frame], None]] = [self._detect_in_frame]
        self.checked_frame: Frame | None = None
        self._frame_life_us = 0
        relocalizer = None
        if settings.frames == "all":
            self._frame_life_us = self.frames.delay_us + _FRAME_LIFE_US
            relocalizer = FrameRelocalizer(backfill)
            if isinstance(stepper.tracker, FrameReader):
                corrector = FrameCorrector(stepper, backfill.main, stepper.tracker)
                self._frame_uses.append(corrector.correct)
            self._frame_uses.append(relocalizer.correct_resting)
            self._frame_uses.append(relocalizer.find_coasting)
        self._starter = Starter(backfill, relocalizer)
        self._scheduler = DetectionScheduler(self._starter, settings)
        self.seeder = Seeder(self._starter, self.frames, settings, on_refusal)
        self._tasks: deque[Callable[[], None]] = deque()

    @property
    def next_due_us(self) -> int:
        """When `do_due` next has work."""
        if self._tasks or self._backfill.is_busy:
            return LONG_AGO_US
        return min(self.frames.next_due_us, self.seeder.next_due_us, self._scheduler.events_due_us)

    @property
    def usable_frame(self) -> Frame | None:
        """The newest frame that passed its check, if it is recent and later frames are used."""
        frame = self.checked_frame
        is_recent = frame and self._backfill.main.now_us - frame.t_us < self._frame_life_us
        return frame if is_recent and self.frames.is_used else None

    def note_stream_start(self, t_us: int) -> None:
        """Note the time of the first event. Only the first call counts."""
        if self.frames.stream_start_us is None:
            self.frames.stream_start_us = t_us
            self._scheduler.start(t_us)

    def do_due(self, due_us: int) -> None:
        """Do what is due by a time, which lies in the tick that the main cohort has just ended."""
        if self._backfill.is_busy:
            self._backfill.advance()
        for frame in self.frames.take_due(due_us):
            while self._tasks:  # frames come too fast for their tasks to have a tick each
                self._tasks.popleft()()
            if self._checks_frames:
                self._tasks.append(partial(self._check_frame, frame))
        self.seeder.start_due(due_us)
        if self._tasks:
            self._tasks.popleft()()
        elif self._scheduler.events_due_us <= due_us:
            self._scheduler.detect_in_events(self._total())

    def finish(self, end_us: int) -> None:
        """Start all that waits and bring it up to date, because the stream has ended."""
        self.frames.take_due(end_us + self.frames.delay_us)
        self.seeder.start_remaining()
        self._backfill.finish(end_us)

    def close(self) -> None:
        """Drop all queued work. Its callbacks refer back to their owners, and keep them alive."""
        self._frame_uses.clear()
        self._tasks.clear()
        self._backfill.close()

    def _check_frame(self, frame: Frame) -> None:
        """Check a frame against the events, and queue its uses if frames are trusted."""
        was_used = self.frames.is_used
        self.monitor.check(frame)
        fault = self.monitor.fault
        self.frames.is_used = not fault
        self.frames.displacement = fault.words if fault and fault.moves_points else ""
        if self.frames.is_used:
            self.checked_frame = frame
            self._tasks.extend(partial(use, frame) for use in self._frame_uses)
            return
        if self.frames.displacement:  # at each check, as the fault's first name may be another
            self._starter.end_chosen_since(self.monitor.agreed_us)
        if was_used:
            self._starter.restart_on_events(self.monitor.agreed_us)
            self._scheduler.turn_to_events()

    def _detect_in_frame(self, frame: Frame) -> None:
        self._scheduler.detect_in_frame(frame, self._total())

    def _total(self) -> int:
        return min(self.seeder.max_tracks, self.detection_limit)
