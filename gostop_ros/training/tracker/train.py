"""Train the compact network, on a CPU or a GPU."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from gostop_ros.core.errors import GostopError
from gostop_ros.inference.back_ends import require_gpu
from gostop_ros.networks.compact import CompactNetwork
from gostop_ros.networks.compact_layout import KIND, MEMORY_SIZE
from gostop_ros.networks.weights import write_graphs_beside
from gostop_ros.training.learner import Learner
from gostop_ros.training.tracker.config import TrackerConfig
from gostop_ros.training.tracker.loss import INLIER_PX, TrackerLoss
from gostop_ros.training.tracker.workers import RolloutWorkers

logger = logging.getLogger(__name__)

_FINE_TUNE_FROM = 0.7  # as a fraction of the run


@dataclass(frozen=True)
class Progress:
    """Metrics of the training tracks since the last checkpoint, perturbed ones included."""

    update: int
    loss: float
    median_error_px: float
    outlier_fraction: float  # of the errors that are over `INLIER_PX`


class _ClosedLoop:
    """Runs the network on the workers' tracks, for truncated backpropagation through time."""

    def __init__(
        self, network: CompactNetwork, workers: RolloutWorkers, windows: int, compiled: bool
    ) -> None:
        device = network.pose_to_px.device
        self._workers = workers
        self._memory = torch.zeros(len(workers.samples), MEMORY_SIZE, device=device)
        # One module for each window, because a CUDA graph holds the activations of only one call.
        self._window_losses = tuple(TrackerLoss(network) for _ in range(windows))
        if compiled:
            for module in self._window_losses:
                module.forward = torch.compile(module.forward)  # type: ignore[method-assign]
        if device.type == "cuda":
            self._capture_graphs()

    def _capture_graphs(self) -> None:
        """Capture each window's forward and backward pass as CUDA graphs.

        Launching the network's many small kernels would take far longer than running them.
        """
        torch.backends.cudnn.benchmark = True
        samples = self._workers.samples
        torch.cuda.cudart().cudaHostRegister(samples.ctypes.data, samples.nbytes, 0)  # pins them
        example_arguments = []
        for _ in self._window_losses:
            random_samples = self._memory.new_empty(samples.shape).uniform_()
            example_arguments.append((random_samples, self._memory.clone().requires_grad_()))
        torch.cuda.make_graphed_callables(self._window_losses, tuple(example_arguments))

    def run_windows(self, fine_tune: bool) -> tuple[Tensor, Tensor]:
        """Run one update's windows. Return their mean loss, and all their errors in pixels."""
        losses = []
        errors_px = []
        memory = self._memory.requires_grad_()
        for window_loss in self._window_losses:
            samples = torch.from_numpy(self._workers.next_samples()).to(memory.device, copy=True)
            loss, memory, move, error_px = window_loss(samples, memory)
            self._workers.apply_moves(move.detach().cpu().numpy(), fine_tune)
            losses.append(loss)
            errors_px.append(error_px.detach())
        self._memory = memory.detach().clone()
        return torch.stack(losses).mean(), torch.cat(errors_px)


def _summarise(update: int, losses: list[Tensor], errors_px: list[Tensor]) -> Progress:
    all_errors_px = torch.cat(errors_px)
    visible_errors_px = all_errors_px[~all_errors_px.isnan()]
    return Progress(
        update=update,
        loss=float(torch.stack(losses).mean()),
        median_error_px=float(visible_errors_px.median()),
        outlier_fraction=float((visible_errors_px > INLIER_PX).float().mean()),
    )


def train_tracker(
    output: Path,
    config: TrackerConfig,
    report: Callable[[Progress], None],
    compiled: bool,
    device: str = "cpu",
) -> None:
    """Train the network, resuming from the checkpoint beside `output` if there is one.

    Args:
        output: The safetensors file, which is written at every checkpoint. At the end the
            network's ONNX graph is written beside it, as it is for the shipped weights.
        config: The size of the run.
        report: Called at every checkpoint.
        compiled: Whether to use `torch.compile`.
        device: `cpu` or `cuda`.
    """
    torch.set_num_threads(1)
    if output.suffix != ".safetensors":
        raise GostopError(f"the output {output} must be named .safetensors")
    if device != "cpu":
        require_gpu()
    torch.manual_seed(config.seed)
    network = CompactNetwork().to(device)
    heads = (network.head, network.cell_head, network.modulation)
    learner = Learner(network, heads, asdict(config))
    checkpoint_path = output.with_suffix(".checkpoint")
    if checkpoint_path.exists():
        learner.resume(checkpoint_path)

    logger.info(f"rendering {config.scenes} scenes")
    with closing(RolloutWorkers(config.shards(learner.update))) as workers:
        loop = _ClosedLoop(network, workers, config.windows, compiled)
        losses = []
        errors_px = []
        while learner.update < config.updates:
            fine_tune = learner.update >= _FINE_TUNE_FROM * config.updates
            loss, error_px = loop.run_windows(fine_tune)
            learner.learn(loss)
            losses.append(loss.detach())
            errors_px.append(error_px)
            is_last = learner.update == config.updates
            if is_last or learner.update % config.updates_per_checkpoint == 0:
                learner.save(checkpoint_path)
                learner.write_weights(output)
                report(_summarise(learner.update, losses, errors_px))
                losses.clear()
                errors_px.clear()

    write_graphs_beside(output, KIND)
    checkpoint_path.unlink()
