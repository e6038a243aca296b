"""The networks' torch modules, their weights files and their export to ONNX."""
