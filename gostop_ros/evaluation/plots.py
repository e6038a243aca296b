"""Plot a comparison's results."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from gostop_ros.core.outputs import replacing
from gostop_ros.core.records import Array
from gostop_ros.evaluation.comparison import Method, Results
from gostop_ros.evaluation.metrics import THRESHOLDS_PX
from gostop_ros.evaluation.reports import averages
from gostop_ros.settings import parse_gate

_MAX_PANELS = 12
_PLAIN_NUMBERS = "{x:g}"  # tick labels of 10 and 100, where a log axis would show powers of ten
_COST_LABELS = {"stops_per_s": "tracker steps a second", "cpu": "CPU seconds a second"}
_COLOURS_IN_CYCLE = 10  # Matplotlib's default
_LINE_STYLES = ("-", "--", ":")


class _GateStyle(NamedTuple):
    """How one kind of gate is drawn. `point_label` is formatted with the gate's number."""

    line: str
    marker_size: int
    point_label: str


_GATE_STYLES = {
    "time": _GateStyle("o--", 5, "{:g} ms"),
    "count": _GateStyle("s-", 5, "{:g}"),
    "policy": _GateStyle("*", 16, ""),
    "plugin": _GateStyle("D", 7, ""),
}


def write_plots(folder: Path, results: Results, methods: Sequence[Method]) -> None:
    """Write ages.png and, if any of the methods is gostop's own, cost.png and windows.png."""
    own = [method for method in methods if method.settings]
    figures = {"ages.png": _plot_ages(results)}
    if own:
        example = next((method for method in own if _uses_policy(method)), own[0])
        figures["cost.png"] = _plot_cost(results, methods)
        figures["windows.png"] = _plot_windows(results, example)
    for name, figure in figures.items():
        with replacing(folder / name) as scratch:
            figure.savefig(scratch, dpi=100)


def _literal(name: str) -> str:
    """Escape a user's name, or Matplotlib would read what lies between two "$" as a formula."""
    return name.replace("$", r"\$")


def _uses_policy(method: Method) -> bool:
    return method.settings is not None and parse_gate(method.settings.gate)[0] == "policy"


def _plot_ages(results: Results) -> Figure:
    """Plot feature age against the error threshold. A curve's mean is the Expected Feature Age."""
    figure = Figure((8.5, 4.5), layout="constrained")
    axes = figure.subplots()
    lines = []
    for index, by_sequence in enumerate(results.values()):
        ages = np.mean([result.ages for result in by_sequence.values()], axis=0)
        # Change the line style each time that the colours start to repeat.
        style = _LINE_STYLES[index // _COLOURS_IN_CYCLE % len(_LINE_STYLES)]
        lines += axes.plot(THRESHOLDS_PX, ages, style)
    axes.set(xlabel="error threshold, px", ylabel="mean feature age", ylim=(None, 1.005))
    axes.grid(alpha=0.3)
    labels = [_literal(name) for name in results]
    axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1.02, 0.5))
    return figure


def _plot_cost(results: Results, methods: Sequence[Method]) -> Figure:
    """Plot accuracy against each cost.

    A tracker's fixed gates form curves, and its policy is a point. Another program's cost is not
    known, so it is a horizontal line.
    """
    curves: dict[tuple[str, str], list[tuple[float, dict[str, Any]]]] = defaultdict(list)
    other_efas: dict[str, Any] = {}
    for method in methods:
        metrics = averages(results[method.name])
        if method.settings:
            kind, number = parse_gate(method.settings.gate)
            label = method.name if kind == "plugin" else f"{method.settings.tracker} {kind}"
            curves[label, kind].append((number, metrics))
        else:
            other_efas[method.name] = metrics["efa"]

    figure = Figure((11, 4.5), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (cost, cost_label) in zip(panels, _COST_LABELS.items(), strict=True):
        for (label, kind), gates in curves.items():
            _draw_gates(axes, _literal(label), _GATE_STYLES[kind], gates, cost)
        for name, efa in other_efas.items():
            axes.axhline(efa, color="grey", linestyle=":")
            axes.text(0.01, efa, _literal(name), transform=axes.get_yaxis_transform(), va="bottom")
        axes.set_xlabel(cost_label)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(_PLAIN_NUMBERS)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Expected Feature Age")
    panels[1].legend()
    return figure


def _draw_gates(
    axes: Axes, label: str, style: _GateStyle, gates: list[tuple[float, dict[str, Any]]], cost: str
) -> None:
    """Draw one curve of EFA against `cost`, from each gate's number and average metrics."""
    gates = sorted(gates, key=lambda gate: gate[0])
    costs = [metrics[cost] for _, metrics in gates]
    efas = [metrics["efa"] for _, metrics in gates]
    axes.semilogx(costs, efas, style.line, markersize=style.marker_size, label=label)
    for number, metrics in gates:
        point = (metrics[cost], metrics["efa"])
        text = style.point_label.format(number)
        axes.annotate(text, point, (4, -11), textcoords="offset points", fontsize=8)


def _plot_windows(results: Results, method: Method) -> Figure:
    """Plot window length and true speed, for the feature that travels furthest in each sequence."""
    shown = list(results[method.name].items())[:_MAX_PANELS]
    columns = 2 if len(shown) > 3 else 1
    rows = math.ceil(len(shown) / columns)
    figure = Figure((6.5 * columns, 0.6 + 1.9 * rows), layout="constrained")
    figure.suptitle(f"{_literal(method.name)}: window length (blue) and true speed (orange)")
    for index, (name, result) in enumerate(shown):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(_literal(name))
        _draw_windows(axes, *result.example)
    figure.supxlabel("seconds")
    return figure


def _draw_windows(axes: Axes, true_track: Array, track: Array) -> None:
    """Draw the time between a track's rows, over its true speed. Columns are seconds, x and y."""
    true_s, distinct = np.unique(true_track[:, 0], return_index=True)
    true_xy = true_track[distinct, 1:]
    start_s = true_s[0]

    stops_s = track[1:, 0] - start_s  # the gap after the seed is the frame's delay, not a window
    axes.semilogy(stops_s[1:], 1000 * np.diff(stops_s), ".", markersize=3)
    axes.set(ylabel="ms", ylim=(0.3, 400), xlim=(0, true_s[-1] - start_s + 1e-3))
    axes.yaxis.set_major_formatter(_PLAIN_NUMBERS)

    speeds_px_s = np.linalg.norm(np.diff(true_xy, axis=0), axis=1) / np.diff(true_s)
    speed_axes: Any = axes.twinx()
    speed_axes.stairs(speeds_px_s, true_s - start_s, color="tab:orange", baseline=None)
    speed_axes.set(ylabel="px/s", ylim=(0, None))
