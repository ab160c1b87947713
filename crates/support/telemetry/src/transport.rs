//! The connection to the collector: OTLP over HTTP or gRPC, either of them with TLS.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use infermux_engine::{Error, Result};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::runtime::{Builder, Runtime};
use tonic::metadata::MetadataMap;
use url::Url;

use crate::settings::{Details, Protocol, otlp_variable};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A gRPC exporter comes with the runtime that drives it, so that the I/O threads do none of its work.
/// It blocks, and must not be called from async code.
pub fn exporter(url: &Url, protocol: Protocol, details: &Details) -> Result<(SpanExporter, Option<Runtime>)> {
    let from_variable = || otlp_variable("TIMEOUT")?.parse().ok().map(Duration::from_millis);
    let timeout = details.timeout.or_else(from_variable).unwrap_or(DEFAULT_TIMEOUT);
    let (tls, headers) = (tls(url, details)?, headers(details)?);
    if protocol == Protocol::Http {
        let client = reqwest::blocking::Client::builder().timeout(timeout).default_headers(headers);
        let exporter = (SpanExporter::builder().with_http())
            .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
            .with_http_client(client.tls_backend_preconfigured(tls).build().map_err(failed)?)
            .with_endpoint(url.as_str())
            .with_timeout(timeout);
        return Ok((exporter.build().map_err(failed)?, None));
    }
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("otlp").enable_all().build();
    let runtime = runtime.map_err(failed)?;
    let _context = runtime.enter();
    let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let channel = (tonic::transport::Endpoint::from_shared(url.to_string()).map_err(failed)?)
        .connect_timeout(timeout)
        .timeout(timeout)
        .connect_with_connector_lazy(connector.enable_http2().build());
    let exporter = (SpanExporter::builder().with_tonic())
        .with_channel(channel)
        .with_metadata(MetadataMap::from_headers(headers))
        .with_timeout(timeout);
    Ok((exporter.build().map_err(failed)?, Some(runtime)))
}

fn failed(cause: impl Display) -> Error {
    Error::invalid(format!("cannot set up the export of traces: {cause}"))
}

fn headers(details: &Details) -> Result<HeaderMap> {
    let header = |(name, value): &(String, String)| {
        let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        pair.ok_or_else(|| failed(format_args!("the header {name:?} has an illegal name or value")))
    };
    details.headers.iter().map(header).collect()
}

fn tls(url: &Url, details: &Details) -> Result<ClientConfig> {
    let file = |name| otlp_variable(name).map(PathBuf::from);
    let config = infermux_tls::client().map_err(failed)?;
    // An image may well have no certificates at all.
    if url.scheme() == "http" {
        return Ok(config.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    }
    let config = match details.authorities.clone().or_else(|| file("CERTIFICATE")) {
        None => config.with_platform_verifier().map_err(failed)?,
        Some(path) => config.with_root_certificates(read(&path, infermux_tls::authorities)?),
    };
    let Some(chain) = file("CLIENT_CERTIFICATE") else { return Ok(config.with_no_client_auth()) };
    let path = file("CLIENT_KEY").unwrap_or_else(|| chain.clone());
    let (key, chain) = (read(&path, infermux_tls::key)?, read(&chain, infermux_tls::certificates)?);
    config.with_client_auth_cert(chain, key).map_err(|cause| unreadable(&path, cause))
}

fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T, infermux_tls::Fault>) -> Result<T> {
    let text = std::fs::read(path).map_err(|cause| unreadable(path, cause))?;
    parse(&text).map_err(|cause| unreadable(path, cause))
}

fn unreadable(path: &Path, cause: impl Display) -> Error {
    failed(format_args!("{}: {cause}", path.display()))
}
