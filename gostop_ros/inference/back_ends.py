"""Open a back end by the name of its device. Only a GPU's imports torch or TensorRT."""

import ctypes

from gostop_ros.inference.onnx_runtime import OnnxRuntime
from gostop_ros.inference.runner import BackEnd, BackEndError

GPU_DEVICES = ("tensorrt", "cuda")  # the faster first


def require_gpu() -> None:
    """Say why torch cannot use a GPU, unless it can."""
    try:
        if status := ctypes.CDLL("libcuda.so.1").cuInit(0):
            raise BackEndError(f"the NVIDIA driver finds no usable GPU (CUDA error {status})")
    except OSError:
        raise BackEndError("no NVIDIA driver is installed") from None
    try:
        import torch
    except ImportError as error:
        raise BackEndError(f"{error}: see the gpu extra in docs/gpu.md") from None
    if not torch.cuda.is_available():
        raise BackEndError(f"torch {torch.__version__} cannot use this GPU: install a CUDA build")


def open_back_end(device: str) -> BackEnd:
    """Open `cpu`, `tensorrt` or `cuda`, or say why it cannot be used."""
    if device == "cpu":
        return OnnxRuntime()
    require_gpu()
    import torch

    from gostop_ros.inference.device import DeviceBackEnd
    from gostop_ros.inference.tensorrt_engines import TensorRt, import_tensorrt

    gpu = torch.device("cuda")
    return DeviceBackEnd(gpu) if device == "cuda" else TensorRt(gpu, import_tensorrt())
