"""The TensorRT back end: TensorRT 10 or 11, or TensorRT for RTX, which all have these calls."""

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


_RTX_FLOAT32_FROM, _RTX_ALL_FROM = (8, 0), (12, 0)  # compute capabilities


def import_tensorrt() -> Any:
    """The system's TensorRT if there is one, as on a Jetson, or else TensorRT for RTX."""
    name = next(filter(importlib.util.find_spec, ("tensorrt", "tensorrt_rtx")), None)
    if not name:
        raise BackEndError("TensorRT is not installed: see the gpu extra in docs/gpu.md")
    try:
        trt = importlib.import_module(name)
    except ImportError as error:
        raise BackEndError(f"{name} cannot be loaded: {error}") from error
    if name == "tensorrt" and int(trt.__version__.partition(".")[0]) < 10:
        raise BackEndError(f"TensorRT {trt.__version__} is too old: 10 or later is needed")
    return trt


def _progress_monitor(trt: Any, name: str) -> Any:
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
    """TensorRT for RTX would build an engine for any GPU, and only then refuse to load it."""
    major, minor = capability
    is_listed = hasattr(trt.ComputeCapability, f"SM{major}{minor}") or capability >= _RTX_ALL_FROM
    if not is_listed or capability < _RTX_FLOAT32_FROM:
        raise BackEndError(
            f"TensorRT for RTX has no float32 engines for compute capability {major}.{minor}:"
            " `pip install tensorrt`, or set device to cuda"
        )


def build_engine(trt: Any, trt_logger: Any, network: Network) -> bytes:
    """Build a float32 engine for every batch up to the network's largest."""
    builder = trt.Builder(trt_logger)
    definition = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(definition, trt_logger)
    if not parser.parse(network.onnx):
        raise BackEndError(f"TensorRT cannot read {network.name}: {parser.get_error(0)}")
    profile, config = builder.create_optimization_profile(), builder.create_builder_config()
    for tensor in map(definition.get_input, range(definition.num_inputs)):
        batches = (1, network.batch_sizes[-2], network.batch_sizes[-1])  # least, usual and most
        profile.set_shape(tensor.name, *((batch, *tuple(tensor.shape)[1:]) for batch in batches))
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)  # its effect on these engines is unmeasured
    config.progress_monitor = _progress_monitor(trt, network.name)
    logger.info(f"building the TensorRT engine of {network.name}, once; a large one takes minutes")
    plan = builder.build_serialized_network(definition, config)
    if plan is None:
        raise BackEndError(f"TensorRT could not build {network.name} for this GPU")
    return bytes(plan)


class TensorRt(DeviceBackEnd):
    """Engines are cached by graph, TensorRT version and GPU, once they have passed their check."""

    tries_tf32 = False

    def __init__(self, device: torch.device, trt: Any) -> None:
        super().__init__(device)
        self._trt = trt
        if trt.__name__ == "tensorrt_rtx":
            check_rtx_runs_on(trt, torch.cuda.get_device_capability(device))
        self._trt_logger = trt.Logger(trt.Logger.ERROR)
        self._runtime = trt.Runtime(self._trt_logger)
        self.description = f"{trt.__name__} {trt.__version__} on {self.hardware}"

    def engine_path(self, network: Network) -> Path:
        """Where a network's engine is cached."""
        key = hashlib.sha256(network.onnx)
        key.update(f"{network.batch_sizes} {self.description}".encode())
        return cache_path(f"{Path(network.name).stem}-{key.hexdigest()[:16]}.engine")

    @contextmanager
    def binder(self, network: Network) -> Iterator[Binder]:
        """Load the cached engine, or build one."""
        path, built = self.engine_path(network), b""
        engine = self._runtime.deserialize_cuda_engine(path.read_bytes()) if path.exists() else None
        if engine is None:
            path.unlink(missing_ok=True)
            built = build_engine(self._trt, self._trt_logger, network)
            engine = self._runtime.deserialize_cuda_engine(built)
        if engine is None:
            raise BackEndError(f"{self.description} cannot load its own engine of {network.name}")
        yield lambda inputs, outputs: self._bind(engine, inputs, outputs)
        if built:
            with replacing(path) as scratch:
                scratch.write_bytes(built)

    def _bind(self, engine: Any, inputs: Tensors, outputs: Tensors) -> Callable[[], None]:
        context = engine.create_execution_context()  # one for each shape, as a CUDA graph needs
        if context is None:
            raise BackEndError(f"{self.description} has too little free memory")
        for name, tensor in inputs.items():
            context.set_input_shape(name, tuple(tensor.shape))
        for name, tensor in (inputs | outputs).items():
            context.set_tensor_address(name, tensor.data_ptr())

        def execute(engine: Any = engine) -> None:  # the engine must outlive its context
            stream = torch.cuda.current_stream().cuda_stream if self.device.type == "cuda" else 0
            if not context.execute_async_v3(stream):
                raise BackEndError(f"{self.description} failed to run an engine")

        return execute
