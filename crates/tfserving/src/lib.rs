//! The TensorFlow Serving front end.
