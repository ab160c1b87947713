//! Tells from ONNX Runtime's message whether a failure on a GPU is the request's, the card's or the
//! installation's.

use std::path::Path;

use infermux_model::{Code, Error};

use super::cuda::GPU_WHEEL;
use super::handle::Failure;
use super::session::load_error;
use crate::run_error;

/// How the arena, CUDA and its libraries say that the card is full.
const FULL: [&str; 5] = [
    "Failed to allocate memory",
    "is smaller than requested bytes",
    "out of memory",
    "ALLOC_FAILED",
    "DEVICE_ALLOCATION_FAILED",
];
/// Libraries that are opened only when an operator first needs them.
const MISSING: [&str; 4] =
    ["cuDNN is unavailable", "cuDNN is not available", "cuFFT is unavailable", "SUBLIBRARY_LOADING_FAILED"];
/// Faults of the card or the driver, and not of a request.
const BROKEN: [&str; 10] = [
    "CUDA failure",
    "CUDA error",
    "CUBLAS failure",
    "CUDNN_STATUS_EXECUTION_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR",
    "TensorRT EP Failed to Build",
    "TensorRT EP could not",
    "TensorRT EP failed to create",
    "TensorRT EP failed to deserialize",
    "TensorRT EP execution context enqueue failed",
];

fn is_any(signs: &[&str], message: &str) -> bool {
    signs.iter().any(|sign| message.contains(sign))
}

/// Leaves out the server's host name, the line of ONNX Runtime's source, and cuDNN's graph as JSON.
pub(super) fn concise(Failure { mut message }: Failure) -> String {
    for start in [" ; hostname=", "with the cudnn frontend json"] {
        message.truncate(message.find(start).unwrap_or(message.len()));
    }
    message
}

pub(super) fn gpu_load_error(failure: Failure, path: &Path) -> Error {
    let failure = Failure { message: concise(failure) };
    if is_any(&FULL, &failure.message) { gpu_error(failure) } else { load_error(failure, path) }
}

pub(super) fn gpu_error(failure: Failure) -> Error {
    let message = concise(failure);
    if is_any(&FULL, &message) {
        Error::new(Code::ResourceExhausted, format!("the GPU is out of memory: {message}"))
            .with_hint("send fewer rows, or put fewer instances and models on this GPU")
    } else if is_any(&MISSING, &message) {
        Error::new(Code::FailedPrecondition, message).with_hint(GPU_WHEEL)
    } else if message.contains("no kernel image is available") {
        Error::new(Code::FailedPrecondition, message)
            .with_hint("this build of ONNX Runtime has no kernels for this card; install one that has")
    } else if is_any(&BROKEN, &message) {
        Error::internal(format!("the GPU failed: {message}"))
    } else {
        run_error(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_not_blamed_for_the_card() {
        let code = |message: &str| gpu_error(Failure { message: message.into() }).code();
        assert_eq!(code("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), Code::ResourceExhausted);
        assert_eq!(code("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED"), Code::Internal);
        assert_eq!(code("TensorRT EP failed to create engine from network."), Code::Internal);
        assert_eq!(
            code("CUDA error 209:no kernel image is available for execution"),
            Code::FailedPrecondition
        );
        assert_eq!(code("CUDNN failure 2000: CUDNN_STATUS_BAD_PARAM"), Code::InvalidArgument);
    }

    #[test]
    fn a_client_does_not_learn_the_host_name() {
        let message = "CUDA failure 1: invalid argument ; GPU=0 ; hostname=db7 ; file=/src/a.cc ; line=9";
        let error = gpu_error(Failure { message: message.into() });
        assert_eq!(error.message(), "the GPU failed: CUDA failure 1: invalid argument ; GPU=0");
    }
}
