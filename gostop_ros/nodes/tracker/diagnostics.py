"""What the tracker node says of itself, once a second."""

import dataclasses

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.live.load_shedding import Stage
from gostop_ros.live.supervisor import LiveSupervisor, Totals
from gostop_ros.nodes.common.diagnostics import ERROR, OK, Limit, Status
from gostop_ros.nodes.tracker.feed import Feed
from gostop_ros.tracking.tracks import State

EVENT_RATE = Limit(
    "event rate",
    "events a second",
    8e6,
    11e6,
    "Raise the thresholds bias_on and bias_off, or set noise_filter_ms.",
)
LOST_PACKETS = Limit(
    "lost packets",
    "percent lost",
    0.05,
    2,
    "Free a CPU core, or run the driver and the tracker on one host.",
)
LATE_FRAMES = Limit(
    "frames", "percent too late", 10, 50, "Shorten exposure_ms, or raise frame_delay_ms."
)
LAG = Limit(
    "lag",
    "worst lag ms",
    30,
    100,
    "Lower max_tracks, or free a CPU core. Across hosts, synchronise the clocks;"
    " behind a bag player, set use_sim_time.",
)
OVERLOAD = Limit(
    "overload",
    "stage",
    Stage.STRETCHED.value,
    Stage.SHEDDING.value,
    "Stage 1 stretches the tick, and stage 2 sheds tracks. Free a CPU core, or lower max_tracks.",
)
DECISIONS = Limit(
    "decisions", "decisions a second", 150e3, 300e3, "Lower max_tracks, or raise tick_ms."
)
STOPS = Limit(
    "stops", "percent put off", 10, 50, "Lower max_tracks, or use a faster tracker or device."
)
WINDOWS = Limit(
    "windows",
    "percent one tick long",
    50,
    90,
    "The motion outruns the tick: lower tick_ms, or move more slowly.",
)
TRACKS = Limit(
    "tracks",
    "tracking",
    3,
    0,
    "Give the camera light, focus and texture; turn detect on, or add points.",
)
LOAD = Limit(
    "back end",
    "percent of a core",
    80,
    95,
    "Lower max_tracks or publish_rate_hz, or raise tick_ms.",
)


class TrackerHealth:
    """Gathers one period's figures."""

    def __init__(self, live: LiveSupervisor, feed: Feed) -> None:
        self._live, self._feed = live, feed
        self._before = Totals()
        self._lags_us: list[int] = []
        self._windows_us: list[Array] = []
        self._states: Array = np.empty(0)
        self._frameless_s = 0.0

    def note_tracks(self, tracks: Array, lag_us: int) -> None:
        """Take what was just published, and how old it was."""
        self._lags_us.append(lag_us)
        self._windows_us.append(tracks["window_us"][tracks["window_us"] > 0])
        self._states = tracks["state"]

    def statuses(self, seconds: float, cpu_s: float) -> list[Status]:
        """The statuses of the period that ends now."""
        live, totals, feed = self._live, self._live.totals, self._feed
        load_shedder = live.load_shedder
        new = Totals(
            *np.subtract(dataclasses.astuple(totals), dataclasses.astuple(self._before)).tolist()
        )
        lags_ms = np.array(self._lags_us or [0]) / 1000
        windows_ms = np.concatenate([[], *self._windows_us]) / 1000
        shortest, median, longest = np.percentile(
            windows_ms if len(windows_ms) else [0], [0, 50, 100]
        )
        one_tick = np.count_nonzero(windows_ms <= live.settings.tick_ms) / max(len(windows_ms), 1)
        self._frameless_s = 0 if new.frames else self._frameless_s + seconds
        back_end = {
            "gate": live.parts.gate.description,
            "tracker": live.parts.tracker.description,
            "tracks that fit": live.step_cost.tracks_that_fit,
        }
        put_off = 100 * new.stops_put_off / max(new.stops + new.stops_put_off, 1)
        event_rate = EVENT_RATE.status(
            new.events / seconds,
            {
                "packets a second": new.packets / seconds,
                "refused events": totals.refused_events,
                "skipped packets": totals.skipped_packets,
            },
        )
        if not new.packets and not new.quiet_advances:
            message = f"waiting for events on {feed.events_topic} {feed.waiting_hint()}"
            event_rate = dataclasses.replace(event_rate, level=ERROR, message=message)
        frames = LATE_FRAMES.status(
            100 * new.late_frames / max(new.frames, 1),
            {"frames a second": new.frames / seconds, "late frames": totals.late_frames},
        )
        if self._frameless_s > 2 or not totals.frames:
            message = (
                f"no frames on {feed.image_topic}: tracking runs on events alone."
                " If the camera has frames, set image_topic."
            )
            frames = dataclasses.replace(frames, level=OK, message=message)
        statuses = [
            self._unless_refused(event_rate, "events", feed.events_topic),
            LOST_PACKETS.status(
                100 * new.lost_packets / max(new.packets + new.lost_packets, 1),
                {"lost packets": totals.lost_packets},
            ),
            self._unless_refused(frames, "frames", feed.image_topic),
            LAG.status(
                np.abs(lags_ms).max(),
                {"median lag ms": np.median(lags_ms), "clock drift ms": feed.drift_us() / 1000},
            ),
            OVERLOAD.status(
                int(load_shedder.stage),
                {
                    "tick ms": load_shedder.tick_us / 1000,
                    "tracks allowed": min(load_shedder.most_tracks, live.settings.max_tracks),
                    "tracks shed": load_shedder.shed_tracks,
                },
            ),
            DECISIONS.status(new.decisions / seconds),
            STOPS.status(put_off, {"stops a second": new.stops / seconds}),
            WINDOWS.status(
                100 * one_tick,
                {"shortest ms": shortest, "median ms": median, "longest ms": longest},
            ),
            TRACKS.status(
                int(np.sum(self._states == State.TRACKING)),
                {
                    "coasting": np.sum(self._states == State.COASTING),
                    "epoch": live.epoch,
                    "messages a second": len(self._lags_us) / seconds,
                },
            ),
            LOAD.status(100 * cpu_s / seconds, back_end),
        ]
        self._before, self._lags_us, self._windows_us = dataclasses.replace(totals), [], []
        feed.faults.clear()
        return statuses

    def _unless_refused(self, status: Status, kind: str, topic: str) -> Status:
        if fault := self._feed.faults.get(kind):
            return dataclasses.replace(status, level=ERROR, message=f"{topic}: {fault}")
        return status
