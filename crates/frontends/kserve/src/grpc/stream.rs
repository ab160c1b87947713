//! `ModelStreamInfer`: many requests, for any models, on one call.
//!
//! Requests are submitted in the order in which they came, which sequences rely on. The answers of
//! ordinary models leave in that order too; those of decoupled models leave as they are made.
//! Everything is driven by the answer's body, so a client that leaves cancels all its requests, and
//! one that does not read is soon not read from.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{self, BoxStream, FuturesOrdered, SelectAll};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use http::HeaderMap;
use infermux_engine::{ApiKind, Code, Error, Payload, Reply, RequestCount, Result, VersionChoice};
use infermux_tensor::Name;
use infermux_web::compression::Encoding;
use infermux_web::grpc::{self, Messages};
use infermux_web::{Incoming, Response, offload};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{answer_encoding, compressed, decode, encode};
use crate::inference::{Outputs, RequestContext, Running};
use crate::trace::{Trace, Transport};
use crate::{State, metadata};

pub(super) const API: ApiKind = ApiKind("v2_grpc_stream");
/// The most unanswered requests on one stream. Each counts once for every [`SHARE_BYTES`] it has.
const IN_FLIGHT: usize = 8192;
const SHARE_BYTES: usize = 32 << 10;

/// The pieces of one message. An error ends the call.
type Outgoing = Result<Vec<Bytes>>;

pub(super) fn answer(state: Arc<State>, headers: HeaderMap, messages: Messages<Incoming>) -> Response {
    let encoding = answer_encoding(&state, &headers);
    let errors_end_call = headers.get("triton_grpc_error").is_some_and(|value| value == "true");
    let requests = RequestReader {
        deadline: grpc::deadline(&headers),
        options: ResponseOptions { encoding, errors_end_call },
        permits: Arc::new(Semaphore::new(IN_FLIGHT)),
        state,
        headers,
        messages,
    };
    let requests = stream::try_unfold(requests, |mut requests| async {
        Ok(requests.next().await?.map(|one| (one, requests)))
    });
    let session = Session {
        requests: Some(requests.boxed()),
        ordered: FuturesOrdered::new(),
        decoupled: SelectAll::new(),
    };
    let mut response =
        grpc::streaming_response(session.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten());
    if let Some(encoding) = encoding {
        grpc::set_encoding(&mut response, encoding);
    }
    response
}

struct Session {
    requests: Option<BoxStream<'static, Result<Admitted>>>,
    /// A request holds its permits until its answer has been sent.
    ordered: FuturesOrdered<BoxFuture<'static, (Outgoing, Option<OwnedSemaphorePermit>)>>,
    decoupled: SelectAll<BoxStream<'static, Outgoing>>,
}

enum Admitted {
    Ordered(BoxFuture<'static, Outgoing>, OwnedSemaphorePermit),
    Decoupled(BoxStream<'static, Outgoing>),
}

impl Stream for Session {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        while let Some(Poll::Ready(next)) =
            self.requests.as_mut().map(|requests| requests.poll_next_unpin(cx))
        {
            match next {
                Some(Ok(Admitted::Ordered(answer, permits))) => {
                    self.ordered.push_back(answer.map(|answer| (answer, Some(permits))).boxed());
                }
                Some(Ok(Admitted::Decoupled(answers))) => self.decoupled.push(answers),
                Some(Err(error)) => {
                    self.requests = None;
                    self.ordered.push_back(ready((Err(error), None)).boxed());
                }
                None => self.requests = None,
            }
        }
        if let Poll::Ready(Some((answer, _permits))) = self.ordered.poll_next_unpin(cx) {
            return Poll::Ready(Some(answer));
        }
        match self.decoupled.poll_next_unpin(cx) {
            Poll::Ready(None) if self.requests.is_some() || !self.ordered.is_empty() => Poll::Pending,
            other => other,
        }
    }
}

struct RequestReader {
    state: Arc<State>,
    headers: HeaderMap,
    messages: Messages<Incoming>,
    deadline: Option<Instant>,
    options: ResponseOptions,
    permits: Arc<Semaphore>,
}

impl RequestReader {
    async fn next(&mut self) -> Result<Option<Admitted>> {
        let Some(message) = self.messages.next().await.transpose() else { return Ok(None) };
        let (state, options) = (&*self.state, self.options);
        let mut count = state.server.count_request(API);
        let message = message.inspect_err(|error| count.fail(error))?;
        let trace = state.tracer.begin(Transport::Grpc);
        let shares = message.len().div_ceil(SHARE_BYTES).clamp(1, IN_FLIGHT) as u32;
        let permits = self.permits.clone().acquire_many_owned(shares).await;
        let permits = permits.map_err(|_| Error::internal("the stream has closed"))?;

        let decode::Decoded { model, version, id, inference } =
            decode::request(message).await.inspect_err(|error| count.fail(error))?;
        let wants_empty_final =
            inference.as_ref().is_ok_and(|inference| inference.parameters.empty_final_response);
        let context = RequestContext {
            headers: &self.headers,
            protocol: &state.options.grpc,
            deadline: self.deadline,
            trace,
            streams: true,
        };
        let admitted = state.server.readmit();
        let is_revoked = admitted.as_ref().is_err_and(|error| error.code() == Code::Unauthenticated);
        let running = async {
            admitted?;
            let model = metadata::resolve(state, &model, &version).await?;
            inference?.submit(state, model, context).await
        };
        let Running { reply, outputs, trace } = match running.await {
            Ok(running) => running,
            Err(error) => {
                count.asked_for(&model, &VersionChoice::parse(&version));
                count.fail(&error);
                return match is_revoked {
                    true => Err(error),
                    false => Ok(Some(Admitted::Ordered(options.failure(id, error, true).boxed(), permits))),
                };
            }
        };
        count.reached(&outputs.model);
        let count = count.detach();

        let is_decoupled = outputs.model.signatures()[outputs.signature].streams;
        let wants_empty_final = wants_empty_final || !is_decoupled;
        let mut answers =
            Answers { reply, outputs: Arc::new(outputs), trace, count, options, wants_empty_final };
        Ok(Some(if is_decoupled {
            let next = |(mut answers, permits): (Answers, _)| async {
                Some((answers.next().await?, (answers, permits)))
            };
            Admitted::Decoupled(stream::unfold((answers, permits), next).boxed())
        } else {
            Admitted::Ordered(async move { answers.next().await.unwrap_or(Ok(Vec::new())) }.boxed(), permits)
        }))
    }
}

/// What the call's headers ask of its responses.
#[derive(Clone, Copy)]
struct ResponseOptions {
    encoding: Option<Encoding>,
    errors_end_call: bool,
}

impl ResponseOptions {
    async fn failure(self, id: Name, error: Error, is_final: bool) -> Outgoing {
        if self.errors_end_call { Err(error) } else { Ok(vec![encode::failure(&id, &error, is_final)?]) }
    }
}

/// The answers to one request.
struct Answers {
    reply: Reply,
    outputs: Arc<Outputs>,
    trace: Option<Box<Trace>>,
    count: RequestCount<'static>,
    options: ResponseOptions,
    wants_empty_final: bool,
}

impl Answers {
    async fn next(&mut self) -> Option<Outgoing> {
        let item = self.reply.next().await?;
        let is_final = self.reply.is_finished();
        let message = match item {
            Ok(response) => {
                if let Some(trace) = &mut self.trace {
                    trace.answered(&response);
                }
                if is_final && response.payload == Payload::Empty && !self.wants_empty_final {
                    self.count.finish(200);
                    return None;
                }
                let (outputs, call) = (self.outputs.clone(), encode::Call::Stream { is_final });
                offload(outputs.cost(&response.payload, false), move || {
                    outputs.timed(|| encode::answer(&outputs, response, call))
                })
                .await
            }
            Err(error) => Err(error),
        };
        if is_final || message.is_err() {
            self.count.finish_as(&message);
        }
        Some(match message {
            Ok(message) => compressed(message, self.options.encoding).await,
            Err(error) => self.options.failure(self.outputs.id.clone(), error, is_final).await,
        })
    }
}
