//! `infermux tensorflow_model_server`: TensorFlow Serving's flags and defaults.

mod files;
mod flags;
mod inert;
mod session;

use std::time::Duration;

use infermux_engine::{
    Code, Error, ModelListEntry, ModelOptions, Readiness, Result, ServerOptions, ServingOptions, storage,
};
use infermux_server::net::{Address, Listener, Network, Role};
use infermux_server::shutdown::Shutdown;
use infermux_tfserving::config::Reloader;
use infermux_tfserving::{DEFAULT_MONITORING_PATH, Options};
use infermux_wire::tensorflow::serving::model_server_config::Config;
use infermux_wire::tensorflow::serving::{ModelConfig, ModelConfigList, ModelServerConfig, MonitoringConfig};
use infermux_wire::text::suggest;

use self::files::read_named;
pub use self::flags::{Flags, set_aside_unknown};
use crate::commands::shared::POLL;
use crate::launch::{Launch, OnFailure};

/// TensorFlow Serving has no limit on a REST body.
const MAX_BODY_BYTES: usize = 1 << 30;

impl Flags {
    pub fn launch(mut self) -> Result<Launch> {
        self.shared
            .stores
            .install_with_poll(self.file_system_poll_wait_seconds.is_none().then_some(storage::POLL));
        let mut launch = Launch {
            runtimes: std::mem::take(&mut self.runtimes).into(),
            warnings: self.warnings(),
            telemetry: self.telemetry.clone(),
            on_failure: OnFailure::WaitForOne,
            shutdown: Shutdown { delay: self.shared.drain_delay_secs, timeout: self.exit_timeout_secs },
            network: self.network()?,
            ..Launch::default()
        };
        launch.runtimes.tensorflow.graph_places_itself = true;
        let batching = self.sessions(&mut launch.runtimes.tensorflow, &mut launch.warnings)?;
        let reloader = Reloader::new(ModelOptions { batching, ..ModelOptions::default() });
        let listed = read_named::<ModelServerConfig>(&self.model_config_file)?;
        launch.server = self.server(self.first_models(listed.clone(), &reloader)?);
        launch.front_ends.tfserving = self.front_end(&reloader)?;
        self.apply_channel_arguments(&mut launch)?;
        launch.announcements = self.announcements();
        if let Some(first) = listed {
            let (path, interval) =
                (self.model_config_file.into(), interval(self.model_config_file_poll_wait_seconds));
            launch.follower =
                Some(Box::new(move |server| files::follow(server, path, first, reloader, interval)));
        }
        self.protection.protect(self.shared.lifecycle.apply(launch))
    }

    fn warnings(&self) -> Vec<String> {
        let unknown =
            self.unknown.iter().map(|flag| format!("unknown flag {flag} is ignored{}", guess(flag)));
        let stray = self.stray.iter().map(|word| format!("the argument {word:?} is ignored"));
        self.inert.warnings.iter().cloned().chain(unknown).chain(stray).collect()
    }

    /// Faulty entries are logged later, unless there is nothing else.
    fn first_models(
        &self,
        listed: Option<ModelServerConfig>,
        reloader: &Reloader,
    ) -> Result<Vec<ModelListEntry>> {
        let config = match listed {
            Some(config) => config,
            None if self.model_base_path.is_empty() => {
                let guesses: String = self.warnings().iter().map(|warning| format!(" ({warning})")).collect();
                return Err(Error::invalid(format!("there is no model to serve{guesses}"))
                    .with_hint("give --model_base_path or --model_config_file"));
            }
            None => {
                let (name, base_path) = (self.model_name.clone(), self.model_base_path.clone());
                let model = ModelConfig {
                    name,
                    base_path,
                    model_platform: "tensorflow".into(),
                    ..Default::default()
                };
                ModelServerConfig {
                    config: Some(Config::ModelConfigList(ModelConfigList { config: vec![model] })),
                }
            }
        };
        match reloader.read(&config) {
            (specs, mut faults) if specs.is_empty() && !faults.is_empty() => Err(faults.swap_remove(0)),
            (specs, _) => Ok(specs),
        }
    }

    fn server(&self, models: Vec<ModelListEntry>) -> ServerOptions {
        let pause = u64::try_from(self.load_retry_interval_micros).ok();
        ServerOptions {
            serving: ServingOptions {
                high_priority_first: self.shared.high_priority_first(),
                ..Default::default()
            },
            model_list: Some(models),
            readiness: Readiness::EveryModel,
            poll: self.file_system_poll_wait_seconds.map_or(Some(POLL), interval),
            allow_unready_labels: self.allow_version_labels_for_unavailable_models,
            load_threads: self.num_load_threads.into(),
            retries: pause.map_or(0, |_| self.max_num_load_retries.max(0) as u32),
            retry_interval: Duration::from_micros(pause.unwrap_or(0)),
            adjust_options: self.enable_per_model_batching_parameters.then_some(files::batch_by_version),
            ..ServerOptions::default()
        }
    }

    fn front_end(&self, reloader: &Reloader) -> Result<Options> {
        let monitoring = read_named::<MonitoringConfig>(&self.monitoring_config_file)?;
        let page = monitoring.and_then(|monitoring| monitoring.prometheus_config).filter(|page| page.enable);
        let limit = self.max_request_size.map(|size| size as usize);
        let timeout = u64::try_from(self.rest_api_timeout_in_ms).ok().filter(|&ms| ms > 0);
        Ok(Options {
            max_request_bytes: limit.unwrap_or(MAX_BODY_BYTES),
            max_message_bytes: limit.or(Some(i32::MAX as usize)),
            rest_timeout: timeout.map(Duration::from_millis),
            cors: self.rest_api_enable_cors_support,
            tensor_content: self.enable_serialization_as_tensor_content,
            check_method_name: self.enable_signature_method_name_check,
            is_drop_in: true,
            is_kserve_v1: false,
            monitoring_path: page.map(|page| match page.path.trim_start_matches('/') {
                _ if page.path.is_empty() => DEFAULT_MONITORING_PATH.to_owned(),
                path => format!("/{path}"),
            }),
            reloader: Some(reloader.clone()),
        })
    }

    fn network(&self) -> Result<Network> {
        if self.use_alts_credentials {
            return Err(Error::new(Code::Unimplemented, "--use_alts_credentials is not supported")
                .with_hint("use TLS, with --ssl_config_file"));
        }
        let tls = (!self.ssl_config_file.is_empty())
            .then(|| files::tls(self.ssl_config_file.as_ref()))
            .transpose()?;
        let port = (self.port != 0)
            .then(|| Listener { flag: "--port", ..Listener::tcp(Role::Grpc, &self.host, self.port) });
        let socket =
            (!self.grpc_socket_path.is_empty()).then(|| Address::Unix((&self.grpc_socket_path).into()));
        let grpc = port.into_iter().chain(
            socket
                .map(|address| Listener { flag: "--grpc_socket_path", ..Listener::at(Role::Grpc, address) }),
        );
        let mut network = Network::default();
        network.listeners.extend(grpc.map(|listener| Listener { tls: tls.clone(), ..listener }));
        if network.listeners.is_empty() {
            return Err(Error::invalid("At least one of --port or --grpc_socket_path must be set"));
        }
        match self.rest_api_port {
            Some(0) => (network.offer.http, network.offer.metrics) = (false, false),
            Some(port) if port != self.port => network
                .listeners
                .push(Listener { flag: "--rest_api_port", ..Listener::tcp(Role::Http, &self.host, port) }),
            _ => {}
        }
        Ok(network)
    }

    fn apply_channel_arguments(&self, launch: &mut Launch) -> Result<()> {
        let (mut age, mut grace) = (None, None);
        for argument in self.grpc_channel_arguments.split(',').map(str::trim).filter(|text| !text.is_empty())
        {
            let (key, value) = argument.split_once('=').unwrap_or((argument, ""));
            let wrong = |_| Error::invalid(format!("--grpc_channel_arguments: {key} must be a whole number"));
            // gRPC takes -1 for no limit.
            let number =
                || value.parse::<i32>().map(|n| if n > 0 { n } else { i32::MAX } as u64).map_err(wrong);
            let millis = || number().map(Duration::from_millis);
            match key {
                "grpc.keepalive_time_ms" => launch.network.keep_alive.0 = millis()?,
                "grpc.keepalive_timeout_ms" => launch.network.keep_alive.1 = millis()?,
                "grpc.max_connection_age_ms" => age = Some(millis()?),
                "grpc.max_connection_age_grace_ms" => grace = Some(millis()?),
                "grpc.max_receive_message_length" => {
                    launch.front_ends.tfserving.max_message_bytes = Some(number()? as usize)
                }
                _ => launch.warnings.push(format!("--grpc_channel_arguments: {key} has no effect")),
            }
        }
        launch.network.max_age = age.map(|age| (age, grace));
        Ok(())
    }

    /// Start-up scripts wait for these lines.
    fn announcements(&self) -> Vec<String> {
        let host = &self.host;
        let grpc = (self.port != 0).then(|| format!("Running gRPC ModelServer at {host}:{} ...", self.port));
        let rest = self.rest_api_port.filter(|&port| port != 0);
        grpc.into_iter()
            .chain(rest.map(|port| format!("Exporting HTTP/REST API at:{host}:{port} ...")))
            .collect()
    }
}

fn guess(flag: &str) -> String {
    let Some(name) = flag.strip_prefix("--") else { return "; a flag starts with two dashes".into() };
    let advice = suggest(name, flags::names());
    if advice.ends_with('?') { format!("; {advice}") } else { String::new() }
}

/// 0 and below turn a poll off. One with no pause would take a whole core.
fn interval(seconds: f64) -> Option<Duration> {
    (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.clamp(0.01, 1e9)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_gives_every_flag_of_the_peers_its_true_state() {
        let manual = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/reference/compatibility.md"
        ));
        let manual = manual.unwrap();
        let (_, section) = manual.split_once("## TensorFlow Serving").unwrap();
        let rows: Vec<Vec<&str>> =
            section.lines().map(|row| row.split('|').map(str::trim).collect()).collect();
        for name in flags::names().iter().filter(|name| name.contains('_')) {
            let state = match &name[..] {
                "use_alts_credentials" => "refused",
                _ if inert::IGNORED.iter().any(|(ignored, _)| ignored == name) => "warns",
                _ => "works",
            };
            let row = rows.iter().find(|cells| cells.len() > 3 && cells[1].contains(&format!("`--{name}`")));
            assert_eq!(row.map(|cells| cells[2]), Some(state), "--{name}");
        }
    }
}
