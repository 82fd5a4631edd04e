"""Translating a JAX function of one example into an ONNX graph over a batch."""
