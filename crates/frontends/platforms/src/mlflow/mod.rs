//! The routes of `mlflow models serve`.

mod answer;
mod body;

use std::time::Instant;

use bytes::Bytes;
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use infermux_engine::access::{Key, Operation};
use infermux_engine::{
    ApiKind, Code, Error, Message, MlflowPredictions, Payload, RequestCount, Result, Server, Stage,
};
use infermux_tensor::json::write_string;
use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response, offload, read_body};

use self::body::Media;
use crate::{has_middleware, target};

/// The release of MLflow whose protocol this is. Its clients choose the form of a request by it.
const PROTOCOL_VERSION: &str = "3.19.0";

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub max_request_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_request_bytes: infermux_web::DEFAULT_BODY_LIMIT }
    }
}

pub struct Api {
    server: Server,
    options: Options,
}

#[derive(Debug, Clone, Copy)]
pub enum Route {
    Ping,
    Version,
    Invocations,
    WrongMethod { allowed: &'static str },
}

impl Api {
    pub fn new(server: Server, options: Options) -> Self {
        Self { server, options }
    }

    async fn invocations(&self, request: Request) -> Response {
        let mut count = self.server.count_request(ApiKind("mlflow"));
        let (head, body) = request.into_parts();
        // A client that is still sending may never see an early refusal.
        let body = read_body(&head.headers, body, self.options.max_request_bytes).await;
        let response = match (Media::of(&head.headers), body) {
            (Err(reason), _) => {
                let text = const { HeaderValue::from_static("text/plain; charset=utf-8") };
                infermux_web::respond(StatusCode::UNSUPPORTED_MEDIA_TYPE, text, reason.into_bytes())
            }
            (_, Err(error)) => error_response(&error),
            (Ok(media), Ok(body)) => match self.predict(head, media, body, &mut count).await {
                Ok(json) => infermux_web::json(StatusCode::OK, json),
                Err(error) => error_response(&error),
            },
        };
        count.finish(response.status().as_u16());
        response
    }

    async fn predict(
        &self,
        head: Parts,
        media: Media,
        body: Bytes,
        count: &mut RequestCount<'_>,
    ) -> Result<Bytes> {
        let (name, version) = target::choose(&self.server, head.uri.query())?;
        let model =
            self.server.resolve(&name, &version).await.inspect_err(|_| count.asked_for(&name, &version))?;
        count.reached(&model);
        if model.interface().service().is_some() {
            let error = Error::new(Code::NotFound, format!("'{name}' is a service, and has no /invocations"));
            return Err(error.with_hint("call one of its own routes"));
        }
        if let Some(MlflowPredictions::Opaque { signature }) = model.spec().mlflow {
            let payload = Payload::Opaque(Message { head: media.name().into(), body });
            let request = infermux_engine::Request { signature, payload, ..Default::default() };
            return match self.server.infer(&model, request).single().await?.payload {
                Payload::Opaque(message) => Ok(message.body),
                _ => Err(Error::internal("the model gave no answer")),
            };
        }

        let (decoding, reader, limit) = (Instant::now(), model.clone(), self.options.max_request_bytes);
        let call = offload(media.cost(&body), move || body::read(&reader, media, body, limit)).await?;
        model.record(Stage::Decode, decoding);
        let form = answer::Form::of(&model, call.signature, call.is_frame);
        let request = infermux_engine::Request {
            signature: call.signature,
            payload: Payload::Tensors(call.inputs),
            outputs: form.outputs(),
            ..Default::default()
        };
        let outputs = self.server.infer(&model, request).single().await?.payload.into_tensors();
        let encoding = Instant::now();
        let size = answer::most_bytes(&outputs);
        let json = offload(size, move || form.write(&outputs, size)).await;
        model.record(Stage::Encode, encoding);
        json.map(Bytes::from)
    }
}

impl FrontEnd for Api {
    type Route = Route;

    fn route(&self, request: &Request, offer: Offer) -> Option<Route> {
        let (route, allowed) = match request.uri().path() {
            "/invocations" => (Route::Invocations, "POST"),
            "/ping" | "/health" => (Route::Ping, "GET"),
            "/version" => (Route::Version, "GET"),
            _ => return None,
        };
        if !offer.http || has_middleware(&self.server) {
            return None;
        }
        let method = if request.method() == Method::HEAD { "GET" } else { request.method().as_str() };
        Some(if method == allowed { route } else { Route::WrongMethod { allowed } })
    }

    fn access<'a>(&self, route: &'a Route, _: &Request) -> Access<'a> {
        Access::from(match route {
            Route::Ping => Operation::Health,
            Route::Version => Operation::Metadata,
            Route::Invocations => Operation::Infer,
            Route::WrongMethod { .. } => Operation::Unknown,
        })
    }

    fn seen_by(&self, key: &Key) -> Self {
        Self::new(self.server.seen_by(key), self.options)
    }

    async fn handle(&self, route: Route, request: Request, _: Client) -> Response {
        match route {
            Route::Ping if self.server.is_ready() => infermux_web::json(StatusCode::OK, "\n"),
            Route::Ping => infermux_web::json(StatusCode::SERVICE_UNAVAILABLE, "\n"),
            Route::Version => infermux_web::json(StatusCode::OK, PROTOCOL_VERSION),
            Route::Invocations => self.invocations(request).await,
            Route::WrongMethod { allowed } => {
                infermux_web::discard_body(request).await;
                let mut response = error_response(&Error::invalid(format!("this route takes {allowed}")));
                *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
                response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
                response
            }
        }
    }

    fn render_error(&self, _: &Route, error: &Error) -> Response {
        error_response(error)
    }

    fn count_refusal(&self, route: &Route, _: &Request, error: &Error) {
        if matches!(route, Route::Invocations) {
            self.server.count_request(ApiKind("mlflow")).fail(error);
        }
    }
}

fn error_response(error: &Error) -> Response {
    let status = infermux_web::http_status(error.code());
    let name = match status.as_u16() {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "RESOURCE_DOES_NOT_EXIST",
        429 => "REQUEST_LIMIT_EXCEEDED",
        400..500 => "BAD_REQUEST",
        503 => "TEMPORARILY_UNAVAILABLE",
        504 => "DEADLINE_EXCEEDED",
        _ => "INTERNAL_ERROR",
    };
    let mut body = format!(r#"{{"error_code":"{name}","message":"#).into_bytes();
    write_string(&mut body, &error.to_string());
    body.push(b'}');
    infermux_web::error_response(status, error).map(|_| body.into())
}
