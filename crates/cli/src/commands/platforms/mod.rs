//! The flags for SageMaker, Vertex AI and KServe, which `serve` and `tritonserver` share.
//!
//! A platform's variables switch it on, and choose ports, routes and models. They never choose an address.

pub mod defaults;
mod variables;

use std::ops::RangeInclusive;

use clap::builder::BoolishValueParser;
use infermux_engine::{Error, Loading, Readiness, Result, Server, Target};
use infermux_platforms::{sagemaker, vertex};
use infermux_server::net::{Address, Listener, Network, Role};
use infermux_tensor::Name;

use self::variables::Variables;
use crate::launch::{Launch, OnFailure};

/// Those that Triton has too.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Platforms")]
pub struct PlatformFlags {
    /// Answer SageMaker's /ping, /invocations and /models [default: true if its variables are set]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    allow_sagemaker: Option<bool>,

    /// The port for SageMaker
    #[arg(long, env = "SAGEMAKER_BIND_TO_PORT", value_name = "PORT", default_value = "8080")]
    sagemaker_port: u16,

    /// On SageMaker, refuse to start with any other port outside this range
    #[arg(long, env = "SAGEMAKER_SAFE_PORT_RANGE", value_name = "FIRST-LAST", value_parser = port_range)]
    sagemaker_safe_port_range: Option<RangeInclusive<u16>>,

    /// Answer AIP_HEALTH_ROUTE and AIP_PREDICT_ROUTE [default: true if Vertex AI's variables are set]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    allow_vertex_ai: Option<bool>,

    /// The port for Vertex AI
    #[arg(long, env = "AIP_HTTP_PORT", value_name = "PORT", default_value = "8080")]
    vertex_ai_port: u16,

    /// In place of --default-model, on Vertex AI
    #[arg(long, value_name = "NAME")]
    vertex_ai_default_model: Option<String>,

    #[command(flatten)]
    own: OwnFlags,
}

#[derive(clap::Args, Debug)]
pub struct OwnFlags {
    /// The model that answers SageMaker and Vertex AI, if there are several
    #[arg(long, env = variables::DEFAULT_MODEL, value_name = "NAME")]
    default_model: Option<String>,

    /// List the models at /v1/models, and answer 503 for one that is not ready, as KServe V1 does
    #[arg(long)]
    kserve_v1: bool,

    #[arg(long, hide = true, env = variables::INFERENCE_TYPE)]
    #[arg(value_parser = ["infer", "generate", "generate_stream"])]
    sagemaker_inference_type: Option<String>,

    #[arg(long, hide = true, env = variables::PING_MODE, value_parser = ["ready", "live"])]
    sagemaker_health: Option<String>,
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let range = text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    range.ok_or_else(|| "write it like 8081-9000".into())
}

impl PlatformFlags {
    fn is_sagemaker(&self) -> bool {
        self.allow_sagemaker.unwrap_or_else(|| Variables::read().is_sagemaker())
    }

    fn is_vertex_ai(&self) -> bool {
        self.allow_vertex_ai.unwrap_or_else(|| Variables::read().is_vertex_ai())
    }

    /// The port that the platform calls, if there is one.
    pub fn port(&self) -> Option<u16> {
        let vertex_ai = self.is_vertex_ai().then_some(self.vertex_ai_port);
        vertex_ai.or(self.is_sagemaker().then_some(self.sagemaker_port))
    }

    /// For a command that gives each platform a port of its own, as Triton does.
    pub fn listeners(&self, sagemaker_host: &str, vertex_ai_host: &str) -> Vec<Listener> {
        let listener = |flag, host, port| Listener { flag, ..Listener::tcp(Role::Platform, host, port) };
        let sagemaker =
            self.is_sagemaker().then(|| listener("--sagemaker-port", sagemaker_host, self.sagemaker_port));
        let vertex_ai =
            self.is_vertex_ai().then(|| listener("--vertex-ai-port", vertex_ai_host, self.vertex_ai_port));
        sagemaker.into_iter().chain(vertex_ai).collect()
    }

    /// `model_name` is the default model unless a flag names another.
    pub fn apply(&self, mut launch: Launch, model_name: Option<&str>) -> Result<Launch> {
        launch.front_ends.tfserving.is_kserve_v1 = self.own.kserve_v1;
        let (variables, default_model) =
            (Variables::read(), self.own.default_model.as_deref().or(model_name));
        if self.is_sagemaker() {
            self.add_sagemaker(&mut launch, &variables, default_model.map(Name::from))?;
        }
        if self.is_vertex_ai() {
            let default_model = self.vertex_ai_default_model.as_deref().or(default_model);
            add_vertex_ai(&mut launch, &variables, default_model.map(Name::from))?;
        }
        if self.port().is_some() {
            // Both restart a container whose port stays shut while its models load.
            (launch.network.offer.platform, launch.open_at_once) = (true, true);
        } else if self.own.default_model.is_some() || self.vertex_ai_default_model.is_some() {
            launch.warnings.push("a default model has no effect: SageMaker and Vertex AI are off".into());
        }
        Ok(launch)
    }

    fn add_sagemaker(&self, launch: &mut Launch, variables: &Variables, default: Option<Name>) -> Result<()> {
        self.check_safe_ports(&launch.network)?;
        let is_triton = launch.front_ends.kserve.is_drop_in;
        launch.warnings.extend(defaults::unused(variables, is_triton));
        let is_multi_model = variables.is_multi_model();
        if is_multi_model {
            leave_loading_to_platform(launch)?;
        } else if !is_triton || variables.is_sagemaker() {
            // Triton's flag alone starts without one, since `/models` may be all that is wanted.
            require_default_model(launch, default.clone());
        }
        let inference_type = self.own.sagemaker_inference_type.as_deref();
        launch.front_ends.ops.platforms.sagemaker = true;
        launch.front_ends.sagemaker = Some(sagemaker::Options {
            max_request_bytes: launch.front_ends.kserve.http.max_request_bytes,
            default_model: default,
            inference_type: ["generate", "generate_stream"]
                .into_iter()
                .find(|it| Some(*it) == inference_type),
            pings_liveness: self.own.sagemaker_health.as_ref().map_or(is_multi_model, |mode| mode == "live"),
        });
        Ok(())
    }

    /// The containers of one endpoint share their ports, and SageMaker gives each a range.
    fn check_safe_ports(&self, network: &Network) -> Result<()> {
        let Some(range) = &self.sagemaker_safe_port_range else { return Ok(()) };
        for listener in network.listeners.iter().filter(|listener| network.is_on(listener.role)) {
            if let Address::Tcp { port, .. } = listener.address
                && port != self.sagemaker_port
                && !range.contains(&port)
            {
                let (flag, first, last) = (listener.flag, range.start(), range.end());
                let message = format!("{flag} is {port}, and SageMaker allows only {first} to {last}");
                return Err(Error::invalid(message).with_hint("move it, or turn its protocol off"));
            }
        }
        Ok(())
    }
}

fn add_vertex_ai(launch: &mut Launch, variables: &Variables, default_model: Option<Name>) -> Result<()> {
    let route = |name| match variables.get(name) {
        Some(path) if path.starts_with('/') => Ok(path.to_owned()),
        _ => Err(Error::invalid(format!("{name} must be a path that starts with /"))
            .with_hint("Vertex AI sets it; anywhere else, set it yourself")),
    };
    let (predict_route, health_route) = (route(variables::PREDICT_ROUTE)?, route("AIP_HEALTH_ROUTE")?);
    let names_its_model = ["/v1/models/", "/v2/models/"].iter().any(|api| predict_route.starts_with(api));
    if !(names_its_model && launch.network.offer.http) {
        require_default_model(launch, default_model.clone());
    }
    let front_ends = &mut launch.front_ends;
    front_ends.ops.platforms.vertex_ai = Some((health_route.clone(), predict_route.clone()));
    let max_request_bytes = front_ends.kserve.http.max_request_bytes;
    front_ends.vertex_ai =
        Some(vertex::Options { max_request_bytes, default_model, health_route, predict_route });
    Ok(())
}

fn leave_loading_to_platform(launch: &mut Launch) -> Result<()> {
    let server = &mut launch.server;
    match server.loading {
        Loading::All => server.loading = Loading::Explicit(vec!["*".into()]),
        Loading::Explicit(_) => {}
        Loading::OnDemand { .. } => {
            return Err(Error::invalid("--memory-budget cannot be used on a multi-model endpoint")
                .with_hint("SageMaker evicts models itself; --memory-limit tells it when"));
        }
    }
    server.poll = None;
    if server.targets.is_empty() {
        (server.readiness, launch.on_failure) = (Readiness::Always, OnFailure::CarryOn);
    }
    Ok(())
}

/// Stops the start, since the platform would otherwise deploy a healthy container that refuses every request.
fn require_default_model(launch: &mut Launch, name: Option<Name>) {
    // A service may have the platform's routes itself.
    if launch.server.targets.iter().any(|target| matches!(target, Target::Service { .. })) {
        return;
    }
    let follower = launch.follower.take();
    launch.follower = Some(Box::new(move |server: Server| {
        infermux_platforms::check_default_model(&server, name.as_ref())?;
        follower.map_or(Ok(()), |follow| follow(server))
    }));
}
