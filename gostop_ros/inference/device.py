"""The torch back end, and what TensorRT's shares with it.

Both keep the state on the device, transfer through fixed pinned buffers, and replay CUDA graphs.
Torch owns the memory, so everything but the pinning and the graphs also runs on a CPU.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gostop_ros.core.records import Array
from gostop_ros.inference.network import (
    LARGE_GRAPH_BYTES,
    PRESENT_INPUT,
    STATE_INPUT_PREFIX,
    STATE_OUTPUT_PREFIX,
    Feeds,
    Network,
    Sparse,
    run_in_chunks,
)
from gostop_ros.inference.onnx_runtime import Session
from gostop_ros.inference.runner import BackEndError, Runner, SlotState

Tensors = dict[str, Tensor]
# A binder takes fixed input and output tensors. It returns a function that computes the outputs
# from the inputs, on the current stream.
Binder = Callable[[Tensors, Tensors], Callable[[], None]]

_SPARSE_INPUT = "surface"  # the one input that is fed as a `Sparse`
# Tolerances are relative to an output's largest magnitude, or absolute if that is below 1.
_OUTPUT_TOLERANCE = 2e-3
_STATE_TOLERANCE = 1e-2  # TF32 moves some of a state's many numbers by 0.4%


class _MismatchError(BackEndError):
    """A network's outputs differ from ONNX Runtime's."""


class _Sample(NamedTuple):
    """A batch of random inputs of a network, and ONNX Runtime's outputs for it."""

    inputs: dict[str, Array]
    outputs: dict[str, Array]


class _StagedBuffer(NamedTuple):
    """A pinned buffer on the host, and the buffer on the device that it is uploaded to."""

    host: Tensor
    device: Tensor

    def upload(self, values: Array) -> Tensor:
        """Queue the upload of `values` into the buffer's start, and return that part of it."""
        count = len(values)
        self.host.numpy()[:count] = values
        return self.device[:count].copy_(self.host[:count], non_blocking=True)


class _DeviceState:
    """A `SlotState` on the device, with the CUDA stream of the runners that share it.

    Slot `s` is in row `s + 1`. Row 0 is a scratch row, which a batch's padding reads and writes.
    """

    def __init__(self, device: torch.device) -> None:
        self.tensors: Tensors = {}
        self.device = device
        # A CUDA graph cannot be captured on the default stream.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    @contextmanager
    def on_stream(self) -> Iterator[None]:
        """Queue the block's work on this state's stream, and wait for it at the end."""
        with torch.no_grad(), torch.cuda.stream(self._stream):
            yield
        if self._stream is not None:
            self._stream.synchronize()

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Return a function that replays `work` as a CUDA graph; on a CPU, `work` itself."""
        # Libraries allocate memory and choose algorithms on their first call, which must
        # therefore come before the capture.
        with self.on_stream():
            work()
        if self._stream is None:
            return work
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad(), torch.cuda.graph(graph, stream=self._stream):
            work()
        return graph.replay

    def host_buffer(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """Return zeros on the host, in pinned memory if the device is a GPU."""
        return torch.zeros(shape, dtype=dtype, pin_memory=self._stream is not None)

    def staged_buffer(self, length: int, dtype: torch.dtype) -> _StagedBuffer:
        """Return a vector of zeros on the host and another on the device."""
        host = self.host_buffer((length,), dtype)
        return _StagedBuffer(host, torch.zeros_like(host, device=self.device))

    def allocate(self, inputs: dict[str, Array], slots: int) -> None:
        """Add a zeroed tensor for each state input among a network's sample `inputs`."""
        for name, batch in inputs.items():
            if name.startswith(STATE_INPUT_PREFIX):
                rows = torch.zeros(slots + 1, *batch.shape[1:], device=self.device)
                self.tensors[name.removeprefix(STATE_INPUT_PREFIX)] = rows

    def write(self, name: str, slots: Array, values: Array) -> None:
        with self.on_stream():
            self.tensors[name][slots + 1] = torch.from_numpy(values).to(self.device)

    def clear(self, slots: Array) -> None:
        with self.on_stream():
            for tensor in self.tensors.values():
                tensor[slots + 1] = 0


class _FixedBatch:
    """The buffers and the CUDA graph that run a network at one batch size."""

    def __init__(self, size: int, sample: _Sample, bind: Binder, state: _DeviceState) -> None:
        self._state = state
        with state.on_stream():
            self._inputs = self._device_buffers(size, sample.inputs)
            self._outputs = self._device_buffers(size, sample.outputs)
            self._uploads = self._host_buffers(self._inputs, (STATE_INPUT_PREFIX, _SPARSE_INPUT))
            self._downloads = self._host_buffers(self._outputs, (STATE_OUTPUT_PREFIX,))
            self._state_rows = state.staged_buffer(size, torch.int64)
            max_cells = self._inputs[_SPARSE_INPUT].numel() if _SPARSE_INPUT in self._inputs else 0
            self._sparse_cells = state.staged_buffer(max_cells, torch.int64)
            self._sparse_values = state.staged_buffer(max_cells, torch.float32)
            self._execute = bind(self._inputs, self._outputs)
        self._replay = state.capture(self._transfer_and_execute)

    def run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        """Pad the feeds to this batch size, run them, and return the real rows' outputs."""
        count = len(slots)
        state_rows = self._state_rows.host.numpy()
        state_rows[:count] = slots + 1
        state_rows[count:] = 0
        if PRESENT_INPUT in self._uploads:
            self._uploads[PRESENT_INPUT].numpy()[:, 0] = state_rows > 0
        with self._state.on_stream():
            for name, feed in feeds.items():
                if isinstance(feed, Sparse):
                    self._upload_sparse(feed)
                else:
                    self._uploads[name].numpy()[:count] = feed
            self._replay()
        return {name: tensor.numpy()[:count].copy() for name, tensor in self._downloads.items()}

    def _device_buffers(self, size: int, batches: dict[str, Array]) -> Tensors:
        """Return a device tensor of `size` rows for each sample batch."""
        return {
            name: torch.zeros(size, *batch.shape[1:], device=self._state.device)
            for name, batch in batches.items()
        }

    def _host_buffers(self, tensors: Tensors, skipped_prefixes: tuple[str, ...]) -> Tensors:
        """Return a host buffer for each device tensor whose name has none of the prefixes."""
        return {
            name: self._state.host_buffer(tensor.shape)
            for name, tensor in tensors.items()
            if not name.startswith(skipped_prefixes)
        }

    def _transfer_and_execute(self) -> None:
        """Upload, gather the state, execute, scatter the state and download: the CUDA graph."""
        rows = self._state_rows.device.copy_(self._state_rows.host, non_blocking=True)
        state = self._state.tensors
        for name, tensor in self._inputs.items():
            if name in self._uploads:
                tensor.copy_(self._uploads[name], non_blocking=True)
            elif name.startswith(STATE_INPUT_PREFIX):
                key = name.removeprefix(STATE_INPUT_PREFIX)
                torch.index_select(state[key], 0, rows, out=tensor)
        self._execute()
        for name, tensor in self._outputs.items():
            if name in self._downloads:
                self._downloads[name].copy_(tensor, non_blocking=True)
            else:
                key = name.removeprefix(STATE_OUTPUT_PREFIX)
                state[key].index_copy_(0, rows, tensor)

    def _upload_sparse(self, sparse: Sparse) -> None:
        """Upload only the non-zero elements, and build the dense input on the device.

        Their number varies from call to call, so this cannot be part of the CUDA graph.
        """
        cells = self._sparse_cells.upload(sparse.cells)
        values = self._sparse_values.upload(sparse.values)
        self._inputs[_SPARSE_INPUT].view(-1).zero_().index_copy_(0, cells, values)


class _DeviceRunner:
    """A `Runner` that gives each batch to the smallest fixed size that holds it."""

    def __init__(self, batches_by_size: dict[int, _FixedBatch]) -> None:
        self._batches_by_size = batches_by_size

    def run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        return run_in_chunks(self._run_chunk, feeds, slots, max(self._batches_by_size))

    def _run_chunk(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        size = min(size for size in self._batches_by_size if size >= len(slots))
        return self._batches_by_size[size].run(feeds, slots)


def _make_sample(network: Network) -> _Sample:
    """Run a network in ONNX Runtime on two rows of random inputs."""
    session = Session(network.name, network.onnx)
    rng = np.random.default_rng(0)
    inputs = {
        name: rng.random((2, *shape), np.float32) for name, shape in session.row_shapes.items()
    }
    if _SPARSE_INPUT in inputs:
        inputs[_SPARSE_INPUT] *= rng.random(inputs[_SPARSE_INPUT].shape) < 0.05
    if PRESENT_INPUT in inputs:
        inputs[PRESENT_INPUT][:] = 1
    return _Sample(inputs, session.run(inputs))


class DeviceBackEnd:
    """The `BackEnd` that runs torch modules. A subclass's `binder` uses another engine."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
        self.description = f"torch {torch.__version__} on {self.hardware}"
        # Without benchmarking, cuDNN picks float32 algorithms that are 3 times as slow.
        torch.backends.cudnn.benchmark = True

    def load(self, *networks: Network, slots: int) -> tuple[SlotState, list[Runner]]:
        """Return a state with `slots` rows, and a runner for each network.

        Raises:
            BackEndError: The device failed, or a network's outputs differ from ONNX Runtime's.
        """
        try:
            state = _DeviceState(self.device)
            samples = [_make_sample(network) for network in networks]
            with state.on_stream():
                for sample in samples:
                    state.allocate(sample.inputs, slots)
            return state, [
                self._fastest_runner(network, sample, state)
                for network, sample in zip(networks, samples, strict=True)
            ]
        except RuntimeError as error:  # CUDA's errors, and running out of its memory
            raise BackEndError(f"{self.description} failed: {error}") from error

    @contextmanager
    def binder(self, network: Network, tf32: bool) -> Iterator[Binder]:
        """Yield a network's `Binder`. The block raises if the network fails its check."""
        torch.backends.cudnn.allow_tf32 = tf32
        module = network.torch_module().to(self.device, memory_format=torch.channels_last).eval()

        def bind(inputs: Tensors, outputs: Tensors) -> Callable[[], None]:
            def execute() -> None:
                results = module(*inputs.values())
                if isinstance(results, Tensor):
                    results = (results,)
                for output, result in zip(outputs.values(), results, strict=True):
                    output.copy_(result)

            return execute

        yield bind

    def tries_tf32(self, network: Network) -> bool:
        """Return whether a network is tried in TF32 before float32. Only a large one gains."""
        return len(network.onnx) >= LARGE_GRAPH_BYTES

    def _fastest_runner(self, network: Network, sample: _Sample, state: _DeviceState) -> Runner:
        """Return a runner in TF32 if that is tried and passes the check, else in float32."""
        if self.tries_tf32(network):
            with suppress(_MismatchError):
                return self._checked_runner(network, sample, state, tf32=True)
        return self._checked_runner(network, sample, state, tf32=False)

    def _checked_runner(
        self, network: Network, sample: _Sample, state: _DeviceState, tf32: bool
    ) -> Runner:
        """Check a network's outputs on the sample, then build its runner."""
        with self.binder(network, tf32) as bind:
            with state.on_stream():
                inputs = self._copy_to_device(sample.inputs)
                outputs = self._copy_to_device(sample.outputs)
                for output in outputs.values():
                    output.fill_(math.nan)  # so that an output that is never written fails
                execute = bind(inputs, outputs)
                execute()
            self._check_outputs(network, outputs, sample.outputs)
            return _DeviceRunner(
                {size: _FixedBatch(size, sample, bind, state) for size in network.batch_sizes}
            )

    def _copy_to_device(self, arrays: dict[str, Array]) -> Tensors:
        return {name: torch.tensor(array, device=self.device) for name, array in arrays.items()}

    def _check_outputs(
        self, network: Network, outputs: Tensors, expected_outputs: dict[str, Array]
    ) -> None:
        """Raise `_MismatchError` unless every output is within its tolerance."""
        for name, expected in expected_outputs.items():
            error = np.abs(outputs[name].cpu().numpy() - expected).max()
            is_state = name.startswith(STATE_OUTPUT_PREFIX)
            tolerance = _STATE_TOLERANCE if is_state else _OUTPUT_TOLERANCE
            # Written with `not`, so that NaN fails too.
            if not error <= tolerance * max(np.abs(expected).max(), 1):
                raise _MismatchError(
                    f"{self.description} gets {network.name}'s {name} wrong by {error:.3g}"
                )
