//! gRPC reflection, with which `grpcurl` needs no `.proto` files.

use infermux_engine::{Error, Result};
use infermux_web::Request;
use infermux_web::limits::PROBE_BYTES;
use tonic::codec::CompressionEncoding::{Deflate, Gzip};
use tonic::codegen::Service;
use tonic_reflection::server::Builder;

/// The start of the paths of both versions of the service.
pub const SERVICES: &str = "/grpc.reflection.v1";

/// Built for each call: that takes a millisecond, and a server nobody reflects on keeps nothing.
pub async fn call(request: Request) -> Result<http::Response<tonic::body::Body>> {
    let builder = Builder::configure()
        .register_encoded_file_descriptor_set(infermux_wire::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    let broken = |error: tonic_reflection::server::Error| Error::internal(error.to_string());
    let Ok(response) = if request.uri().path().starts_with("/grpc.reflection.v1alpha.") {
        let service = builder.build_v1alpha().map_err(broken)?;
        service
            .accept_compressed(Gzip)
            .accept_compressed(Deflate)
            .max_decoding_message_size(PROBE_BYTES)
            .call(request)
            .await
    } else {
        let service = builder.build_v1().map_err(broken)?;
        service
            .accept_compressed(Gzip)
            .accept_compressed(Deflate)
            .max_decoding_message_size(PROBE_BYTES)
            .call(request)
            .await
    };
    Ok(response)
}
