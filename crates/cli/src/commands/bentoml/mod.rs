//! `bentoml serve`, with BentoML's flags and defaults.

mod project;

use std::path::{Path, PathBuf};
use std::time::Duration;

use infermux_engine::{Error, Readiness, Result, Server, ServerOptions, Target};
use infermux_server::net::{Listener, Network, Role, Tls};
use infermux_server::shutdown::Shutdown;

use self::project::Project;
use super::protection::ProtectionFlags;
use crate::front_ends::FrontEnds;
use crate::launch::{Launch, OnFailure};
use crate::logging::LogOptions;
use crate::runtimes::{RuntimeFlags, Runtimes};
use crate::units;

const DEFAULT_HOST: &str = "0.0.0.0";
const DEFAULT_PORT: u16 = 3000;

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Serve a BentoML service
    #[command(alias = "serve-http", args_override_self = true)]
    Serve(Flags),
}

#[derive(clap::Args, Debug)]
pub struct Flags {
    /// `module:Object`, a folder with a bentofile.yaml, a built Bento's folder, or its tag
    #[arg(value_name = "TARGET", default_value = ".")]
    target: String,

    /// The folder to look for TARGET in
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    working_dir: PathBuf,

    /// The port to listen on [default: the service's `http.port`, or 3000]
    #[arg(long, short, env = "BENTOML_PORT")]
    port: Option<u16>,

    /// The address to listen on [default: the service's `http.host`, or 0.0.0.0]
    #[arg(long, env = "BENTOML_HOST")]
    host: Option<String>,

    /// How many workers to run, in place of the service's `workers`
    #[arg(long, env = "BENTOML_API_WORKERS", value_name = "COUNT")]
    api_workers: Option<usize>,

    /// How long a response may take to begin, in place of the service's `traffic.timeout`
    #[arg(long, env = "BENTOML_TIMEOUT", value_name = "SECONDS", value_parser = units::seconds)]
    timeout: Option<Duration>,

    /// How many connections may wait to be accepted
    #[arg(long, default_value = "2048", value_name = "COUNT")]
    backlog: u32,

    /// Run one worker, and listen on 127.0.0.1, unless told otherwise
    #[arg(long)]
    development: bool,

    /// How long an idle connection is kept
    #[arg(long, value_name = "SECONDS", value_parser = units::seconds)]
    timeout_keep_alive: Option<Duration>,

    /// How long running requests get to finish once the port has closed
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = units::seconds)]
    timeout_graceful_shutdown: Duration,

    /// How long to go on taking requests after SIGTERM, while unready
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = units::seconds)]
    drain_delay_secs: Duration,

    /// A value for `bentoml.use_arguments`. Repeatable
    #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = argument)]
    arguments: Vec<(String, String)>,

    /// What `import bentoml` gives: our stand-in where that is enough, or always the one named
    #[arg(long, env = "INFERMUX_BENTOML", default_value = "auto", value_parser = ["auto", "alias", "installed"])]
    bentoml: String,

    /// Hosts from which a client may have a file fetched by URL, as HOST[:PORT] patterns with commas between
    #[arg(long, env = "INFERMUX_FETCH_HOSTS", value_name = "HOSTS")]
    fetch_hosts: Option<String>,

    /// The largest request, before and after inflation
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    max_request_size: Option<u64>,

    /// Where to keep services' tasks; replicas may share it [default: under ~/.local/state/infermux]
    #[arg(long, value_name = "FOLDER")]
    state: Option<PathBuf>,

    /// Log only warnings and errors
    #[arg(long, short)]
    quiet: bool,

    /// Log refused requests too
    #[arg(long, alias = "debug", conflicts_with = "quiet")]
    verbose: bool,

    /// Accepted, since nothing is ever reported to anyone
    #[arg(long, alias = "production", hide = true)]
    do_not_track: bool,

    #[command(flatten)]
    tls: TlsFlags,

    #[command(flatten)]
    runtimes: RuntimeFlags,

    #[command(flatten)]
    telemetry: infermux_telemetry::TelemetryFlags,

    #[command(flatten)]
    protection: ProtectionFlags,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "TLS")]
struct TlsFlags {
    /// The certificate chain, as PEM
    #[arg(long, value_name = "FILE")]
    ssl_certfile: Option<PathBuf>,

    /// The private key, as PEM, unless the certificate's file holds it
    #[arg(long, value_name = "FILE", requires = "ssl_certfile")]
    ssl_keyfile: Option<PathBuf>,

    /// 2 to require a certificate of every client, or 0
    #[arg(long, value_name = "NUMBER", default_value = "0", value_parser = clap::value_parser!(u8).range(..=2))]
    ssl_cert_reqs: u8,

    /// The authorities that sign clients' certificates
    #[arg(long, value_name = "FILE", requires = "ssl_certfile")]
    ssl_ca_certs: Option<PathBuf>,

    #[arg(long, hide = true)]
    ssl_keyfile_password: Option<String>,

    #[arg(long, hide = true)]
    ssl_version: Option<String>,

    #[arg(long, hide = true)]
    ssl_ciphers: Option<String>,
}

fn argument(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE".into())
}

impl TlsFlags {
    fn tls(&self, warnings: &mut Vec<String>) -> Result<Option<Tls>> {
        if self.ssl_keyfile_password.is_some() {
            return Err(Error::invalid("--ssl-keyfile-password is not supported")
                .with_hint("decrypt the key with `openssl pkey -in KEY -out PLAIN_KEY`"));
        }
        if self.ssl_cert_reqs == 2 && self.ssl_ca_certs.is_none() {
            return Err(Error::invalid("--ssl-cert-reqs=2 needs --ssl-ca-certs and --ssl-certfile"));
        }
        let inert = [
            (self.ssl_version.is_some(), "--ssl-version has no effect: TLS 1.2 and 1.3 are offered"),
            (self.ssl_ciphers.is_some(), "--ssl-ciphers has no effect: only AEAD suites are offered"),
            (
                self.ssl_cert_reqs == 1,
                "--ssl-cert-reqs=1 has no effect: clients are asked for no certificate",
            ),
        ];
        warnings.extend(inert.iter().filter(|(is_given, _)| *is_given).map(|(_, text)| text.to_string()));
        let authorities = self.ssl_ca_certs.as_deref().filter(|_| self.ssl_cert_reqs == 2);
        let read =
            |chain: &PathBuf| Tls::from_files(chain, self.ssl_keyfile.as_ref().unwrap_or(chain), authorities);
        self.ssl_certfile.as_ref().map(read).transpose()
    }
}

/// The service of a Bento, or of a folder with a bentofile.
pub fn service_in(folder: &Path) -> Result<Target> {
    let Project { name, target, folder, parameters } = Project::find(".", folder)?;
    Ok(Target::Service { name, target, folder, parameters })
}

impl Command {
    pub fn launch(self) -> Result<Launch> {
        let Self::Serve(flags) = self;
        let mut warnings = Vec::new();
        let tls = flags.tls.tls(&mut warnings)?;
        let mut runtimes = Runtimes::from(flags.runtimes);
        let workers = flags.api_workers.filter(|&count| count > 0).or(runtimes.python.workers);
        runtimes.python.workers = workers.or(flags.development.then_some(1));

        let Project { name, target, folder, mut parameters } =
            Project::find(&flags.target, &flags.working_dir)?;
        let arguments: serde_json::Map<_, _> =
            flags.arguments.into_iter().map(|(key, text)| (key, text.into())).collect();
        let given = [
            ("arguments", Some(serde_json::Value::from(arguments).to_string())),
            ("bentoml", Some(flags.bentoml)),
            ("fetch_hosts", flags.fetch_hosts),
            ("timeout", flags.timeout.map(|timeout| timeout.as_secs_f64().to_string())),
            ("workers", runtimes.python.workers.map(|count| count.to_string())),
        ];
        parameters.extend(given.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));

        let mut front_ends = FrontEnds::default();
        front_ends.service.state = flags.state;
        flags.max_request_size.inspect(|&size| front_ends.limit_requests(size as usize));
        let level = match (flags.quiet, flags.verbose) {
            (true, _) => tracing::Level::WARN,
            (_, true) => tracing::Level::DEBUG,
            _ => tracing::Level::INFO,
        };
        let mut launch = Launch {
            server: ServerOptions {
                targets: vec![Target::Service { name, target, folder, parameters }],
                readiness: Readiness::EveryModel,
                ..ServerOptions::default()
            },
            runtimes,
            front_ends,
            on_failure: OnFailure::ExitIfAll,
            shutdown: Shutdown { delay: flags.drain_delay_secs, timeout: flags.timeout_graceful_shutdown },
            log: LogOptions::up_to(level),
            telemetry: flags.telemetry,
            warnings,
            ..Launch::default()
        };

        let (host, port) = (flags.host.or(flags.development.then(|| "127.0.0.1".into())), flags.port);
        let is_place_known = host.is_some() && port.is_some();
        let network = move |(own_host, own_port): (Option<String>, Option<u16>)| {
            let host = host.or(own_host).unwrap_or(DEFAULT_HOST.into());
            let listener = Listener::tcp(Role::Http, &host, port.or(own_port).unwrap_or(DEFAULT_PORT));
            let defaults = Network::default();
            Network {
                listeners: vec![Listener { tls, flag: "--port", ..listener }],
                backlog: flags.backlog,
                idle_timeout: flags.timeout_keep_alive.unwrap_or(defaults.idle_timeout),
                ..defaults
            }
        };
        if is_place_known {
            launch.network = network((None, None));
        } else {
            let own_place = |server: &Server| {
                server.ready_models().first()?.interface().service().map(|it| (it.host.clone(), it.port))
            };
            launch.network_once_loaded =
                Some(Box::new(move |server| network(own_place(server).unwrap_or_default())));
        }
        flags.protection.protect(launch)
    }
}
