//! The APIs that the server answers, and which of them gets a path that two have.

use infermux_engine::Server;
use infermux_server::Router;
use infermux_server::guard::Guard;
use infermux_telemetry::Telemetry;

/// Each front end's options, and the access rules for all of them.
#[derive(Default)]
pub struct FrontEnds {
    pub kserve: infermux_kserve::Options,
    pub tfserving: infermux_tfserving::Options,
    pub service: infermux_bentoml::Options,
    pub mlflow: infermux_platforms::mlflow::Options,
    pub ops: infermux_ops::Options,
    pub guard: Guard,
}

impl FrontEnds {
    pub fn limit_requests(&mut self, bytes: usize) {
        (self.kserve.http.max_request_bytes, self.kserve.grpc.max_request_bytes) = (bytes, bytes);
        (self.tfserving.max_request_bytes, self.service.body_limit) = (bytes, bytes);
        self.mlflow.max_request_bytes = bytes;
    }

    /// The first front end that has a path gets it. A new API goes after `services`, so that it can never
    /// hide a route or a mount of a user's service.
    pub fn router(mut self, server: &Server, telemetry: Telemetry) -> Router {
        self.service.lists_routes = self.guard.is_open();
        let services = infermux_bentoml::Api::new(server.clone(), self.service, infermux_ops::index);
        Router::new(self.guard, telemetry)
            .with(services.declared_paths())
            .with(infermux_kserve::Api::new(server.clone(), self.kserve))
            .with(infermux_tfserving::Api::new(server.clone(), self.tfserving))
            .with(services)
            .with(infermux_platforms::mlflow::Api::new(server.clone(), self.mlflow))
            .with(infermux_ops::Api::new(server.clone(), self.ops))
    }
}
