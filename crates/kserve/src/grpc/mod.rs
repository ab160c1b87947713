//! KServe V2 over gRPC.

mod admin;
mod decode;
mod encode;
mod stream;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::Incoming;
use infermux_core::{Code, Error, Result, Stage};
use infermux_web::compression::Encoding;
use infermux_web::grpc::{self, Messages};
use infermux_web::{Body, Request, Response, offload};

use crate::inference::{Origin, Running};
use crate::trace::Transport;
use crate::{Group, State, metadata};

pub(crate) const SERVICE: &str = "/inference.GRPCInferenceService/";

pub(crate) async fn answer(state: &Arc<State>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let method = head.uri.path().strip_prefix(SERVICE).unwrap_or_default();
    let result = match open(state, method, &head.headers, body) {
        Err(error) => Err(error),
        Ok(messages) if method == "ModelInfer" => infer(state, &head.headers, messages).await,
        Ok(messages) if method == "ModelStreamInfer" => {
            Ok(stream::answer(state.clone(), head.headers, messages))
        }
        Ok(messages) => Box::pin(admin::answer(state, method, messages)).await,
    };
    result.unwrap_or_else(|error| grpc::error_response(&error))
}

fn open(state: &State, method: &str, headers: &HeaderMap, body: Incoming) -> Result<Messages<Incoming>> {
    let group = match method {
        "ModelInfer" | "ModelStreamInfer" => Group::Inference,
        "ServerLive" | "ServerReady" | "ModelReady" => Group::Health,
        "ServerMetadata" | "ModelMetadata" => Group::Metadata,
        "ModelConfig" => Group::ModelConfig,
        "ModelStatistics" => Group::Statistics,
        "TraceSetting" => Group::Trace,
        "LogSettings" => Group::Logging,
        _ if method.starts_with("Repository") => Group::ModelRepository,
        _ if method.contains("SharedMemory") => Group::SharedMemory,
        _ => return Err(unknown_method(method)),
    };
    let protocol = &state.options.grpc;
    // Triton's clients expect UNAVAILABLE here.
    protocol.restrictions.check(group, headers).map_err(|error| {
        Error::new(Code::Unavailable, error.message().replace("This API", "This protocol"))
    })?;
    Messages::new(headers, body, protocol.max_request_bytes)
}

fn unknown_method(method: &str) -> Error {
    Error::new(Code::Unimplemented, format!("the inference service has no method '{method:.80}'"))
}

async fn infer(state: &State, headers: &HeaderMap, messages: Messages<Incoming>) -> Result<Response> {
    let trace = state.tracer.begin(Transport::Grpc);
    let deadline = grpc::deadline(headers);
    let message = messages.single().await?;
    let decoding = Instant::now();
    let decoded = decode::request(message).await?;
    let model = metadata::find(state, &decoded.model, &decoded.version).await?;
    model.record(Stage::Decode, decoding);
    let origin = Origin {
        headers,
        protocol: &state.options.grpc,
        deadline,
        trace,
        streams: false,
        names_version: !decoded.version.is_empty(),
    };
    let Running { reply, outputs, mut trace } = decoded.inference?.submit(state, model, origin).await?;

    let response = reply.single().await?;
    if let Some(trace) = &mut trace {
        trace.answered(&response);
    }
    let cost = outputs.cost(&response.payload, false);
    let pieces =
        offload(cost, move || outputs.timed(|| encode::answer(&outputs, response, encode::Call::Unary)))
            .await?;
    let encoding = answer_encoding(state, headers);
    let mut response = grpc::unary_response(Body::chunks(compressed(pieces, encoding).await?));
    if let Some(encoding) = encoding {
        grpc::set_encoding(&mut response, encoding);
    }
    Ok(response)
}

fn answer_encoding(state: &State, headers: &HeaderMap) -> Option<Encoding> {
    state.options.compress_grpc_answers.then(|| grpc::accepted_encoding(headers))?
}

async fn compressed(message: Vec<Bytes>, encoding: Option<Encoding>) -> Result<Vec<Bytes>> {
    match encoding {
        None => Ok(message),
        Some(encoding) => Box::pin(grpc::compress(message, encoding)).await,
    }
}
