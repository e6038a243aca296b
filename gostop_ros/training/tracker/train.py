"""Train the compact network, on a CPU or a GPU."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.inference.back_ends import require_gpu
from gostop_ros.networks.compact import CompactNetwork
from gostop_ros.networks.compact_layout import KIND, MEMORY_SIZE
from gostop_ros.networks.export import tracker_graph
from gostop_ros.networks.weights import read_checked
from gostop_ros.training.tracker.loss import RIGHT_PX, TrackerLoss
from gostop_ros.training.tracker.workers import RolloutWorkers, Squad

_FIRST_SCENE_SEED = 50_000  # clear of the policy's
_SEEDS_PER_RUN = 100_000
_LIFELIKE_FROM = 0.7  # of the run


@dataclass(frozen=True)
class TrackerPlan:
    """The size of a training run. An update takes `windows` steps of each of `tracks`."""

    updates: int = 32_000
    scenes: int = 640
    seed: int = 0
    tracks: int = 48
    workers: int = 1
    windows: int = 3
    scene_s: float = 0.5
    updates_per_checkpoint: int = 250

    def __post_init__(self) -> None:
        if self.workers > min(self.scenes, self.tracks):
            raise GostopError(f"{self.workers} workers need as many scenes and tracks, or more")

    def squads(self, update: int) -> list[Squad]:
        """Share out the scenes and the tracks, for a run that starts or resumes at an update."""

        def share(total: int, worker: int) -> range:
            return range(total * worker // self.workers, total * (worker + 1) // self.workers)

        first_seed = _FIRST_SCENE_SEED + self.seed * _SEEDS_PER_RUN
        return [
            Squad(
                first_seed + share(_SEEDS_PER_RUN, worker).start,
                len(share(self.scenes, worker)),
                self.scene_s,
                share(self.tracks, worker),
                (self.seed, update, worker),
            )
            for worker in range(self.workers)
        ]


@dataclass(frozen=True)
class Progress:
    """Figures of the practice tracks since the last checkpoint, kicks and occluders included."""

    update: int
    loss: float
    median_error_px: float
    wrong_share: float


class _Learner:
    """Muon on the hidden matrices, and AdamW on the rest."""

    def __init__(self, plan: TrackerPlan, device: torch.device) -> None:
        torch.manual_seed(plan.seed)
        self.network = network = CompactNetwork().to(device)
        ends = {network.head.weight, network.cell_head.weight, network.modulation.weight}
        self._hidden = [p for p in network.parameters() if p.ndim > 1 and p not in ends]
        rest = [p for p in network.parameters() if p not in set(self._hidden)]
        self._flat = [p.detach().flatten(1) for p in self._hidden]  # Muon takes only matrices
        self._optimizers = (
            torch.optim.Muon(self._flat, lr=0.01, weight_decay=0.02),
            torch.optim.AdamW(rest, lr=0.003, weight_decay=0),
        )
        self.plan, self.update = plan, 0

    def learn(self, loss: Tensor) -> None:
        self.network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)
        for flat, weight in zip(self._flat, self._hidden, strict=True):
            flat.grad = None if weight.grad is None else weight.grad.flatten(1)
        self.update += 1
        share = min(self.update / 50, 1, (1.01 - self.update / self.plan.updates) / 0.6)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = share * optimizer.defaults["lr"]
            optimizer.step()  # type: ignore[no-untyped-call]

    def save(self, path: Path) -> None:
        parts = [part.state_dict() for part in (self.network, *self._optimizers)]
        with replacing(path) as scratch:
            torch.save({"plan": asdict(self.plan), "update": self.update, "parts": parts}, scratch)

    def resume(self, path: Path) -> None:
        saved = torch.load(path, "cpu", weights_only=True)
        if TrackerPlan(**saved["plan"]) != self.plan:
            raise GostopError(
                f"{path} is from a run with other settings: repeat them, or delete it"
            )
        for part, state in zip((self.network, *self._optimizers), saved["parts"], strict=True):
            part.load_state_dict(state)  # type: ignore[attr-defined]
        self.update = saved["update"]


class _Practice:
    """Steers the squads' tracks with the network."""

    def __init__(
        self, network: CompactNetwork, squads: RolloutWorkers, windows: int, compiled: bool
    ) -> None:
        self._squads, device = squads, network.lever.device
        self._memory = torch.zeros(len(squads.rows), MEMORY_SIZE, device=device)
        self._lessons = tuple(TrackerLoss(network) for _ in range(windows))
        if compiled:
            for lesson in self._lessons:
                lesson.forward = torch.compile(lesson.forward)  # type: ignore[method-assign]
        if device.type == "cuda":
            self._record_graphs()

    def _record_graphs(self) -> None:
        """Launching the network's many small kernels would take far longer than running them."""
        torch.backends.cudnn.benchmark = True
        rows = self._squads.rows
        torch.cuda.cudart().cudaHostRegister(rows.ctypes.data, rows.nbytes, 0)  # pin them
        samples = tuple(
            (self._memory.new_empty(rows.shape).uniform_(), self._memory.clone().requires_grad_())
            for _ in self._lessons
        )
        torch.cuda.make_graphed_callables(self._lessons, samples)

    def play(self, lifelike: bool) -> tuple[Tensor, Tensor]:
        """The loss of one update's windows, and their errors in pixels."""
        losses, errors_px, memory = [], [], self._memory.requires_grad_()
        for lesson in self._lessons:
            rows = torch.from_numpy(self._squads.next_rows()).to(memory.device, copy=True)
            loss, memory, move, error_px = lesson(rows, memory)
            self._squads.follow(move.detach().cpu().numpy(), lifelike)
            losses.append(loss)
            errors_px.append(error_px.detach())
        self._memory = memory.detach().clone()
        return torch.stack(losses).mean(), torch.cat(errors_px)


def _progress(update: int, losses: list[Tensor], errors_px: list[Tensor]) -> Progress:
    seen_px = (all_px := torch.cat(errors_px))[~all_px.isnan()]
    figures = torch.stack(losses).mean(), seen_px.median(), (seen_px > RIGHT_PX).float().mean()
    return Progress(update, *map(float, figures))


def train_tracker(
    output: Path,
    plan: TrackerPlan,
    report: Callable[[Progress], None],
    compiled: bool,
    device: str = "cpu",
) -> None:
    """Write weights to `output` at every checkpoint. A stopped run goes on from the last."""
    torch.set_num_threads(1)
    if output.suffix != ".safetensors":
        raise GostopError(f"the output {output} must be named .safetensors")
    if device != "cpu":
        require_gpu()
    learner, checkpoint = _Learner(plan, torch.device(device)), output.with_suffix(".checkpoint")
    if checkpoint.exists():
        learner.resume(checkpoint)
    with closing(RolloutWorkers(plan.squads(learner.update))) as squads:
        practice = _Practice(learner.network, squads, plan.windows, compiled)
        losses, errors_px = [], []
        while learner.update < plan.updates:
            loss, error_px = practice.play(learner.update >= _LIFELIKE_FROM * plan.updates)
            learner.learn(loss)
            losses.append(loss.detach())
            errors_px.append(error_px)
            if learner.update % plan.updates_per_checkpoint == 0 or learner.update == plan.updates:
                learner.save(checkpoint)
                with replacing(output) as scratch:
                    scratch.write_bytes(safetensors.torch.save(learner.network.state_dict()))
                report(_progress(learner.update, losses, errors_px))
                losses, errors_px = [], []
    graph = tracker_graph(KIND, "step", read_checked(output, KIND)[1])
    with replacing(output.with_suffix(".onnx")) as scratch:  # shipped beside the weights
        scratch.write_bytes(graph)
    checkpoint.unlink()
