//! `infermux tritonserver`: starts, and fails to start, as Triton does.

mod flags;
mod inert;

use std::time::Duration;

use infermux_engine::access::Restrictions;
use infermux_engine::storage::{self, Asker};
use infermux_engine::{
    Batching, Code, Error, ModelOptions, Readiness, Result, ServerOptions, ServingOptions, Target,
};
use infermux_kserve::{LogSettings, TraceSettings};
use infermux_server::net::{Listener, Network, Role, Tls};
use infermux_server::shutdown::Shutdown;
use infermux_web::Offer;

pub use self::flags::Flags;
use super::shared::ControlMode;
use crate::front_ends::FrontEnds;
use crate::launch::{Launch, OnFailure};
use crate::logging::LogOptions;
use crate::units;

const DEFAULT_MAX_BATCH_SIZE: usize = 4;
const SHORTEST_POLL: Duration = Duration::from_millis(10);

impl Flags {
    pub fn launch(self) -> Result<Launch> {
        self.shared.stores.install();
        let mut warnings = self.inert.warnings.clone();
        let levels = LogSettings {
            file: String::new(),
            info: self.log_info,
            warning: self.log_warning,
            error: self.log_error,
            verbose_level: self.log_verbose,
            iso8601: self.log_format == "ISO8601",
        };
        let launch = Launch {
            server: self.server(&mut warnings)?,
            front_ends: self.front_ends(&mut warnings)?,
            network: self.network()?,
            on_failure: if self.exit_on_error { OnFailure::ExitIfAny } else { OnFailure::CarryOn },
            shutdown: Shutdown { delay: self.shared.drain_delay_secs, timeout: self.exit_timeout_secs },
            log: LogOptions { json: self.log_format == "json", file: self.log_file, levels },
            runtimes: self.runtimes.into(),
            telemetry: self.telemetry,
            warnings,
            ..Launch::default()
        };
        self.protection.protect(self.platforms.apply(self.shared.lifecycle.apply(launch), None)?)
    }

    fn server(&self, warnings: &mut Vec<String>) -> Result<ServerOptions> {
        self.model_repository.iter().try_for_each(|path| storage::admit(path, Asker::Operator))?;
        let is_polling = self.model_control_mode == ControlMode::Poll && !self.repository_poll_secs.is_zero();
        Ok(ServerOptions {
            serving: ServingOptions {
                high_priority_first: self.shared.high_priority_first(),
                cache_bytes: self.cache_bytes()?,
                rate_limit: (self.rate_limit != "off").then(|| self.rate_limit_resource.clone()),
            },
            targets: self.model_repository.iter().cloned().map(Target::Repository).collect(),
            model_options: ModelOptions {
                batching: Batching::Triton { default_max_batch_size: self.default_max_batch_size(warnings)? },
                no_auto_complete: self.disable_auto_complete_config || self.strict_model_config,
                ..ModelOptions::default()
            },
            loading: self.model_control_mode.loading(&self.load_model)?,
            readiness: if self.strict_readiness { Readiness::EveryModel } else { Readiness::Always },
            poll: is_polling.then(|| self.repository_poll_secs.max(SHORTEST_POLL)),
            config_name: self.model_config_name.clone(),
            load_threads: self.model_load_thread_count.into(),
            retries: self.model_load_retry_count,
            ..ServerOptions::default()
        })
    }

    fn default_max_batch_size(&self, warnings: &mut Vec<String>) -> Result<usize> {
        let mut size = DEFAULT_MAX_BATCH_SIZE;
        for setting in &self.backend_config {
            let wrong = |how| Error::invalid(format!("--backend-config={setting}: {how}"));
            let (key, value) =
                setting.split_once('=').ok_or_else(|| wrong("write it as [BACKEND,]KEY=VALUE"))?;
            match key {
                "default-max-batch-size" | "onnxruntime,default-max-batch-size" => {
                    size = value.parse::<u16>().map_err(|_| wrong("expected a number up to 65535"))?.into();
                }
                _ => warnings.push(format!("--backend-config={key} has no effect")),
            }
        }
        Ok(size)
    }

    fn cache_bytes(&self) -> Result<usize> {
        let size =
            self.cache_config.iter().try_fold(self.response_cache_byte_size.unwrap_or(0), |_, setting| {
                match setting.split_once('=').unwrap_or((setting, "")) {
                    ("local,size", size) => {
                        units::bytes(size).map_err(|why| Error::invalid(format!("--cache-config: {why}")))
                    }
                    // The value may be a password.
                    (key, _) => {
                        Err(Error::new(Code::Unimplemented, format!("--cache-config={key} is not supported"))
                            .with_hint("the cache is in memory: --cache-config local,size=BYTES"))
                    }
                }
            });
        Ok(size? as usize)
    }

    fn front_ends(&self, warnings: &mut Vec<String>) -> Result<FrontEnds> {
        let mut front_ends = FrontEnds::default();
        let FrontEnds { kserve, tfserving, ops, guard, .. } = &mut front_ends;
        kserve.server_name.clone_from(&self.id);
        (kserve.is_drop_in, kserve.widen_floats) = (true, true);
        kserve.allow_shared_memory = self.allow_client_shm;
        kserve.compress_grpc_answers =
            !self.grpc_infer_response_compression_level.eq_ignore_ascii_case("none");
        kserve.trace =
            TraceSettings::from_flags(&self.trace_settings()).map_err(|e| e.prefixed("--trace-config: "))?;
        guard.http_restrictions = Restrictions::parse(&self.http_restricted_api, "")?;
        guard.grpc_restrictions =
            Restrictions::parse(&self.grpc_restricted_protocol, "triton-grpc-protocol-")?;
        kserve.http.forwarded_headers.clone_from(&self.http_header_forward_pattern);
        kserve.grpc.forwarded_headers.clone_from(&self.grpc_header_forward_pattern);
        // Triton's gRPC messages are bounded only by protobuf's own limit.
        kserve.grpc.max_request_bytes = i32::MAX as usize;
        if let Some(size) = self.http_max_input_size {
            (kserve.http.max_request_bytes, tfserving.max_request_bytes) = (size as usize, size as usize);
        }
        tfserving.monitoring_path = None;

        (ops.machine_metrics, ops.gpu_metrics) = (self.allow_cpu_metrics, self.allow_gpu_metrics);
        for setting in &self.metrics_config {
            match setting.to_ascii_lowercase().split_once('=') {
                Some(("counter_latencies", value)) => {
                    ops.duration_counters = !["false", "0", "off"].contains(&value)
                }
                _ => warnings.push(format!(
                    "--metrics-config={setting} has no effect: \
                     latency is always in the histogram infermux_request_duration_seconds"
                )),
            }
        }
        Ok(front_ends)
    }

    /// `--trace-config`, after the older flags that it replaced.
    fn trace_settings(&self) -> Vec<String> {
        let older = [
            ("triton,file", self.trace_file.as_slice()),
            ("level", &self.trace_level),
            ("rate", self.trace_rate.as_slice()),
            ("count", self.trace_count.as_slice()),
            ("triton,log-frequency", self.trace_log_frequency.as_slice()),
        ];
        let older =
            older.into_iter().flat_map(|(key, values)| values.iter().map(move |v| format!("{key}={v}")));
        older.chain(self.trace_config.iter().cloned()).collect()
    }

    fn network(&self) -> Result<Network> {
        let millis = |ms: u32| Duration::from_millis(ms.into());
        let unless_zero = |ms| (ms > 0).then(|| millis(ms));
        infermux_gpu::configure(infermux_gpu::Options {
            pinned_bytes: self.pinned_memory_pool_byte_size,
            min_compute_capability: self.min_supported_compute_capability,
        });
        let metrics_host = self.metrics_address.as_ref().unwrap_or(&self.http_address);
        let http = Listener::tcp(Role::Http, &self.http_address, self.http_port);
        let grpc = Listener::tcp(Role::Grpc, &self.grpc_address, self.grpc_port);
        let mut listeners = vec![
            Listener { reuse_port: self.reuse_http_port, ..http },
            Listener { reuse_port: self.reuse_grpc_port, tls: self.tls()?, ..grpc },
            Listener::tcp(Role::Metrics, metrics_host, self.metrics_port),
        ];
        if let Some(port) = self.openai_port {
            if !self.allow_http {
                return Err(Error::invalid("--openai-port needs HTTP, which --allow-http turns off"));
            }
            let openai = Listener::tcp(Role::Http, &self.http_address, port);
            listeners.push(Listener { flag: "--openai-port", ..openai });
        }
        let sagemaker_host = self.sagemaker_address.as_ref().unwrap_or(&self.http_address);
        listeners.extend(self.platforms.listeners(sagemaker_host, &self.http_address));
        Ok(Network {
            listeners,
            offer: Offer {
                http: self.allow_http,
                grpc: self.allow_grpc,
                metrics: self.allow_metrics,
                platform: false,
            },
            // Otherwise one protocol's restrictions could be avoided by speaking the other on its port.
            separate_protocols: !(self.http_restricted_api.is_empty()
                && self.grpc_restricted_protocol.is_empty()),
            keep_alive: (millis(self.grpc_keepalive_time), millis(self.grpc_keepalive_timeout)),
            max_age: unless_zero(self.grpc_max_connection_age)
                .map(|age| (age, unless_zero(self.grpc_max_connection_age_grace))),
            ..Network::default()
        })
    }

    fn tls(&self) -> Result<Option<Tls>> {
        if !self.grpc_use_ssl && !self.grpc_use_ssl_mutual {
            return Ok(None);
        }
        let (Some(cert), Some(key)) = (&self.grpc_server_cert, &self.grpc_server_key) else {
            return Err(Error::invalid("--grpc-use-ssl needs --grpc-server-cert and --grpc-server-key"));
        };
        let client_ca = self.grpc_root_cert.as_deref().filter(|_| self.grpc_use_ssl_mutual);
        if self.grpc_use_ssl_mutual && client_ca.is_none() {
            return Err(Error::invalid("--grpc-use-ssl-mutual needs --grpc-root-cert"));
        }
        Tls::from_files(cert, key, client_ca).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use clap::{Args, Command};

    use super::*;
    use crate::commands::protection::ProtectionFlags;
    use crate::commands::shared::SharedFlags;
    use crate::runtimes::RuntimeFlags;

    fn names<A: Args>() -> Vec<String> {
        let command = A::augment_args(Command::new("test"));
        let flags = command.get_arguments();
        let names =
            flags.flat_map(|flag| flag.get_all_aliases().into_iter().flatten().chain(flag.get_long()));
        names.map(String::from).collect()
    }

    #[test]
    fn the_manual_gives_every_flag_its_true_state() {
        let manual = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/reference/compatibility.md"
        ));
        let manual = manual.unwrap();
        let (_, section) = manual.split_once("## Triton: flags").unwrap();
        let mut documented = BTreeMap::new();
        for row in section.split("\n## ").next().unwrap().lines().filter(|line| line.starts_with("| `--")) {
            let cells: Vec<_> = row.split('|').map(str::trim).collect();
            let flags = cells[1].split(", ").map(|flag| flag.trim_matches('`').trim_start_matches("--"));
            documented.extend(flags.map(|flag| (flag.to_owned(), cells[2])));
        }

        let ours = [
            names::<SharedFlags>(),
            names::<ProtectionFlags>(),
            names::<RuntimeFlags>(),
            names::<crate::commands::platforms::OwnFlags>(),
            names::<infermux_telemetry::TelemetryFlags>(),
        ]
        .concat();
        let state = |name: &str| match name {
            _ if inert::IGNORED.iter().any(|(ignored, _)| *ignored == name) => "warns",
            _ => "works",
        };
        let tritons = names::<Flags>().into_iter().filter(|name| !ours.contains(name));
        assert_eq!(documented, tritons.map(|name| (name.clone(), state(&name))).collect());
    }
}
