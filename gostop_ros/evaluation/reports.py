"""A comparison's results as a table, CSV and JSON."""

import csv
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.outputs import replacing
from gostop_ros.evaluation.comparison import Result

Results = Mapping[str, Mapping[str, Result]]  # by method, then by sequence
_FORMULA_STARTS = tuple("=+-@\t\r")
_MEANS = {
    "fa": "FA",
    "efa": "EFA",
    "live3": "live3",
    "median_error_px": "median px",
    "stops_per_s": "stops/s",
    "cpu": "cpu",
}


def figures(result: Result) -> dict[str, Any]:
    """One method's scores and costs on one sequence."""
    return dataclasses.asdict(result.scores) | {
        "stops_per_s": result.stops_per_s,
        "cpu": result.cpu,
    }


def means(results: Mapping[str, Result]) -> dict[str, float | None]:
    """Unweighted, over the sequences; for the median error, the median."""
    columns = {key: [figures(result)[key] for result in results.values()] for key in _MEANS}
    return {
        key: None if None in values else float((np.median if "median" in key else np.mean)(values))
        for key, values in columns.items()
    }


def summary(results: Results) -> dict[str, Any]:
    """Everything but the pictures' data, by method."""
    return {
        method: means(own) | {"sequences": {name: figures(result) for name, result in own.items()}}
        for method, own in results.items()
    }


def tables(results: Results) -> list[list[list[str]]]:
    """The paper's FA and EFA for each sequence and on average, and then the means with costs."""

    def pair(values: Mapping[str, Any]) -> str:
        return f"{values['fa']:.3f} / {values['efa']:.3f}"

    def cell(key: str, value: float | None) -> str:
        return "" if value is None else f"{value:.{0 if key == 'stops_per_s' else 3}f}"

    by_sequence = [["FA / EFA", *results]]
    by_sequence += [
        [name, *(pair(figures(own[name])) for own in results.values())]
        for name in next(iter(results.values()))
    ]
    by_sequence.append(["Average", *(pair(means(own)) for own in results.values())])
    overall = [
        [name, *(cell(*entry) for entry in means(own).items())] for name, own in results.items()
    ]
    return [by_sequence, [["Method", *_MEANS.values()], *overall]]


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A name that a spreadsheet would run as a formula gets an apostrophe."""
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        for row in rows:
            writer.writerow(
                f"'{v}" if isinstance(v, str) and v.startswith(_FORMULA_STARTS) else v
                for v in row.values()
            )


def write_reports(folder: Path, results: Results) -> None:
    """Write results.csv and results.json."""
    rows = [
        {"method": method, "sequence": name, **figures(result)}
        for method, own in results.items()
        for name, result in own.items()
    ]
    write_csv(folder / "results.csv", rows)
    with replacing(folder / "results.json") as scratch:
        scratch.write_text(json.dumps(summary(results), indent=2))
