"""`gostop bench accuracy`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gostop_ros.cli.common import Jobs, JsonFlag, progress_bar, warn, with_flags
from gostop_ros.cli.evaluate import (
    METHOD_FLAGS,
    GatesOption,
    own_methods,
    print_tables,
    split_names,
)
from gostop_ros.core.errors import GostopError

if TYPE_CHECKING:
    from gostop_ros.evaluation.comparison import Result

_TRACKERS = "patchnet,align"
_MAX_SEED = 49_999  # every scene of every training run has a higher one
_SECONDS = (0.3, 60)


@with_flags(METHOD_FLAGS)
def accuracy(
    tracker: Annotated[
        list[str] | None,
        typer.Option(
            help="The tracker to run. For several, repeat the flag or separate them with commas."
            f"  [default: {_TRACKERS}]"
        ),
    ] = None,
    gate: GatesOption = None,
    scene: Annotated[
        list[str] | None,
        typer.Option(help="solid, flat, or a scene of either, or several.  [default: solid,flat]"),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=_MAX_SEED, help="Random seed of the scenes.")
    ] = 9000,
    seconds: Annotated[float, typer.Option(help="Duration of each scene.")] = 2.0,
    output: Annotated[
        Path, typer.Option(help="The folder to write the clips, tracks, tables and plots to.")
    ] = Path("accuracy"),
    jobs: Jobs = 0,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Score gostop, OpenCV's KLT and dv-processing's tracker on simulated scenes."""
    from gostop_ros.benchmarks.accuracy import suite
    from gostop_ros.core.parallel import in_parallel
    from gostop_ros.evaluation.comparison import build_trackers

    if not _SECONDS[0] <= seconds <= _SECONDS[1]:
        raise GostopError(f"seconds must be {_SECONDS[0]} to {_SECONDS[1]}, not {seconds}")
    methods = own_methods(tracker or [_TRACKERS], gate, given, Path())
    names = split_names(scene or []) or list(suite.SCENES)
    sets = suite.prepare_sets(names, methods, seed, seconds, output)
    build_trackers(methods)
    scene_jobs = [(scene_set, name) for scene_set in sets for name in scene_set.scenes]

    by_kind: dict[str, dict[str, dict[str, Result]]] = {}
    warnings: list[str] = []
    with progress_bar("Rendering and scoring", len(scene_jobs)) as advance:
        for index, outcome in enumerate(in_parallel(suite.run_scene, scene_jobs, jobs)):
            scene_set, name = scene_jobs[index]
            if isinstance(outcome, str):
                warnings.append(f"{name} is left out: {outcome}")
            else:
                for method, result in outcome.items():
                    by_kind.setdefault(scene_set.kind, {}).setdefault(method, {})[name] = result
                    warnings += result.warnings
            advance(index + 1)
    if not by_kind:
        raise GostopError(f"no scene could be scored; {warnings[0]}")
    warn(dict.fromkeys(warnings))

    reports = {}
    for scene_set in sets:
        if scene_set.kind in by_kind:
            reports[scene_set.kind] = suite.write_results(scene_set, by_kind[scene_set.kind])
    if as_json:
        print(json.dumps(reports))
        return
    for kind, results in by_kind.items():
        print(f"{kind} scenes, simulated\n")
        print_tables(results)
    print("dv-processing cannot be given points, so it is scored on corners of its own choice")
    print(f"wrote the clips, tracks, tables and plots to {output}")
