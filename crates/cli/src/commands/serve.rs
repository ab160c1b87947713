//! `infermux serve`: our own defaults, which need no tuning.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use infermux_engine::{
    Batching, Error, Loading, ModelOptions, Readiness, Result, ServerOptions, ServingOptions, Target, storage,
};
use infermux_kserve::TraceSettings;
use infermux_rollout::Rollouts;
use infermux_server::net::{Address, Listener, Network, Role};
use infermux_server::shutdown::Shutdown;
use infermux_tfserving::config::Reloader;
use infermux_web::Offer;

use super::platforms::PlatformFlags;
use super::protection::ProtectionFlags;
use super::shared::{self, ControlMode, SharedFlags};
use super::{settings, targets};
use crate::front_ends::FrontEnds;
use crate::launch::{Launch, OnFailure};
use crate::logging::LogOptions;
use crate::runtimes::RuntimeFlags;
use crate::units;

#[derive(clap::Args, Debug)]
pub struct Flags {
    #[command(flatten)]
    models: ModelFlags,
    #[command(flatten)]
    control: ControlFlags,
    #[command(flatten)]
    network: NetworkFlags,
    #[command(flatten)]
    running: RunningFlags,
    #[command(flatten)]
    runtimes: RuntimeFlags,
    #[command(flatten)]
    telemetry: infermux_telemetry::TelemetryFlags,
    #[command(flatten)]
    protection: ProtectionFlags,
    #[command(flatten)]
    platforms: PlatformFlags,
}

/// What `check` takes too.
#[derive(clap::Args, Debug)]
pub struct ModelFlags {
    /// A model repository, a folder of versions, a model file, a SavedModel, the URL of one, or a Python module:object
    #[arg(required = true, value_name = "TARGET")]
    pub targets: Vec<PathBuf>,

    /// Serve the only model of the only TARGET under this name
    #[arg(long, value_name = "NAME", value_parser = model_name)]
    model_name: Option<String>,

    /// A TOML file of labels and other settings for each model
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Batch only the models whose configuration asks for it
    #[arg(long)]
    no_auto_batching: bool,

    /// Size batches to answer within this, like 50ms, and refuse at once what could not be
    #[arg(long, value_name = "TIME", value_parser = units::latency)]
    latency_target: Option<Duration>,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Loading")]
struct ControlFlags {
    /// What makes models load and unload
    #[arg(long, value_name = "MODE", default_value = "poll", ignore_case = true)]
    model_control_mode: ControlMode,

    /// A model to load at start under explicit control; * is all. Repeatable
    #[arg(long, value_name = "NAME")]
    load_model: Vec<String>,

    /// How often to look for changed files [default: 1, or 15 in an object store]
    #[arg(long, value_name = "SECONDS", value_parser = shared::nonzero_seconds)]
    poll_secs: Option<Duration>,

    /// Load each model at its first request, and evict the least recently used to stay under this
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    memory_budget: Option<u64>,

    /// How many models load at once
    #[arg(long, value_name = "COUNT", default_value = "4", value_parser = clap::value_parser!(u8).range(1..))]
    load_threads: u8,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Network")]
struct NetworkFlags {
    /// The address to listen on; 0.0.0.0 is every interface
    #[arg(long, env = "INFERMUX_HOST", default_value = "127.0.0.1")]
    host: String,

    /// The port for HTTP; 0 is any free one [default: 8000, or the platform's]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,

    /// The port for gRPC, which may be the same [default: 8001, or the platform's]
    #[arg(long, value_name = "PORT")]
    grpc_port: Option<u16>,

    /// The port for Prometheus metrics, which may be the same [default: 8002, or the platform's]
    #[arg(long, value_name = "PORT")]
    metrics_port: Option<u16>,

    /// Serve everything on this Unix socket, in place of the ports
    #[arg(long, value_name = "FILE")]
    unix_socket: Option<PathBuf>,

    /// Turn the HTTP APIs off on every port
    #[arg(long)]
    no_http: bool,

    /// Turn gRPC off on every port
    #[arg(long)]
    no_grpc: bool,

    /// Turn metrics off on every port
    #[arg(long)]
    no_metrics: bool,

    /// Close an HTTP/1 connection whose next request's headers take this long to come
    #[arg(long, value_name = "SECONDS", value_parser = shared::nonzero_seconds)]
    idle_timeout_secs: Option<Duration>,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Running")]
struct RunningFlags {
    /// The largest request, before and after inflation
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    max_request_size: Option<u64>,

    /// Where to keep services' tasks and rollouts' records; replicas may share it [default, for tasks only:
    /// under ~/.local/state/infermux]
    #[arg(long, value_name = "FOLDER")]
    state: Option<PathBuf>,

    /// Where replicas keep rollouts' records, in place of --state: an object store's URL, or a folder
    #[arg(long, value_name = "URL")]
    rollout_state: Option<PathBuf>,

    /// The size of the response cache, for models whose configuration turns it on
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = units::bytes)]
    cache_size: u64,

    /// Make instances hold their configured rate_limiter resources while they run
    #[arg(long)]
    rate_limit: bool,

    /// How much there is of a rate limiter's resource. Repeatable
    #[arg(long, value_name = "NAME:COUNT", value_parser = shared::resource, requires = "rate_limit")]
    rate_limit_resource: Vec<(String, u32)>,

    /// Let clients pass tensors through system shared memory
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true", action = clap::ArgAction::Set)]
    allow_client_shm: bool,

    #[command(flatten)]
    shared: SharedFlags,

    /// How long running requests get to finish once the ports have closed
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = units::seconds)]
    exit_timeout_secs: Duration,

    /// The least severe events to log: error, warn, info, debug or trace
    #[arg(long, env = "INFERMUX_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,

    /// How log lines are written
    #[arg(long, env = "INFERMUX_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(value_parser = ["text", "json"])]
    log_format: String,

    /// Append the log to this file, in place of standard error
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,

    /// A trace setting, as in Triton: level=TIMESTAMPS, rate=100, triton,file=PATH. Repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    trace_config: Vec<String>,
}

fn model_name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains('/') { Err("a name has no / in it".into()) } else { Ok(text.into()) }
}

impl ModelFlags {
    pub fn of(target: PathBuf, config: Option<PathBuf>) -> Self {
        Self {
            targets: vec![target],
            model_name: None,
            config,
            no_auto_batching: false,
            latency_target: None,
        }
    }

    fn named_targets(&self) -> Result<Vec<Target>> {
        let found: Vec<_> = self.targets.iter().map(|path| targets::target(path)).collect::<Result<_>>()?;
        match (self.model_name.as_deref(), &found[..]) {
            (None, _) => Ok(found),
            (Some(name), [Target::Path(path)]) => {
                Ok(vec![Target::Named { name: name.into(), path: path.clone() }])
            }
            _ => Err(Error::invalid("--model-name needs exactly one TARGET, which is a file or a folder")),
        }
    }

    pub fn server_options(&self) -> Result<ServerOptions> {
        self.options_and_traffic().map(|(options, _)| options)
    }

    /// With the settings of rollouts and capture, which only `serve` acts on.
    pub fn options_and_traffic(&self) -> Result<(ServerOptions, infermux_rollout::Settings)> {
        let batching = if self.no_auto_batching { Batching::Off } else { Batching::Automatic };
        let model_options =
            ModelOptions { batching, latency_target: self.latency_target, ..ModelOptions::default() };
        let settings = self.config.as_ref().map(|path| settings::read(path, &model_options));
        let settings::Settings { models, traffic } = settings.transpose()?.unwrap_or_default();
        let options = ServerOptions {
            targets: self.named_targets()?,
            settings: models,
            model_options,
            fall_back: true,
            load_labelled: true,
            ..ServerOptions::default()
        };
        Ok((options, traffic))
    }
}

impl NetworkFlags {
    /// On a platform everything shares its port, since another container may have the usual ones.
    fn network(self, platform_port: Option<u16>) -> Network {
        let ports = [
            (Role::Http, self.http_port, 8000),
            (Role::Grpc, self.grpc_port, 8001),
            (Role::Metrics, self.metrics_port, 8002),
        ];
        let listeners = ports.map(|(role, port, usual)| match &self.unix_socket {
            Some(path) => Listener::at(role, Address::Unix(path.clone())),
            None => Listener::tcp(role, &self.host, port.or(platform_port).unwrap_or(usual)),
        });
        let defaults = Network::default();
        Network {
            listeners: listeners.into(),
            offer: Offer {
                http: !self.no_http,
                grpc: !self.no_grpc,
                metrics: !self.no_metrics,
                platform: false,
            },
            idle_timeout: self.idle_timeout_secs.unwrap_or(defaults.idle_timeout),
            ..defaults
        }
    }
}

impl Flags {
    pub fn launch(self) -> Result<Launch> {
        let Self { models, control, network, running, runtimes, telemetry, protection, platforms } = self;
        let poll = control.poll_secs.unwrap_or(shared::POLL);
        let store_poll = control.poll_secs.is_none().then_some(storage::POLL);
        let is_polling = control.model_control_mode == ControlMode::Poll;
        running.shared.stores.install_with_poll(store_poll.filter(|_| is_polling));
        let loading = match (control.model_control_mode.loading(&control.load_model)?, control.memory_budget)
        {
            (loading, None) => loading,
            (Loading::All, Some(budget)) => Loading::OnDemand { budget },
            _ => return Err(Error::invalid("--memory-budget cannot be used with explicit model control")),
        };
        let is_explicit = matches!(loading, Loading::Explicit(_));
        let starts_empty = is_explicit && control.load_model.is_empty();
        let (options, traffic) = models.options_and_traffic()?;
        let has_rollout = traffic.with_rollout().next().is_some();
        let has_service = options.targets.iter().any(|target| matches!(target, Target::Service { .. }));
        let warnings = Vec::from_iter(
            (running.rollout_state.is_some() && !has_rollout)
                .then(|| "--rollout-state has no effect until a model has `rollout` in --config".to_owned()),
        );
        let (state, shared_state) = (running.state.clone(), running.rollout_state);
        let places = infermux_rollout::Options { state, shared_state, repositories: models.targets.clone() };
        let rollouts = Arc::new(Rollouts::new(places, traffic.clone())?);
        let server = ServerOptions {
            serving: ServingOptions {
                high_priority_first: running.shared.high_priority_first(),
                cache_bytes: running.cache_size as usize,
                rate_limit: running.rate_limit.then_some(running.rate_limit_resource),
            },
            readiness: match starts_empty || control.memory_budget.is_some() {
                true => Readiness::Always,
                false => Readiness::AnyModel,
            },
            model_list: is_explicit.then(Vec::new),
            loading,
            poll: is_polling.then_some(poll),
            load_threads: control.load_threads.into(),
            ..options
        };

        let mut front_ends = FrontEnds::default();
        front_ends.service.state = running.state.filter(|_| has_service || !has_rollout);
        let kserve = &mut front_ends.kserve;
        kserve.allow_shared_memory = running.allow_client_shm;
        kserve.trace = TraceSettings::from_flags(&running.trace_config)?;
        if let Some(size) = running.max_request_size {
            front_ends.limit_requests(size as usize);
        }

        front_ends.tfserving.reloader = is_explicit.then(|| Reloader::new(server.model_options.clone()));
        front_ends.tfserving.monitoring_path.take_if(|_| network.no_metrics);

        let mut launch = Launch {
            runtimes: runtimes.into(),
            telemetry,
            front_ends,
            network: network.network(platforms.port()),
            open_at_once: true,
            on_failure: if starts_empty { OnFailure::CarryOn } else { OnFailure::ExitIfAll },
            shutdown: Shutdown { delay: running.shared.drain_delay_secs, timeout: running.exit_timeout_secs },
            log: LogOptions {
                json: running.log_format == "json",
                file: running.log_file,
                ..LogOptions::up_to(running.log_level)
            },
            warnings,
            ..Launch::default()
        };
        if let Some(path) = models.config {
            let interval = store_poll.filter(|_| storage::is_url(&path)).unwrap_or(poll);
            let interval = (control.model_control_mode != ControlMode::None).then_some(interval);
            let defaults = server.model_options.clone();
            let first = settings::Settings { models: server.settings.clone(), traffic };
            launch.front_ends.rollouts = Some(rollouts.clone());
            let follow = move |server| settings::follow(server, rollouts, path, defaults, first, interval);
            launch.follower = Some(Box::new(follow));
        }
        let launch = running.shared.lifecycle.apply(Launch { server, ..launch });
        protection.protect(platforms.apply(launch, models.model_name.as_deref())?)
    }
}
