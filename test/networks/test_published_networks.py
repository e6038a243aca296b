import numpy as np
import pytest
import torch
from support.commands import PROJECT

from gostop_ros.networks.layouts import PATCH_PX, layout, seeded_uniform, synthetic_weights
from gostop_ros.networks.published import ReferenceEncoder, TrackerStep

# From the authors' own classes, for three steps of two tracks: dx, dy, and BlinkTrack's logits.
EXPECTED = {
    "deep-ev": [
        [[-0.14640982, 0.01438052], [-0.15502954, 0.02729313]],
        [[-0.26007988, 0.06248939], [-0.26691060, 0.08313693]],
        [[-0.29896154, 0.09898623], [-0.29279958, 0.11196736]],
    ],
    "blinktrack": [
        [
            [0.09238473, 0.05274655, -0.08821980, 0.41329606],
            [0.08675670, 0.06538515, 0.02939171, 0.54994775],
        ],
        [
            [0.13636066, 0.05636058, -0.06524137, 0.06910854],
            [0.11859369, 0.06979012, 0.04571344, 0.54285046],
        ],
        [
            [0.15919189, 0.06675515, 0.00238921, 0.53176975],
            [0.14165169, 0.07238404, -0.11829507, 0.44999780],
        ],
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", EXPECTED)
@torch.no_grad()
def test_the_outputs_match_the_authors_code_in_float64(kind):
    weights = synthetic_weights(kind)
    side = PATCH_PX[kind]
    reference = ReferenceEncoder(weights, kind)(
        torch.tensor(seeded_uniform("ref", (2, 1, side, side)))
    )
    step = TrackerStep(weights, kind)
    state = [torch.zeros(2, *shape).double() for shape in ((128, 7, 7), (128, 7, 7), (256,))]
    for index, expected in enumerate(EXPECTED[kind]):
        events = 5 * np.maximum(seeded_uniform(f"events{index}", (2, 10, side, side)) - 0.8, 0)
        move, *rest = step(torch.tensor(events), *reference, *state, torch.ones(2, 1).double())
        state = rest[:3]
        assert torch.cat([move, *rest[3:]], 1).numpy() == pytest.approx(
            np.array(expected), abs=1e-7
        )


@pytest.mark.parametrize(
    ("kind", "name"), [("blinktrack", "blinktrack_event"), ("deep-ev", "deep_ev_tracker")]
)
def test_the_layout_matches_the_official_checkpoint(kind, name):
    path = PROJECT.parent / f"shared/reference/keys_{name}.txt"
    if not path.exists():
        pytest.skip("the list of the real checkpoint's keys is not part of the project")
    real = dict(line.split() for line in path.read_text().splitlines())
    used = {
        k: v for k, v in real.items() if v != "scalar" and "target_encoder.conv_bottleneck" not in k
    }
    assert {key: "x".join(map(str, shape)) for key, shape in layout(kind).items()} == used
