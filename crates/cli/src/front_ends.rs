//! The APIs that the server answers, and which of them gets a path that two have.

use std::sync::Arc;

use infermux_engine::Server;
use infermux_rollout::Rollouts;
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
    pub sagemaker: Option<infermux_platforms::sagemaker::Options>,
    pub vertex_ai: Option<infermux_platforms::vertex::Options>,
    pub openai: infermux_openai::Options,
    pub ops: infermux_ops::Options,
    pub rollouts: Option<Arc<Rollouts>>,
    pub guard: Guard,
}

impl FrontEnds {
    pub fn limit_requests(&mut self, bytes: usize) {
        (self.kserve.http.max_request_bytes, self.kserve.grpc.max_request_bytes) = (bytes, bytes);
        (self.tfserving.max_request_bytes, self.service.body_limit) = (bytes, bytes);
        self.mlflow.max_request_bytes = bytes;
        self.openai.max_request_bytes = bytes;
    }

    /// The first front end that has a path gets it. A new API goes after `services`, so that it can never
    /// hide a route or a mount of a user's service.
    pub fn router(mut self, server: &Server, telemetry: Telemetry) -> Router {
        self.service.lists_routes = self.guard.is_open();
        self.openai.lists_models_at_v1 = !self.tfserving.is_drop_in;
        let services = infermux_bentoml::Api::new(server.clone(), self.service, infermux_ops::index);
        let previews = infermux_ops::PreviewsApi::new(server.clone(), self.kserve.http.max_request_bytes);
        let mut router = Router::new(self.guard, telemetry);
        if let Some(rollouts) = self.rollouts.clone() {
            router.make_context = Some(Box::new(move |headers, id| {
                rollouts.client_context(|name| Some(headers.get(name)?.as_bytes()), id)
            }));
        }
        router
            .with(services.declared_paths())
            .with(infermux_kserve::Api::new(server.clone(), self.kserve))
            .with(infermux_tfserving::Api::new(server.clone(), self.tfserving))
            .with(services)
            .with_any(self.vertex_ai.map(|it| infermux_platforms::vertex::Api::new(server.clone(), it)))
            .with_any(self.sagemaker.map(|it| infermux_platforms::sagemaker::Api::new(server.clone(), it)))
            .with(infermux_platforms::mlflow::Api::new(server.clone(), self.mlflow))
            .with(infermux_openai::Api::new(server.clone(), self.openai))
            .with(infermux_ops::Api::new(server.clone(), self.ops, self.rollouts.clone()))
            .with(previews)
            .with(infermux_ops::RolloutsApi::new(server.clone(), self.rollouts))
    }
}

#[cfg(test)]
mod tests {
    use infermux_engine::access::{Key, Operation};
    use infermux_server::net::{Listener, Network, Ports, Role};
    use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// Claims every path that reaches it.
    struct Later;

    impl FrontEnd for Later {
        type Route = ();

        fn route(&self, _: &Request, _: Offer) -> Option<()> {
            Some(())
        }

        fn access<'a>(&self, _: &'a (), _: &Request) -> Access<'a> {
            Operation::Static.into()
        }

        fn seen_by(&self, _: &Key) -> Self {
            Self
        }

        async fn handle(&self, _: (), _: Request, _: Client) -> Response {
            Response::new("the later API".into())
        }
    }

    #[tokio::test]
    async fn a_later_api_gets_the_paths_under_v1_and_v2_that_no_route_has() {
        let server = Server::new(Default::default(), Vec::new());
        let router = FrontEnds::default().router(&server, Telemetry::default()).with(Later);
        let listeners = vec![Listener::tcp(Role::Http, "127.0.0.1", 0)];
        let mut ports = Ports::bind(Network { listeners, ..Network::default() }).unwrap();
        ports.open(Box::leak(Box::new(router))).unwrap();
        let is_free = async |path: &str| {
            let mut stream =
                tokio::net::TcpStream::connect(ports.listeners()[0].address.to_string()).await.unwrap();
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.unwrap();
            answer.ends_with("the later API")
        };
        for path in ["/v2/unclaimed", "/v1/unclaimed", "/v1/models/", "/unclaimed"] {
            assert!(is_free(path).await, "{path}");
        }
        for path in ["/v2", "/v2/models/m/infer", "/v1/models/m", "/v1/models/m:wrong", "/metrics", "/docs"] {
            assert!(!is_free(path).await, "{path}");
        }
    }

    #[tokio::test]
    async fn every_grpc_method_in_the_descriptors_has_a_route() {
        let server = Server::new(Default::default(), Vec::new());
        let kserve = infermux_kserve::Api::new(server.clone(), Default::default());
        let tfserving = infermux_tfserving::Api::new(server, Default::default());
        let has_route =
            |path: &str| kserve.route_grpc(path).is_some() || tfserving.route_grpc(path).is_some();
        let mut count = 0;
        for service in infermux_wire::descriptors().services() {
            for method in service.methods() {
                assert!(has_route(&format!("/{}/{}", service.full_name(), method.name())), "{method:?}");
                count += 1;
            }
        }
        assert!(count >= 27);
        assert!(!has_route("/tensorflow.serving./tensorflow.serving.ModelService/GetModelStatus"));
    }
}
