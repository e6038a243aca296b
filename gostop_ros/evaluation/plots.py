"""A comparison's pictures."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from gostop_ros.core.outputs import replacing
from gostop_ros.evaluation.comparison import Method
from gostop_ros.evaluation.metrics import THRESHOLDS_PX
from gostop_ros.evaluation.reports import Results, means
from gostop_ros.settings import parse_gate

_MOST_PANELS = 12
_COSTS = {"stops_per_s": "tracker steps a second", "cpu": "CPU seconds a second"}
_STYLES = {"time": "o--", "count": "s-", "policy": "*"}


def _plain_log_ticks(axis: Any) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def accuracy_against_cost(results: Results, methods: Sequence[Method]) -> Figure:
    """Each tracker's fixed rules as curves, and its policy as a point."""
    curves = defaultdict(list)
    for method in methods:
        if method.settings:
            kind, number = parse_gate(method.settings.gate)
            curves[method.settings.tracker, kind].append((number, means(results[method.name])))
    figure = Figure((11, 4.5), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (cost, label) in zip(panels, _COSTS.items(), strict=True):
        for (tracker, kind), points in curves.items():
            points.sort(key=lambda point: point[0])
            costs, efas = ([point[key] for _, point in points] for key in (cost, "efa"))
            size = 16 if kind == "policy" else 5
            axes.semilogx(costs, efas, _STYLES[kind], markersize=size, label=f"{tracker} {kind}")
            for (number, _), *xy in zip(points, costs, efas, strict=True):
                text = {"time": f"{number:g} ms", "count": f"{number:g}", "policy": ""}[kind]
                axes.annotate(text, xy, (4, -11), textcoords="offset points", fontsize=8)
        for method in methods:
            if not method.settings:  # its cost is not known
                efa = means(results[method.name])["efa"]
                axes.axhline(efa, color="grey", linestyle=":")
                axes.text(0.01, efa, method.name, transform=axes.get_yaxis_transform(), va="bottom")
        axes.set_xlabel(label)
        _plain_log_ticks(axes.xaxis)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Expected Feature Age")
    panels[1].legend()
    return figure


def windows_beside_speed(results: Results, method: Method) -> Figure:
    """For each sequence, the feature that travels furthest."""
    shown = list(results[method.name].items())[:_MOST_PANELS]
    columns = 1 + (len(shown) > 3)
    rows = -(-len(shown) // columns)
    figure = Figure((6.5 * columns, 0.6 + 1.9 * rows), layout="constrained")
    figure.suptitle(f"{method.name}: window length (blue) and true speed (orange)")
    for index, (name, result) in enumerate(shown):
        (truth, track), axes = result.example, figure.add_subplot(rows, columns, index + 1)
        truth, start_s = truth[np.unique(truth[:, 0], return_index=True)[1]], truth[:, 0].min()
        stops_s = track[1:, 0] - start_s  # the first gap is the frame's delay, and not a window
        axes.semilogy(stops_s[1:], 1000 * np.diff(stops_s), ".", markersize=3)
        axes.set(title=name, ylabel="ms", ylim=(0.3, 400), xlim=(0, truth[-1, 0] - start_s + 1e-3))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        speeds_px_s = np.hypot(*np.diff(truth[:, 1:], axis=0).T) / np.diff(truth[:, 0])
        beside: Any = axes.twinx()
        beside.stairs(speeds_px_s, truth[:, 0] - start_s, color="tab:orange", baseline=None)
        beside.set(ylabel="px/s", ylim=(0, None))
    figure.supxlabel("seconds")
    return figure


def age_against_threshold(results: Results) -> Figure:
    """The curve whose mean is the Expected Feature Age."""
    figure = Figure((8.5, 4.5), layout="constrained")
    axes = figure.subplots()
    lines = []
    for index, own in enumerate(results.values()):
        ages = np.mean([result.ages for result in own.values()], axis=0)
        lines += axes.plot(THRESHOLDS_PX, ages, ("-", "--", ":")[index // 10 % 3])
    axes.set(xlabel="error threshold, px", ylabel="mean feature age", ylim=(None, 1.005))
    axes.grid(alpha=0.3)
    figure.legend(lines, list(results), loc="outside right center")
    return figure


def write_plots(folder: Path, results: Results, methods: Sequence[Method]) -> None:
    """Write ages.png and, for our own methods, cost.png and windows.png."""
    ours = [method for method in methods if method.settings]
    by_policy = [m for m in ours if m.settings and parse_gate(m.settings.gate)[0] == "policy"]
    with matplotlib.rc_context({"text.parse_math": False}):  # users' names stay text
        pictures = {"ages.png": age_against_threshold(results)}
        if ours:
            pictures["cost.png"] = accuracy_against_cost(results, methods)
            pictures["windows.png"] = windows_beside_speed(results, (by_policy or ours)[0])
        for name, figure in pictures.items():
            with replacing(folder / name) as scratch:
                figure.savefig(scratch, dpi=100)
