"""`gostop eval`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gostop_ros.cli.common import (
    OFFLINE_INPUT_FLAGS,
    Jobs,
    JsonFlag,
    print_results,
    print_table,
    progress_bar,
    warn,
    with_flags,
)
from gostop_ros.core.errors import GostopError
from gostop_ros.settings import TRACKER_NAMES, InputSettings, TrackingSettings

if TYPE_CHECKING:
    from gostop_ros.core.records import Array
    from gostop_ros.evaluation.comparison import Job, Method, Result, Results

# What `--gate fixed` stands for.
_FIXED_GATES = (
    *("time:2", "time:5", "time:10", "time:20"),
    *("count:40", "count:80", "count:160", "count:320", "count:500"),
)
_DEFAULT_FRAMES = "first"  # as in the GoStop paper
_OFFICIAL_SETTINGS = {"referee": False, "frame_delay_ms": 0}

_TRACKING = TrackingSettings.declared()
METHOD_FLAGS = {
    **{name: _TRACKING[name] for name in ("policy", "weights", "referee", "device", "tick_ms")},
    "frames": dataclasses.replace(_TRACKING["frames"], default=_DEFAULT_FRAMES),
}
GatesOption = Annotated[
    list[str] | None,
    typer.Option(
        help="The gate to run each tracker with, or several, as for --tracker. fixed stands"
        " for nine common time and count gates.  [default: policy]"
    ),
]


@with_flags(METHOD_FLAGS | OFFLINE_INPUT_FLAGS)
def evaluate(
    truth: Annotated[
        Path,
        typer.Argument(help="A file of true tracks, or the folder of a data set to track."),
    ],
    tracks: Annotated[
        Path | None, typer.Argument(help="The track file to score, if TRUTH is a file.")
    ] = None,
    official: Annotated[
        bool,
        typer.Option(
            "--official",
            help="Follow the published EC and EDS protocol, which does not penalise a track for"
            " ending early.",
        ),
    ] = False,
    as_json: JsonFlag = False,
    by_track: Annotated[
        bool,
        typer.Option(
            "--by-track",
            help="List each track's errors too. For a data set they are in by_track.csv.",
        ),
    ] = False,
    tracker: Annotated[
        list[str] | None,
        typer.Option(
            help="The tracker to run on a data set. For several, repeat the flag or separate them"
            f" with commas.  [default: {TrackingSettings.tracker}]"
        ),
    ] = None,
    gate: GatesOption = None,
    other: Annotated[
        list[str] | None,
        typer.Option(
            help="Also score another program's tracks, given as FOLDER or NAME=FOLDER. The folder"
            " holds a SEQUENCE.txt for each sequence. Repeat the flag for several programs."
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option(help="The folder to write a data set's tracks, tables and plots to.")
    ] = Path("results"),
    jobs: Jobs = 0,
    **given: Any,
) -> None:
    """Score a track file, or track and score a whole data set."""
    from gostop_ros.streams.track_files import read_table

    if not truth.is_dir():
        true_tracks = read_table(truth)
        if not tracks or given or tracker or gate or other:
            raise GostopError("give TRUTH and TRACKS files to score, or one FOLDER to track")
        _print_scores(true_tracks, read_table(tracks), official, by_track, as_json)
        return
    if tracks:
        raise GostopError(f"{truth} is a folder: name another program's tracks with --other")

    defaults = _OFFICIAL_SETTINGS if official else {}
    methods = own_methods(tracker or [TrackingSettings.tracker], gate, defaults | given, output)
    methods += [_other_method(argument) for argument in other or []]
    if not methods:
        raise GostopError("there is nothing to run: --tracker or --gate is empty")
    if len({method.name for method in methods}) < len(methods):
        raise GostopError("two methods have the same name: give each --other as NAME=FOLDER")
    input_settings = InputSettings.picked_from(given)
    results, skipped = _evaluate_data_set(truth, methods, input_settings, official, output, jobs)
    _print_comparison(results, skipped, output, as_json)


def _print_scores(
    truth: "Array", tracks: "Array", official: bool, by_track: bool, as_json: bool
) -> None:
    from gostop_ros.evaluation.metrics import score, score_each

    scores = dataclasses.asdict(score(truth, tracks, official))
    if by_track:
        each = score_each(truth, tracks, official)
        if as_json:
            scores["by_track"] = [dataclasses.asdict(track) for track in each]
        else:
            from gostop_ros.evaluation.reports import track_table

            print_table(track_table(each))
            print()
    print_results(scores, as_json)


def split_names(arguments: list[str]) -> list[str]:
    """Return the names in a flag's values, in order and once each, with `fixed` expanded."""
    names: list[str] = []
    for word in " ".join(arguments).replace(",", " ").split():
        kind, _, _ = word.lower().partition(":")
        if word.lower() == "fixed":
            names.extend(_FIXED_GATES)
        elif kind in (*TRACKER_NAMES, "policy", "time", "count"):
            names.append(word.lower())
        else:
            names.append(word)  # a plug-in's name, whose case matters
    return list(dict.fromkeys(names))


def own_methods(
    tracker_arguments: list[str],
    gate_arguments: list[str] | None,
    given: dict[str, Any],
    output: Path,
) -> "list[Method]":
    """Return one method for each pair of a tracker and a gate."""
    from gostop_ros.evaluation.comparison import Method

    trackers = split_names(tracker_arguments)
    methods = []
    for tracker in trackers:
        for gate in split_names(gate_arguments or ["policy"]):
            values = {"frames": _DEFAULT_FRAMES} | given | {"tracker": tracker, "gate": gate}
            if tracker == "align" and len(trackers) > 1:
                values["weights"] = ""  # --weights is meant for the learned tracker beside it
            folder = output / f"{tracker}_{gate}".replace(":", "_")
            settings = TrackingSettings.picked_from(values)
            methods.append(Method(f"{tracker} {gate}", folder, settings))
    return methods


def _other_method(argument: str) -> "Method":
    """Return the method for one `--other [NAME=]FOLDER`."""
    from gostop_ros.evaluation.comparison import Method

    name = ""
    path = ""
    if not Path(argument).is_dir():  # a folder's own name may contain "="
        name, _, path = argument.partition("=")
    folder = Path(path or argument).expanduser()
    if not folder.is_dir():
        raise GostopError(f"--other {argument}: {folder} is not a folder")
    return Method(name or folder.resolve().name, folder)


def _evaluate_data_set(
    folder: Path,
    methods: "list[Method]",
    input_settings: InputSettings,
    official: bool,
    output: Path,
    processes: int,
) -> "tuple[Results, dict[str, str]]":
    """Score each method on each sequence under `folder`, and write the reports to `output`.

    Returns:
        The results, and why each sequence that they leave out could not be scored.
    """
    from gostop_ros.evaluation.comparison import Job, prepare_methods
    from gostop_ros.evaluation.plots import write_plots
    from gostop_ros.evaluation.reports import write_reports
    from gostop_ros.evaluation.sequences import find_sequences

    sequences = find_sequences(folder)
    prepare_methods(methods, sequences, folder, output)
    jobs = [
        Job(method, sequence, input_settings, official)
        for method in methods
        for sequence in sequences
    ]
    results, skipped = _run_jobs(jobs, processes)
    write_reports(output, results, methods, official=official)
    write_plots(output, results, methods)
    return results, skipped


def _run_jobs(jobs: "list[Job]", processes: int) -> "tuple[Results, dict[str, str]]":
    """Run the jobs under a progress bar, and then log each distinct warning once.

    A sequence that fails with one method is left out for all, so that their means are comparable.
    """
    from gostop_ros.core.parallel import in_parallel
    from gostop_ros.evaluation.comparison import run_job

    scored: list[tuple[Job, Result]] = []
    skipped: dict[str, str] = {}
    with progress_bar("Scoring", len(jobs)) as advance:
        for index, outcome in enumerate(in_parallel(run_job, jobs, processes)):
            if isinstance(outcome, str):
                skipped.setdefault(jobs[index].sequence.name, outcome)
            else:
                scored.append((jobs[index], outcome))
            advance(index + 1)

    results: dict[str, dict[str, Result]] = {}
    warnings: list[str] = []
    for job, result in scored:
        if job.sequence.name not in skipped:
            results.setdefault(job.method.name, {})[job.sequence.name] = result
            warnings += result.warnings
    if not results:
        name, reason = next(iter(skipped.items()))
        raise GostopError(f"no sequence could be scored; {name}: {reason}")
    warn(dict.fromkeys(warnings))
    warn(f"{name} is left out: {reason}" for name, reason in skipped.items())
    return results, skipped


def print_tables(results: "Results") -> None:
    """Print each sequence's scores, and then each method's means."""
    from gostop_ros.evaluation import reports

    for table in (reports.sequence_table(results), reports.method_table(results)):
        print_table(table)
        print()


def _print_comparison(
    results: "Results", skipped: dict[str, str], output: Path, as_json: bool
) -> None:
    from gostop_ros.evaluation import reports

    if as_json:
        summary = reports.summary(results)
        first_method = next(iter(summary.values()))
        print(json.dumps(first_method | {"methods": summary, "skipped": skipped}))
        return
    print_tables(results)
    if skipped:
        print(f"left out of these means: {', '.join(skipped)}")
    print(f"wrote the tracks, tables and plots to {output}")
