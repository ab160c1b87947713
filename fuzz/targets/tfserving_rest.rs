//! TensorFlow Serving's JSON: rows, columns and examples.
#![no_main]

use infermux_fuzz::{choose, post};

const PATHS: [&str; 6] = [
    "/v1/models/every:predict",
    "/v1/models/floats:predict",
    "/v1/models/text:predict",
    "/v1/models/pair:predict",
    "/v1/models/text:classify",
    "/v1/models/text:regress",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((path, body)) = choose(&PATHS, input) {
        post(path, "", &[body]);
    }
});
