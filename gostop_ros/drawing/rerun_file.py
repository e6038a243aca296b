"""Write what an engine sees and tracks to a file for Rerun's viewer."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rerun as rr
import rerun.blueprint as rrb

from gostop_ros.core.records import Array
from gostop_ros.drawing.background import EVENT_BGR
from gostop_ros.drawing.objects import AXIS_BGR, OUTLINE_BGR, axes_xy
from gostop_ros.drawing.pen import STATE_BGR
from gostop_ros.objects.lens import Lens
from gostop_ros.objects.tracker import ObjectTracker
from gostop_ros.streams.recording import Recording
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import State, positions

_TIMELINE = "since_start"
_MOST_EVENTS = 5000  # at each step; more are thinned out
_JPEG_QUALITY = 92
_TO_CENTRE_PX = 0.5  # Rerun's whole coordinates are a pixel's corner
_STATE_RGB = np.array([STATE_BGR[state][::-1] for state in State], np.uint8)
_TRUTH_RGB = (255, 60, 60)
_SAMPLE = np.dtype([("id", "i8"), ("t_us", "i8"), ("window_ms", "f4"), ("error_px", "f4")])


class RerunFile:
    """A context manager that writes an .rrd file. Call `write` at every `step_us` of event time.

    Args:
        path: The file.
        recording: What is tracked. The viewer shows its start as 0.
        step_us: The time between calls of `write`.
        objects: The objects to show.
        truth: Each true track by its id: (samples, 3), of seconds, x and y.
    """

    def __init__(
        self,
        path: Path,
        recording: Recording,
        step_us: int,
        objects: ObjectTracker,
        truth: dict[int, Array],
    ) -> None:
        self._start_us = recording.start_us
        self._step_us = step_us
        self._objects = objects
        self._lens = Lens(objects.calibration)
        self._truth = truth
        self._frame_us: int | None = None
        self._samples = [np.empty(0, _SAMPLE)]
        self._stream = rr.RecordingStream("gostop")
        self._stream.save(path, default_blueprint=_layout(recording.size, bool(truth)))
        for state in (State.TRACKING, State.COASTING):
            style = rr.SeriesLines(colors=[_STATE_RGB[state]], names=state.name)
            self._stream.log(f"states/{state.name}", style, static=True)

    def write(self, engine: Engine) -> None:
        """Add the engine's present frame, events, tracks and objects."""
        self._write_frame(engine)
        self._set_time(engine.now_us)
        events = engine.recent_events(self._step_us)
        events = events[:: len(events) // _MOST_EVENTS + 1]
        colours = EVENT_BGR[events["on"], ::-1]
        self._points("events", positions(events), colors=colours, radii=0.5, draw_order=10)
        self._write_tracks(engine.present_tracks(), engine.now_us)
        self._write_objects()

    def __enter__(self) -> "RerunFile":
        return self

    def __exit__(self, *_: object) -> None:
        samples = np.concatenate(self._samples)
        samples = samples[np.argsort(samples["id"], kind="stable")]
        ids, starts = np.unique(samples["id"], return_index=True)
        for track_id, track in zip(ids, np.split(samples, starts[1:]), strict=False):
            for field in ("window_ms", "error_px"):
                self._write_series(f"{field}/{track_id}", track["t_us"], track[field])
        self._stream.flush()
        self._stream.disconnect()

    def _set_time(self, t_us: int) -> None:
        self._stream.set_time(_TIMELINE, duration=np.timedelta64(t_us - self._start_us, "us"))

    def _points(self, name: str, xy: Array, **style: Any) -> None:
        self._stream.log(f"camera/{name}", rr.Points2D(xy + _TO_CENTRE_PX, **style))

    def _write_frame(self, engine: Engine) -> None:
        frame = engine.newest_frame
        if frame and frame.t_us != self._frame_us:
            self._frame_us = frame.t_us
            self._set_time(frame.t_us)
            _, jpeg = cv2.imencode(".jpg", frame.image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
            image = rr.EncodedImage(contents=jpeg.tobytes(), media_type="image/jpeg")
            self._stream.log("camera/frame", image)

    def _write_tracks(self, tracks: Array, now_us: int) -> None:
        xy = positions(tracks)
        labels = tracks["id"].astype(str).tolist()
        colours = _STATE_RGB[tracks["state"]]
        self._points("tracks", xy, colors=colours, radii=1.5, labels=labels, show_labels=False)
        for state in (State.TRACKING, State.COASTING):
            count = np.count_nonzero(tracks["state"] == state)
            self._stream.log(f"states/{state.name}", rr.Scalars(float(count)))

        samples = np.empty(len(tracks), _SAMPLE)
        samples["id"] = tracks["id"]
        samples["t_us"] = now_us
        samples["window_ms"] = np.where(tracks["stops"], tracks["window_us"] / 1000, np.nan)
        samples["error_px"] = np.nan
        if self._truth:
            true_xy = np.array([_xy_at(track, now_us / 1e6) for track in self._truth.values()])
            is_known = np.isfinite(true_xy[:, 0])
            self._points("truth", true_xy[is_known], colors=_TRUTH_RGB, radii=0.7, draw_order=40)
            _, tracked, true = np.intersect1d(tracks["id"], list(self._truth), return_indices=True)
            samples["error_px"][tracked] = np.linalg.norm(xy[tracked] - true_xy[true], axis=1)
        self._samples.append(samples)

    def _write_objects(self) -> None:
        for report in self._objects.reports:
            path = f"camera/objects/{report.name}"
            strips = []
            colours = []
            if report.state != State.LOST:
                strips.append(report.corners[[0, 1, 2, 3, 0]])
                colours.append(OUTLINE_BGR[report.state][::-1])
            axes = axes_xy(report, self._lens)
            if axes is not None:
                strips += list(axes)
                colours += [colour[::-1] for colour in AXIS_BGR]
            centred = [strip + _TO_CENTRE_PX for strip in strips]
            self._stream.log(path, rr.LineStrips2D(centred, colors=colours, radii=0.5))

    def _write_series(self, path: str, times_us: Array, values: Array) -> None:
        is_known = np.isfinite(values)
        if is_known.any():
            since_start = (times_us[is_known] - self._start_us).astype("timedelta64[us]")
            times = rr.TimeColumn(_TIMELINE, duration=since_start)
            self._stream.send_columns(path, [times], rr.Scalars.columns(scalars=values[is_known]))


def _xy_at(track: Array, seconds: float) -> list[float]:
    """Return a true track's position at a time, or NaN outside its span."""
    return [np.interp(seconds, track[:, 0], track[:, axis], np.nan, np.nan) for axis in (1, 2)]


def _layout(size: tuple[int, int], has_truth: bool) -> rrb.Blueprint:
    titles = {"states": "tracks in each state", "window_ms": "each track's window, ms"}
    if has_truth:
        titles["error_px"] = "each track's error, px"
    plots = [
        rrb.TimeSeriesView(
            origin=origin, name=title, plot_legend=rrb.PlotLegend(visible=origin == "states")
        )
        for origin, title in titles.items()
    ]
    # With no frames, the view would otherwise follow the extent of each step's events.
    bounds = rrb.VisualBounds2D(x_range=[0, size[0]], y_range=[0, size[1]])
    camera = rrb.Spatial2DView(origin="camera", name="camera", visual_bounds=bounds)
    return rrb.Blueprint(
        rrb.Horizontal(camera, rrb.Vertical(*plots), column_shares=[3, 2]),
        rrb.TimePanel(state="collapsed", timeline=_TIMELINE),
        collapse_panels=True,
    )
