//! The one ordered table of routes that every listener shares.

use http::{Method, StatusCode};
use infermux_core::{Code, Error, Result, Server};
use infermux_kserve::{Group, Restrictions};
use infermux_service::Client;
use infermux_web::{Request, Response, error_response, grpc};

/// Each front end's options.
#[derive(Default)]
pub struct FrontEnds {
    pub kserve: infermux_kserve::Options,
    pub tfserving: infermux_tfserving::Options,
    pub service: infermux_service::Options,
    pub ops: infermux_ops::Options,
}

impl FrontEnds {
    pub fn limit_requests(&mut self, bytes: usize) {
        (self.kserve.http.max_request_bytes, self.kserve.grpc.max_request_bytes) = (bytes, bytes);
        (self.tfserving.max_request_bytes, self.service.body_limit) = (bytes, bytes);
    }
}

/// What one listener answers.
#[derive(Debug, Clone, Copy)]
pub struct Offer {
    pub http: bool,
    pub grpc: bool,
    pub metrics: bool,
}

pub struct Routes {
    kserve: infermux_kserve::Api,
    tfserving: infermux_tfserving::Api,
    service: infermux_service::Api,
    ops: infermux_ops::Api,
    /// Triton's restrictions also guard the other APIs, which reach the same models.
    http_restrictions: Restrictions,
    grpc_restrictions: Restrictions,
}

impl Routes {
    pub fn new(server: &Server, options: FrontEnds) -> Self {
        Self {
            http_restrictions: options.kserve.http.restrictions.clone(),
            grpc_restrictions: options.kserve.grpc.restrictions.clone(),
            kserve: infermux_kserve::Api::new(server.clone(), options.kserve),
            tfserving: infermux_tfserving::Api::new(server.clone(), options.tfserving),
            service: infermux_service::Api::new(server.clone(), options.service),
            ops: infermux_ops::Api::new(server.clone(), options.ops),
        }
    }

    /// Called once, after the last request.
    pub fn close(&self) {
        self.kserve.flush_traces();
    }

    pub async fn answer(&self, request: Request, offer: Offer, client: Client) -> Response {
        if grpc::is_grpc(request.headers()) {
            self.grpc(request, offer).await.unwrap_or_else(|error| grpc::error_response(&error))
        } else {
            let refuse = |error: Error| error_response(infermux_web::http_status(error.code()), &error);
            self.http(request, offer, client).await.unwrap_or_else(refuse)
        }
    }

    // Front ends' futures are boxed: every request's future is as large as the largest arm.
    async fn http(&self, request: Request, offer: Offer, client: Client) -> Result<Response> {
        let path = request.uri().path();
        let has_protocols = offer.http && !self.service.overrides(path);
        if has_protocols && self.kserve.claims(path) {
            return Ok(self.kserve.http(request).await);
        }
        if has_protocols && self.tfserving.claims(path) {
            let group = if request.method() == Method::POST { Group::Inference } else { Group::Metadata };
            self.http_restrictions.check(group, request.headers())?;
            return Ok(Box::pin(self.tfserving.http(request)).await);
        }
        if offer.http && (offer.metrics || path != "/metrics") && self.service.claims(path) {
            return Ok(Box::pin(self.service.http(request, client)).await);
        }
        let Some(page) = self.ops.page(path) else { return Ok(not_found(offer)) };
        match page {
            infermux_ops::Page::Metrics if offer.metrics => {}
            infermux_ops::Page::Live | infermux_ops::Page::Ready if offer.http || offer.metrics => {
                self.http_restrictions.check(Group::Health, request.headers())?;
            }
            infermux_ops::Page::Performance if offer.http => {
                self.http_restrictions.check(Group::Statistics, request.headers())?;
            }
            infermux_ops::Page::Index if offer.http => {}
            infermux_ops::Page::Models if offer.http => {
                self.http_restrictions.check(Group::ModelRepository, request.headers())?;
            }
            _ => return Ok(not_found(offer)),
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Ok(error_response(StatusCode::METHOD_NOT_ALLOWED, &Error::invalid("Method Not Allowed")));
        }
        Ok(Box::pin(self.ops.http(page)).await)
    }

    async fn grpc(&self, request: Request, offer: Offer) -> Result<Response> {
        let path = request.uri().path();
        if !offer.grpc {
            return Err(Error::new(Code::Unimplemented, "gRPC is not served on this port"));
        }
        if self.kserve.claims(path) {
            return Ok(self.kserve.grpc(request).await);
        }
        if self.tfserving.claims(path) {
            let group = match path.rsplit('/').next() {
                Some("GetModelMetadata" | "GetModelStatus") => Group::Metadata,
                Some("HandleReloadConfigRequest") => Group::ModelRepository,
                _ => Group::Inference,
            };
            self.grpc_restrictions.check(group, request.headers())?;
            return Ok(Box::pin(self.tfserving.grpc(request)).await);
        }
        if path.starts_with(infermux_ops::HEALTH_SERVICE) {
            self.grpc_restrictions.check(Group::Health, request.headers())?;
        }
        Box::pin(self.ops.grpc(request)).await
    }
}

fn not_found(offer: Offer) -> Response {
    let error = Error::new(Code::NotFound, "Not Found");
    let error = if offer.http { error } else { error.with_hint("the HTTP APIs are not served on this port") };
    error_response(StatusCode::NOT_FOUND, &error)
}
