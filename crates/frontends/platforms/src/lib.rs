//! The routes that hosting platforms expect of a model server. Most name no model, so they go to a default one.
//!
//! SageMaker and Vertex AI decode no tensors: `invocation` forwards each body to the API that it is written for.

mod invocation;
pub mod mlflow;
pub mod sagemaker;
mod target;
pub mod vertex;

use http::header::ALLOW;
use http::{HeaderValue, StatusCode};
use infermux_engine::{Error, Server};
use infermux_web::{Request, Response, error_response, http_status};

pub use self::target::check_default_model;

/// A service's middleware may answer or rewrite any path, as BentoML's for SageMaker does `/ping` and
/// `/invocations`.
fn has_middleware(server: &Server) -> bool {
    server
        .ready_models()
        .iter()
        .any(|model| model.interface().service().is_some_and(|it| it.has_middleware()))
}

fn failure(error: &Error) -> Response {
    error_response(http_status(error.code()), error)
}

fn health(is_healthy: bool) -> Response {
    infermux_web::empty(if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
}

async fn wrong_method(request: Request, allowed: &'static str) -> Response {
    infermux_web::discard_body(request).await;
    let error = Error::invalid(format!("this route takes {allowed}"));
    let mut response = error_response(StatusCode::METHOD_NOT_ALLOWED, &error);
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}
