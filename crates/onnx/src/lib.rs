//! The ONNX runtime: an embedded engine, or ONNX Runtime.
