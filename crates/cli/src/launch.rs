//! The one path from a command's flags to a running server, and on to its exit status.

use std::sync::Arc;
use std::time::Duration;

use infermux_engine::{Error, Result, Runtime, Server, ServerOptions, Target, VersionState};
use infermux_server::net::{Network, Ports};
use infermux_server::shutdown::{Shutdown, Signals};
use infermux_telemetry::{Telemetry, TelemetryFlags, Tracing};
use infermux_tensor::Name;

use crate::front_ends::FrontEnds;
use crate::logging::{self, LogOptions};
use crate::runtimes::Runtimes;
use crate::{process, startup};

/// Begins to follow a file of settings or of models, once the server has started loading.
pub type Follower = Box<dyn FnOnce(Server) -> Result<()>>;

pub type LateNetwork = Box<dyn FnOnce(&Server) -> Network>;

#[derive(Default)]
pub struct Launch {
    pub server: ServerOptions,
    pub runtimes: Runtimes,
    pub front_ends: FrontEnds,
    pub network: Network,
    /// In place of `network`, where a loaded service may choose the host and port.
    pub network_once_loaded: Option<LateNetwork>,
    /// Opens the ports before the first loads have ended.
    pub open_at_once: bool,
    /// How long the targets may take to appear.
    pub wait_for_models: Option<Duration>,
    pub on_failure: OnFailure,
    pub shutdown: Shutdown,
    pub log: LogOptions,
    pub telemetry: TelemetryFlags,
    /// Logged at start: one for each flag that was given and does nothing.
    pub warnings: Vec<String>,
    /// Logged once the first loads have ended and the ports are open.
    pub announcements: Vec<String>,
    pub follower: Option<Follower>,
}

/// What follows when first loads fail.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnFailure {
    #[default]
    CarryOn,
    ExitIfAny,
    ExitIfAll,
    /// As TensorFlow Serving: waits for a version to appear and for retries, then exits with 255.
    WaitForOne,
}

impl Launch {
    /// Serves until a signal comes, and returns the exit status.
    pub fn run(mut self) -> Result<u8> {
        self.front_ends.kserve.logging = Some(logging::start(&self.log)?);
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

        self.server.release_memory = Some(process::release_memory);
        self.front_ends.ops.services = self.server.targets.iter().filter_map(service_name).collect();
        self.front_ends.service.targets.clone_from(&self.server.targets);
        process::allow_many_connections();
        let runtimes = std::mem::take(&mut self.runtimes).build();
        let tokio = process::tokio_runtime()?;
        let status = tokio.block_on(self.serve(runtimes));
        // Dropping it would wait for blocking work that the exit timeout has given up on.
        tokio.shutdown_background();
        status
    }

    async fn serve(mut self, runtimes: Vec<Arc<dyn Runtime>>) -> Result<u8> {
        let mut signals = Signals::listen()?;
        // Bound before any load, so that a port in use is reported at once.
        let mut ports =
            if self.network_once_loaded.is_some() { Ports::default() } else { Ports::bind(self.network)? };
        let triton = self.front_ends.kserve.trace.opentelemetry();
        let triton = triton.map(|it| Tracing::from_triton(it.share, it.count, it.settings)).transpose()?;
        let telemetry = Telemetry::start(self.telemetry, triton.unwrap_or_default())?;
        // Triton, told not to exit, stays up even without a repository, and is then not live.
        let stays_up = self.on_failure == OnFailure::CarryOn && self.server.follows_triton();
        self.server.skip_absent = stays_up;
        let rollouts = self.front_ends.rollouts.clone();
        self.server.traffic = rollouts.clone().map(|rollouts| rollouts as _);
        let server = Server::new(self.server, runtimes);
        // Lasts as long as the process, which spares each request a shared reference count.
        let router = &*Box::leak(Box::new(self.front_ends.router(&server, telemetry)));

        let starting = async {
            if let Some(timeout) = self.wait_for_models {
                if self.open_at_once {
                    ports.open(router)?;
                }
                server.wait_for_targets(timeout).await;
            }
            if let Some(rollouts) = rollouts {
                let (server, tokio) = (server.clone(), tokio::runtime::Handle::current());
                let started = tokio::task::spawn_blocking(move || rollouts.start(server, tokio)).await;
                started.map_err(|error| Error::internal(error.to_string()))??;
            }
            match server.start().await {
                Err(error) if stays_up => {
                    infermux_engine::fail_liveness(error);
                    return ports.open(router).map(|_| None);
                }
                started => started?,
            }
            self.follower.map_or(Ok(()), |follow| follow(server.clone()))?;
            if self.open_at_once {
                ports.open(router)?;
            }
            let report = |line: &str| tracing::info!("{line}");
            let failure =
                startup::with_progress(&server, self.on_failure.after_first_loads(&server), report).await;
            if failure.is_none() {
                router.telemetry.adopt_service_settings(&server)?;
                if let Some(network) = self.network_once_loaded {
                    ports = Ports::bind(network(&server))?;
                }
                ports.open(router)?;
                self.announcements.iter().for_each(|line| tracing::info!("{line}"));
            }
            if !self.log.json {
                startup::print_summary(&server, failure.is_none().then_some(&ports));
            }
            Ok::<_, Error>(failure)
        };
        let started = tokio::select! {
            started = starting => started,
            _ = signals.next() => Ok(Some(Failure::Interrupted)),
        };
        let (status, delay) = match started {
            Ok(None) => (Ok(0), signals.next().await.is_graceful),
            Ok(Some(Failure::Interrupted)) => (Ok(0), false),
            Ok(Some(Failure::Exit(status, reason))) => {
                tracing::error!("exiting: {reason}");
                (Ok(status), false)
            }
            Err(error) => (Err(error), false),
        };
        self.shutdown.run(&server, ports, &mut signals, delay).await;
        router.close();
        status
    }
}

fn service_name(target: &Target) -> Option<Name> {
    if let Target::Service { name, .. } = target { Some(name.clone()) } else { None }
}

enum Failure {
    Interrupted,
    Exit(u8, &'static str),
}

impl OnFailure {
    /// Waits for the first loads.
    async fn after_first_loads(self, server: &Server) -> Option<Failure> {
        loop {
            server.settled().await;
            let report = server.report();
            let any = |state| report.iter().any(|status| status.state == state);
            let has_failed_version =
                report.iter().any(|s| s.version.is_some() && s.state == VersionState::Failed);
            return match self {
                Self::ExitIfAny if any(VersionState::Failed) => {
                    Some(Failure::Exit(1, "failed to load all models"))
                }
                Self::ExitIfAll if report.is_empty() => Some(Failure::Exit(1, startup::NOTHING_FOUND)),
                Self::ExitIfAll
                    if !any(VersionState::Ready)
                        && !any(VersionState::Loading)
                        && !any(VersionState::Idle) =>
                {
                    Some(Failure::Exit(1, "no model could be loaded"))
                }
                Self::WaitForOne if !report.is_empty() && !any(VersionState::Ready) => {
                    if has_failed_version && !any(VersionState::Loading) {
                        return Some(Failure::Exit(255, "no model could be loaded"));
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
                _ => None,
            };
        }
    }
}
