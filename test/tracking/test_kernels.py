"""Checks on the compiled kernels that need a fresh process."""

import os
import subprocess
import sys

import pytest
from support.commands import PROJECT

pytestmark = pytest.mark.slow


def output_of(script, timeout_s, *arguments, **environment):
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        cwd=PROJECT / "test",
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout_s,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


_LIST_LATE_KERNELS = """
import sys
from support.clips import Clip, Run
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_components

def compiled():
    modules = [m for name, m in sys.modules.items() if name.startswith("gostop_ros.tracking")]
    kernels = [k for m in modules for k in vars(m).values() if hasattr(k, "signatures")]
    return {(kernel.__name__, types) for kernel in kernels for types in kernel.signatures}

clip = Clip.of("occluder", 12, 1.2)
settings = {"tracker": sys.argv[1], "device": "cpu"}
make_components(TrackingSettings(**settings))
before = compiled()
for frames in ("all", "none"):
    Run(clip, frames=frames, **settings).finished().engine.report()
print(sorted(name for name, _ in compiled() - before))
"""


@pytest.mark.parametrize("tracker", ["patchnet", "align", "blinktrack-compact"])
def test_no_kernel_is_compiled_once_events_flow(tracker):
    assert output_of(_LIST_LATE_KERNELS, 280, tracker) == "[]"


_TRACK_WITH_BOUNDS_CHECKS = """
from itertools import product
import numpy as np
import pytest
from support.clips import Clip, Run
from gostop_ros.core.small_matrices import as_matrix

with pytest.raises(IndexError):  # the checks are on
    as_matrix(np.zeros((1, 1)))

for scene in ("occluder", "whip"):
    clip = Clip.of(scene, 12, 1.2)
    width, height = clip.scene.size
    for tracker, frames in product(("patchnet", "align", "blinktrack-compact"), ("all", "none")):
        # Over 64 tracks: two words of the coverage masks, and two of patchnet's batches.
        run = Run(clip, max_tracks=70, tracker=tracker, frames=frames, device="cpu")
        for x, y in ((0, 0), (4, 4), (width - 5, height - 5), (width - 1, height - 1)):
            run.engine.add_point(x, y, clip.truth.start_us)  # patches that overhang the sensor
        run.to(600_000).engine.skip(604_000)
        run.engine.groups()
        run.engine.report()
        print(len(run.finished().rows))
"""


@pytest.mark.timeout(900)
def test_no_kernel_indexes_out_of_bounds(tmp_path):
    output = output_of(
        _TRACK_WITH_BOUNDS_CHECKS, 880, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path)
    )
    row_counts = [int(line) for line in output.splitlines()]
    assert len(row_counts) == 12
    assert min(row_counts) > 200
