"""`gostop demo-servo`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from gostop_ros.cli.live import check_ros
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs, replacing
from gostop_ros.simulation.arm_settings import (
    FOLLOWING,
    FOLLOWING_TRACKS,
    ON_SIMULATED_TIME,
    SERVO_TIMEOUT,
    SimArmSettings,
)

_RETURN_TITLE = "The arm is moved 10 cm and 20° away, and servos back"
_FOLLOW_TITLE = "The arm follows a moving box, and waits while a hand hides it"


def demo_servo(
    video: Annotated[Path, typer.Option(help="An .mp4, .gif or .avi file.")] = Path("servo.mp4"),
    plot: Annotated[Path, typer.Option(help="A .png, .svg or .pdf file.")] = Path("servo.png"),
    returns: Annotated[int, typer.Option(min=1, help="How many times the arm servos back.")] = 2,
    seed: Annotated[int, typer.Option(help="Picks the scene and the starts.")] = 0,
    moving_box: Annotated[
        bool,
        typer.Option(
            "--moving-box",
            help="Follow a moving object under a passing hand, for 5 s in place of each return.",
        ),
    ] = False,
) -> None:
    """Servo the simulated arm through the real nodes. Write a video, and a plot of the error."""
    settings = SimArmSettings(seed=seed, moving_box=moving_box)
    tracker_parameters = ON_SIMULATED_TIME | (FOLLOWING_TRACKS if moving_box else {})
    servo_parameters = ON_SIMULATED_TIME | SERVO_TIMEOUT | (FOLLOWING if moving_box else {})
    check_outputs([video, plot])
    if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise GostopError(f"the plot {plot.name} must be named .png, .svg or .pdf")
    check_ros()

    import cv2

    from gostop_ros.drawing.servo_demo import plot_errors
    from gostop_ros.drawing.video import Video
    from gostop_ros.nodes.process import node_process, running_ros, stop_on_signals
    from gostop_ros.nodes.sim.arm import SimArmNode
    from gostop_ros.nodes.sim.video import DemoRecorder

    cv2.setNumThreads(1)  # its pool would spin on the cores that the other nodes need
    with ExitStack() as stack:
        video_file = stack.enter_context(Video(stack.enter_context(replacing(video))))
        print("Starting the nodes.", flush=True)
        keep_running = stop_on_signals()
        nodes = [
            stack.enter_context(node_process("tracker", tracker_parameters)),
            stack.enter_context(node_process("servo", servo_parameters)),
        ]
        stack.enter_context(running_ros())
        arm = SimArmNode(settings)
        recorder = DemoRecorder(arm, video_file)

        def is_finished() -> bool:
            return arm.operator.completed_turns >= returns

        def nodes_are_alive() -> bool:
            return all(node.poll() is None for node in nodes)

        arm.run(lambda: keep_running() and not is_finished() and nodes_are_alive())
        if not is_finished():
            raise GostopError("the demo was cut short, and wrote nothing")
    with replacing(plot) as scratch:
        plot_errors(recorder.samples, _FOLLOW_TITLE if moving_box else _RETURN_TITLE, scratch)
    print(f"wrote {video} and {plot}")
