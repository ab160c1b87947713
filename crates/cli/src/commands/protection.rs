//! The flags for TLS, keys, origins and limits, which every serving command has.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use infermux_engine::access::{KeyFile, Keys};
use infermux_engine::{Result, container_memory};
use infermux_server::guard::hosts::{self, Hosts};
use infermux_server::net::{Network, Role, Tls};
use infermux_server::{KeyViews, reload};
use infermux_web::limits::Limits;

use super::shared;
use crate::launch::Launch;
use crate::units;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Security and limits")]
pub struct ProtectionFlags {
    /// Serve HTTP and gRPC over TLS, with this PEM certificate chain. Changes to it are followed
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Admit only clients with a certificate that this PEM authority signed
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// Put the metrics port behind the same TLS
    #[arg(long, requires = "tls_cert")]
    tls_metrics: bool,

    /// Demand one of the keys in this TOML file on every route but health. Changes to it are followed
    #[arg(long, value_name = "FILE")]
    api_keys: Option<PathBuf>,

    /// Let web pages from this origin, like https://app.example, call the server; * is any. Repeatable
    #[arg(long, value_name = "ORIGIN", value_parser = origin, value_delimiter = ',')]
    cors_origin: Vec<String>,

    /// Without API keys, answer on loopback to this host name too, as behind a proxy; *.example and * match
    /// many. Repeatable
    #[arg(long, value_name = "NAME", value_parser = hosts::pattern, value_delimiter = ',')]
    allow_host: Vec<String>,

    /// How many connections may be open; more wait [default: 100000, or 7/8 of the limit on open files]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: Option<u32>,

    /// How much memory the bodies of all requests may hold; more get a 503 [default: 2GiB, or a quarter of the
    /// container's memory if that is less]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    max_buffered_size: Option<u64>,

    /// Give up on a client that takes this long to send 16 KiB of a body, or to read that of an answer
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = shared::nonzero_seconds)]
    stall_timeout_secs: Duration,
}

impl ProtectionFlags {
    pub fn protect(self, mut launch: Launch) -> Result<Launch> {
        let usual = || {
            container_memory().map_or(u64::MAX, |limit| limit / 4).min(Limits::DEFAULT.buffered_bytes as u64)
        };
        let buffered_bytes = self.max_buffered_size.unwrap_or_else(usual) as usize;
        Limits { stall_timeout: self.stall_timeout_secs, buffered_bytes }.install();
        if self.api_keys.is_some() && !self.allow_host.is_empty() {
            launch
                .warnings
                .push("--allow-host has no effect: with --api-keys, any host name is taken".into());
        }
        launch.front_ends.guard.keys =
            self.api_keys.map(|path| keys(path, &mut launch.warnings)).transpose()?;
        launch.front_ends.guard.hosts = Hosts::new(self.allow_host);
        launch.front_ends.guard.allow_origins(&self.cors_origin);

        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let tls =
            files.map(|(cert, key)| Tls::from_files(cert, key, self.tls_client_ca.as_deref())).transpose()?;
        let protect = move |mut network: Network| {
            network.max_connections = self.max_connections.map(|count| count as usize);
            // A listener that a drop-in command's own flags gave TLS keeps that.
            for listener in network.listeners.iter_mut().filter(|listener| listener.tls.is_none()) {
                listener.tls = tls.clone().filter(|_| listener.role != Role::Metrics || self.tls_metrics);
            }
            network
        };
        match launch.network_once_loaded.take() {
            Some(late) => launch.network_once_loaded = Some(Box::new(move |server| protect(late(server)))),
            None => launch.network = protect(launch.network),
        }
        Ok(launch)
    }
}

/// The log has not begun, so the first warnings go to `warnings`.
fn keys(path: PathBuf, warnings: &mut Vec<String>) -> Result<Arc<Keys<KeyViews>>> {
    let keys = Arc::new(Keys::default());
    let current = keys.clone();
    let first_warnings = reload::follow("API keys", vec![path.clone()], move |texts| {
        let file = KeyFile::parse(&texts[0]).map_err(|error| {
            error.prefixed(format_args!("cannot use the API keys in {}: ", path.display()))
        })?;
        let warnings = file.warnings();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        current.replace(file);
        Ok(warnings)
    })?;
    warnings.append(&mut first_warnings.write());
    Ok(keys)
}

/// As a browser spells it: in lower case, with no default port and no last slash.
fn origin(text: &str) -> Result<String, String> {
    let url =
        url::Url::parse(text).ok().filter(|url| url.path() == "/" && !text.contains(['*', '?', '#', '@']));
    match url.map(|url| url.origin()).filter(url::Origin::is_tuple) {
        Some(origin) => Ok(origin.ascii_serialization()),
        None if text == "*" => Ok(text.into()),
        None => {
            Err("write it like https://app.example or http://localhost:3000, with no path; or * alone".into())
        }
    }
}
