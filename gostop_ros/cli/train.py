"""`gostop train`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gostop_ros.cli.common import with_flags
from gostop_ros.errors import needing_extra
from gostop_ros.outputs import check_outputs
from gostop_ros.settings import TrackingSettings

app = typer.Typer(help="Train a network on the simulator.", rich_markup_mode=None)

Scenes = Annotated[
    int, typer.Option(min=16, max=2000, help="Scenes to practise on: about 10 MB each.")
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**31, help="Picks the scenes and the first weights.")
]


@contextmanager
def _training(output: Path, scenes: int) -> Iterator[None]:
    import cv2

    check_outputs([output])
    cv2.setNumThreads(1)  # leave the other cores to the user
    with needing_extra("train", "training"):
        print(f"Rendering {scenes} scenes", flush=True)
        yield
    print(f"wrote {output}")


@app.command()
def tracker(
    output: Annotated[Path, typer.Option(help="The .safetensors file to write, for --weights.")],
    updates: Annotated[
        int, typer.Option(min=1, help="Optimiser steps, of 144 windows each.")
    ] = 32_000,
    scenes: Scenes = 640,
    seed: Seed = 0,
    compiled: Annotated[
        bool, typer.Option(help="Use torch.compile, which needs a C++ compiler.")
    ] = True,
) -> None:
    """Train blinktrack-compact. Run it again to resume after a stop."""
    with _training(output, scenes):
        from gostop_ros.training.tracker import Plan, Progress, train_tracker

        def report(now: Progress) -> None:
            print(
                f"update {now.update}/{updates}: loss {now.loss:.3f}, median error"
                f" {now.median_error_px:.3f} px, {now.wrong_share:.1%} over 3 px",
                flush=True,
            )

        train_tracker(output, Plan(updates, scenes, seed), report, compiled)


@app.command()
@with_flags({name: TrackingSettings.declared()[name] for name in ("tracker", "weights", "device")})
def policy(
    output: Annotated[Path, typer.Option(help="The ONNX file to write, for --policy.")],
    rollouts: Annotated[int, typer.Option(min=1, help="Rounds of playing and learning.")] = 200,
    scenes: Scenes = 240,
    seed: Seed = 0,
    **given: Any,
) -> None:
    """Train the go/stop policy for a tracker, with PPO."""
    with _training(output, scenes):
        from gostop_ros.training.policy import Plan, Validation, train_policy

        def report(result: Validation) -> None:
            print(
                f"rollout {result.rollout}/{rollouts}: cost {result.cost_px:.3f} px, of which"
                f" error {result.error_px:.3f} px; {result.stops_per_s:.0f} stops a second a track",
                flush=True,
            )

        train_policy(output, TrackingSettings(**given), Plan(rollouts, scenes), seed, report)
