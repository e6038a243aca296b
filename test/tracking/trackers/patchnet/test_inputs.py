import dataclasses

import numpy as np
import pytest
import torch
from support.clips import Run

from gostop_ros.core.records import Frame
from gostop_ros.inference.onnx_runtime import OnnxRuntime
from gostop_ros.networks import patchnet_layout as layout
from gostop_ros.tracking.components import Components
from gostop_ros.tracking.gates.fixed import FixedGate
from gostop_ros.tracking.trackers import at_rest
from gostop_ros.tracking.trackers.patchnet import PatchTracker
from gostop_ros.training.patchnet.loss import Minibatch
from gostop_ros.training.patchnet.teacher import PATCH_UNIT, SAMPLE

# A slow curve, which also turns and shears the patch.
CORRECTIONS = np.array([0.3, 0.13, 0.2, 0.1, 0.1, 0.07, 0.05, 0.1, -0.03, -0.04, 0.06])


class Recorder(PatchTracker):
    """Keeps what the network would see, and makes the same corrections at each step."""

    def __init__(self, corrections):
        super().__init__()
        self.patches = []
        self.cues = []
        self._outputs = np.zeros(layout.OUTPUTS, np.float32)
        self._outputs[: layout.CORRECTIONS] = corrections
        self._outputs[[layout.VISIBLE, layout.WRONG, layout.STILL]] = (5, -5, -5)

    def _run_network(self, part, count, now_us):
        self.patches.extend(self._batch.patches[:count].copy())
        self.cues.extend(self._batch.cues[:count].copy())
        return np.tile(self._outputs, (count, 1))


def inputs_of(clip, xy, corrections):
    """Return the patches and cues of a track's windows, and then those of a frame."""
    recorder = Recorder(corrections)
    components = Components(FixedGate.by_time(10), recorder, OnnxRuntime())
    run = Run(clip, components=components, detect=False, frames="first")
    run.engine.add_point(*xy, clip.truth.start_us)
    run.to(250_000)
    recorder.read_frame(np.arange(1), at_rest(np.array([xy])), clip.frames[3])
    return np.array(recorder.patches), np.array(recorder.cues)


@pytest.fixture(scope="module")
def both_worlds(clip):
    """The inputs in a colour clip, and those in the same clip upside down."""
    last_row = clip.scene.size[1] - 1
    frames = [Frame(np.dstack([f.image, f.image // 2, ~f.image]), f.t_us) for f in clip.frames]
    events = clip.events.copy()
    events["y"] = last_row - events["y"]
    flipped_frames = [Frame(frame.image[::-1].copy(), frame.t_us) for frame in frames]
    flipped = dataclasses.replace(clip, events=events, frames=flipped_frames)
    seeds = clip.truth.xy[:, 0] + 0.2
    x, y = seeds[np.linalg.norm(seeds - (100, 75), axis=1).argmin()].tolist()

    return (
        inputs_of(dataclasses.replace(clip, frames=frames), (x, y), CORRECTIONS),
        inputs_of(flipped, (x, last_row - y), CORRECTIONS * layout.MIRRORED_CORRECTIONS),
    )


def test_the_inputs_use_every_channel_and_sideways_cue(both_worlds):
    (patches, cues), _ = both_worlds
    assert (np.abs(patches).max(axis=(0, 2, 3)) > 0.3).all()
    assert (np.abs(cues[:, layout.SIDEWAYS_CUES]).max(axis=0) > 0.05).all()


@pytest.mark.parametrize("part", layout.PARTS)
def test_training_mirrors_the_inputs_as_a_mirrored_world_does(both_worlds, part):
    (patches, cues), (mirrored_patches, mirrored_cues) = both_worlds
    samples = np.zeros(len(patches), SAMPLE)
    samples["patch"] = np.clip(np.rint(patches / PATCH_UNIT), -127, 127).transpose(0, 2, 3, 1)
    samples["cues"] = cues
    samples["is_frame"] = cues[:, 11] == layout.FRAME_CUE
    rows = samples["is_frame"] == (part == "frame")
    assert rows.any()
    # Every second sample is mirrored.
    batch = Minibatch.of(samples[rows].repeat(2), torch.float32, torch.device("cpu"))
    np.testing.assert_allclose(batch.cues[::2], mirrored_cues[rows], atol=0.01)
    expected = np.clip(mirrored_patches[rows], -127 * PATCH_UNIT, 127 * PATCH_UNIT)
    np.testing.assert_allclose(batch.patch[::2], expected, atol=PATCH_UNIT + 0.03)
