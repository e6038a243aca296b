"""BlinkTrack's event network and Deep-EV-Tracker, for inference from their authors' tensors.

Each is two graphs. `ReferenceEncoder` runs once for a track, and `TrackerStep` at every stop.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from gostop_ros.core.records import Array
from gostop_ros.networks.layouts import HEAD, UNCERTAINTY, stage_names

_LEAK = 0.1
_NORM_EPSILON = 1e-5
_HEADS = 8


def _convolution(weight: Tensor, bias: Tensor, stride: int = 1, padding: int = 0) -> nn.Conv2d:
    outputs, inputs, kernel, _ = weight.shape
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, device="meta")
    layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
    return layer


class _Checkpoint:
    """Makes layers from tensors by their keys, in float64, with BatchNorm folded in."""

    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self._tensors = tensors

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def __getitem__(self, key: str) -> Tensor:
        return torch.tensor(self._tensors[key], dtype=torch.float64)

    def convolution(self, key: str, stride: int = 1, padding: int = 0) -> nn.Conv2d:
        return _convolution(self[f"{key}.weight"], self[f"{key}.bias"], stride, padding)

    def linear(self, key: str, separator: str = ".") -> nn.Linear:
        weight, bias_key = self[f"{key}{separator}weight"], f"{key}{separator}bias"
        layer = nn.Linear(weight.shape[1], weight.shape[0], bias_key in self, device="meta")
        layer.weight = nn.Parameter(weight)
        if bias_key in self:
            layer.bias = nn.Parameter(self[bias_key])
        return layer

    def block(self, key: str, stride: int = 1, padding: int = 0) -> nn.Sequential:
        layers: list[nn.Module] = []
        for index in (i for i in (0, 3) if f"{key}.model.{i}.weight" in self):
            norm = f"{key}.model.{index + 1}"
            scale = self[f"{norm}.weight"] / torch.sqrt(self[f"{norm}.running_var"] + _NORM_EPSILON)
            weight = self[f"{key}.model.{index}.weight"] * scale[:, None, None, None]
            bias = self[f"{norm}.bias"] - scale * self[f"{norm}.running_mean"]
            layers += [_convolution(weight, bias, stride, padding), nn.LeakyReLU(_LEAK)]
        if f"{key}.model.6.weight" in self:
            layers += [self.convolution(f"{key}.model.6", stride=2), nn.ReLU()]
        return nn.Sequential(*layers)

    def way_down(self, key: str, kind: str) -> nn.Sequential:
        return nn.Sequential(
            *(
                self.block(f"{key}.conv_bottom_{name}", *((2, 3) if name == "00" else ()))
                for name in stage_names(kind)
            )
        )


class _Pyramid(nn.Module):
    """An encoder, less its last convolution. It gives the full map, and the 1 x 1 one."""

    def __init__(self, checkpoint: _Checkpoint, key: str, kind: str) -> None:
        super().__init__()
        levels = stage_names(kind)[-2::-1]
        self.down = checkpoint.way_down(key, kind)
        self.laterals = nn.ModuleList(
            checkpoint.convolution(f"{key}.conv_lateral_{n}") for n in levels
        )
        self.smoothers = nn.ModuleList(
            checkpoint.convolution(f"{key}.conv_dealias_{n}", padding=1) for n in levels
        )
        self.out = checkpoint.block(f"{key}.conv_out.0", padding=1)

    def forward(self, patch: Tensor) -> tuple[Tensor, Tensor]:
        maps = [patch]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        rising = bottleneck = maps.pop()
        for lateral, smoother in zip(self.laterals, self.smoothers, strict=True):
            level = maps.pop()
            rising = functional.interpolate(rising, int(level.shape[-1]), mode="bilinear")
            rising = smoother(rising + lateral(level))
        return self.out(rising), bottleneck


def _views(full: Tensor, kind: str) -> list[Tensor]:
    """The 31 x 31 maps that the head reads. BlinkTrack has its centre, and all of it pooled."""
    if kind == "deep-ev":
        return [full]
    return [functional.avg_pool2d(full[:, :, 15:47, 15:47], 2, 1), functional.avg_pool2d(full, 2)]


class ReferenceEncoder(nn.Module):
    """From a grey patch to a correlation kernel and the reference's maps.

    Event features are only ever dotted with the reference's descriptor, and their last
    convolution is linear. The two fold into one 3 x 3 kernel; its bias cancels in the softmax.
    """

    outputs = ("next_kernel", "next_maps")

    def __init__(self, tensors: Mapping[str, Array], kind: str) -> None:
        super().__init__()
        checkpoint, key, self.kind = _Checkpoint(tensors), "reference_encoder", kind
        self.pyramid = _Pyramid(checkpoint, key, kind)
        self.last = checkpoint.convolution(f"{key}.conv_out.1", padding=1)
        self.redirect = checkpoint.convolution("reference_redir", padding=1)
        self.taps = nn.Parameter(
            checkpoint["target_encoder.conv_out.1.weight"].permute(0, 2, 3, 1).flatten(1)
        )
        if kind == "deep-ev":
            self.describe = checkpoint.block(f"{key}.conv_bottleneck_out.0", padding=1).append(
                checkpoint.convolution(f"{key}.conv_bottleneck_out.1", padding=1)
            )

    def forward(self, patch: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel, as 9 taps by 384 channels, and the maps."""
        hidden, bottleneck = self.pyramid(patch)
        features = self.last(hidden)
        centre = (
            self.describe(bottleneck) if self.kind == "deep-ev" else features[:, :, 30:32, 30:32]
        )
        kernel = (centre.mean((2, 3)) @ self.taps).reshape(-1, 9, self.last.out_channels)
        return kernel, torch.cat(_views(self.redirect(features), self.kind), 1)


class _TwoConvolutions(nn.Module):
    """Two linear 3 x 3 convolutions as one 5 x 5, so that the wide map between is never made.

    Padding makes that inexact on the border, which is therefore computed in two steps.
    """

    def __init__(self, first: nn.Conv2d, second: nn.Conv2d) -> None:
        super().__init__()
        self.first, self.second = first, second
        weight = functional.conv2d(
            first.weight.transpose(0, 1), second.weight.flip(2, 3), padding=2
        )
        bias = functional.linear(first.bias, second.weight.sum((2, 3)), second.bias)  # type: ignore[arg-type]
        self.merged = _convolution(
            weight.transpose(0, 1).detach().contiguous(), bias.detach(), padding=1
        )

    def _edge(self, hidden: Tensor, axis: int, at_end: bool) -> Tensor:
        strip = hidden.narrow(axis, at_end * (int(hidden.shape[axis]) - 3), 3)
        padding = [1, 1, 1, 1]  # left, right, top, bottom: all but the side that was cut
        padding[2 * (3 - axis) + (not at_end)] = 0
        for layer in (self.first, self.second):
            strip = functional.conv2d(functional.pad(strip, padding), layer.weight, layer.bias)
        return strip

    def forward(self, hidden: Tensor) -> Tensor:
        left, right = (self._edge(hidden, 3, at_end)[:, :, 1:-1] for at_end in (False, True))
        middle = torch.cat([left, self.merged(hidden), right], 3)
        return torch.cat([self._edge(hidden, 2, False), middle, self._edge(hidden, 2, True)], 2)


class _Attention(nn.Module):
    """Deep-EV-Tracker's attention between the tracks that stop together."""

    def __init__(self, checkpoint: _Checkpoint, head: str) -> None:
        super().__init__()
        self.project = checkpoint.linear(f"{head}.multihead_attention0.in_proj", "_")
        self.merge = checkpoint.linear(f"{head}.multihead_attention0.out_proj")
        self.gain = nn.Parameter(checkpoint[f"{head}.ls_layer.gamma"])

    def forward(self, fused: Tensor, present: Tensor) -> Tensor:
        width = self.merge.in_features // _HEADS
        query, key, value = (
            self.project(fused).reshape(-1, 3 * _HEADS, width).transpose(0, 1).split(_HEADS)
        )
        scores = query @ key.transpose(1, 2) / width**0.5 + 1e9 * (present.T - 1)
        mixed = (scores.softmax(2) @ value).transpose(0, 1).flatten(1)
        attended: Tensor = fused + self.gain * self.merge(mixed)
        return attended


class TrackerStep(nn.Module):
    """From a time surface and a track's state to its move in pixels, and its next state."""

    def __init__(self, tensors: Mapping[str, Array], kind: str) -> None:
        super().__init__()
        checkpoint, head, self.kind = _Checkpoint(tensors), HEAD[kind], kind
        self.pyramid = _Pyramid(checkpoint, "target_encoder", kind)
        self.redirect = _TwoConvolutions(
            checkpoint.convolution("target_encoder.conv_out.1"),
            checkpoint.convolution("target_redir"),
        )
        self.sum_taps = nn.Parameter(torch.eye(9, dtype=torch.float64).reshape(1, 9, 3, 3))
        self.before = nn.Sequential(*(checkpoint.block(f"{head}.conv{n}", padding=1) for n in "12"))
        self.lstm = checkpoint.convolution(f"{head}.convlstm0.Gates", padding=1)
        self.after = nn.Sequential(
            checkpoint.block(f"{head}.conv3", padding=1),
            checkpoint.block(f"{head}.conv4"),
            nn.Flatten(),
        )
        leaky = nn.LeakyReLU(_LEAK)
        self.fuse = nn.Sequential(
            checkpoint.linear(f"{head}.fusion_layer0.0"),
            leaky,
            checkpoint.linear(f"{head}.fusion_layer0.2"),
            leaky,
        )
        self.gate = checkpoint.linear(f"{head}.gates")
        self.predict = nn.Sequential(
            checkpoint.linear(f"{head}.output_layers.0"), leaky, checkpoint.linear("predictor")
        )
        self.inputs = [
            "surface",
            "state_kernel",
            "state_maps",
            "state_hidden",
            "state_cell",
            "state_memory",
        ]
        self.outputs = ["move", "next_hidden", "next_cell", "next_memory"]
        self.attend = self.judge = None
        if kind == "deep-ev":
            self.attend = _Attention(checkpoint, head)
            self.inputs.append("present")
        elif f"{UNCERTAINTY}.linear.weight" in checkpoint:
            self.judge = checkpoint.way_down(UNCERTAINTY, UNCERTAINTY).extend(
                nn.Sequential(nn.Flatten(), checkpoint.linear(f"{UNCERTAINTY}.linear"))
            )
            self.outputs.append("visibility_logits")

    def forward(
        self,
        surface: Tensor,
        kernel: Tensor,
        maps: Tensor,
        hidden: Tensor,
        cell: Tensor,
        memory: Tensor,
        present: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """The results, in the order of `outputs`."""
        features, side = self.pyramid(surface)[0], int(surface.shape[-1])
        taps = (kernel @ features.flatten(2)).reshape(-1, 9, side, side)
        correlations = _views(functional.conv2d(taps, self.sum_taps, padding=1), self.kind)
        views = zip(
            correlations,
            _views(self.redirect(features), self.kind),
            maps.split(128, 1),
            strict=True,
        )
        joint = torch.cat(
            [
                part
                for scores, events, reference in views
                for part in (scores.flatten(1).softmax(1).reshape(-1, 1, 31, 31), events, reference)
            ],
            1,
        )
        enter, forget, leave, candidate = self.lstm(
            torch.cat([self.before(joint), hidden], 1)
        ).split(128, 1)
        cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
        hidden = leave.sigmoid() * cell.tanh()
        fused = self.fuse(torch.cat([self.after(hidden), memory], 1))
        if self.attend:
            fused = self.attend(fused, present)
        kept = self.gate(torch.cat([memory, fused], 1)).sigmoid()
        memory = kept * memory + (1 - kept) * fused
        return (
            self.predict(memory),
            hidden,
            cell,
            memory,
            *([self.judge(joint)] if self.judge else []),
        )
