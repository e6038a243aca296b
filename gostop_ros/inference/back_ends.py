"""Open a back end by the name of its device. Torch and TensorRT are imported only for a GPU."""

import ctypes

from gostop_ros.inference.onnx_runtime import OnnxRuntime
from gostop_ros.inference.runner import BackEnd, BackEndError

GPU_DEVICES = ("tensorrt", "cuda")  # the faster first


def require_gpu() -> None:
    """Check that torch can use an NVIDIA GPU.

    Raises:
        BackEndError: It cannot. The message says what is missing.
    """
    # The driver is asked first, because that is much quicker than importing torch.
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        raise BackEndError("no NVIDIA driver is installed") from None
    if status != 0:
        raise BackEndError(f"the NVIDIA driver finds no usable GPU (CUDA error {status})")
    try:
        import torch
    except ImportError as error:
        raise BackEndError(f"{error}: see the gpu extra in docs/gpu.md") from None
    if not torch.cuda.is_available():
        raise BackEndError(f"torch {torch.__version__} cannot use this GPU: install a CUDA build")


def open_back_end(device: str) -> BackEnd:
    """Return the back end of the device `cpu`, `tensorrt` or `cuda`.

    Raises:
        BackEndError: The device cannot be used on this machine.
    """
    if device == "cpu":
        return OnnxRuntime()
    require_gpu()
    import torch

    from gostop_ros.inference.device import DeviceBackEnd
    from gostop_ros.inference.tensorrt_engines import TensorRt, import_tensorrt

    gpu = torch.device("cuda")
    if device == "cuda":
        return DeviceBackEnd(gpu)
    return TensorRt(gpu, import_tensorrt())
