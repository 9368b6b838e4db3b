"""The parts of an ONNX export. Importing them needs the `onnx` extra."""
