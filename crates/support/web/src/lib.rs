//! What the front ends share: the [`FrontEnd`] trait, bodies, limits, compression and gRPC framing.
//!
//! Failures are the core's [`Error`](infermux_engine::Error), which each front end words in its own way.

mod body;
pub mod compression;
pub mod cors;
mod front_end;
pub mod grpc;
mod incoming;
pub mod limits;
mod model_object;
mod offload;
pub mod photos;
mod read;
mod respond;
pub mod rows;
mod upgrade;

pub use body::Body;
pub use front_end::{Access, Client, Forwarder, FrontEnd, Offer};
pub use incoming::Incoming;
pub use model_object::model_object;
pub use offload::offload;
pub use read::{DEFAULT_BODY_LIMIT, discard_body, read_body, read_encoded_body, to_utf8};
pub use respond::{empty, error_response, http_status, json, respond};
pub use upgrade::UpgradeSlot;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Body>;

/// Spells a name as one part of a path.
pub fn encode_segment(name: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    percent_encoding::utf8_percent_encode(name, ESCAPED).to_string()
}

/// Undoes the percent-encoding of a path or a part of one. Bytes that are not UTF-8 become U+FFFD.
pub fn decode_path(path: &str) -> std::borrow::Cow<'_, str> {
    percent_encoding::percent_decode_str(path).decode_utf8_lossy()
}
