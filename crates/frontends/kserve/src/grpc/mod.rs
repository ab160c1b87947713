//! KServe V2 over gRPC.

mod admin;
mod decode;
mod encode;
mod stream;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::HeaderMap;
use infermux_engine::access::Operation;
use infermux_engine::{ApiKind, Code, Error, RequestCount, Result, Stage, VersionChoice};
use infermux_web::compression::Encoding;
use infermux_web::grpc::{self, Messages};
use infermux_web::limits::PROBE_BYTES;
use infermux_web::{Body, Incoming, Request, Response};

use crate::inference::{RequestContext, Running};
use crate::trace::Transport;
use crate::{State, metadata};

pub(crate) const SERVICE: &str = "/inference.GRPCInferenceService/";

/// A method that is not listed here is not served.
pub(crate) fn operation(method: &str) -> Option<Operation> {
    Some(match method {
        "ModelInfer" => Operation::Infer,
        "ModelStreamInfer" => Operation::InferStream,
        "ServerLive" | "ServerReady" | "ModelReady" => Operation::Health,
        "ServerMetadata" | "ModelMetadata" => Operation::Metadata,
        "ModelConfig" => Operation::ModelConfig,
        "ModelStatistics" => Operation::Statistics,
        "RepositoryIndex" => Operation::Index,
        "RepositoryModelLoad" | "RepositoryModelUnload" => Operation::Control,
        "SystemSharedMemoryStatus"
        | "SystemSharedMemoryRegister"
        | "SystemSharedMemoryUnregister"
        | "CudaSharedMemoryStatus"
        | "CudaSharedMemoryRegister"
        | "CudaSharedMemoryUnregister" => Operation::SharedMemory,
        "TraceSetting" => Operation::Trace,
        "LogSettings" => Operation::Logging,
        _ => return None,
    })
}

pub(crate) fn begin_count<'a>(state: &'a State, path: &str) -> RequestCount<'a> {
    match path.strip_prefix(SERVICE) {
        Some("ModelInfer") => state.server.count_request(ApiKind("v2_grpc")),
        Some("ModelStreamInfer") => state.server.count_request(stream::API),
        _ => RequestCount::none(),
    }
}

// Not an `async fn`, whose future would carry the request twice.
pub(crate) fn answer(state: &Arc<State>, request: Request) -> impl Future<Output = Response> {
    let (head, body) = request.into_parts();
    async move {
        let method = head.uri.path().strip_prefix(SERVICE).unwrap_or_default();
        let limit = match method {
            "ServerLive" | "ServerReady" | "ModelReady" => PROBE_BYTES,
            _ => state.options.grpc.max_request_bytes,
        };
        let mut count = begin_count(state, head.uri.path());
        let result = match Messages::new(&head.headers, body, limit) {
            Err(error) => Err(error),
            Ok(messages) if method == "ModelInfer" => infer(state, &head.headers, messages, &mut count).await,
            Ok(messages) if method == "ModelStreamInfer" => {
                // Each of its requests is counted by itself.
                count.discard();
                Ok(stream::answer(state.clone(), head.headers, messages))
            }
            Ok(messages) => Box::pin(admin::answer(state, method, messages)).await,
        };
        count.finish_as(&result);
        result.unwrap_or_else(|error| grpc::error_response(&error))
    }
}

fn unknown_method(method: &str) -> Error {
    Error::new(Code::Unimplemented, format!("the inference service has no method '{method:.80}'"))
}

async fn infer(
    state: &State,
    headers: &HeaderMap,
    messages: Messages<Incoming>,
    count: &mut RequestCount<'_>,
) -> Result<Response> {
    let running = submit(state, headers, messages, count).await?;
    count.reached(&running.outputs.model);
    let (pieces, _trace) = running
        .answer(false, |outputs, response| encode::answer(outputs, response, encode::Call::Unary))
        .await?;
    let encoding = answer_encoding(state, headers);
    let mut response = grpc::unary_response(Body::chunks(compressed(pieces, encoding).await?));
    if let Some(encoding) = encoding {
        grpc::set_encoding(&mut response, encoding);
    }
    Ok(response)
}

async fn submit(
    state: &State,
    headers: &HeaderMap,
    messages: Messages<Incoming>,
    count: &mut RequestCount<'_>,
) -> Result<Running> {
    let trace = state.tracer.begin(Transport::Grpc);
    let deadline = grpc::deadline(headers);
    let message = messages.single().await?;
    let decoding = Instant::now();
    let mut decoded = decode::request(message).await?;
    let found = metadata::resolve(state, &decoded.model, &decoded.version).await;
    let model =
        found.inspect_err(|_| count.asked_for(&decoded.model, &VersionChoice::parse(&decoded.version)))?;
    model.record(Stage::Decode, decoding);
    let context = RequestContext { headers, protocol: &state.options.grpc, deadline, trace, streams: false };
    count.reached(&model);
    let inference = decoded.inference.as_mut().map_err(|error| error.clone())?;
    inference.submit(state, model, context).await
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
