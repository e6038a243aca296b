"""`gostop train`."""

import dataclasses
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gostop_ros.cli.common import Jobs, print_table, progress_bar, with_flags
from gostop_ros.core.errors import needing_extra
from gostop_ros.core.outputs import check_outputs
from gostop_ros.settings import TrackingSettings
from gostop_ros.training.policy.config import PolicyConfig, read_config

app = typer.Typer(help="Train a network.", rich_markup_mode=None)

Scenes = Annotated[
    int, typer.Option(min=16, max=2000, help="Scenes to practise on: about 10 MB each.")
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**31, help="Picks the scenes and the first weights.")
]


@contextmanager
def _training(output: Path, inputs: Iterable[str] = ()) -> Iterator[None]:
    import cv2

    check_outputs([output], inputs)
    cv2.setNumThreads(1)  # leave the other cores to the user
    with needing_extra("train", "training"):
        yield
    print(f"wrote {output}")


@app.command()
def tracker(
    output: Annotated[Path, typer.Option(help="The .safetensors file to write, for --weights.")],
    updates: Annotated[
        int, typer.Option(min=1, help="Optimiser steps, of 3 windows of each track.")
    ] = 32_000,
    scenes: Scenes = 640,
    seed: Seed = 0,
    tracks: Annotated[int, typer.Option(min=1, max=8192, help="Tracks in a batch.")] = 48,
    workers: Annotated[
        int, typer.Option(min=1, max=256, help="Processes that render scenes and cut windows.")
    ] = 1,
    gpu: Annotated[bool, typer.Option(help="Train on an NVIDIA GPU.")] = False,
    compiled: Annotated[
        bool, typer.Option(help="Use torch.compile, which needs a C++ compiler.")
    ] = True,
) -> None:
    """Train blinktrack-compact. Run it again to resume after a stop."""
    with _training(output):
        print(f"Rendering {scenes} scenes", flush=True)
        from gostop_ros.training.tracker.train import Progress, TrackerPlan, train_tracker

        def report(now: Progress) -> None:
            print(
                f"update {now.update}/{updates}: loss {now.loss:.3f}, median error"
                f" {now.median_error_px:.3f} px, {now.wrong_share:.1%} over 3 px",
                flush=True,
            )

        plan = TrackerPlan(updates, scenes, seed, tracks, workers)
        train_tracker(output, plan, report, compiled, "cuda" if gpu else "cpu")


_TRACKER_FLAGS = {k: TrackingSettings.declared()[k] for k in ("tracker", "weights", "device")}


@app.command()
@with_flags(
    _TRACKER_FLAGS
    | {k: PolicyConfig.declared()[k] for k in ("rollouts", "scenes", "seed", "stop_cost")}
)
def policy(
    output: Annotated[Path, typer.Option(help="The ONNX file to write, for --policy.")] = Path(
        "policy.onnx"
    ),
    preset: Annotated[
        str, typer.Option(help="paper, align, compact or a YAML file.  [default: the tracker's]")
    ] = "",
    data: Annotated[
        Path | None,
        typer.Option(help="MultiTrack, or recordings with true tracks, in place of the simulator."),
    ] = None,
    photos: Annotated[
        Path | None, typer.Option(help="Photographs for the simulator's surfaces.")
    ] = None,
    **given: Any,
) -> None:
    """Train the go/stop policy for a frozen tracker, with PPO. Run it again to resume."""
    settings = TrackingSettings.picked_from(given)
    plan = read_config(preset or ("align" if settings.tracker == "align" else "compact"), given)
    with _training(output, [settings.weights, preset]):
        from gostop_ros.tracking.components import make_components
        from gostop_ros.training.policy.episodes import episodes_for
        from gostop_ros.training.policy.train import Checkpoint, Validation, train_policy

        def report(result: Validation) -> None:
            print(
                f"rollout {result.rollout}/{plan.rollouts}: return {result.episode_return:.2f},"
                f" error {result.error_px:.3f} px, {result.stops_per_s:.0f} stops a second a track",
                flush=True,
            )

        sources = {
            "tracker": settings.tracker,
            "weights": settings.weights,
            "data": data,
            "photos": photos,
        }
        checkpoint = Checkpoint(output, {k: str(v) for k, v in sources.items()} | vars(plan))
        make_components(dataclasses.replace(settings, gate="count:1"))  # fail before the long part
        episodes, count = [], plan.scenes + plan.validation_scenes
        print(f"Preparing {count} scenes", flush=True)
        with progress_bar("Scenes", count) as advance:
            for episode in episodes_for(plan, data, photos):
                episodes.append(episode)
                advance(len(episodes))
        logs = output.with_name(f"{output.name}.logs")
        print(f"Follow it with: tensorboard --logdir {shlex.quote(str(logs))}", flush=True)
        train_policy(output, settings, plan, episodes, report, checkpoint, logs)


@app.command()
@with_flags(_TRACKER_FLAGS | {k: PolicyConfig.declared()[k] for k in ("rollouts", "scenes")})
def ablations(
    output: Annotated[Path, typer.Option(help="Folder for the policies and results.")] = Path(
        "ablations"
    ),
    preset: Annotated[str, typer.Option(help="What each variant departs from.")] = "ablation",
    seeds: Annotated[int, typer.Option(min=1, max=20, help="Runs of each variant.")] = 3,
    jobs: Jobs = 0,
    **given: Any,
) -> None:
    """Repeat the paper's ablations, by default with blinktrack-compact. Run it again to resume."""
    settings = TrackingSettings.picked_from({"tracker": "blinktrack-compact"} | given)
    plan = read_config(preset, given)
    check_outputs([output], folders=True)
    with needing_extra("train", "training"):
        from gostop_ros.training.policy.ablations import run_ablations

        print_table(run_ablations(output, settings, plan, seeds, jobs))
    print(f"wrote {output / 'ablations.csv'}")
