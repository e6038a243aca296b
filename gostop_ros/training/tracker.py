"""Train the compact network."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from gostop_ros.errors import GostopError
from gostop_ros.networks.compact import CompactNetwork, Step, whitened
from gostop_ros.networks.export import tracker_graph
from gostop_ros.networks.weights import read_checked
from gostop_ros.outputs import replacing
from gostop_ros.tracking.trackers.compact_layout import KIND, MEMORY_SIZE
from gostop_ros.training.episodes import Episode, make_episodes
from gostop_ros.training.practice import PracticeTrack, Window, as_remembered

_FIRST_SCENE_SEED = 50_000  # clear of the policy's
_SEEDS_PER_RUN = 100_000
_RIGHT_PX = 3.0
_LIFELIKE_FROM = 0.7  # of the run


@dataclass(frozen=True)
class TrackerPlan:
    """The size of a training run. An update takes `windows` steps of each of `tracks`."""

    updates: int = 32_000
    scenes: int = 640
    seed: int = 0
    tracks: int = 48
    windows: int = 3
    scene_s: float = 0.5
    updates_per_checkpoint: int = 250


@dataclass(frozen=True)
class Progress:
    """Figures of the practice tracks since the last checkpoint, kicks and occluders included."""

    update: int
    loss: float
    median_error_px: float
    wrong_share: float


def _loss(
    network: CompactNetwork, step: Step, window: Window, last: Step | None
) -> tuple[Tensor, Tensor]:
    """Return the loss and each track's error in pixels."""
    needed, true_move = (
        torch.as_tensor(x) * network.lever for x in (window.needed, window.true_move)
    )
    visible = torch.as_tensor(window.visible)
    miss = step.move * network.lever - needed
    error_px, turn_error_px = (
        torch.sqrt(part.square().sum(1) + 0.003) for part in miss.split(2, 1)
    )
    pose = 2 * torch.log1p(error_px / 1.5) + torch.log1p(turn_error_px / 1.5)

    flows = (network.patterns * (needed - step.guess)[:, None, :, None]).sum(2)
    misses = whitened(step.certainties, *(step.flows - flows).clamp(-6, 6).split(1, 1))
    distances = torch.sqrt(misses.reshape(len(flows), 2, -1).square().sum(1) + 1e-3)
    laplace = distances - step.certainties[:, :2].sum(1)

    still = true_move.abs().sum(1) < 0.02
    restless = still * (step.move * network.lever).abs().sum(1)
    surprise = (
        0 if last is None else functional.smooth_l1_loss(_guess(last, step), true_move, beta=0.2)
    )
    right = visible * (error_px < _RIGHT_PX)
    log_odds, log_error = step.judgement.T
    judged = functional.binary_cross_entropy_with_logits(log_odds, right)
    sized = (error_px.detach().clamp(max=6) * torch.exp(-log_error) + log_error).mean()
    each = pose + 0.2 * laplace.mean(1) * visible + 0.5 * restless
    return each.mean() + 0.3 * surprise + 0.3 * judged + 0.05 * sized, error_px.detach()[
        visible > 0
    ]


def _guess(last: Step, step: Step) -> Tensor:
    """The step's guess, as a function of the last step's expectation."""
    pace = torch.exp(torch.clamp(step.memory[:, -1:] - last.memory[:, -1:], max=0.7))
    return last.expected * pace.detach()


class _Learner:
    """Muon on the hidden matrices, and AdamW on the rest."""

    def __init__(self, plan: TrackerPlan) -> None:
        torch.manual_seed(plan.seed)
        self.network = network = CompactNetwork()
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
        saved = torch.load(path, weights_only=True)
        if saved["plan"] != asdict(self.plan):
            raise GostopError(
                f"{path} is from a run with other settings: repeat them, or delete it"
            )
        for part, state in zip((self.network, *self._optimizers), saved["parts"], strict=True):
            part.load_state_dict(state)  # type: ignore[attr-defined]
        self.update = saved["update"]


class _Practice:
    """A batch of tracks, each replaced as it ends."""

    def __init__(self, episodes: Sequence[Episode], count: int, rng: np.random.Generator) -> None:
        self._episodes, self._rng = episodes, rng
        self._tracks = [PracticeTrack(episodes, rng, lifelike=False) for _ in range(count)]
        self._memory = torch.zeros(count, MEMORY_SIZE)

    def play(self, network: CompactNetwork, windows: int, lifelike: bool) -> tuple[Tensor, Tensor]:
        losses, errors_px, last, memory = [], [], None, self._memory
        for _ in range(windows):
            going_on = torch.tensor([[not track.over] for track in self._tracks])
            self._tracks = [
                PracticeTrack(self._episodes, self._rng, lifelike) if t.over else t
                for t in self._tracks
            ]
            each = [track.next_window() for track in self._tracks]
            window = Window(*(np.array(field, np.float32) for field in zip(*each, strict=True)))  # type: ignore[arg-type]
            references = np.array([track.reference for track in self._tracks])
            inputs = map(torch.from_numpy, (window.surface, window.pose, references))
            last = last and last._replace(expected=last.expected * going_on)
            step = network.step(*inputs, memory * going_on)  # type: ignore[call-arg]
            loss, error_px = _loss(network, step, window, last)
            for track, move in zip(self._tracks, step.move.detach().numpy(), strict=True):
                track.follow(move)
            losses.append(loss)
            errors_px.append(error_px)
            last, memory = step, step.memory
        self._memory = memory.detach()
        return torch.stack(losses).mean(), torch.cat(errors_px)


def train_tracker(
    output: Path, plan: TrackerPlan, report: Callable[[Progress], None], compiled: bool
) -> None:
    """Write weights to `output` at every checkpoint. A stopped run goes on from the last."""
    torch.set_num_threads(1)
    if output.suffix != ".safetensors":
        raise GostopError(f"the output {output} must be named .safetensors")
    learner, checkpoint = _Learner(plan), output.with_suffix(".checkpoint")
    if checkpoint.exists():
        learner.resume(checkpoint)
    if compiled:  # 1.4 times as fast
        learner.network.step = torch.compile(learner.network.step)  # type: ignore[method-assign]
    first_seed = _FIRST_SCENE_SEED + plan.seed * _SEEDS_PER_RUN
    episodes = [
        as_remembered(episode)
        for episode in make_episodes(first_seed, plan.scenes, plan.scene_s, 8)
    ]
    practice = _Practice(episodes, plan.tracks, np.random.default_rng([plan.seed, learner.update]))
    losses, errors_px = [], []
    while learner.update < plan.updates:
        lifelike = learner.update >= _LIFELIKE_FROM * plan.updates
        loss, error_px = practice.play(learner.network, plan.windows, lifelike)
        learner.learn(loss)
        losses.append(loss.item())
        errors_px.append(error_px)
        if learner.update % plan.updates_per_checkpoint == 0 or learner.update == plan.updates:
            learner.save(checkpoint)
            with replacing(output) as scratch:
                scratch.write_bytes(safetensors.torch.save(learner.network.state_dict()))
            errors = torch.cat(errors_px)
            wrong_share = (errors > _RIGHT_PX).float().mean().item()
            report(
                Progress(
                    learner.update, float(np.mean(losses)), errors.median().item(), wrong_share
                )
            )
            losses, errors_px = [], []
    graph = tracker_graph(KIND, "step", read_checked(output, KIND, print)[1])
    with replacing(output.with_suffix(".onnx")) as scratch:  # shipped beside the weights
        scratch.write_bytes(graph)
    checkpoint.unlink()
