//! The REST API.

mod answer;
mod features;
mod instances;
mod kserve_v1;
mod predict;
mod route;
mod syntax;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN, ORIGIN,
};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use infermux_engine::{ApiKind, Code, Error, RequestCount, Result, Stage};
use infermux_web::compression::Encoding;
use infermux_web::{Incoming, Request, Response, offload, photos, read_encoded_body, rows, to_utf8};

use self::instances::Form;
use self::predict::Call;
pub use self::route::after_prefix;
use self::route::{Action, Route};
use crate::metrics::Endpoint;
use crate::target::{Method, Target};
use crate::{Api, examples, status};

const MAX_INFLATED_BYTES: usize = 100 << 20;
const BINARY_HINT: &str = r#"if the model takes binary data, send each value as {"b64": "BASE64"}"#;

impl Api {
    /// Only inference takes POST.
    pub(crate) fn count_rest(&self, method: &http::Method) -> RequestCount<'_> {
        match *method {
            http::Method::POST => self.server.count_request(ApiKind("tfserving_rest")),
            _ => RequestCount::none(),
        }
    }

    pub(crate) async fn rest(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let mut response = match head.method {
            http::Method::OPTIONS => preflight(&head),
            _ => {
                let mut count = self.count_rest(&head.method);
                // A client that is still sending may never see an early refusal.
                let body = self.read(&head, body).await;
                match self.answer(&head, body, &mut count).await {
                    Ok(response) => {
                        count.finish(StatusCode::OK.as_u16());
                        response
                    }
                    Err(error) => {
                        count_failure(count, head.uri.path(), &error);
                        infermux_web::error_response(http_status(error.code()), &error)
                    }
                }
            }
        };
        if self.options.cors {
            let headers = response.headers_mut();
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
            headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("POST, GET"));
            headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, HeaderValue::from_static("Content-Type"));
        }
        response
    }

    async fn read(&self, head: &Parts, body: Incoming) -> Result<Bytes> {
        let limit = self.options.max_request_bytes;
        let body = read_encoded_body(&head.headers, body, limit).await?;
        Ok(to_utf8(match Encoding::of_request(&head.headers)? {
            None => body,
            Some(encoding) => Box::pin(encoding.inflate(body, limit.min(MAX_INFLATED_BYTES))).await?,
        }))
    }

    async fn answer(
        &self,
        head: &Parts,
        body: Result<Bytes>,
        count: &mut RequestCount<'_>,
    ) -> Result<Response> {
        if self.options.is_kserve_v1
            && let Some(answer) = self.kserve_v1(head)
        {
            return answer;
        }
        let route = Route::parse(&head.method, head.uri.path()).inspect_err(|error| {
            self.metrics.iter().for_each(|metrics| metrics.refused(error));
        })?;
        let started = Instant::now();
        let deadline = self.options.rest_timeout.and_then(|timeout| started.checked_add(timeout));
        let is_csv = matches!(route.action, Action::Predict) && rows::wants_csv(&head.headers);
        let (result, api) = match (route.action, body) {
            (_, Err(error)) => (Err(error), ""),
            (Action::Predict, Ok(body)) => {
                (self.rest_predict(&route, head, body, is_csv, deadline, count).await, "predict")
            }
            (Action::Classify, Ok(body)) => {
                (Box::pin(self.rest_examples(&route, body, deadline, count)).await, "classify")
            }
            (Action::Regress, Ok(body)) => {
                (Box::pin(self.rest_examples(&route, body, deadline, count)).await, "regress")
            }
            (Action::Status, _) => (self.rest_status(&route), "GetModelStatus"),
            (Action::Metadata, _) => {
                let model = Box::pin(self.described(&route.model, &route.version)).await;
                (
                    model.and_then(|model| answer::metadata(&model, &status::signatures(&model))),
                    "GetModelMetadata",
                )
            }
        };
        if let Some(metrics) = &self.metrics {
            metrics.answered(
                &route.model,
                Endpoint { api, entrypoint: "REST" },
                result.as_ref().err(),
                started,
            );
        }
        result.map(|body| match is_csv {
            true => infermux_web::respond(StatusCode::OK, rows::CSV, body),
            false => infermux_web::json(StatusCode::OK, body),
        })
    }

    fn rest_status(&self, Route { model, version, .. }: &Route<'_>) -> Result<Vec<u8>> {
        let found = self.server.ready_model(model, version).ok().filter(|_| !self.options.is_drop_in);
        let is_ready = found.as_ref().is_some_and(|model| model.is_ready());
        let readiness = (!self.options.is_drop_in).then_some((&**model, is_ready));
        // OpenAI's clients ask for a text model at this path.
        let text = found.filter(|model| model.interface().takes_text());
        let object = text.map(|model| infermux_web::model_object(model.name())).unwrap_or_default();
        Ok(answer::status(&self.status(model, version)?, readiness, object))
    }

    async fn rest_predict(
        &self,
        route: &Route<'_>,
        head: &Parts,
        body: Bytes,
        is_csv: bool,
        deadline: Option<Instant>,
        count: &mut RequestCount<'_>,
    ) -> Result<Vec<u8>> {
        // A malformed body is reported before a missing model.
        let model = self.model(&route.model, &route.version).await.inspect(|model| count.reached(model));
        let (decoding, limit) = (Instant::now(), self.options.max_request_bytes);
        let headers = &head.headers;
        let call = match rows::format_of_body(headers, &body) {
            None if photos::is_body(headers, &body) => {
                let model = model?;
                Call::of_table(&model, Form::Rows, Box::pin(photos::read_body(&model, head, body)).await?)
            }
            None => offload(body.len(), move || predict::read(&body, model, limit)).await?,
            Some(format) => {
                let model = model?;
                let table =
                    Box::pin(rows::read_body(Arc::clone(&model), body, format, headers, limit)).await?;
                Call::of_table(&model, Form::Rows, table)
            }
        };
        call.target.model.record(Stage::Decode, decoding);
        let result = self.run(&call.target, Method::RestPredict, call.inputs, Vec::new(), deadline).await;
        let outputs = result.map_err(|error| {
            let unexplained = error.code() == Code::InvalidArgument && error.hint().is_none();
            if unexplained && call.plain_strings { error.with_hint(BINARY_HINT) } else { error }
        })?;
        let size = answer::most_bytes(&outputs);
        let encoding = Instant::now();
        let csv_for = is_csv.then(|| call.target.clone());
        let answer = offload(size, move || match csv_for {
            Some(target) => rows::csv(target.signature(), &outputs),
            None => answer::predictions(&outputs, call.form, size),
        });
        let answer = answer.await;
        call.target.model.record(Stage::Encode, encoding);
        answer
    }

    async fn rest_examples(
        &self,
        route: &Route<'_>,
        body: Bytes,
        deadline: Option<Instant>,
        count: &mut RequestCount<'_>,
    ) -> Result<Vec<u8>> {
        let (signature, examples) = offload(body.len().saturating_mul(8), move || {
            let (signature, input) = features::read(&body)?;
            Ok((signature, examples::serialise(Some(input))?))
        })
        .await?;
        let model = self.model(&route.model, &route.version).await?;
        count.reached(&model);
        let target = Target::find(&model, &signature, Method::Classify)?;
        let results = match route.action {
            Action::Classify => answer::classifications(&self.classify(&target, examples, deadline).await?),
            _ => answer::regressions(&self.regress(&target, examples, deadline).await?),
        };
        Ok(answer::results(&results?, !self.options.is_drop_in))
    }
}

#[cold]
pub fn count_failure(mut count: RequestCount<'_>, path: &str, error: &Error) {
    if let Ok(route) = Route::parse(&http::Method::POST, path) {
        count.asked_for(&route.model, &route.version);
    }
    count.fail(error);
}

fn preflight(head: &Parts) -> Response {
    let origin = head.headers.get(ORIGIN).and_then(|origin| origin.to_str().ok()).unwrap_or_default();
    let is_web = origin.contains("http://") || origin.contains("https://");
    infermux_web::empty(if is_web { StatusCode::OK } else { StatusCode::BAD_REQUEST })
}

fn http_status(code: Code) -> StatusCode {
    match code {
        Code::Cancelled => StatusCode::from_u16(499).unwrap_or(StatusCode::BAD_REQUEST),
        _ => infermux_web::http_status(code),
    }
}
