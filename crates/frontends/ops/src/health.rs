//! gRPC's standard health service, which Kubernetes and Envoy probe.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use infermux_engine::{Server, VersionChoice};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

const WATCH_INTERVAL: Duration = Duration::from_millis(200);

pub struct Health(pub Server);

/// What a liveness probe asks for, since the whole server's status is its readiness.
const LIVENESS: &str = "liveness";

/// `service` is empty or a gRPC service's name for the whole server, a model's name, or [`LIVENESS`].
fn status(server: &Server, service: &str) -> ServingStatus {
    let is_serving = if service.is_empty() {
        server.is_ready()
    } else if !server.statuses(Some(service)).is_empty() {
        server.ready_model(service, &VersionChoice::Latest).is_ok_and(|model| model.is_ready())
            && !server.is_draining()
            && server.is_live()
    } else if service == LIVENESS {
        server.is_live()
    } else if infermux_wire::descriptors()
        .services()
        .any(|ours| [ours.full_name(), ours.name()].contains(&service))
    {
        server.is_ready()
    } else {
        return ServingStatus::ServiceUnknown;
    };
    if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match status(&self.0, &request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found("there is no such service or model")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let start = (self.0.clone(), request.into_inner().service, None);
        let changes = stream::unfold(start, |(server, service, last)| async move {
            loop {
                let is_draining = server.is_draining();
                let now = status(&server, &service);
                if last != Some(now) {
                    return Some((
                        Ok(HealthCheckResponse { status: now.into() }),
                        (server, service, Some(now)),
                    ));
                }
                // An open watch would delay the server's exit.
                if is_draining {
                    return None;
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        });
        Ok(Response::new(Box::pin(changes)))
    }
}
