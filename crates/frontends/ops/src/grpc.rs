//! gRPC's standard services: health checks, and reflection, with which `grpcurl` needs no `.proto` files.

use infermux_engine::access::Operation;
use infermux_engine::{Error, Result, Server};
use infermux_web::limits::PROBE_BYTES;
use infermux_web::{Request, Response, grpc};
use tonic::codec::CompressionEncoding::{Deflate, Gzip};
use tonic::codegen::Service as _;
use tonic_health::pb::health_server::HealthServer;
use tonic_reflection::server::Builder;

use crate::health::Health;

#[derive(Debug, Clone, Copy)]
pub enum Service {
    Health,
    Reflection,
    AlphaReflection,
}

/// Calls a generated server with the settings that all of them get. They share methods but no trait.
macro_rules! call {
    ($server:expr, $request:expr) => {
        $server
            .accept_compressed(Gzip)
            .accept_compressed(Deflate)
            .max_decoding_message_size(PROBE_BYTES)
            .call($request)
    };
}

impl Service {
    pub fn at(path: &str) -> Option<Self> {
        match path.strip_prefix("/grpc.")? {
            "health.v1.Health/Check" | "health.v1.Health/Watch" => Some(Self::Health),
            "reflection.v1.ServerReflection/ServerReflectionInfo" => Some(Self::Reflection),
            "reflection.v1alpha.ServerReflection/ServerReflectionInfo" => Some(Self::AlphaReflection),
            _ => None,
        }
    }

    pub fn operation(self) -> Operation {
        if matches!(self, Self::Health) { Operation::Health } else { Operation::Reflection }
    }

    pub async fn answer(self, server: &Server, request: Request) -> Result<Response> {
        // Built for each call: that takes a millisecond, and a server that nobody reflects on keeps nothing.
        let reflection = || {
            Builder::configure()
                .register_encoded_file_descriptor_set(infermux_wire::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let internal = |error: tonic_reflection::server::Error| Error::internal(error.to_string());
        let answer = match self {
            Self::Health => call!(HealthServer::new(Health(server.clone())), request),
            Self::Reflection => call!(reflection().build_v1().map_err(internal)?, request),
            Self::AlphaReflection => call!(reflection().build_v1alpha().map_err(internal)?, request),
        };
        let Ok(response) = answer.await;
        Ok(grpc::with_accepted_encodings(response.map(Into::into)))
    }
}
