//! One binary that serves models over the Triton, TensorFlow Serving and BentoML APIs.

fn main() {}
