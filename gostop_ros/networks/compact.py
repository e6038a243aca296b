"""`blinktrack-compact`: a small network of BlinkTrack's kind. It is ours, not its authors'.

It correlates a time surface with a reference patch that is warped to the predicted pose. Each
cell of the result gives a flow and its certainty; weighted least squares makes a pose of them;
and a recurrent head decides how much of that to believe.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gostop_ros.networks.compact_layout import MEMORY_SIZE, PATCH_PX, REFERENCE_PX
from gostop_ros.networks.inputs import CHANNELS

_WIDTH, _FUSED, _DEEP = 16, 32, 48
_HIDDEN = MEMORY_SIZE - 5  # the rest of the memory is the expected next move, and the log count
_CELLS_ACROSS = 7
_SHIFTS = [(dx, dy) for dx in range(-2, 3) for dy in range(-2, 3) if abs(dx) + abs(dy) <= 2]
_RIDGE = 8.0  # what no cell knows is left to the guess
LEVER_PX = 10.0  # angles and log scales are weighed by how far they move a point at this radius


def _block(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _grid(count: int, step_px: float) -> Tensor:
    """The x and y of a centred square grid's points, as two rows."""
    line = (torch.arange(count) - (count - 1) / 2) * step_px
    return torch.cartesian_prod(line, line).T.flip(0).contiguous()


def whitened(certainties: Tensor, along_x: Tensor, along_y: Tensor) -> Tensor:
    """Scale each cell's vector so that its errors are of size 1 in every direction.

    A certainty is a triangular matrix: its two log diagonals, and its slant. A cell on an edge
    can thus be sure across the edge and unsure along it, whichever way the edge runs.
    """
    log_x, log_y, slant = certainties.split(1, 1)
    return torch.cat([torch.exp(log_x) * along_x + slant * along_y, torch.exp(log_y) * along_y], 2)


class Step(NamedTuple):
    """A move is x, y, angle and log scale. The last three fields are for training."""

    move: Tensor
    judgement: Tensor  # the log odds that the track is right, and the log of its error in pixels
    memory: Tensor
    guess: Tensor  # the move that the last step foresaw, which the reference was warped by
    flows: Tensor  # for each cell, from the guess to the feature
    certainties: Tensor  # of the flows: see `whitened`


class CompactNetwork(nn.Module):
    """`pose` is the feature's offset from the patch's centre, its angle, and its log scale."""

    pixels: Tensor
    slopes: Tensor
    lever: Tensor
    patterns: Tensor
    identity: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.events = nn.Sequential(
            _block(CHANNELS, _WIDTH, 5, 2, 1), nn.Conv2d(_WIDTH, _WIDTH, 3, 1, 1)
        )
        self.reference = nn.Sequential(
            _block(3, _WIDTH, 5, 2, 1), nn.Conv2d(_WIDTH, _WIDTH, 3, 1, 1)
        )
        self.modulation = nn.Linear(_HIDDEN + 2, 2 * _WIDTH)
        self.fusion = nn.Sequential(
            _block(len(_SHIFTS) + 3 * _WIDTH, _FUSED, 1),
            _block(_FUSED, _DEEP, 3, 2),
            _block(_DEEP, _DEEP, 3, 1, 1),
        )
        self.cell_head = nn.Conv2d(_DEEP, 5, 1)
        self.summary = nn.Sequential(nn.Linear(_DEEP + 14, _HIDDEN), nn.ReLU())
        self.from_input, self.from_hidden = (nn.Linear(_HIDDEN, 3 * _HIDDEN) for _ in range(2))
        self.head = nn.Linear(_HIDDEN, 23)
        for layer in (self.modulation, self.cell_head, self.head):
            nn.init.normal_(layer.weight, std=0.01)
        difference = torch.tensor([[0.0, 0, 0], [-2, 0, 2], [0, 0, 0]])
        x, y = _grid(_CELLS_ACROSS, 4) / LEVER_PX
        one, zero = torch.ones_like(x), torch.zeros_like(x)
        patterns = ([one, zero, -y, x], [zero, one, x, y])  # each cell's flow for each unit move
        constants = {
            "pixels": _grid(PATCH_PX + 2, 1),
            "patterns": torch.stack([torch.stack(axis) for axis in patterns])[None],
            "identity": torch.eye(4, 5),
            "slopes": torch.stack([difference, difference.T])[:, None],
            "lever": torch.tensor([1, 1, LEVER_PX, LEVER_PX]),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(
        self, surface: Tensor, pose: Tensor, reference: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The move, the judgement and the next memory."""
        return self.step(surface, pose, reference, memory)[:3]

    def step(self, surface: Tensor, pose: Tensor, reference: Tensor, memory: Tensor) -> Step:
        """One window."""
        hidden, expected, last_log_count = memory.split([_HIDDEN, 4, 1], 1)
        fired = torch.clamp(surface * 1e6, max=0.5)
        log_count = torch.log(fired.flatten(1).sum(1, keepdim=True) + 2)
        # Events come in proportion to the move, whatever the window's length.
        foreseen = expected * torch.exp(torch.clamp(log_count - last_log_count, max=0.7))
        guess = foreseen.detach()
        seen = self._warped(reference, pose + guess / self.lever)
        features = self._fused(
            surface + fired, seen, torch.cat([hidden, torch.tanh(guess[:, :2])], 1)
        )
        flows, certainties = self.cell_head(features).flatten(2).split([2, 3], 1)
        certainties = 4 * torch.tanh(certainties / 4)
        fitted, log_certainty = self._fitted(flows, certainties)

        pooled = features.flatten(2).mean(2)
        count_cues = [log_count - 4, torch.tanh(log_count - last_log_count)]
        cues = [pooled, torch.tanh(fitted), torch.tanh(guess), log_certainty / 3, *count_cues]
        hidden = self._remembered(self.summary(torch.cat(cues, 1)), hidden)
        outputs = self.head(hidden).split([4, 4, 4, 4, 4, 1, 2], 1)
        gain, correction, keep, carry, keep_expected, moving, judgement = outputs
        # The gate reaches 0 exactly, so that no bias adds up while the scene is still.
        moving = torch.clamp(1.1 * torch.sigmoid(moving + 2) - 0.05, 0, 1)
        move = moving * (
            2 * torch.sigmoid(keep) * guess + 2 * torch.sigmoid(gain) * fitted + 0.2 * correction
        )
        expected = torch.sigmoid(carry) * move + torch.sigmoid(keep_expected - 1) * guess
        memory = torch.cat([hidden, torch.clamp(expected, -10, 10), log_count], 1)
        return Step(move / self.lever, judgement, memory, foreseen, flows, certainties)

    def _warped(self, reference: Tensor, pose: Tensor) -> Tensor:
        """The reference as the patch would see it: its two slopes, and its centred brightness."""
        x, y, angle, log_scale = pose.split(1, 1)
        unit = torch.exp(-log_scale) / (REFERENCE_PX // 2)
        cos, sin = unit * torch.cos(angle), unit * torch.sin(angle)
        dx, dy = self.pixels[:1] - x, self.pixels[1:] - y
        grid = torch.stack([cos * dx + sin * dy, cos * dy - sin * dx], 2)
        grid = grid.reshape(-1, PATCH_PX + 2, PATCH_PX + 2, 2)
        seen = functional.grid_sample(reference, grid, padding_mode="border", align_corners=True)
        inner = seen[:, :, 1:-1, 1:-1]
        centred = inner - inner.mean((2, 3), keepdim=True)
        return torch.cat([torch.tanh(functional.conv2d(seen, self.slopes)), centred], 1)

    def _fused(self, surface: Tensor, seen: Tensor, context: Tensor) -> Tensor:
        if self.training:  # the layout that a CPU's convolutions prefer
            surface, seen = (
                x.contiguous(memory_format=torch.channels_last) for x in (surface, seen)
            )
        events, reference = self.events(surface), self.reference(seen)
        scale, shift = self.modulation(context)[:, :, None, None].split(_WIDTH, 1)
        reference = reference * (1 + scale) + shift
        padded, side = functional.pad(reference, (2, 2, 2, 2)), PATCH_PX // 2
        correlation = [
            (events * padded[:, :, 2 + dy : 2 + dy + side, 2 + dx : 2 + dx + side]).sum(
                1, keepdim=True
            )
            for dx, dy in _SHIFTS
        ]
        features: Tensor = self.fusion(
            torch.cat([*correlation, events, reference, events * reference], 1)
        )
        return features

    def _fitted(self, flows: Tensor, certainties: Tensor) -> tuple[Tensor, Tensor]:
        """The shift, turn and zoom that the flows give, and the log of each one's certainty."""
        design = whitened(certainties, self.patterns[:, 0], self.patterns[:, 1])
        measured = whitened(certainties, *flows.split(1, 1))
        system = design @ torch.cat([design, measured], 1).transpose(1, 2) + _RIDGE * self.identity
        pivots = []
        for k in range(4):  # Gauss-Jordan, because no back end exports a solver
            row, column = system[:, k : k + 1], system[:, :, k : k + 1]
            pivots.append(row[:, :, k : k + 1])
            system = system - (column - self.identity[:, k : k + 1]) * (row / pivots[-1])
        return system[:, :, 4], torch.log(torch.cat(pivots, 1).flatten(1)) - 4

    def _remembered(self, summary: Tensor, hidden: Tensor) -> Tensor:
        """A GRU cell, written out so that every back end takes its export."""
        new, old = (
            x.split(_HIDDEN, 1) for x in (self.from_input(summary), self.from_hidden(hidden))
        )
        reset, update = torch.sigmoid(new[0] + old[0]), torch.sigmoid(new[1] + old[1])
        return hidden + update * (torch.tanh(new[2] + reset * old[2]) - hidden)
