//! Which server and model are called, and what goes with every call.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use rustls::ClientConfig;
use serde_json::{Map, Value};

use crate::error::{Context, fail};
use crate::{Protocol, RequestedOutput, Result};

const SYSTEM_ROOTS: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

#[derive(Debug, Clone, Default)]
pub struct Target {
    /// `HOST:PORT`, or an `http` or `https` URL, whose path goes before `/v2`.
    pub url: String,
    /// If absent, binary HTTP where the server offers it, and JSON elsewhere.
    pub protocol: Option<Protocol>,
    pub model: String,
    pub version: Option<String>,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub parameters: Map<String, Value>,
    /// If there are none, every output comes as it is.
    pub outputs: Vec<RequestedOutput>,
    /// The certificates to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
}

/// A [`Target`]'s server, checked and ready to connect to.
#[derive(Debug)]
pub(crate) struct Endpoint {
    pub host: String,
    pub port: u16,
    pub authority: String,
    pub prefix: String,
    pub tls: Option<Arc<ClientConfig>>,
    pub is_grpc: bool,
    pub headers: HeaderMap,
}

impl Endpoint {
    pub fn new(target: &Target) -> Result<Self> {
        let url = &target.url;
        let whole = if url.contains("://") { url.clone() } else { format!("http://{url}") };
        let uri: Uri = whole.parse().context(format_args!("`{url}` is not a URL"))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            fail!(
                "`{url}` is not an http or https URL\nhint: for gRPC, give HOST:PORT and `--protocol grpc`"
            );
        };
        if authority.as_str().contains('@') {
            fail!("the URL holds credentials\nhint: send them with `--header 'Authorization: ...'`");
        }
        if authority.port().is_none() && authority.as_str() != authority.host() {
            fail!("the port in `{url}` is not a number from 0 to 65535");
        }
        let (is_tls, is_grpc) = (scheme == "https", target.protocol == Some(Protocol::Grpc));
        Ok(Self {
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: authority.port_u16().unwrap_or(if is_tls { 443 } else { 80 }),
            authority: authority.to_string(),
            prefix: uri.path().trim_end_matches('/').to_owned(),
            tls: is_tls.then(|| tls(target.ca_file.as_deref(), is_grpc)).transpose()?,
            is_grpc,
            headers: target.headers.iter().map(|line| header(line)).collect::<Result<_>>()?,
        })
    }
}

fn header(line: &str) -> Result<(HeaderName, HeaderValue)> {
    let parts = line.split_once(':');
    match parts.map(|(name, value)| (name.trim().parse(), value.trim().parse())) {
        Some((Ok(name), Ok(value))) => Ok((name, value)),
        _ => fail!("a header is not valid\nhint: write it as `--header 'Name: value'`"),
    }
}

fn tls(ca_file: Option<&Path>, is_grpc: bool) -> Result<Arc<ClientConfig>> {
    let Some(path) = ca_file.or_else(|| SYSTEM_ROOTS.iter().map(Path::new).find(|path| path.exists())) else {
        fail!("this system has no bundle of certificates\nhint: name one with `--ca-file`");
    };
    let text = std::fs::read(path).context(path.display())?;
    let roots = infermux_tls::authorities(&text).context(path.display())?;
    let mut config =
        infermux_tls::client().context("TLS")?.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![if is_grpc { "h2" } else { "http/1.1" }.into()];
    Ok(Arc::new(config))
}
