"""`blinktrack-compact`: this project's own small network, modelled on BlinkTrack.

One step takes one window of events:

1. Predict the move from the last step, and warp the reference patch to the predicted pose.
2. Correlate the time surface's features with the warped reference's.
3. For each of 7 x 7 cells, output the residual flow and its precision.
4. Fit a similarity transform to the flows, by weighted least squares.
5. A GRU blends the prediction with the fit, and estimates whether the track is still right.

A pose or a move is (x, y, angle, log scale). Inside the network the last two are multiplied by
`_LEVER_ARM_PX`, so that all four are in pixels; names for such values end in `_px`.
B is the batch size.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gostop_ros.networks.compact_layout import MEMORY_SIZE, PATCH_PX, REFERENCE_PX
from gostop_ros.networks.inputs import CHANNELS

_ENCODER_WIDTH = 16
_FUSION_WIDTH = 32
_CELL_WIDTH = 48
# The memory is the GRU's hidden state, the expected next move (4), and the log event count (1).
_HIDDEN_SIZE = MEMORY_SIZE - 5
_CELLS_ACROSS = 7
_CELL_PITCH_PX = 4
# The 13 displacements of the feature maps at which they are correlated.
_SHIFTS = [(dx, dy) for dx in range(-2, 3) for dy in range(-2, 3) if abs(dx) + abs(dy) <= 2]
# Regularises the fit, so that a direction that no cell constrains stays at the prediction.
_RIDGE = 8.0
# An angle or a log scale is weighted by how far it moves a point at this radius.
_LEVER_ARM_PX = 10.0


def _conv_block(
    inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _encoder(inputs: int) -> nn.Module:
    """Return an encoder from (B, inputs, 31, 31) to (B, 16, 15, 15)."""
    return nn.Sequential(
        _conv_block(inputs, _ENCODER_WIDTH, kernel=5, stride=2, padding=1),
        nn.Conv2d(_ENCODER_WIDTH, _ENCODER_WIDTH, 3, padding=1),
    )


def _grid(count: int, pitch_px: float) -> Tensor:
    """Return the x and y of a centred square grid's points, in row-major order: (2, count²)."""
    line = (torch.arange(count) - (count - 1) / 2) * pitch_px
    return torch.cartesian_prod(line, line).T.flip(0).contiguous()


def _flow_jacobian() -> Tensor:
    """Return the derivative of each cell's flow by the move in pixels: (1, 2, 4, 49).

    A move (tx, ty, a, s) gives the cell at (x, y) the flow (tx - a y + s x, ty + a x + s y),
    with x and y in units of the lever arm.
    """
    x, y = _grid(_CELLS_ACROSS, _CELL_PITCH_PX) / _LEVER_ARM_PX
    one = torch.ones_like(x)
    zero = torch.zeros_like(x)
    along_x = torch.stack([one, zero, -y, x])
    along_y = torch.stack([zero, one, x, y])
    return torch.stack([along_x, along_y])[None]


def whiten(precisions: Tensor, along_x: Tensor, along_y: Tensor) -> Tensor:
    """Multiply each cell's vectors by U, so that their errors have unit variance.

    U = [[exp(a), c], [0, exp(b)]] is the Cholesky factor of the cell's precision matrix, UᵀU.
    A cell on an edge can thus be precise across the edge and vague along it, at any orientation.

    Args:
        precisions: Each cell's (a, b, c): (B, 3, 49).
        along_x: The x components of K vectors for each cell: (B or 1, K, 49).
        along_y: Their y components.

    Returns:
        The first components of all cells, then the second: (B, K, 98).
    """
    log_xx, log_yy, xy = precisions.split(1, 1)
    first = torch.exp(log_xx) * along_x + xy * along_y
    second = torch.exp(log_yy) * along_y
    return torch.cat([first, second], 2)


class StepOutput(NamedTuple):
    """The results of one step. Only training uses the last three.

    Attributes:
        move: The change of pose: (B, 4).
        confidence: The log odds that the track is right, and the log of its expected error in
            pixels: (B, 2). The ONNX graph calls it `judgement`.
        memory: The recurrent state for the next step: (B, MEMORY_SIZE).
        predicted_move_px: The move by which the reference was warped: (B, 4).
        flows: Each cell's flow from the predicted pose to the feature: (B, 2, 49).
        precisions: The flows' precisions, as `whiten` takes them: (B, 3, 49).
    """

    move: Tensor
    confidence: Tensor
    memory: Tensor
    predicted_move_px: Tensor
    flows: Tensor
    precisions: Tensor


class CompactNetwork(nn.Module):
    """The network. The names of its layers are the keys in weights files."""

    sample_grid: Tensor
    gradient_kernels: Tensor
    pose_to_px: Tensor
    flow_jacobian: Tensor
    augmented_identity: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.input_shapes: dict[str, tuple[int, ...]] = {
            "surface": (CHANNELS, PATCH_PX, PATCH_PX),
            "pose": (4,),
            "state_reference": (1, REFERENCE_PX, REFERENCE_PX),
            "state_memory": (MEMORY_SIZE,),
        }
        self.output_names = ["move", "judgement", "next_memory"]

        self.events = _encoder(CHANNELS)
        self.reference = _encoder(3)
        self.modulation = nn.Linear(_HIDDEN_SIZE + 2, 2 * _ENCODER_WIDTH)
        self.fusion = nn.Sequential(
            _conv_block(len(_SHIFTS) + 3 * _ENCODER_WIDTH, _FUSION_WIDTH, kernel=1),
            _conv_block(_FUSION_WIDTH, _CELL_WIDTH, kernel=3, stride=2),
            _conv_block(_CELL_WIDTH, _CELL_WIDTH, kernel=3, padding=1),
        )
        self.cell_head = nn.Conv2d(_CELL_WIDTH, 5, 1)
        self.summary = nn.Sequential(nn.Linear(_CELL_WIDTH + 14, _HIDDEN_SIZE), nn.ReLU())
        self.from_input = nn.Linear(_HIDDEN_SIZE, 3 * _HIDDEN_SIZE)
        self.from_hidden = nn.Linear(_HIDDEN_SIZE, 3 * _HIDDEN_SIZE)
        self.head = nn.Linear(_HIDDEN_SIZE, 23)
        for layer in (self.modulation, self.cell_head, self.head):
            nn.init.normal_(layer.weight, std=0.01)

        x_difference = torch.tensor([[0.0, 0, 0], [-2, 0, 2], [0, 0, 0]])
        constants = {
            "sample_grid": _grid(PATCH_PX + 2, 1),  # with a border of 1 px, for the gradients
            "flow_jacobian": _flow_jacobian(),
            "augmented_identity": torch.eye(4, 5),
            "gradient_kernels": torch.stack([x_difference, x_difference.T])[:, None],
            "pose_to_px": torch.tensor([1, 1, _LEVER_ARM_PX, _LEVER_ARM_PX]),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(
        self, surface: Tensor, pose: Tensor, reference: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the move, the confidence and the next memory of `step`."""
        output = self.step(surface, pose, reference, memory)
        return output.move, output.confidence, output.memory

    def step(self, surface: Tensor, pose: Tensor, reference: Tensor, memory: Tensor) -> StepOutput:
        """Track through one window of events.

        Args:
            surface: The window's time surface: (B, 10, 31, 31).
            pose: The feature's offset from the patch's centre, its angle and its log scale: (B, 4).
            reference: The log intensity around the feature in its first frame: (B, 1, 63, 63).
            memory: The last step's memory, or zeros for a new track: (B, MEMORY_SIZE).
        """
        hidden, expected_px, last_log_count = memory.split([_HIDDEN_SIZE, 4, 1], 1)
        has_event = torch.clamp(surface * 1e6, max=0.5)  # 0.5 where there is an event, else 0
        log_count = torch.log(has_event.flatten(1).sum(1, keepdim=True) + 2)
        # The number of events is proportional to the move, whatever the window's length.
        predicted_px = expected_px * torch.exp(torch.clamp(log_count - last_log_count, max=0.7))
        prior_px = predicted_px.detach()  # the prediction is trained by its own loss term alone

        warped = self._warp_reference(reference, pose + prior_px / self.pose_to_px)
        events = surface + has_event
        context = torch.cat([hidden, torch.tanh(prior_px[:, :2])], 1)
        cell_features = self._correlate(events, warped, context)
        flows, precisions = self.cell_head(cell_features).flatten(2).split([2, 3], 1)
        precisions = 4 * torch.tanh(precisions / 4)
        fitted_px, log_fit_precision = self._fit_move(flows, precisions)

        pooled = cell_features.flatten(2).mean(2)
        centred_log_count = log_count - 4
        count_change = torch.tanh(log_count - last_log_count)
        cues = [
            pooled,
            torch.tanh(fitted_px),
            torch.tanh(prior_px),
            log_fit_precision / 3,
            centred_log_count,
            count_change,
        ]
        hidden = self._update_hidden(self.summary(torch.cat(cues, 1)), hidden)

        outputs = self.head(hidden).split([4, 4, 4, 4, 4, 1, 2], 1)
        fit_gain, correction, prior_gain, move_carry, prior_carry, moving, confidence = outputs
        # This gate reaches exactly 0, so that no bias accumulates while the scene is still.
        moving = torch.clamp(1.1 * torch.sigmoid(moving + 2) - 0.05, 0, 1)
        move_px = moving * (
            2 * torch.sigmoid(prior_gain) * prior_px
            + 2 * torch.sigmoid(fit_gain) * fitted_px
            + 0.2 * correction
        )
        next_px = torch.sigmoid(move_carry) * move_px + torch.sigmoid(prior_carry - 1) * prior_px
        memory = torch.cat([hidden, torch.clamp(next_px, -10, 10), log_count], 1)
        move = move_px / self.pose_to_px
        return StepOutput(move, confidence, memory, predicted_px, flows, precisions)

    def _warp_reference(self, reference: Tensor, pose: Tensor) -> Tensor:
        """Return the reference as it would appear in the patch at a pose: (B, 3, 31, 31).

        The patch's pixel p shows the reference at R(-angle) (p - (x, y)) / scale. The channels
        are the x and y gradients, and the log intensity less its mean.
        """
        x, y, angle, log_scale = pose.split(1, 1)
        unit = torch.exp(-log_scale) / (REFERENCE_PX // 2)  # grid_sample spans -1 to 1
        cos = unit * torch.cos(angle)
        sin = unit * torch.sin(angle)
        dx = self.sample_grid[:1] - x
        dy = self.sample_grid[1:] - y
        grid = torch.stack([cos * dx + sin * dy, cos * dy - sin * dx], 2)
        grid = grid.reshape(-1, PATCH_PX + 2, PATCH_PX + 2, 2)
        warped = functional.grid_sample(reference, grid, padding_mode="border", align_corners=True)
        inner = warped[:, :, 1:-1, 1:-1]
        centred = inner - inner.mean((2, 3), keepdim=True)
        gradients = torch.tanh(functional.conv2d(warped, self.gradient_kernels))
        return torch.cat([gradients, centred], 1)

    def _correlate(self, surface: Tensor, warped: Tensor, context: Tensor) -> Tensor:
        """Encode and correlate the two patches, and return the cells' features: (B, 48, 7, 7).

        `context` scales and shifts the reference's channels, because the edges that fire events
        depend on the direction of motion.
        """
        if self.training:  # convolutions on a CPU are faster in this layout
            surface = surface.contiguous(memory_format=torch.channels_last)
            warped = warped.contiguous(memory_format=torch.channels_last)
        events = self.events(surface)
        reference = self.reference(warped)
        scale, shift = self.modulation(context)[:, :, None, None].split(_ENCODER_WIDTH, 1)
        reference = reference * (1 + scale) + shift

        padded = functional.pad(reference, (2, 2, 2, 2))
        side = PATCH_PX // 2
        correlations = []
        for dx, dy in _SHIFTS:
            shifted = padded[:, :, 2 + dy : 2 + dy + side, 2 + dx : 2 + dx + side]
            correlations.append((events * shifted).sum(1, keepdim=True))
        stacked = torch.cat([*correlations, events, reference, events * reference], 1)
        cell_features: Tensor = self.fusion(stacked)
        return cell_features

    def _fit_move(self, flows: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor]:
        """Fit a move m to the cells' flows, by solving (AᵀA + ridge I) m = Aᵀb.

        A is the whitened flow Jacobian (98 x 4), and b the whitened flows (98).

        Returns:
            The move in pixels, (B, 4), and the centred logs of the elimination's pivots, (B, 4),
            which measure how well each of its components is constrained.
        """
        design = whiten(precisions, self.flow_jacobian[:, 0], self.flow_jacobian[:, 1])  # Aᵀ
        measured = whiten(precisions, *flows.split(1, 1))  # bᵀ
        system = design @ torch.cat([design, measured], 1).transpose(1, 2)  # [AᵀA | Aᵀb]: (B, 4, 5)
        system = system + _RIDGE * self.augmented_identity
        # Gauss-Jordan elimination is written out, because ONNX has no linear solver.
        pivots = []
        for k in range(4):
            row = system[:, k : k + 1]
            column = system[:, :, k : k + 1]
            pivot = row[:, :, k : k + 1]
            system = system - (column - self.augmented_identity[:, k : k + 1]) * (row / pivot)
            pivots.append(pivot)
        return system[:, :, 4], torch.log(torch.cat(pivots, 1).flatten(1)) - 4

    def _update_hidden(self, summary: Tensor, hidden: Tensor) -> Tensor:
        """Apply a GRU cell. It is written out so that every back end accepts its export."""
        input_reset, input_update, input_new = self.from_input(summary).split(_HIDDEN_SIZE, 1)
        hidden_reset, hidden_update, hidden_new = self.from_hidden(hidden).split(_HIDDEN_SIZE, 1)
        reset = torch.sigmoid(input_reset + hidden_reset)
        update = torch.sigmoid(input_update + hidden_update)
        candidate = torch.tanh(input_new + reset * hidden_new)
        return hidden + update * (candidate - hidden)
