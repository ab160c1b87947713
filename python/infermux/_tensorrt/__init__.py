"""Runs TensorRT engines, through NVIDIA's `tensorrt` and `cuda-bindings` packages."""
