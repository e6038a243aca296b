"""The tracker node's diagnostic statuses, with their thresholds and remedies."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.live.load_shedding import Stage
from gostop_ros.live.supervisor import LiveSupervisor, Totals
from gostop_ros.nodes.common.diagnostics import ERROR, OK, Status, Thresholds
from gostop_ros.nodes.tracker.feed import Feed
from gostop_ros.tracking.tracks import State

EVENT_RATE = Thresholds(
    name="event rate",
    metric="events a second",
    warn=8e6,
    error=11e6,
    remedy="Raise the thresholds bias_on and bias_off, or set noise_filter_ms.",
)
LOST_PACKETS = Thresholds(
    name="lost packets",
    metric="percent lost",
    warn=0.05,
    error=2,
    remedy="Free a CPU core, or run the driver and the tracker on one host.",
)
LATE_FRAMES = Thresholds(
    name="frames",
    metric="percent too late",
    warn=10,
    error=50,
    remedy="Shorten exposure_ms, or raise frame_delay_ms.",
)
LAG = Thresholds(
    name="lag",
    metric="worst lag ms",
    warn=30,
    error=100,
    remedy="Lower max_tracks, or free a CPU core. Across hosts, synchronise the clocks;"
    " behind a bag player, set use_sim_time.",
)
OVERLOAD = Thresholds(
    name="overload",
    metric="stage",
    warn=Stage.STRETCHED.value,
    error=Stage.SHEDDING.value,
    remedy="Stage 1 stretches the tick, and stage 2 sheds tracks."
    " Free a CPU core, or lower max_tracks.",
)
DECISIONS = Thresholds(
    name="decisions",
    metric="decisions a second",
    warn=150e3,
    error=300e3,
    remedy="Lower max_tracks, or raise tick_ms.",
)
STOPS = Thresholds(
    name="stops",
    metric="percent put off",
    warn=10,
    error=50,
    remedy="Lower max_tracks, or use a faster tracker or device.",
)
WINDOWS = Thresholds(
    name="windows",
    metric="percent one tick long",
    warn=50,
    error=90,
    remedy="The motion outruns the tick: lower tick_ms, or move more slowly.",
)
TRACKS = Thresholds(
    name="tracks",
    metric="tracking",
    warn=3,
    error=0,
    remedy="Give the camera light, focus and texture; turn detect on, or add points.",
)
LOAD = Thresholds(
    name="back end",
    metric="percent of a core",
    warn=80,
    error=95,
    remedy="Lower max_tracks or publish_rate_hz, or raise tick_ms.",
)
_NO_FRAMES_S = 2  # after this long without a frame, the camera is taken to have none


class TrackerDiagnostics:
    """Collects the tracker's metrics over a period, and turns them into statuses."""

    def __init__(self, supervisor: LiveSupervisor, feed: Feed) -> None:
        self._supervisor = supervisor
        self._feed = feed
        self._totals_before = Totals()
        self._lags_us: list[int] = []
        self._windows_us: list[Array] = []
        self._states: list[Array] = []
        self._without_frames_s = 0.0

    def note_tracks(self, tracks: Array, lag_us: int) -> None:
        """Take the `TRACK`s that were just published, and their age at that moment."""
        self._lags_us.append(lag_us)
        self._windows_us.append(tracks["window_us"][tracks["window_us"] > 0])
        self._states.append(tracks["state"].copy())

    def end_period(self, seconds: float, cpu_s: float) -> list[Status]:
        """Return the statuses of a period of some length and CPU time, and start the next."""
        totals = self._supervisor.totals
        counts = np.subtract(dataclasses.astuple(totals), dataclasses.astuple(self._totals_before))
        period = Totals(*counts.tolist())
        self._without_frames_s = 0 if period.frames else self._without_frames_s + seconds
        statuses = [
            self._event_rate(period, seconds),
            LOST_PACKETS.status(
                _percent(period.lost_packets, period.packets + period.lost_packets),
                {"lost packets": totals.lost_packets},
            ),
            self._frames(period, seconds),
            self._lag(),
            self._overload(),
            DECISIONS.status(period.decisions / seconds),
            STOPS.status(
                _percent(period.deferred_stops, period.stops + period.deferred_stops),
                {"stops a second": period.stops / seconds},
            ),
            self._windows(),
            self._tracks(seconds),
            self._back_end(period, cpu_s / seconds),
        ]
        self._totals_before = dataclasses.replace(totals)
        self._lags_us.clear()
        self._windows_us.clear()
        self._states.clear()
        self._feed.errors.clear()
        return statuses

    def _event_rate(self, period: Totals, seconds: float) -> Status:
        feed = self._feed
        totals = self._supervisor.totals
        status = EVENT_RATE.status(
            period.events / seconds,
            {
                "packets a second": period.packets / seconds,
                "refused events": totals.refused_events,
                "skipped packets": totals.skipped_packets,
            },
        )
        if "events" in feed.errors:
            message = f"{feed.events_topic}: {feed.errors['events']}"
            return dataclasses.replace(status, level=ERROR, message=message)
        if not period.packets and not period.advances_without_packets:
            message = f"waiting for events on {feed.events_topic} {feed.waiting_hint()}"
            return dataclasses.replace(status, level=ERROR, message=message)
        return status

    def _frames(self, period: Totals, seconds: float) -> Status:
        feed = self._feed
        totals = self._supervisor.totals
        status = LATE_FRAMES.status(
            _percent(period.late_frames, period.frames),
            {"frames a second": period.frames / seconds, "late frames": totals.late_frames},
        )
        if "frames" in feed.errors:
            message = f"{feed.image_topic}: {feed.errors['frames']}"
            return dataclasses.replace(status, level=ERROR, message=message)
        engine = self._supervisor.engine
        if engine and engine.frame_fault:
            message = f"frames are not used, because {engine.frame_fault}"
            return dataclasses.replace(status, level=ERROR, message=message)
        if self._without_frames_s > _NO_FRAMES_S or not totals.frames:
            message = (
                f"no frames on {feed.image_topic}: tracking runs on events alone."
                " If the camera has frames, set image_topic."
            )
            return dataclasses.replace(status, level=OK, message=message)
        return status

    def _lag(self) -> Status:
        lags_ms = np.array(self._lags_us or [0]) / 1000
        return LAG.status(
            np.abs(lags_ms).max(),  # a stamp in the future is as bad as an old one
            {"median lag ms": np.median(lags_ms), "clock drift ms": self._feed.drift_us() / 1000},
        )

    def _overload(self) -> Status:
        shedder = self._supervisor.load_shedder
        return OVERLOAD.status(
            int(shedder.stage),
            {
                "tick ms": shedder.tick_us / 1000,
                "tracks allowed": min(shedder.track_limit, self._supervisor.settings.max_tracks),
                "tracks shed": shedder.shed_tracks,
            },
        )

    def _windows(self) -> Status:
        windows_ms = np.concatenate([[], *self._windows_us]) / 1000
        one_tick_long = int(np.count_nonzero(windows_ms <= self._supervisor.settings.tick_ms))
        samples_ms = windows_ms if len(windows_ms) else [0]
        shortest_ms, median_ms, longest_ms = np.percentile(samples_ms, [0, 50, 100])
        return WINDOWS.status(
            _percent(one_tick_long, len(windows_ms)),
            {"shortest ms": shortest_ms, "median ms": median_ms, "longest ms": longest_ms},
        )

    def _tracks(self, seconds: float) -> Status:
        return TRACKS.status(
            self._usual_count(State.TRACKING),
            {
                "coasting": self._usual_count(State.COASTING),
                "epoch": self._supervisor.epoch,
                "messages a second": len(self._lags_us) / seconds,
            },
        )

    def _usual_count(self, state: State) -> int:
        """Return the period's median count, so that an epoch's start or end is no fault."""
        counts = [int(np.count_nonzero(states == state)) for states in self._states]
        return int(np.median(counts or [0]))

    def _back_end(self, period: Totals, core_share: float) -> Status:
        supervisor = self._supervisor
        # The tracks that were served, scaled up to the share of a core at which the status warns.
        tracks = self._usual_count(State.TRACKING) + self._usual_count(State.COASTING)
        served = tracks * period.stops / max(period.stops + period.deferred_stops, 1)
        tracks_that_fit = int(served * LOAD.warn / max(100 * core_share, 1))
        return LOAD.status(
            100 * core_share,
            {
                "gate": supervisor.components.gate.description,
                "tracker": supervisor.components.tracker.description,
                "tracks that fit": tracks_that_fit,
            },
        )


def publishers_status(names_by_topic: Mapping[str, list[str]]) -> Status:
    """Return the status for the nodes that publish each of the tracker's topics."""
    clashes = [
        f"{topic} has {len(names)} publishers: {', '.join(names)}."
        for topic, names in names_by_topic.items()
        if len(names) > 1
    ]
    if not clashes:
        return Status("publishers", OK, "no topic has more than one")
    remedy = "Stop one, or give each its own namespace. A killed node stays listed for up to 20 s."
    return Status("publishers", ERROR, " ".join([*clashes, remedy]))


def _percent(part: int, whole: int) -> float:
    return 100 * part / max(whole, 1)
