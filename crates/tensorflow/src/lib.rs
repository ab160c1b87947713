//! The TensorFlow runtime, through its C API.
