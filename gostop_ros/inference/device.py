"""What both GPU back ends share: state on the device, fixed pinned buffers, and CUDA graphs.

Torch holds the memory, so all of this but the pinning and the graphs also runs on a CPU.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch
from torch import Tensor

from gostop_ros.core.records import Array
from gostop_ros.inference.network import (
    LIGHT_GRAPH_BYTES,
    PRESENT,
    STATE_INPUT,
    STATE_OUTPUT,
    Feeds,
    Network,
    Sparse,
    run_in_parts,
)
from gostop_ros.inference.onnx_runtime import Session
from gostop_ros.inference.runner import BackEndError, Runner, SlotState

Tensors = dict[str, Tensor]
# Given fixed input and output tensors, return what fills the outputs on the current stream.
Binder = Callable[[Tensors, Tensors], Callable[[], None]]

SPARSE_INPUT = "surface"
_TOLERANCE = 2e-3  # of the largest output, or absolute below 1
_STATE_TOLERANCE = 1e-2  # TF32 moves some of a state's many numbers by 0.4%


class _DisagreementError(BackEndError):
    """A network's outputs are not ONNX Runtime's."""


class _DeviceState:
    """Row 0 belongs to no slot: a batch's padding reads and writes it."""

    def __init__(self, device: torch.device) -> None:
        self.tensors: Tensors = {}
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    @contextmanager
    def working(self) -> Iterator[None]:
        """Queue work on our own stream, which graphs need, and wait for it at the end."""
        with torch.no_grad(), torch.cuda.stream(self._stream):
            yield
        if self._stream:
            self._stream.synchronize()

    def recorded(self, work: Callable[[], None]) -> Callable[[], None]:
        """Run `work` once, so that libraries settle, and then capture it."""
        with self.working():
            work()
        if not self._stream:
            return work
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad(), torch.cuda.graph(graph, stream=self._stream):
            work()
        return graph.replay

    def pair(self, *shape: int, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
        """A pinned buffer on the host, and its twin on the device."""
        host = torch.zeros(shape, dtype=dtype, pin_memory=self._stream is not None)
        return host, torch.zeros_like(host, device=self.device)

    def write(self, name: str, slots: Array, values: Array) -> None:
        with self.working():
            self.tensors[name][slots + 1] = torch.from_numpy(values).to(self.device)

    def clear(self, slots: Array) -> None:
        with self.working():
            for tensor in self.tensors.values():
                tensor[slots + 1] = 0


class _Call:
    """One batch size: upload, gather state, run, scatter state and download, as one graph."""

    def __init__(
        self,
        size: int,
        shapes: tuple[dict[str, Array], dict[str, Array]],
        bind: Binder,
        state: _DeviceState,
    ) -> None:
        self._state = state
        with state.working():
            self._inputs, self._outputs = (
                {
                    name: torch.zeros(size, *sample.shape[1:], device=state.device)
                    for name, sample in side.items()
                }
                for side in shapes
            )
            self._uploads = self._pinned(self._inputs, (STATE_INPUT, SPARSE_INPUT))
            self._downloads = self._pinned(self._outputs, (STATE_OUTPUT,))
            self._rows = state.pair(size, dtype=torch.int64)
            cells = self._inputs[SPARSE_INPUT].numel() if SPARSE_INPUT in self._inputs else 0
            self._cells, self._values = state.pair(cells, dtype=torch.int64), state.pair(cells)
            self._execute = bind(self._inputs, self._outputs)
        self._replay = state.recorded(self._work)

    def _pinned(self, tensors: Tensors, skipped: tuple[str, ...]) -> Tensors:
        return {
            n: self._state.pair(*t.shape)[0]
            for n, t in tensors.items()
            if not n.startswith(skipped)
        }

    def _work(self) -> None:
        rows, state = self._rows[1].copy_(self._rows[0], non_blocking=True), self._state.tensors
        for name, tensor in self._inputs.items():
            if name in self._uploads:
                tensor.copy_(self._uploads[name], non_blocking=True)
            elif name.startswith(STATE_INPUT):
                torch.index_select(state[name.removeprefix(STATE_INPUT)], 0, rows, out=tensor)
        self._execute()
        for name, tensor in self._outputs.items():
            if name in self._downloads:
                self._downloads[name].copy_(tensor, non_blocking=True)
            else:
                state[name.removeprefix(STATE_OUTPUT)].index_copy_(0, rows, tensor)

    def _build_surface(self, sparse: Sparse) -> None:
        """Only the events are uploaded. Their number varies, so this is outside the graph."""
        count, uploaded = len(sparse.cells), []
        for (host, device), array in ((self._cells, sparse.cells), (self._values, sparse.values)):
            host.numpy()[:count] = array
            uploaded.append(device[:count].copy_(host[:count], non_blocking=True))
        self._inputs[SPARSE_INPUT].view(-1).zero_().index_copy_(0, uploaded[0], uploaded[1])

    def run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        count, rows = len(slots), self._rows[0].numpy()
        rows[:count], rows[count:] = slots + 1, 0
        if PRESENT in self._uploads:
            self._uploads[PRESENT].numpy()[:, 0] = rows > 0
        with self._state.working():
            for name, feed in feeds.items():
                if isinstance(feed, Sparse):
                    self._build_surface(feed)
                else:
                    self._uploads[name].numpy()[:count] = feed
            self._replay()
        return {name: tensor.numpy()[:count].copy() for name, tensor in self._downloads.items()}


class _DeviceRunner:
    def __init__(self, calls: dict[int, _Call]) -> None:
        self._calls = calls

    def run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        return run_in_parts(self._run, feeds, slots, max(self._calls))

    def _run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        return self._calls[min(size for size in self._calls if size >= len(slots))].run(
            feeds, slots
        )


def _reference_run(network: Network) -> tuple[dict[str, Array], dict[str, Array]]:
    """Sample inputs, and ONNX Runtime's outputs for them."""
    session, rng = Session(network.name, network.onnx), np.random.default_rng(0)
    inputs = {
        name: rng.random((2, *shape), np.float32) for name, shape in session.row_shapes.items()
    }
    if SPARSE_INPUT in inputs:
        inputs[SPARSE_INPUT] *= rng.random(inputs[SPARSE_INPUT].shape) < 0.05
    if PRESENT in inputs:
        inputs[PRESENT][:] = 1
    return inputs, session.run(inputs)


class DeviceBackEnd:
    """A `BackEnd`. Subclasses say how a network is executed; this one does it with torch."""

    tries_tf32 = True

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
        self.description = f"torch {torch.__version__} on {self.hardware}"
        torch.backends.cudnn.benchmark = True  # its first guess is 3 times as slow in float32

    def load(self, *networks: Network, slots: int) -> tuple[SlotState, list[Runner]]:
        """Make runners that share one state. Each is first checked against ONNX Runtime."""
        try:
            state, runs = (
                _DeviceState(self.device),
                [_reference_run(network) for network in networks],
            )
            with state.working():
                for name, sample in (item for inputs, _ in runs for item in inputs.items()):
                    if name.startswith(STATE_INPUT):
                        rows = torch.zeros(slots + 1, *sample.shape[1:], device=self.device)
                        state.tensors[name.removeprefix(STATE_INPUT)] = rows
            return state, [self._runner(*each, state) for each in zip(networks, runs, strict=True)]
        except RuntimeError as error:  # CUDA's errors, and running out of its memory
            raise BackEndError(f"{self.description} failed: {error}") from error

    @contextmanager
    def binder(self, network: Network) -> Iterator[Binder]:
        """How to execute a network. The block ends without an error only if it passed its check."""
        module = network.torch_module().to(self.device, memory_format=torch.channels_last).eval()

        def bind(inputs: Tensors, outputs: Tensors) -> Callable[[], None]:
            def execute() -> None:
                results = module(*inputs.values())
                results = (results,) if isinstance(results, Tensor) else results
                for output, result in zip(outputs.values(), results, strict=True):
                    output.copy_(result)

            return execute

        yield bind

    def _runner(
        self, network: Network, run: tuple[dict[str, Array], dict[str, Array]], state: _DeviceState
    ) -> Runner:
        """A large network's convolutions are in TF32, unless that fails the check."""
        if self.tries_tf32 and len(network.onnx) >= LIGHT_GRAPH_BYTES:
            torch.backends.cudnn.allow_tf32 = True
            with suppress(_DisagreementError):
                return self._checked_runner(network, run, state)
        torch.backends.cudnn.allow_tf32 = False
        return self._checked_runner(network, run, state)

    def _checked_runner(
        self, network: Network, run: tuple[dict[str, Array], dict[str, Array]], state: _DeviceState
    ) -> Runner:
        with self.binder(network) as bind:
            with state.working():
                inputs, outputs = (
                    {n: torch.tensor(a, device=self.device) for n, a in side.items()}
                    for side in run
                )
                for output in outputs.values():
                    output.fill_(math.nan)
                execute = bind(inputs, outputs)
                execute()
            for name, expected in run[1].items():
                error = np.abs(outputs[name].cpu().numpy() - expected).max()
                tolerance = _STATE_TOLERANCE if name.startswith(STATE_OUTPUT) else _TOLERANCE
                if not error <= tolerance * max(np.abs(expected).max(), 1):
                    raise _DisagreementError(
                        f"{self.description} gets {network.name}'s {name} wrong by {error:.3g}"
                    )
            return _DeviceRunner(
                {size: _Call(size, run, bind, state) for size in network.batch_sizes}
            )
