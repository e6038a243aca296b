"""Running exported networks."""

import os

# Or ONNX Runtime's official builds store a device id, and report to Microsoft, once imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
