"""The back end for TensorRT 10 and 11, and for TensorRT for RTX."""

import hashlib
import importlib
import importlib.util
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from gostop_ros.core.outputs import replacing
from gostop_ros.core.paths import cache_path
from gostop_ros.inference.device import Binder, DeviceBackEnd, Tensors
from gostop_ros.inference.network import Network
from gostop_ros.inference.runner import BackEndError

logger = logging.getLogger(__name__)

# TensorRT for RTX has float32 engines from the first of these compute capabilities. From the
# second it supports every GPU, and below that only those in its `ComputeCapability` enum.
_RTX_FLOAT32_FROM = (8, 0)
_RTX_ALL_FROM = (12, 0)
_RTX = "tensorrt_rtx"


def import_tensorrt() -> Any:
    """Return the `tensorrt` module if it is installed, as on a Jetson, or else `tensorrt_rtx`.

    Raises:
        BackEndError: Neither is installed, or the one found is broken or too old.
    """
    if importlib.util.find_spec("tensorrt"):
        name = "tensorrt"
    elif importlib.util.find_spec(_RTX):
        name = _RTX
    else:
        raise BackEndError("TensorRT is not installed: see the gpu extra in docs/gpu.md")
    try:
        trt = importlib.import_module(name)
    except ImportError as error:
        raise BackEndError(f"{name} cannot be loaded: {error}") from error
    if name == "tensorrt" and int(trt.__version__.partition(".")[0]) < 10:
        raise BackEndError(f"TensorRT {trt.__version__} is too old: 10 or later is needed")
    return trt


def _progress_monitor(trt: Any, name: str) -> Any:
    """Return a monitor that logs the steps of a build's top-level phases."""

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self._steps: dict[str, int] = {}

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            if parent is None:
                self._steps[phase] = steps

        def step_complete(self, phase: str, step: int) -> bool:
            if phase in self._steps:
                logger.info(f"{name}: {phase}, step {step + 1} of {self._steps[phase]}")
            return True

        def phase_finish(self, phase: str) -> None:
            pass

    return Monitor()


def check_rtx_runs_on(trt: Any, capability: tuple[int, int]) -> None:
    """Raise `BackEndError` if TensorRT for RTX does not support a compute capability.

    The library itself would build an engine for any GPU, and only then refuse to load it.
    """
    major, minor = capability
    is_listed = hasattr(trt.ComputeCapability, f"SM{major}{minor}") or capability >= _RTX_ALL_FROM
    if not is_listed or capability < _RTX_FLOAT32_FROM:
        raise BackEndError(
            f"TensorRT for RTX has no float32 engines for compute capability {major}.{minor}:"
            " `pip install tensorrt`, or set device to cuda"
        )


def _start(factory: Any, trt_logger: Any) -> Any:
    """Return a new `Builder` or `Runtime`. Their bindings raise `TypeError` if CUDA fails."""
    try:
        return factory(trt_logger)
    except TypeError as error:
        raise BackEndError(
            "TensorRT cannot start CUDA: its CUDA 13 builds need NVIDIA's driver 580 or later"
        ) from error


def build_engine(trt: Any, trt_logger: Any, network: Network, tf32: bool) -> bytes:
    """Build and serialise an engine for any batch size up to the network's largest."""
    builder = _start(trt.Builder, trt_logger)
    definition = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(definition, trt_logger)
    if not parser.parse(network.onnx):
        raise BackEndError(f"TensorRT cannot read {network.name}: {parser.get_error(0)}")
    profile = builder.create_optimization_profile()
    config = builder.create_builder_config()
    for index in range(definition.num_inputs):
        tensor = definition.get_input(index)
        row_shape = tuple(tensor.shape)[1:]
        min_shape = (1, *row_shape)
        optimal_shape = (network.batch_sizes[-2], *row_shape)
        max_shape = (network.batch_sizes[-1], *row_shape)
        profile.set_shape(tensor.name, min_shape, optimal_shape, max_shape)
    config.add_optimization_profile(profile)
    if not tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if trt.__name__ == _RTX:  # an engine that allocates as it runs cannot go into a CUDA graph
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    config.progress_monitor = _progress_monitor(trt, network.name)
    logger.info(f"building the TensorRT engine of {network.name}, once; a large one takes minutes")
    serialized = builder.build_serialized_network(definition, config)
    if serialized is None:
        raise BackEndError(f"TensorRT could not build {network.name} for this GPU")
    return bytes(serialized)


class _RtxContexts:
    """Makes the execution contexts of a TensorRT for RTX engine, which compiles as it runs."""

    def __init__(self, trt: Any, engine: Any, kernels_path: Path) -> None:
        self._engine = engine
        self._kernels_path = kernels_path
        config = engine.create_runtime_config()
        allocation = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        config.set_execution_context_allocation_strategy(allocation)
        # By default it runs slow stand-ins while it compiles, and a CUDA graph would keep those.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager
        self._kernels = config.create_runtime_cache()
        if kernels_path.exists():
            self._kernels.deserialize(kernels_path.read_bytes())  # it ignores a stale or bad file
        config.set_runtime_cache(self._kernels)
        self._config = config

    def create_execution_context(self) -> Any:
        return self._engine.create_execution_context(self._config)

    def save_kernels(self) -> None:
        with replacing(self._kernels_path) as scratch:
            scratch.write_bytes(bytes(self._kernels.serialize()))


class TensorRt(DeviceBackEnd):
    """The `BackEnd` that runs TensorRT engines.

    An engine is cached by graph, precision, TensorRT version and GPU, while it passes its check.
    """

    def __init__(self, device: torch.device, trt: Any) -> None:
        super().__init__(device)
        self._trt = trt
        self._is_rtx = trt.__name__ == _RTX
        if self._is_rtx and device.type == "cuda":
            check_rtx_runs_on(trt, torch.cuda.get_device_capability(device))
        self._trt_logger = trt.Logger(trt.Logger.ERROR)
        self._runtime = _start(trt.Runtime, self._trt_logger)
        self.description = f"{trt.__name__} {trt.__version__} on {self.hardware}"

    def engine_path(self, network: Network, tf32: bool) -> Path:
        """Return the path at which a network's engine is cached."""
        key = hashlib.sha256(network.onnx)
        key.update(f"{network.batch_sizes} {tf32} {self.description}".encode())
        return cache_path(f"{Path(network.name).stem}-{key.hexdigest()[:16]}.engine")

    def tries_tf32(self, network: Network) -> bool:
        """Return False if a float32 engine is cached: TF32 has failed, and is slow to build."""
        return super().tries_tf32(network) and not self.engine_path(network, tf32=False).exists()

    @contextmanager
    def binder(self, network: Network, tf32: bool) -> Iterator[Binder]:
        """Yield the `Binder` of the cached engine, or of a newly built one."""
        path = self.engine_path(network, tf32)
        kernels_path = path.with_suffix(".kernels")
        built = b""
        engine = None
        if path.exists():
            engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if engine is None:  # there is no cached engine, or its file is damaged
            built = build_engine(self._trt, self._trt_logger, network, tf32)
            engine = self._runtime.deserialize_cuda_engine(built)
        if engine is None:
            raise BackEndError(f"{self.description} cannot load its own engine of {network.name}")
        contexts = _RtxContexts(self._trt, engine, kernels_path) if self._is_rtx else engine
        try:
            yield lambda inputs, outputs: self._bind(contexts, inputs, outputs)
        except BackEndError:  # it has failed its check, and would do so at every start
            path.unlink(missing_ok=True)
            kernels_path.unlink(missing_ok=True)
            raise
        if built:
            with replacing(path) as scratch:
                scratch.write_bytes(built)
        if self._is_rtx:
            contexts.save_kernels()

    def _stream(self) -> int:
        return torch.cuda.current_stream().cuda_stream if self.device.type == "cuda" else 0

    def _bind(self, contexts: Any, inputs: Tensors, outputs: Tensors) -> Callable[[], None]:
        """Return a function that runs an engine on fixed tensors, on the current stream."""
        # A CUDA graph needs an execution context of its own for each input shape.
        context = contexts.create_execution_context()
        if context is None:
            raise BackEndError(f"{self.description} has too little free memory")
        for name, tensor in inputs.items():
            context.set_input_shape(name, tuple(tensor.shape))
        for name, tensor in (inputs | outputs).items():
            context.set_tensor_address(name, tensor.data_ptr())
        workspace = None
        if self._is_rtx:
            size = context.engine.device_memory_size_v2
            workspace = torch.empty(size, dtype=torch.uint8, device=self.device)
            context.set_device_memory(workspace.data_ptr(), size)
            if not context.is_stream_capturable(self._stream()):
                raise BackEndError(f"{self.description} cannot put an engine in a CUDA graph")

        # The default argument holds what must outlive the context.
        def execute(_kept: Any = (contexts, workspace)) -> None:
            if not context.execute_async_v3(self._stream()):
                raise BackEndError(f"{self.description} failed to run an engine")

        return execute
