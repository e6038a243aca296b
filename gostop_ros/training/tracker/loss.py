"""The compact network's training loss, for one window of each track in a batch."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gostop_ros.networks.compact import CompactNetwork, StepOutput, whiten
from gostop_ros.training.tracker.workers import SAMPLE

INLIER_PX = 3.0  # a track with a smaller error counts as right
_FIELD_SHAPES = [SAMPLE[name].shape for name in SAMPLE.names or ()]
_FIELD_SIZES = [math.prod(shape) for shape in _FIELD_SHAPES]


def _smooth_norm(vectors: Tensor, epsilon: float) -> Tensor:
    """Return sqrt(|v|² + epsilon) along axis 1. Unlike the norm, it is differentiable at 0."""
    return torch.sqrt(vectors.square().sum(1) + epsilon)


class TrackerLoss(nn.Module):
    """Steps the network once, and computes the loss of that step.

    loss = pose + 0.2 flow + 0.5 drift + 0.3 prediction + 0.3 inlier + 0.05 error scale

    Its shapes are fixed and it never waits for the device, so it can be captured as a CUDA graph.
    """

    def __init__(self, network: CompactNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, samples: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Run one window of each of B tracks.

        Args:
            samples: One `SAMPLE` for each track, flattened: (B, values).
            memory: The network's memory after the tracks' previous windows: (B, MEMORY_SIZE).

        Returns:
            The mean loss; the next memory; the moves, (B, 4); and the position errors in pixels,
            (B,), which are NaN where the feature is occluded.
        """
        fields = samples.split(_FIELD_SIZES, 1)
        surface, pose, target_move, true_move, visible, reference, continues = (
            field.reshape(-1, *shape) for field, shape in zip(fields, _FIELD_SHAPES, strict=True)
        )
        output = self.network.step(surface, pose, reference, memory * continues)
        to_px = self.network.pose_to_px
        loss, error_px = self._loss(output, target_move * to_px, true_move * to_px, visible)
        visible_error_px = error_px.masked_fill(visible == 0, math.nan)
        return loss, output.memory, output.move.detach(), visible_error_px

    def _loss(
        self, output: StepOutput, target_move_px: Tensor, true_move_px: Tensor, visible: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the mean loss, and each track's position error in pixels."""
        # Pose: a robust loss of the error in position, and of that in angle and scale.
        move_px = output.move * self.network.pose_to_px
        position_residual, warp_residual = (move_px - target_move_px).split(2, 1)
        error_px = _smooth_norm(position_residual, 0.003)
        warp_error_px = _smooth_norm(warp_residual, 0.003)
        pose_loss = 2 * torch.log1p(error_px / 1.5) + torch.log1p(warp_error_px / 1.5)

        # Flow: each cell's Laplace negative log likelihood, |U r| - log det U, for its residual r.
        remaining_px = target_move_px - output.predicted_move_px.detach()
        true_flows = (self.network.flow_jacobian * remaining_px[:, None, :, None]).sum(2)
        flow_residuals = (output.flows - true_flows).clamp(-6, 6)
        whitened = whiten(output.precisions, *flow_residuals.split(1, 1))
        distances = _smooth_norm(whitened.reshape(len(true_flows), 2, -1), 1e-3)
        flow_loss = distances - output.precisions[:, :2].sum(1)

        # Drift: any move while the feature is still.
        is_still = true_move_px.abs().sum(1) < 0.02
        drift_loss = is_still * move_px.abs().sum(1)

        # Prediction: how well the previous step predicted this window's true move.
        prediction_loss = functional.smooth_l1_loss(
            output.predicted_move_px, true_move_px, beta=0.2
        )

        # Confidence: the cross-entropy of being an inlier, and the negative log likelihood of
        # the error under an exponential distribution whose scale the network gives.
        error_px = error_px.detach()
        log_odds, log_error_scale = output.confidence.unbind(1)
        is_inlier = visible * (error_px < INLIER_PX)
        inlier_loss = functional.binary_cross_entropy_with_logits(log_odds, is_inlier)
        scale_loss = (error_px.clamp(max=6) * torch.exp(-log_error_scale) + log_error_scale).mean()

        track_losses = pose_loss + 0.2 * flow_loss.mean(1) * visible + 0.5 * drift_loss
        loss = track_losses.mean() + 0.3 * prediction_loss + 0.3 * inlier_loss + 0.05 * scale_loss
        return loss, error_px
