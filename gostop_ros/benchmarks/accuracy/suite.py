"""Make the benchmark's clips, and score each method on them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import dv_processing as dv

from gostop_ros.benchmarks.accuracy.peers import PEERS
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs, replacing
from gostop_ros.core.records import Array
from gostop_ros.evaluation.comparison import Job, Method, Result, Results, run_job
from gostop_ros.evaluation.plots import write_plots
from gostop_ros.evaluation.reports import write_reports
from gostop_ros.evaluation.sequences import DataSetSequence
from gostop_ros.settings import InputSettings
from gostop_ros.simulation.recordings import record_scene
from gostop_ros.simulation.render import make_scene
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.track_files import as_table, write_rows

SCENES = {
    "solid": ("parallax", "poster", "rotor", "linkage", "ball", "parts"),
    "flat": ("handheld", "approach", "spin", "whip", "occluder", "dim"),
}


@dataclass(frozen=True)
class SceneSet:
    """One kind of scenes, the methods that run on them, and the folder of their files."""

    kind: str
    scenes: tuple[str, ...]
    seed: int
    seconds: float
    folder: Path
    methods: tuple[Method, ...]

    def sequence(self, scene: str) -> DataSetSequence:
        """Return where a scene's clip is kept, as `gostop eval` would find it."""
        clip = self.folder / "clips" / f"{scene}.aedat4"
        return DataSetSequence(scene, clip, clip.with_suffix(".gt.txt"))


def prepare_sets(
    scenes: Sequence[str], methods: Sequence[Method], seed: int, seconds: float, output: Path
) -> list[SceneSet]:
    """Return the sets that hold the named scenes or kinds of scene, and make their folders.

    Raises:
        GostopError: A name is unknown, or a file to be written is a real recording.
    """
    known = [*SCENES, *(scene for names in SCENES.values() for scene in names)]
    for name in scenes:
        if name not in known:
            raise GostopError(f"there is no scene {name!r}: choose from {', '.join(known)}")
    check_outputs([output], folders=True)
    all_methods = [*methods, *(Method(name, Path(name)) for name in PEERS)]
    sets = []
    for kind, names in SCENES.items():
        chosen = tuple(name for name in names if kind in scenes or name in scenes)
        if not chosen:
            continue
        folder = output / kind
        placed = [dataclasses.replace(each, folder=folder / each.folder) for each in all_methods]
        scene_set = SceneSet(kind, chosen, seed, seconds, folder, tuple(placed))
        for part in (folder / "clips", *(method.folder for method in placed)):
            part.mkdir(parents=True, exist_ok=True)
        check_outputs([scene_set.sequence(name).path for name in chosen])
        sets.append(scene_set)
    return sets


def run_scene(job: tuple[SceneSet, str]) -> dict[str, Result] | str:
    """Make one scene's clip, and return each method's result, or why one has none."""
    scene_set, name = job
    sequence = scene_set.sequence(name)
    scene = make_scene(name, scene_set.seed, scene_set.seconds)
    with replacing(sequence.path) as scratch:
        truth = record_scene(scene, scratch)
    _write(sequence.path.with_suffix(".gt.txt"), truth.rows())
    results = {}
    for method in scene_set.methods:
        if method.settings:
            result = run_job(Job(method, sequence, InputSettings(), official=False))
            if isinstance(result, str):
                return result
        else:
            try:
                run = PEERS[method.name](open_recording(sequence.path), scene, truth)
            except GostopError as error:
                return str(error)
            _write(method.track_file(sequence), run.rows)
            cpu = run.cpu_s / scene_set.seconds
            result = Result.of(as_table(run.true_rows), as_table(run.rows), cpu=cpu)
        results[method.name] = result
    return results


def write_results(scene_set: SceneSet, results: Results) -> dict[str, Any]:
    """Write a set's tables and plots, and return what its results.json holds."""
    write_plots(scene_set.folder, results, scene_set.methods)
    return write_reports(
        scene_set.folder,
        results,
        scene_set.methods,
        seed=scene_set.seed,
        seconds=scene_set.seconds,
        libraries={"opencv": cv2.__version__, "dv-processing": dv.__version__},
    )


def _write(path: Path, rows: Array) -> None:
    with replacing(path) as scratch, scratch.open("w") as file:
        write_rows(file, rows)
