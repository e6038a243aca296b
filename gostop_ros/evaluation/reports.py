"""Present a comparison's results as tables, CSV and JSON."""

import csv
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.outputs import replacing
from gostop_ros.core.version import VERSION
from gostop_ros.evaluation.comparison import Method, Result, Results
from gostop_ros.evaluation.metrics import TrackScores, Trust

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
# The metrics that are averaged over sequences, with their headings in the table.
_HEADINGS = {
    "fa": "FA",
    "efa": "EFA",
    "live3": "live3",
    "median_error_px": "median px",
    "wrong": "wrong",
    "usable": "usable",
    "in_radius": "in radius",
    "stops_per_s": "stops/s",
    "cpu": "cpu",
}
_NO_TRUST = dict.fromkeys(field.name for field in dataclasses.fields(Trust))
_FORMATS = {"wrong": ".2%", "stops_per_s": ".0f"}


def _metrics(result: Result) -> dict[str, Any]:
    """Return one method's scores and costs on one sequence."""
    costs = {"stops_per_s": result.stops_per_s, "cpu": result.cpu}
    trust = dataclasses.asdict(result.trust) if result.trust else _NO_TRUST
    return dataclasses.asdict(result.scores) | trust | costs


def averages(by_sequence: Mapping[str, Result]) -> dict[str, float | None]:
    """Return the unweighted mean of each metric over the sequences.

    The median error is combined by its median instead. A metric that some sequence lacks is None.
    """
    combined: dict[str, float | None] = {}
    for key in _HEADINGS:
        values = [_metrics(result)[key] for result in by_sequence.values()]
        if None in values:
            combined[key] = None
        elif key == "median_error_px":
            combined[key] = float(np.median(values))
        else:
            combined[key] = float(np.mean(values))
    return combined


def summary(results: Results) -> dict[str, Any]:
    """Return each method's averages, with its metrics on each sequence under "sequences"."""
    summaries = {}
    for method, by_sequence in results.items():
        sequences = {name: _metrics(result) for name, result in by_sequence.items()}
        summaries[method] = averages(by_sequence) | {"sequences": sequences}
    return summaries


def sequence_table(results: Results) -> list[list[str]]:
    """Return the paper's table of FA and EFA: a row per sequence, and a column per method."""

    def cell(metrics: Mapping[str, Any]) -> str:
        return f"{metrics['fa']:.3f} / {metrics['efa']:.3f}"

    methods = list(results)
    rows = [["FA / EFA", *methods]]
    for sequence in results[methods[0]]:
        cells = [cell(_metrics(results[method][sequence])) for method in methods]
        rows.append([sequence, *cells])
    rows.append(["Average", *(cell(averages(results[method])) for method in methods)])
    return rows


def method_table(results: Results) -> list[list[str]]:
    """Return a table of each method's average scores and costs."""
    rows = [["Method", *_HEADINGS.values()]]
    for method, by_sequence in results.items():
        row = [method]
        for key, value in averages(by_sequence).items():
            row.append("" if value is None else format(value, _FORMATS.get(key, ".3f")))
        rows.append(row)
    return rows


def track_table(by_track: Sequence[TrackScores]) -> list[list[str]]:
    """Return a table of each track's scores, the worst first."""
    rows = [[field.name for field in dataclasses.fields(TrackScores)]]
    for scores in sorted(by_track, key=lambda scores: scores.age):
        track_id, *values = dataclasses.astuple(scores)
        rows.append([str(track_id), *("" if value is None else f"{value:.3f}" for value in values)])
    return rows


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows that all have the same keys, under a header of those keys."""
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0].keys())
        for row in rows:
            writer.writerow(_escape_formula(value) for value in row.values())


def _escape_formula(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def write_reports(
    folder: Path, results: Results, methods: Sequence[Method], **conditions: Any
) -> dict[str, Any]:
    """Write results.csv, by_track.csv and results.json, and return what the last holds.

    The JSON also records gostop's version, each method's settings and the given `conditions`.
    """
    rows = []
    track_rows = []
    for method, by_sequence in results.items():
        for sequence, result in by_sequence.items():
            names = {"method": method, "sequence": sequence}
            rows.append(names | _metrics(result))
            track_rows += [names | dataclasses.asdict(scores) for scores in result.by_track]
    write_csv(folder / "results.csv", rows)
    write_csv(folder / "by_track.csv", track_rows)
    summaries = summary(results)
    for each in methods:
        settings = dataclasses.asdict(each.settings) if each.settings else None
        summaries[each.name] |= {"version": VERSION, **conditions, "settings": settings}
    with replacing(folder / "results.json") as scratch:
        scratch.write_text(json.dumps(summaries, indent=2))
    return summaries
