"""`gostop train`: train a tracker, a judge or a policy, or run the ablations."""

import logging
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gostop_ros.cli.common import Jobs, print_table, progress_bar, with_flags
from gostop_ros.core.errors import needing_extra
from gostop_ros.core.outputs import check_outputs
from gostop_ros.core.parameters import Parameter
from gostop_ros.settings import TrackingSettings, policy_name
from gostop_ros.training.judge.config import JudgeConfig
from gostop_ros.training.patchnet.config import PatchNetConfig
from gostop_ros.training.policy.config import PolicyConfig, read_config
from gostop_ros.training.tracker.config import TrackerConfig

logger = logging.getLogger(__name__)

app = typer.Typer(help="Train a network.", rich_markup_mode=None)
_JUDGED_FLAGS = {name: TrackingSettings.declared()[name] for name in ("weights", "policy", "judge")}


def _policy_flags(*config_keys: str) -> dict[str, Parameter]:
    """Return the parameters that select the frozen tracker, and some of `PolicyConfig`'s."""
    declared = TrackingSettings.declared() | PolicyConfig.declared()
    return {name: declared[name] for name in ("tracker", "weights", "device", *config_keys)}


@contextmanager
def _training(output: Path, inputs: Iterable[str] = ()) -> Iterator[None]:
    """Check the output path before a run, explain a missing library, and report success."""
    import cv2

    check_outputs([output], inputs)
    cv2.setNumThreads(1)  # leave the other cores to the user
    with needing_extra("train", "training"):
        yield
    print(f"wrote {output}")


@app.command()
@with_flags(PatchNetConfig.declared())
def patchnet(
    output: Annotated[Path, typer.Option(help="The .safetensors file to write, for --weights.")],
    workers: Annotated[
        int,
        typer.Option(
            min=0, max=256, help="Extra processes that render scenes and collect windows."
        ),
    ] = 0,
    gpu: Annotated[bool, typer.Option(help="Train on an NVIDIA GPU.")] = False,
    photos: Annotated[
        Path | None, typer.Option(help="A folder of photographs for the simulator's surfaces.")
    ] = None,
    **given: Any,
) -> None:
    """Train the patchnet tracker. The same command resumes an interrupted run."""
    config = PatchNetConfig(**given)
    with _training(output, [config.weights]):
        from gostop_ros.training.patchnet.train import train_patchnet
        from gostop_ros.training.policy.episodes import find_photos

        def report(update: int, terms: dict[str, float]) -> None:
            losses = ", ".join(f"{name} {value:.3f}" for name, value in terms.items())
            print(f"update {update}/{config.updates}: {losses}", flush=True)

        pictures = find_photos(photos) if photos else ()
        train_patchnet(output, config, report, workers, "cuda" if gpu else "cpu", pictures)


@app.command()
@with_flags(_JUDGED_FLAGS | JudgeConfig.declared())
def judge(
    output: Annotated[Path, typer.Option(help="The .safetensors file to write, for --judge.")],
    jobs: Jobs = 0,
    **given: Any,
) -> None:
    """Train the judge of patchnet's tracks, which decides when they are TRACKING."""
    settings = TrackingSettings.picked_from(given | {"tracker": "patchnet"})
    config = JudgeConfig.picked_from(given)
    with _training(output, [settings.weights, settings.policy, settings.judge]):
        from gostop_ros.training.judge.train import train_judge

        with progress_bar("Scenes", config.scenes) as advance:
            scores = train_judge(output, settings, config, jobs, advance)
        print(f"validation: {scores.wrong:.2%} of TRACKING is wrong, {scores.usable:.0%} usable")


@app.command()
def tracker(
    output: Annotated[Path, typer.Option(help="The .safetensors file to write, for --weights.")],
    updates: Annotated[
        int,
        typer.Option(
            min=1,
            help=f"The number of optimiser steps, each on {TrackerConfig.windows} windows of"
            " every track.",
        ),
    ] = TrackerConfig.updates,
    scenes: Annotated[
        int,
        typer.Option(
            min=16,
            max=2000,
            help="The number of training scenes. Each takes about 6 MB of memory.",
        ),
    ] = TrackerConfig.scenes,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31, help="Selects the scenes and the initial weights.")
    ] = TrackerConfig.seed,
    tracks: Annotated[
        int, typer.Option(min=1, max=8192, help="The number of tracks in a batch.")
    ] = TrackerConfig.tracks,
    workers: Annotated[
        int,
        typer.Option(
            min=1, max=256, help="The number of processes that render scenes and cut windows."
        ),
    ] = TrackerConfig.workers,
    gpu: Annotated[bool, typer.Option(help="Train on an NVIDIA GPU.")] = False,
    compiled: Annotated[
        bool, typer.Option(help="Use torch.compile, which needs a C++ compiler.")
    ] = True,
) -> None:
    """Train blinktrack-compact. The same command resumes an interrupted run."""
    with _training(output):
        from gostop_ros.training.tracker.loss import INLIER_PX
        from gostop_ros.training.tracker.train import Progress, train_tracker

        def report(progress: Progress) -> None:
            print(
                f"update {progress.update}/{updates}: loss {progress.loss:.3f},"
                f" median error {progress.median_error_px:.3f} px,"
                f" {progress.outlier_fraction:.1%} over {INLIER_PX:g} px",
                flush=True,
            )

        config = TrackerConfig(
            updates=updates, scenes=scenes, seed=seed, tracks=tracks, workers=workers
        )
        train_tracker(output, config, report, compiled, "cuda" if gpu else "cpu")


@app.command()
@with_flags(_policy_flags("rollouts", "scenes", "seed", "stop_cost"))
def policy(
    output: Annotated[Path, typer.Option(help="The ONNX file to write, for --policy.")] = Path(
        "policy.onnx"
    ),
    preset: Annotated[
        str,
        typer.Option(
            help="paper, patchnet, align, compact or a YAML file.  [default: the tracker's]"
        ),
    ] = "",
    data: Annotated[
        Path | None,
        typer.Option(
            help="A folder of MultiTrack, or of other recordings with true tracks, to train on in"
            " place of the simulator."
        ),
    ] = None,
    photos: Annotated[
        Path | None, typer.Option(help="A folder of photographs for the simulator's textures.")
    ] = None,
    **given: Any,
) -> None:
    """Train the go/stop policy for a frozen tracker, with PPO. The same command resumes a run."""
    settings = TrackingSettings.picked_from(given)
    config = read_config(preset or policy_name(settings.tracker), given)
    with _training(output, [settings.weights, preset]):
        from gostop_ros.training.policy.episodes import episodes_for
        from gostop_ros.training.policy.train import (
            Checkpoint,
            Validation,
            check_tracker,
            train_policy,
        )

        def report(result: Validation) -> None:
            print(
                f"rollout {result.rollout}/{config.rollouts}: return {result.episode_return:.2f},"
                f" error {result.error_px:.3f} px, {result.stops_per_s:.0f} stops/s per track",
                flush=True,
            )

        identity = {
            "tracker": settings.tracker,
            "weights": settings.weights,
            "data": str(data),
            "photos": str(photos),
            **vars(config),
        }
        checkpoint = Checkpoint(output, identity)
        check_tracker(settings)

        scenes = config.scenes + config.validation_scenes
        logger.info(f"preparing {scenes} scenes")
        episodes = []
        with progress_bar("Scenes", scenes) as advance:
            for episode in episodes_for(config, data, photos):
                episodes.append(episode)
                advance(len(episodes))

        log_folder = output.with_name(f"{output.name}.logs")
        logger.info(f"follow the run with: tensorboard --logdir {shlex.quote(str(log_folder))}")
        train_policy(output, settings, config, episodes, report, checkpoint, log_folder)


@app.command()
@with_flags(_policy_flags("rollouts", "scenes"))
def ablations(
    output: Annotated[Path, typer.Option(help="The folder for the policies and results.")] = Path(
        "ablations"
    ),
    preset: Annotated[str, typer.Option(help="The preset that the variants change.")] = "ablation",
    seeds: Annotated[
        int, typer.Option(min=1, max=20, help="The number of runs of each variant.")
    ] = 3,
    jobs: Jobs = 0,
    **given: Any,
) -> None:
    """Repeat the paper's ablations, by default with blinktrack-compact. Run it again to resume."""
    settings = TrackingSettings.picked_from({"tracker": "blinktrack-compact"} | given)
    config = read_config(preset, given)
    check_outputs([output], folders=True)
    with needing_extra("train", "training"):
        from gostop_ros.training.policy.ablations import run_ablations

        print_table(run_ablations(output, settings, config, seeds, jobs))
    print(f"wrote {output / 'ablations.csv'}")
