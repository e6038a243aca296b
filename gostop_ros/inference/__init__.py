"""Back ends that run exported networks on a CPU or a GPU."""

import os

# Without this, importing an official build of ONNX Runtime stores a device id and sends
# telemetry to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
