"""Train `patchnet`: collect windows with the present weights, and learn from the recent ones."""

import copy
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from gostop_ros.core.parallel import worker_pool
from gostop_ros.core.records import Array, joined
from gostop_ros.inference.back_ends import require_gpu
from gostop_ros.networks.export import to_onnx
from gostop_ros.networks.patchnet import PatchNet
from gostop_ros.networks.patchnet_layout import KIND, MOVE, PARTS
from gostop_ros.networks.weights import read_weights, write_graphs_beside
from gostop_ros.training.learner import Learner
from gostop_ros.training.patchnet.collect import Job, collect
from gostop_ros.training.patchnet.config import PatchNetConfig
from gostop_ros.training.patchnet.loss import Minibatch, losses, offset_loss
from gostop_ros.training.patchnet.teacher import SAMPLE

logger = logging.getLogger(__name__)

_FIRST_SCENE_SEED = 10**7  # far from the seeds of the benchmarks and the policies
_SCENE_SEEDS_PER_RUN = 10**8
_GUIDED_UPDATES = 1500  # over which a new network takes over from the teacher
_FIRST_GUIDANCE = 0.55
_UPDATES_PER_EXPORT = 400
_UPDATES_PER_CHECKPOINT = 1000
_LEAST_REPLAY_SHARE = 0.15  # with less, a batch would show too few scenes
_FRAME_SHARE = 0.1875  # patches of frames, for each one of a window
_CELL_LOSS_WEIGHT = 0.25


class _Replay:
    """A ring of the newest `SAMPLE`s."""

    def __init__(self, capacity: int) -> None:
        self._samples = np.zeros(capacity, SAMPLE)
        self.added = 0

    def add(self, samples: Array) -> None:
        places = (self.added + np.arange(len(samples))) % len(self._samples)
        self._samples.put(places, samples)
        self.added += len(samples)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self._samples.take(rng.integers(min(self.added, len(self._samples)), size=count))


def _graph(network: PatchNet, part: str) -> bytes:
    network.part = part
    return to_onnx(network, network.input_shapes, network.output_names)


def _jobs(learner: Learner, config: PatchNetConfig, photos: Sequence[Path]) -> Iterator[Job]:
    """Yield one job for each new scene, with a recent copy of the network."""
    seed = _FIRST_SCENE_SEED + config.seed * _SCENE_SEEDS_PER_RUN + learner.update
    exported_at = -_UPDATES_PER_EXPORT
    while True:
        if learner.update >= exported_at + _UPDATES_PER_EXPORT:
            network = copy.deepcopy(learner.network).cpu()
            assert isinstance(network, PatchNet)
            graphs = tuple(_graph(network, part) for part in PARTS)
            exported_at = learner.update
        untrained = 0 if config.weights else max(1 - exported_at / _GUIDED_UPDATES, 0)
        yield Job(seed, graphs, _FIRST_GUIDANCE * untrained, photos)
        seed += 1


def _collected(jobs: Iterator[Job], workers: int) -> Iterator[Array]:
    """Yield each job's samples. Workers run ahead by two jobs each; with none, this one works."""
    if workers == 0:
        yield from map(collect, jobs)
        return
    with worker_pool(workers) as pool:
        running = deque(pool.submit(collect, job) for job in islice(jobs, 2 * workers))
        for job in jobs:
            running.append(pool.submit(collect, job))
            yield running.popleft().result()


def _learn(learner: Learner, network: PatchNet, samples: list[Array]) -> dict[str, float]:
    """Take one optimiser step on samples for each of `PARTS`, and return the terms of its loss."""
    device = network.output_head.weight.device
    # A CPU that has to emulate bfloat16 is eight times slower with it than with float32.
    has_bfloat16 = device.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    dtype = torch.bfloat16 if has_bfloat16 else torch.float32
    batch = Minibatch.of(joined(samples, SAMPLE), dtype, device)
    sizes = [len(part) for part in samples]
    inputs = zip(PARTS, batch.patch.split(sizes), batch.cues.split(sizes), strict=True)
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16):
        stems = [network.stems[part](patch, cues) for part, patch, cues in inputs]
        outputs, cells = network.trunk(*map(torch.cat, zip(*stems, strict=True)))
    terms = losses(outputs, batch)
    cell_errors = cells[:, :MOVE] - batch.corrections[:, :MOVE, None, None]
    cell_loss = _CELL_LOSS_WEIGHT * offset_loss(cell_errors, cells[:, MOVE:]).mean()
    learner.learn(sum(terms.values(), cell_loss))
    return {name: term.item() for name, term in terms.items()}


def train_patchnet(
    output: Path,
    config: PatchNetConfig,
    report: Callable[[int, dict[str, float]], None],
    workers: int = 0,
    device: str = "cpu",
    photos: Sequence[Path] = (),
) -> None:
    """Train, and write the weights and their ONNX graph. An interrupted run is resumed.

    Args:
        output: The safetensors file. It is also written at each checkpoint.
        config: The size of the run.
        report: Gets the update and the mean terms of the loss, at each checkpoint.
        workers: The processes that collect windows. With none, this one does.
        device: `cpu` or `cuda`.
        photos: Files that some of the scenes' surfaces show.
    """
    if device == "cuda":
        require_gpu()
    torch.set_num_threads(1)
    torch.manual_seed(config.seed)
    network = PatchNet()
    if config.weights:
        _, tensors = read_weights(Path(config.weights).expanduser(), KIND)
        network.load_state_dict({key: torch.tensor(value) for key, value in tensors.items()})
    heads = (network.output_head, network.offset_head)
    learner = Learner(network.to(device), heads, asdict(config), config.rate)
    checkpoint = output.with_suffix(".checkpoint.pt")
    if checkpoint.exists():
        learner.resume(checkpoint)
        logger.info(f"resuming at update {learner.update}")

    rng = np.random.default_rng([config.seed, learner.update])
    windows = _Replay(config.replay_windows)
    frames = _Replay(round(_FRAME_SHARE * config.replay_windows))
    frame_count = max(round(_FRAME_SHARE * config.batch), 2)
    wanted = min(_LEAST_REPLAY_SHARE * config.replay_windows, config.updates * config.batch)
    sums: dict[str, list[float]] = defaultdict(list)
    with closing(_collected(_jobs(learner, config, photos), workers)) as scenes:  # type: ignore[type-var]
        while learner.update < config.updates:
            wanted += config.batch / config.reuse
            while windows.added < wanted or frames.added == 0:
                samples = next(scenes)
                is_frame = samples["is_frame"]
                windows.add(samples.compress(~is_frame))
                frames.add(samples.compress(is_frame))
            drawn = [windows.draw(rng, config.batch), frames.draw(rng, frame_count)]
            for name, value in _learn(learner, network, drawn).items():
                sums[name].append(value)
            if learner.update % _UPDATES_PER_CHECKPOINT == 0 or learner.update == config.updates:
                learner.save(checkpoint)
                learner.write_weights(output)
                write_graphs_beside(output, KIND)
                report(learner.update, {name: float(np.mean(v)) for name, v in sums.items()})
                sums.clear()
    checkpoint.unlink()
