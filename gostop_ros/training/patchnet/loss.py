"""The loss of `patchnet`'s outputs against the teacher's labels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gostop_ros.core.records import Array
from gostop_ros.networks import patchnet_layout as layout
from gostop_ros.training.patchnet.teacher import PATCH_UNIT

_DEGREES_OF_FREEDOM = 5.0  # of the Student t distribution of the offset's error
_REACH_PX = 6.0  # from further off, the patch's motion and warp cannot be seen


class Minibatch(NamedTuple):
    """The fields of some `SAMPLE`s, as tensors."""

    patch: Tensor
    cues: Tensor
    corrections: Tensor
    true_offset_px: Tensor
    visible: Tensor
    still: Tensor
    has_warp: Tensor
    is_frame: Tensor

    @classmethod
    def of(cls, samples: Array, dtype: torch.dtype, device: torch.device) -> "Minibatch":
        """Convert samples, of which every second one is mirrored along the heading, in place."""
        half = samples[::2]
        half["patch"] = half["patch"][:, ::-1] * np.tile(layout.MIRRORED_CHANNELS, (layout.GRID, 1))
        half["patch"][half["is_frame"], :, :, layout.FRAME_ACROSS] *= -1
        half["cues"][:, layout.SIDEWAYS_CUES] *= -1
        half["corrections"] *= layout.MIRRORED_CORRECTIONS
        half["true_offset_px"][:, 1] *= -1
        patch, *others = (torch.from_numpy(samples[name].copy()).to(device) for name in cls._fields)
        return cls(patch.permute(0, 3, 1, 2).to(dtype) * PATCH_UNIT, *others)


def _length(vectors: Tensor) -> Tensor:
    """Return the length along axis 1, smoothed near zero."""
    return torch.sqrt(vectors.square().sum(1) + 0.003)


def _whitened2(error: Tensor, precision: Tensor) -> Tensor:
    """Return |W e|², for errors and the precisions that the layout describes, both on axis 1."""
    along = torch.exp(precision[:, 0]) * error[:, 0] + precision[:, 2] * error[:, 1]
    return along.square() + (torch.exp(precision[:, 1]) * error[:, 1]).square()


def offset_loss(error: Tensor, precision: Tensor) -> Tensor:
    """Return the negative log likelihood of errors under a Student t distribution.

    Its gradient on the error is scaled by the error's expected size. Otherwise the network would
    sharpen the easy windows and give up on the hard ones, which are those that lose tracks.
    """
    log_precision = precision[:, 0] + precision[:, 1]
    size = torch.exp(-log_precision.detach() / 2).clamp(max=2.5)
    error = error.detach() + 2 * size.unsqueeze(1) * (error - error.detach())
    spread = torch.log1p(_whitened2(error, precision) / _DEGREES_OF_FREEDOM)
    return (_DEGREES_OF_FREEDOM + 2) / 2 * spread - log_precision


def losses(outputs: Tensor, batch: Minibatch) -> dict[str, Tensor]:
    """Return the mean of each term of the loss, with its weight."""
    error = outputs[:, : layout.CORRECTIONS] - batch.corrections
    offset_error = error[:, : layout.MOVE]
    in_reach = batch.corrections[:, : layout.MOVE].norm(dim=1) < _REACH_PX
    shows_motion = in_reach & ~batch.is_frame
    distance_px = (outputs[:, : layout.MOVE].detach() - batch.true_offset_px).norm(dim=1)
    terms = {
        "offset": 0.5 * offset_loss(offset_error, outputs[:, layout.PRECISION : layout.VISIBLE]),
        "move": 0.5 * shows_motion * _length(error[:, layout.MOVE : layout.END_MOVE]),
        "end_move": 0.5 * shows_motion * _length(error[:, layout.END_MOVE : layout.WARP]),
        "warp": 0.7 * in_reach * batch.has_warp * _length(error[:, layout.WARP : layout.TURN]),
        "turn": 0.5 * shows_motion * batch.has_warp * _length(error[:, layout.TURN :]),
        "visible": functional.binary_cross_entropy_with_logits(
            outputs[:, layout.VISIBLE], batch.visible, reduction="none"
        ),
        "still": 0.5
        * ~batch.is_frame
        * functional.binary_cross_entropy_with_logits(
            outputs[:, layout.STILL], batch.still, reduction="none"
        ),
        "wrong": functional.binary_cross_entropy_with_logits(
            outputs[:, layout.WRONG], (distance_px > layout.WRONG_PX).float(), reduction="none"
        ),
        "error": 0.2 * (outputs[:, layout.LOG_ERROR] - torch.log(distance_px + 0.1)).square(),
    }
    return {name: term.mean() for name, term in terms.items()}
