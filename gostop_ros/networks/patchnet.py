"""The network of `patchnet`. networks/patchnet_layout.py describes its inputs and outputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gostop_ros.networks.patchnet_layout import CHANNELS, CUES, GRID, OUTPUTS, PARTS

_STEM = 32
_TRUNK = 48
_TOP = 64
_HIDDEN = 128
_GATE_OFFSET = 0.3  # so that the stem passes linear terms too


def _convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Stem(nn.Module):
    """Multiplies the responses of two filters.

    That gives at once the products that registration needs, such as a template's gradient times
    the events that it leaves unexplained.
    """

    def __init__(self) -> None:
        super().__init__()
        self.value = _convolution(CHANNELS, _STEM, 4, stride=2)
        self.gate = _convolution(CHANNELS, _STEM, 4, stride=2)
        nn.init.constant_(self.gate.get_parameter("1.bias"), _GATE_OFFSET)
        self.cues = nn.Linear(CUES, _TRUNK)

    def forward(self, patch: Tensor, cues: Tensor) -> tuple[Tensor, Tensor]:
        return self.value(patch) * self.gate(patch), functional.relu(self.cues(cues))


class PatchNet(nn.Module):
    """A small convolutional network, with about 5 million multiplications for each patch.

    Windows of events and frames have a stem each, and share the rest. `forward` runs `part`.
    """

    def __init__(self, part: str = "step") -> None:
        super().__init__()
        self.part = part
        self.input_shapes: dict[str, tuple[int, ...]] = {
            "patch": (CHANNELS, GRID, GRID),
            "cues": (CUES,),
        }
        self.output_names = ["outputs"]
        self.stems = nn.ModuleDict({name: _Stem() for name in PARTS})
        self.reduce = _convolution(_STEM, _TRUNK, 3, stride=2)
        self.blocks = nn.ModuleList(_convolution(_TRUNK, _TRUNK, 3) for _ in range(2))
        self.top = _convolution(_TRUNK, _TOP, 3, stride=2)
        self.cue_bias = nn.Linear(_TRUNK, _TRUNK)
        self.summary = nn.Linear(_TOP * (GRID // 8) ** 2 + _TRUNK, _HIDDEN)
        self.hidden = nn.Linear(_HIDDEN, _HIDDEN)
        self.output_head = nn.Linear(_HIDDEN, OUTPUTS)
        # Each cell also guesses the offset and its precision. Only training reads that.
        self.offset_head = nn.Conv2d(_TRUNK, 5, 1)
        for parameter in (*self.output_head.parameters(), *self.offset_head.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, patch: Tensor, cues: Tensor) -> Tensor:
        """Return the (n, OUTPUTS) outputs."""
        return self.trunk(*self.stems[self.part](patch, cues))[0]

    def trunk(self, stem: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """From a stem's results, return the outputs and each cell's guess: (n, 5, 6, 6)."""
        cells = functional.relu(self.reduce(stem))
        cells = cells + self.cue_bias(context)[:, :, None, None]
        for block in self.blocks:
            cells = cells + functional.relu(block(cells))
        features = torch.cat([functional.relu(self.top(cells)).flatten(1), context], 1)
        hidden = functional.relu(self.summary(features))
        hidden = hidden + functional.relu(self.hidden(hidden))
        with torch.autocast(stem.device.type, enabled=False):  # offsets need every digit
            outputs = self.output_head(hidden.float())
        return outputs, self.offset_head(cells).float()
