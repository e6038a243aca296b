"""BlinkTrack's event network and Deep-EV-Tracker, for inference from their authors' tensors.

Each tracker is two graphs. `ReferenceEncoder` runs once for a track, and `TrackerStep` at every
stop. In shapes, B is the batch size, P the patch's side, and V the number of views of the patch
(2 for BlinkTrack, 1 for Deep-EV-Tracker).
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from gostop_ros.core.records import Array
from gostop_ros.networks.inputs import CHANNELS
from gostop_ros.networks.layouts import FEATURE_WIDTH, HEAD, PATCH_PX, STAGES, UNCERTAINTY

_LEAKY_SLOPE = 0.1
_BATCH_NORM_EPSILON = 1e-5
_ATTENTION_HEADS = 8
_VIEW_PX = 31


def _convolution(weight: Tensor, bias: Tensor, stride: int = 1, padding: int = 0) -> nn.Conv2d:
    """Return a convolution layer with the given parameters."""
    outputs, inputs, kernel, _ = weight.shape
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, device="meta")
    layer.weight = nn.Parameter(weight)
    layer.bias = nn.Parameter(bias)
    return layer


class _Checkpoint:
    """Builds float64 layers from a checkpoint's tensors, by their keys."""

    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self._tensors = tensors

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def __getitem__(self, key: str) -> Tensor:
        return torch.tensor(self._tensors[key], dtype=torch.float64)

    def convolution(self, key: str, stride: int = 1, padding: int = 0) -> nn.Conv2d:
        return _convolution(self[f"{key}.weight"], self[f"{key}.bias"], stride, padding)

    def linear(self, key: str, separator: str = ".") -> nn.Linear:
        weight = self[f"{key}{separator}weight"]
        bias_key = f"{key}{separator}bias"
        outputs, inputs = weight.shape
        layer = nn.Linear(inputs, outputs, bias=bias_key in self, device="meta")
        layer.weight = nn.Parameter(weight)
        if bias_key in self:
            layer.bias = nn.Parameter(self[bias_key])
        return layer

    def block(self, key: str, stride: int = 1, padding: int = 0) -> nn.Sequential:
        """Return a block of one or two convolutions, and its downsampling layer if it has one.

        Each BatchNorm is folded into its convolution: with s = gamma / sqrt(variance + epsilon),
        the weight becomes s W, and the bias beta - s mean.
        """
        layers: list[nn.Module] = []
        for index in (0, 3):
            weight_key = f"{key}.model.{index}.weight"
            if weight_key not in self:
                continue
            norm = f"{key}.model.{index + 1}"
            deviation = torch.sqrt(self[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
            scale = self[f"{norm}.weight"] / deviation
            weight = self[weight_key] * scale[:, None, None, None]
            bias = self[f"{norm}.bias"] - scale * self[f"{norm}.running_mean"]
            layers += [_convolution(weight, bias, stride, padding), nn.LeakyReLU(_LEAKY_SLOPE)]
        if f"{key}.model.6.weight" in self:
            layers += [self.convolution(f"{key}.model.6", stride=2), nn.ReLU()]
        return nn.Sequential(*layers)

    def bottom_up(self, key: str, kind: str) -> nn.Sequential:
        """Return an encoder's bottom-up path, with one block for each stage."""
        blocks = [
            self.block(f"{key}.conv_bottom_{stage.name}", stage.stride, stage.padding)
            for stage in STAGES[kind]
        ]
        return nn.Sequential(*blocks)


class _FeaturePyramid(nn.Module):
    """An encoder without its last convolution, which its users fold into other layers."""

    def __init__(self, checkpoint: _Checkpoint, key: str, kind: str) -> None:
        super().__init__()
        levels = [stage.name for stage in reversed(STAGES[kind][:-1])]
        self.bottom_up = checkpoint.bottom_up(key, kind)
        self.laterals = nn.ModuleList(
            checkpoint.convolution(f"{key}.conv_lateral_{level}") for level in levels
        )
        self.dealiasers = nn.ModuleList(
            checkpoint.convolution(f"{key}.conv_dealias_{level}", padding=1) for level in levels
        )
        self.output = checkpoint.block(f"{key}.conv_out.0", padding=1)

    def forward(self, patch: Tensor) -> tuple[Tensor, Tensor]:
        """Return the full-size map, (B, 384, P, P), and the bottleneck, (B, 384, 1, 1)."""
        maps = [patch]
        for stage in self.bottom_up:
            maps.append(stage(maps[-1]))
        bottleneck = maps.pop()
        top_down = bottleneck
        for lateral, dealias in zip(self.laterals, self.dealiasers, strict=True):
            level = maps.pop()
            top_down = functional.interpolate(top_down, int(level.shape[-1]), mode="bilinear")
            top_down = dealias(top_down + lateral(level))
        return self.output(top_down), bottleneck


def _views(full: Tensor, kind: str) -> list[Tensor]:
    """Return the 31 x 31 views of a map that the head reads.

    Deep-EV-Tracker's map has that size already. BlinkTrack reads the centre of its map, and the
    whole map at half resolution.
    """
    if kind == "deep-ev":
        return [full]
    centre = functional.avg_pool2d(full[:, :, 15:47, 15:47], 2, 1)
    whole = functional.avg_pool2d(full, 2)
    return [centre, whole]


class ReferenceEncoder(nn.Module):
    """Encodes a track's grey patch as a correlation kernel and the reference's feature maps.

    The published networks correlate a descriptor d of the reference with the event features
    W * h + b, where W is the event encoder's last convolution. That is linear, so
    d · (W * h + b) = (d · W) * h + d · b. The first term needs only one 3 x 3 kernel, d · W.
    The second is the same at every pixel, and cancels in the softmax that follows.
    """

    def __init__(self, tensors: Mapping[str, Array], kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.input_shapes: dict[str, tuple[int, ...]] = {
            "patch": (1, PATCH_PX[kind], PATCH_PX[kind])
        }
        self.output_names = ["next_kernel", "next_maps"]

        checkpoint = _Checkpoint(tensors)
        key = "reference_encoder"
        self.pyramid = _FeaturePyramid(checkpoint, key, kind)
        self.last = checkpoint.convolution(f"{key}.conv_out.1", padding=1)
        self.redirect = checkpoint.convolution("reference_redir", padding=1)
        event_weight = checkpoint["target_encoder.conv_out.1.weight"]  # W: (384, 384, 3, 3)
        self.event_taps = nn.Parameter(event_weight.permute(0, 2, 3, 1).flatten(1))
        if kind == "deep-ev":
            self.describe = checkpoint.block(f"{key}.conv_bottleneck_out.0", padding=1)
            self.describe.append(checkpoint.convolution(f"{key}.conv_bottleneck_out.1", padding=1))

    def forward(self, patch: Tensor) -> tuple[Tensor, Tensor]:
        """Return the kernel, (B, 9 taps, 384), and the maps, (B, 128 V, 31, 31)."""
        hidden, bottleneck = self.pyramid(patch)
        features = self.last(hidden)
        if self.kind == "deep-ev":
            descriptor = self.describe(bottleneck).mean((2, 3))
        else:
            descriptor = features[:, :, 30:32, 30:32].mean((2, 3))  # the four central pixels
        kernel = (descriptor @ self.event_taps).reshape(-1, 9, FEATURE_WIDTH)
        maps = torch.cat(_views(self.redirect(features), self.kind), 1)
        return kernel, maps


class _MergedConvolutions(nn.Module):
    """Two consecutive padded 3 x 3 convolutions, computed as one 5 x 5 convolution.

    That avoids making the wide map between them. The merged kernel is wrong on the outermost
    pixels, where the second convolution sees zero padding, so those are computed in two steps.
    """

    def __init__(self, first: nn.Conv2d, second: nn.Conv2d) -> None:
        super().__init__()
        self.first = first
        self.second = second
        # The merged kernel is the full convolution of the two kernels.
        weight = functional.conv2d(
            first.weight.transpose(0, 1), second.weight.flip(2, 3), padding=2
        )
        bias = functional.linear(first.bias, second.weight.sum((2, 3)), second.bias)  # type: ignore[arg-type]
        weight = weight.transpose(0, 1).detach().contiguous()
        self.merged = _convolution(weight, bias.detach(), padding=1)

    def forward(self, hidden: Tensor) -> Tensor:
        last = int(hidden.shape[-1]) - 3  # the map is square
        left = self._border(hidden.narrow(3, 0, 3), (1, 0, 1, 1))[:, :, 1:-1]
        right = self._border(hidden.narrow(3, last, 3), (0, 1, 1, 1))[:, :, 1:-1]
        middle = torch.cat([left, self.merged(hidden), right], 3)
        top = self._border(hidden.narrow(2, 0, 3), (1, 1, 1, 0))
        bottom = self._border(hidden.narrow(2, last, 3), (1, 1, 0, 1))
        return torch.cat([top, middle, bottom], 2)

    def _border(self, strip: Tensor, padding: tuple[int, int, int, int]) -> Tensor:
        """Return the output's outermost line, from the input's outermost three.

        `padding` is for the left, right, top and bottom: 0 on the side where the strip was cut.
        """
        for layer in (self.first, self.second):
            strip = functional.conv2d(functional.pad(strip, padding), layer.weight, layer.bias)
        return strip


class _Attention(nn.Module):
    """Deep-EV-Tracker's multi-head self-attention between the tracks of a batch."""

    def __init__(self, checkpoint: _Checkpoint, head: str) -> None:
        super().__init__()
        self.in_projection = checkpoint.linear(f"{head}.multihead_attention0.in_proj", "_")
        self.out_projection = checkpoint.linear(f"{head}.multihead_attention0.out_proj")
        self.layer_scale = nn.Parameter(checkpoint[f"{head}.ls_layer.gamma"])

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        """Return `features`, (B, 256), plus their attention to the rows where `present` is 1."""
        width = self.out_projection.in_features // _ATTENTION_HEADS
        projected = self.in_projection(features).reshape(-1, 3 * _ATTENTION_HEADS, width)
        query, key, value = projected.transpose(0, 1).split(_ATTENTION_HEADS)  # (heads, B, width)
        scores = query @ key.transpose(1, 2) / width**0.5
        scores = scores + 1e9 * (present.T - 1)  # masks the batch's padding
        mixed = (scores.softmax(2) @ value).transpose(0, 1).flatten(1)
        attended: Tensor = features + self.layer_scale * self.out_projection(mixed)
        return attended


class TrackerStep(nn.Module):
    """Computes a track's move in pixels, and its next state, from a time surface."""

    def __init__(self, tensors: Mapping[str, Array], kind: str) -> None:
        super().__init__()
        self.kind = kind
        side_px = PATCH_PX[kind]
        views = side_px // _VIEW_PX
        self.input_shapes: dict[str, tuple[int, ...]] = {
            "surface": (CHANNELS, side_px, side_px),
            "state_kernel": (9, FEATURE_WIDTH),
            "state_maps": (128 * views, _VIEW_PX, _VIEW_PX),
            "state_hidden": (128, 7, 7),
            "state_cell": (128, 7, 7),
            "state_memory": (256,),
        }
        self.output_names = ["move", "next_hidden", "next_cell", "next_memory"]

        checkpoint = _Checkpoint(tensors)
        head = HEAD[kind]
        leaky_relu = nn.LeakyReLU(_LEAKY_SLOPE)
        self.pyramid = _FeaturePyramid(checkpoint, "target_encoder", kind)
        self.redirect = _MergedConvolutions(
            checkpoint.convolution("target_encoder.conv_out.1"),
            checkpoint.convolution("target_redir"),
        )
        # Convolving with this shifts the response to each tap by the tap's offset, and adds them.
        self.sum_taps = nn.Parameter(torch.eye(9, dtype=torch.float64).reshape(1, 9, 3, 3))
        self.before_lstm = nn.Sequential(
            checkpoint.block(f"{head}.conv1", padding=1),
            checkpoint.block(f"{head}.conv2", padding=1),
        )
        self.lstm = checkpoint.convolution(f"{head}.convlstm0.Gates", padding=1)
        self.after_lstm = nn.Sequential(
            checkpoint.block(f"{head}.conv3", padding=1),
            checkpoint.block(f"{head}.conv4"),
            nn.Flatten(),
        )
        self.fuse = nn.Sequential(
            checkpoint.linear(f"{head}.fusion_layer0.0"),
            leaky_relu,
            checkpoint.linear(f"{head}.fusion_layer0.2"),
            leaky_relu,
        )
        self.memory_gate = checkpoint.linear(f"{head}.gates")
        self.predict = nn.Sequential(
            checkpoint.linear(f"{head}.output_layers.0"), leaky_relu, checkpoint.linear("predictor")
        )
        self.attention: _Attention | None = None
        self.visibility: nn.Sequential | None = None
        if kind == "deep-ev":
            self.attention = _Attention(checkpoint, head)
            self.input_shapes["present"] = (1,)
        elif f"{UNCERTAINTY}.linear.weight" in checkpoint:
            self.visibility = nn.Sequential(
                *checkpoint.bottom_up(UNCERTAINTY, UNCERTAINTY),
                nn.Flatten(),
                checkpoint.linear(f"{UNCERTAINTY}.linear"),
            )
            self.output_names.append("visibility_logits")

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
        """Take the inputs of `input_shapes`, and return the outputs of `output_names`."""
        joint = self._correlate(surface, kernel, maps)
        hidden, cell = self._step_lstm(self.before_lstm(joint), hidden, cell)
        fused = self.fuse(torch.cat([self.after_lstm(hidden), memory], 1))
        if self.attention is not None:
            fused = self.attention(fused, present)
        retained = self.memory_gate(torch.cat([memory, fused], 1)).sigmoid()
        memory = retained * memory + (1 - retained) * fused
        outputs = [self.predict(memory), hidden, cell, memory]
        if self.visibility is not None:
            outputs.append(self.visibility(joint))
        return tuple(outputs)

    def _correlate(self, surface: Tensor, kernel: Tensor, maps: Tensor) -> Tensor:
        """Stack each view's correlation, event features and reference map: (B, 257 V, 31, 31)."""
        features, _ = self.pyramid(surface)
        side_px = int(surface.shape[-1])
        # Each track has its own kernel, so its convolution is a batched matrix product.
        tap_responses = (kernel @ features.flatten(2)).reshape(-1, 9, side_px, side_px)
        correlation = functional.conv2d(tap_responses, self.sum_taps, padding=1)
        correlation_views = _views(correlation, self.kind)
        event_views = _views(self.redirect(features), self.kind)
        reference_views = maps.split(128, 1)
        channels = []
        for scores, events, reference in zip(
            correlation_views, event_views, reference_views, strict=True
        ):
            probabilities = scores.flatten(1).softmax(1).reshape(-1, 1, _VIEW_PX, _VIEW_PX)
            channels += [probabilities, events, reference]
        return torch.cat(channels, 1)

    def _step_lstm(self, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Return the convolutional LSTM's next hidden and cell states. All are (B, 128, 7, 7)."""
        gates = self.lstm(torch.cat([inputs, hidden], 1))
        input_gate, forget_gate, output_gate, candidate = gates.split(128, 1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        return hidden, cell
