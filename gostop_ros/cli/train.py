"""`gostop train`."""

from pathlib import Path
from typing import Annotated

import typer

from gostop_ros.errors import GostopError
from gostop_ros.outputs import check_outputs

app = typer.Typer(help="Train a network on the simulator.", rich_markup_mode=None)


@app.command()
def policy(
    output: Annotated[Path, typer.Option(help="ONNX file to write, for --policy.")],
    rollouts: Annotated[int, typer.Option(min=1, help="Rounds of playing and learning.")] = 200,
    scenes: Annotated[
        int, typer.Option(min=16, max=2000, help="Scenes to practise on, of about 15 MB each.")
    ] = 240,
    seed: Annotated[int, typer.Option(min=0, max=2**31)] = 0,
) -> None:
    """Train the go/stop policy for align, with PPO."""
    check_outputs([output])
    try:
        from gostop_ros.training.policy import Plan, Validation, train_policy
    except ModuleNotFoundError as error:
        raise GostopError(
            f"training needs {error.name}: run `pip install -e '.[train]'` in the checkout"
        ) from None

    def report(result: Validation) -> None:
        print(
            f"rollout {result.rollout}/{rollouts}: cost {result.cost_px:.3f} px, of which error"
            f" {result.error_px:.3f} px; {result.stops_per_s:.0f} stops a second for each track",
            flush=True,
        )

    import cv2

    cv2.setNumThreads(1)  # leave the other cores to the user
    print(f"Rendering {scenes} scenes", flush=True)
    train_policy(output, Plan(rollouts, scenes), seed, report)
    print(f"wrote {output}")
