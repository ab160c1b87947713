//! KServe's JSON. Whatever follows a zero byte is the binary tensors.
#![no_main]

use infermux_fuzz::{choose, post};

const PATHS: [&str; 10] = [
    "/v2/models/every/infer",
    "/v2/models/floats/infer",
    "/v2/models/text/infer",
    "/v2/models/pair/infer",
    "/v2/models/every/generate",
    "/v2/models/pair/generate",
    "/v2/models/text/generate_stream",
    "/v2/repository/index",
    "/v2/repository/models/pair/load",
    "/v2/systemsharedmemory/region/r/register",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((path, body)) = choose(&PATHS, input) else { return };
    match body.iter().position(|&byte| byte == 0) {
        None => post(path, "", &[body]),
        Some(end) => post(
            path,
            &format!("inference-header-content-length: {end}\r\n"),
            &[&body[..end], &body[end + 1..]],
        ),
    }
});
