//! Both APIs' gRPC messages, with their typed and raw tensors, and gRPC's own framing.
#![no_main]

use infermux_fuzz::{choose, post};

const STREAM: &str = "/inference.GRPCInferenceService/ModelStreamInfer";
const METHODS: [&str; 6] = [
    "/inference.GRPCInferenceService/ModelInfer",
    STREAM,
    "/tensorflow.serving.PredictionService/Predict",
    "/tensorflow.serving.PredictionService/Classify",
    "/tensorflow.serving.PredictionService/MultiInference",
    "/tensorflow.serving.PredictionService/GetModelMetadata",
];
const HEADERS: &str = "content-type: application/grpc\r\ngrpc-encoding: gzip\r\n";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match choose(&METHODS, input) {
        None => {}
        Some((STREAM, frames)) => post(STREAM, HEADERS, &[frames]),
        Some((method, message)) => {
            post(method, HEADERS, &[&[0], &(message.len() as u32).to_be_bytes(), message])
        }
    }
});
