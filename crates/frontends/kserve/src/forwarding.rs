//! Hands the headers that a pattern selects to the model, as parameters.

use http::{HeaderMap, HeaderValue};
use infermux_engine::{Error, Parameter, Request, Result};
use infermux_tensor::Name;

use crate::HeaderPattern;

/// A header never acts on the server, so one with such a name would only mislead the model.
const RESERVED: [&str; 7] =
    ["sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "headers", "binary_data_output"];

/// Headers that hold keys were taken out at admission.
pub(crate) fn forward(pattern: &HeaderPattern, headers: &HeaderMap, request: &mut Request) -> Result<()> {
    for (name, value) in headers {
        let name = name.as_str();
        if !pattern.0.is_match(name) || is_for_the_transport(name, value) {
            continue;
        }
        if RESERVED.contains(&name) || name.starts_with("triton_") {
            let message =
                format!("Header '{name:.256}' is reserved for Triton usage and cannot be forwarded");
            return Err(
                Error::invalid(message).with_hint("send it among the request's parameters, or not at all")
            );
        }
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        request.parameters.retain(|(key, _)| key != name);
        request.parameters.push((Name::new(name), Parameter::Text(value)));
        request.has_forwarded_headers = true;
    }
    Ok(())
}

/// Browsers send RFC 9218's `Priority` unasked.
fn is_for_the_transport(name: &str, value: &HeaderValue) -> bool {
    match name {
        "priority" => matches!(value.as_bytes(), [b'u', b'=', ..] | [b'i'] | [b'i', b',', ..]),
        _ => name == "triton_grpc_error",
    }
}
