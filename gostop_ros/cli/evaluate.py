"""`gostop eval`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gostop_ros.cli.common import (
    Jobs,
    JsonFlag,
    print_table,
    progress_bar,
    show,
    warn,
    with_flags,
)
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs
from gostop_ros.settings import InputSettings, TrackingSettings

if TYPE_CHECKING:
    from gostop_ros.evaluation.comparison import Method
    from gostop_ros.evaluation.reports import Results

FIXED_GATES = [f"time:{ms}" for ms in (2, 5, 10, 20)] + [
    f"count:{n}" for n in (40, 80, 160, 320, 500)
]
_SHARED = ("policy", "weights", "referee", "device", "tick_ms")
_FLAGS = {k: TrackingSettings.declared()[k] for k in _SHARED} | {
    "frames": dataclasses.replace(TrackingSettings.declared()["frames"], default="first"),
    **{k: v for k, v in InputSettings.declared().items() if k != "calibration"},
}


@with_flags(_FLAGS)
def evaluate(
    truth: Annotated[
        Path, typer.Argument(help="The true tracks, or a data set's folder to track and score.")
    ],
    tracks: Annotated[
        Path | None, typer.Argument(help="The tracks to score against a file.")
    ] = None,
    official: Annotated[
        bool,
        typer.Option(
            "--official",
            help="Follow the published protocol, which forgives a track that ends early.",
        ),
    ] = False,
    as_json: JsonFlag = False,
    tracker: Annotated[
        list[str] | None,
        typer.Option(help="A tracker to run. Repeat it, or list them with commas."),
    ] = None,
    gate: Annotated[
        list[str] | None,
        typer.Option(help="The same for gates. fixed stands for nine usual rules."),
    ] = None,
    other: Annotated[
        list[str] | None,
        typer.Option(help="[NAME=]FOLDER of another program's SEQUENCE.txt files. Repeat it."),
    ] = None,
    output: Annotated[
        Path, typer.Option(help="Folder for a data set's tracks, tables and pictures.")
    ] = Path("results"),
    jobs: Jobs = 0,
    **given: Any,
) -> None:
    """Score tracks against the truth, or track and score a whole data set."""
    from gostop_ros.evaluation import metrics, reports
    from gostop_ros.streams.track_files import read_table

    if not truth.is_dir():
        table = read_table(truth)
        if not tracks or given or tracker or gate or other:
            raise GostopError("give TRUTH and TRACKS files to score, or one FOLDER to track")
        show(dataclasses.asdict(metrics.score(table, read_table(tracks), official)), as_json)
        return
    if tracks:
        raise GostopError(f"{truth} is a folder: name another program's tracks with --other")
    published = {"referee": False, "frame_delay_ms": 0} if official else {}
    methods = _methods(tracker, gate, other or [], output, {"frames": "first"} | published | given)
    results = _compare(truth, methods, InputSettings.picked_from(given), official, output, jobs)
    if as_json:
        summary = reports.summary(results)
        print(json.dumps(next(iter(summary.values())) | {"methods": summary}))
        return
    for cells in reports.tables(results):
        print_table(cells)
        print()
    print(f"wrote the tracks, results.csv, results.json and pictures to {output}")


def _listed(values: list[str] | None, default: str) -> list[str]:
    words = [
        word for value in values or [default] for word in value.lower().replace(",", " ").split()
    ]
    return list(
        dict.fromkeys(w for word in words for w in (FIXED_GATES if word == "fixed" else [word]))
    )


def _methods(
    trackers: list[str] | None, gates: list[str] | None, others: list[str], output: Path,
    given: dict[str, Any],
) -> "list[Method]":  # fmt: skip
    from gostop_ros.evaluation.comparison import Method

    methods, names = [], _listed(trackers, "align")
    for tracker in names:
        weights = {"weights": ""} if tracker == "align" and len(names) > 1 else {}
        for gate in _listed(gates, "policy"):
            settings = TrackingSettings.picked_from(
                given | weights | {"tracker": tracker, "gate": gate}
            )
            folder = output / f"{tracker}_{gate.replace(':', '_')}"
            methods.append(Method(f"{tracker} {gate}", folder, settings))
    for other in others:
        name, _, place = other.partition("=") if not Path(other).is_dir() else ("", "", other)
        if not (folder := Path(place or other).expanduser()).is_dir():
            raise GostopError(f"--other {other}: {folder} is not a folder")
        methods.append(Method(name or folder.resolve().name, folder))
    if len({method.name for method in methods}) < len(methods):
        raise GostopError("two methods have one name: give each --other as NAME=FOLDER")
    return methods


def _compare(
    folder: Path, methods: "list[Method]", input_settings: InputSettings, official: bool,
    output: Path, processes: int,
) -> "Results":  # fmt: skip
    from gostop_ros.core.parallel import in_parallel
    from gostop_ros.evaluation.comparison import Job, run_job
    from gostop_ros.evaluation.plots import write_plots
    from gostop_ros.evaluation.reports import write_reports
    from gostop_ros.evaluation.sequences import find_sequences
    from gostop_ros.tracking.components import make_components

    sequences, ours = find_sequences(folder), [method for method in methods if method.settings]
    check_outputs([output], folders=True)
    for method in methods:
        paths = (method.folder / f"{sequence.name}.txt" for sequence in sequences)
        if not method.settings and (missing := [path for path in paths if not path.is_file()]):
            raise GostopError(f"{method.name} has no track file {missing[0]}")
    for settings in {m.settings.tracker: m.settings for m in ours if m.settings}.values():
        make_components(settings)  # compile once, and fail early
    output.mkdir(exist_ok=True)
    inputs = [folder, *(method.folder for method in methods if not method.settings)]
    check_outputs([method.folder for method in ours], inputs, folders=True)
    for method in ours:
        method.folder.mkdir(exist_ok=True)
    jobs = [Job(m, sequence, input_settings, official) for m in methods for sequence in sequences]
    results: dict[str, dict[str, Any]] = {method.name: {} for method in methods}
    warnings = []
    with progress_bar("Scoring", len(jobs)) as advance:
        for done, result in enumerate(in_parallel(run_job, jobs, processes)):
            job = jobs[done]
            warnings += result.warnings if result else [f"{job.sequence.path} has no true tracks"]
            if result:
                results[job.method.name][job.sequence.name] = result
            advance(done + 1)
    warn(dict.fromkeys(warnings))
    if not results[methods[0].name]:
        raise GostopError(f"no sequence in {folder} has true tracks: is gt_tracks beside it?")
    write_reports(output, results)
    write_plots(output, results, methods)
    return results
