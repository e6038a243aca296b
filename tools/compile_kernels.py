"""Compile the kernels that the default settings use, so that no first run has to."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np

from gostop_ros.cli.main import app
from gostop_ros.driver.host_clock import Stamper
from gostop_ros.live.presets import set_up_live
from gostop_ros.live.warm_up import warm_up
from gostop_ros.simulation.tabletop import Tabletop


def _gostop(*arguments: str | Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        app([str(argument) for argument in arguments], standalone_mode=False)


def main() -> None:
    """Do a little of each kind of work: live tracking, the servo's scene, and files."""
    print("Compiling the kernels, which takes about a minute the first time", flush=True)
    warm_up(set_up_live({"preset": "cpu"}))
    Stamper()
    Tabletop(np.random.default_rng(0)).light(np.eye(4), 0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _gostop("simulate", "handheld", folder / "clip.aedat4", "--seconds", "0.5")
        _gostop("convert", folder / "clip.aedat4", folder / "bag")
        for frames in ("all", "none"):
            output = folder / f"{frames}.txt"
            _gostop(
                "track", folder / "bag", "--device", "cpu", "--frames", frames, "--output", output
            )


if __name__ == "__main__":
    main()
