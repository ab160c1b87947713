//! Lets a service's middleware guard what the server's own pages say of that service.
//!
//! Middleware knows nothing of those pages' paths. So it is shown the caller's request as one for
//! the service's own page with such contents, and the service is hidden if the middleware refuses that.

use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{Method, StatusCode, Uri};
use infermux_engine::ModelHandle;
use infermux_engine::access::Operation;
use infermux_web::{Client, Request, encode_segment};

use crate::message::{Answer, Head, Incoming};
use crate::service::Service;

/// A slower answer counts as a refusal, since pages about other models must not wait for it.
const MIDDLEWARE_TIMEOUT: Duration = Duration::from_secs(5);

/// The head of a request for something that describes models.
#[derive(Clone)]
pub struct Screening {
    head: Parts,
    client: Client,
    own_page: &'static str,
}

impl Screening {
    /// `None` for an operation that describes no model.
    pub fn of(request: &Request, operation: Operation, client: Client) -> Option<Self> {
        let own_page = match operation {
            Operation::Metrics => "/metrics",
            Operation::Metadata
            | Operation::ModelConfig
            | Operation::Catalogue
            | Operation::Index
            | Operation::Statistics => "/docs.json",
            _ => return None,
        };
        let (mut head, ()) = http::Request::new(()).into_parts();
        (head.method, head.uri, head.version) = (Method::GET, request.uri().clone(), request.version());
        head.headers = request.headers().clone();
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(CONTENT_TYPE);
        Some(Self { head, client, own_page })
    }

    pub(crate) async fn passes(&self, model: &ModelHandle, service: &Service) -> bool {
        let Some(uri) = self.uri(&service.description.prefix) else { return false };
        let mut parts = self.head.clone();
        parts.uri = uri;
        let head = Head::new(&Incoming { parts, client: self.client, id: fastrand::u64(..) });
        let asked = service.through_middleware(
            model,
            head,
            &[],
            Answer::json(StatusCode::OK, &serde_json::json!({})),
        );
        let verdict = tokio::time::timeout(MIDDLEWARE_TIMEOUT, asked).await;
        verdict.is_ok_and(|(answer, _)| answer.passed_middleware && answer.status.is_success())
    }

    /// The query stays, since it may hold a token.
    fn uri(&self, prefix: &str) -> Option<Uri> {
        let prefix = prefix.split('/').map(encode_segment).collect::<Vec<_>>().join("/");
        let query = self.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut parts = self.head.uri.clone().into_parts();
        parts.path_and_query = Some(format!("{prefix}{}{query}", self.own_page).parse().ok()?);
        Uri::from_parts(parts).ok()
    }
}
