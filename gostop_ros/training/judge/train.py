"""Fit the judge to the evidence and the true errors of whole tracks."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn
from torch.nn import functional

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.core.parallel import in_parallel
from gostop_ros.core.records import Array
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.validation import evidence, judge, thresholds
from gostop_ros.training.judge.collect import HEARING, collect
from gostop_ros.training.judge.config import JudgeConfig

logger = logging.getLogger(__name__)

_FIRST_SCENE_SEED = 5 * 10**6  # below those of patchnet, and above those of the policies
_SCENE_SEEDS_PER_RUN = 10**8
_VALIDATION_EVERY = 6
_HEARINGS_PER_BATCH = 12_000
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.15
_EVIDENCE_NOISE = 0.25  # keeps it from learning single tracks by heart
_TYPICAL_S = 0.015  # between two stops


class Scores(NamedTuple):
    """How a judge does on some tracks, as shares of time."""

    wrong: float  # of the confirmed time, that with an error over `WRONG_PX`
    usable: float  # of all the time, that which is confirmed and right


class JudgeNet(nn.Module):
    """The network of tracking/validation/judge.py, for whole sequences."""

    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.GRU(evidence.ENTRIES, judge.STATE)
        self.hidden = nn.Linear(evidence.ENTRIES + judge.STATE, judge.HIDDEN)
        self.output = nn.Linear(judge.HIDDEN, judge.OUTPUTS)
        # It starts with memories of many lengths: this is the bias of the gate that keeps them.
        keep_bias = self.memory.get_parameter("bias_hh_l0").data[judge.STATE : 2 * judge.STATE]
        keep_bias += torch.linspace(0, 5, judge.STATE)

    def forward(self, entries: Tensor) -> Tensor:
        """From (hearings, tracks, ENTRIES), return (hearings, tracks, OUTPUTS)."""
        states, _ = self.memory(entries)
        outputs: Tensor = self.output(functional.relu(self.hidden(torch.cat([entries, states], 2))))
        return outputs

    def layers(self) -> dict[str, Array]:
        """Return the fields of `judge.WEIGHTS`."""
        names = {
            "from_evidence": "memory.{}_ih_l0",
            "from_state": "memory.{}_hh_l0",
            "hidden": "hidden.{}",
            "output": "output.{}",
        }
        state = self.state_dict()
        return {
            field: torch.vstack([state[key.format("weight")].T, state[key.format("bias")]]).numpy()
            for field, key in names.items()
        }


def _batches(tracks: list[Array], rng: np.random.Generator) -> list[Array]:
    """Return (hearings, tracks) arrays of tracks of like length, padded with no `seconds`."""
    lengths = np.array([len(track) for track in tracks])
    order = np.argsort(-lengths * rng.uniform(0.8, 1.2, len(tracks)))
    batches = []
    while len(order):
        some, order = np.split(order, [_HEARINGS_PER_BATCH // lengths[order[0]] + 1])
        batch = np.zeros((lengths[some].max(), len(some)), HEARING)
        for column, index in enumerate(some):
            batch[: lengths[index], column] = tracks[index]
        batches.append(batch)
    return [batches[index] for index in rng.permutation(len(batches))]


def _tensors(batch: Array) -> list[Tensor]:
    return [torch.from_numpy(batch[name].copy()) for name in HEARING.names or ()]


def _loss(network: JudgeNet, batch: Array) -> Tensor:
    entries, seconds, error_px, visible = _tensors(batch)
    outputs = network(entries + _EVIDENCE_NOISE * torch.randn(entries.shape[1:]))
    labels = torch.stack([error_px > judge.WRONG_PX, error_px > judge.LOST_PX, visible], 2)
    entropies = functional.binary_cross_entropy_with_logits(
        outputs[..., : judge.LOG_ERROR], labels, reduction="none"
    )
    log_error = (outputs[..., judge.LOG_ERROR] - torch.log(error_px.clamp(0.05, 30))).square()
    terms = entropies @ torch.tensor([1, 0.2, 0.4]) + 0.04 * log_error
    # Halfway between weighing each hearing alike, and by its time.
    return torch.sum(terms * (seconds / _TYPICAL_S).sqrt()) / _HEARINGS_PER_BATCH


@torch.no_grad()
def score(network: JudgeNet, tracks: list[Array]) -> Scores:
    """Return what would come of the judge's verdicts on some tracks."""
    right_s = wrong_s = total_s = 1e-9
    for batch in _batches(tracks, np.random.default_rng(0)):
        entries, seconds, error_px, _ = _tensors(batch)
        chances = torch.sigmoid(network(entries))
        is_confirmed = chances[..., judge.WRONG] <= thresholds.JUDGED_DOUBT
        is_confirmed &= chances[..., judge.VISIBLE] >= thresholds.JUDGED_VISIBILITY
        is_wrong = error_px > judge.WRONG_PX
        right_s += float(seconds[is_confirmed & ~is_wrong].sum())
        wrong_s += float(seconds[is_confirmed & is_wrong].sum())
        total_s += float(seconds.sum())
    return Scores(wrong_s / (right_s + wrong_s), right_s / total_s)


def fit(tracks: list[Array], config: JudgeConfig) -> JudgeNet:
    """Return a judge that was trained on the `HEARING`s of some tracks."""
    torch.set_num_threads(1)
    torch.manual_seed(config.seed)
    rng = np.random.default_rng(config.seed)
    network = JudgeNet()
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    batches: list[Array] = []
    for update in range(config.updates):
        batches = batches or _batches(tracks, rng)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - update / config.updates)
        optimizer.zero_grad()
        _loss(network, batches.pop()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
    return network


def write_judge(network: JudgeNet, path: Path, tracker: str) -> None:
    """Write a file that `read_judge` reads."""
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(network.layers(), judge.judge_metadata(tracker)))


def train_judge(
    output: Path,
    settings: TrackingSettings,
    config: JudgeConfig,
    processes: int,
    advance: Callable[[int], object],
) -> Scores:
    """Track scenes, fit a judge to them and write it. Return its scores on the scenes held back.

    Args:
        output: The safetensors file.
        settings: The tracker, and the gate and the judge with which it tracks the scenes.
        config: The size of the run.
        processes: How many track the scenes. 0 means one for each core.
        advance: Gets the number of scenes that are done.
    """
    first_seed = _FIRST_SCENE_SEED + config.seed * _SCENE_SEEDS_PER_RUN
    seeds = range(first_seed, first_seed + config.scenes)
    training: list[Array] = []
    validation: list[Array] = []
    run = partial(collect, replace(settings, device="cpu"))
    for done, tracks in enumerate(in_parallel(run, seeds, processes), 1):
        (training if done % _VALIDATION_EVERY else validation).extend(tracks)
        advance(done)
    if not training:
        raise GostopError("the scenes gave no tracks: use more of them")
    logger.info(f"fitting the judge to {len(training)} tracks")
    network = fit(training, config)
    write_judge(network, output, settings.tracker)
    return score(network, validation)
