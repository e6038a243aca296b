"""One window of each practice track: the compact network's answers, and their loss."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gostop_ros.networks.compact import CompactNetwork, Step, whitened
from gostop_ros.training.tracker.workers import ROW

RIGHT_PX = 3.0
_SHAPES = [ROW[name].shape for name in ROW.names or ()]


class TrackerLoss(nn.Module):
    """Its shapes are fixed and it never waits for the device, so it can be a CUDA graph."""

    def __init__(self, network: CompactNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, rows: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The loss, the next memory, the moves, and the errors in pixels: NaN where hidden."""
        columns = rows.split([math.prod(shape) for shape in _SHAPES], 1)
        surface, pose, needed, true_move, visible, reference, going_on = (
            column.reshape(-1, *shape) for column, shape in zip(columns, _SHAPES, strict=True)
        )
        step, lever = (
            self.network.step(surface, pose, reference, memory * going_on),
            self.network.lever,
        )
        loss, error_px = self._loss(step, needed * lever, true_move * lever, visible)
        return loss, step.memory, step.move.detach(), error_px.masked_fill(visible == 0, math.nan)

    def _loss(
        self, step: Step, needed: Tensor, true_move: Tensor, visible: Tensor
    ) -> tuple[Tensor, Tensor]:
        move = step.move * self.network.lever
        error_px, turn_error_px = (
            torch.sqrt(part.square().sum(1) + 0.003) for part in (move - needed).split(2, 1)
        )
        pose = 2 * torch.log1p(error_px / 1.5) + torch.log1p(turn_error_px / 1.5)

        flows = (self.network.patterns * (needed - step.guess.detach())[:, None, :, None]).sum(2)
        misses = whitened(step.certainties, *(step.flows - flows).clamp(-6, 6).split(1, 1))
        distances = torch.sqrt(misses.reshape(len(flows), 2, -1).square().sum(1) + 1e-3)
        laplace = distances - step.certainties[:, :2].sum(1)

        restless = (true_move.abs().sum(1) < 0.02) * move.abs().sum(1)
        surprise = functional.smooth_l1_loss(step.guess, true_move, beta=0.2)
        error_px, (log_odds, log_error) = error_px.detach(), step.judgement.unbind(1)
        right = visible * (error_px < RIGHT_PX)
        judged = functional.binary_cross_entropy_with_logits(log_odds, right)
        sized = (error_px.clamp(max=6) * torch.exp(-log_error) + log_error).mean()
        each = pose + 0.2 * laplace.mean(1) * visible + 0.5 * restless
        return each.mean() + 0.3 * surprise + 0.3 * judged + 0.05 * sized, error_px
