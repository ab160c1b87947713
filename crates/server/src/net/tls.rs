//! TLS for a listener, reloaded when its files change. Open connections keep their certificate.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use infermux_engine::{Error, Result};
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::reload::{self, Current};

/// Two are equal only if one is a clone of the other.
#[derive(Clone)]
pub struct Tls(Current<TlsAcceptor>);

/// PEM text, and the file that it came from.
#[derive(Clone, Copy)]
pub struct Pem<'a> {
    pub file: &'a Path,
    pub text: &'a [u8],
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Tls {
    /// With `client_ca`, every client must show a certificate that it signed.
    pub fn from_files(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Self> {
        let files: Vec<PathBuf> = [chain, key].into_iter().chain(client_ca).map(Into::into).collect();
        Self::follow(files.clone(), move |texts| {
            let pem = |at: usize| Pem { file: &files[at], text: &texts[at] };
            configure(pem(0), pem(1), (files.len() > 2).then(|| pem(2)))
        })
    }

    /// `read` turns the files' contents into a call of [`configure`].
    pub fn follow(
        files: Vec<PathBuf>,
        read: impl Fn(&[Vec<u8>]) -> Result<ServerConfig> + Send + 'static,
    ) -> Result<Self> {
        reload::follow("TLS certificates", files, move |texts| Ok(Arc::new(read(texts)?).into())).map(Self)
    }

    /// A new configuration has a new session cache, so no client resumes past a change of authority.
    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.0.read().clone()
    }
}

pub fn configure(chain: Pem<'_>, key: Pem<'_>, client_ca: Option<Pem<'_>>) -> Result<ServerConfig> {
    let provider = Arc::new(infermux_tls::provider());
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::internal(format!("cannot set TLS up: {cause}")))?;
    let builder = match client_ca {
        None => builder.with_no_client_auth(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(pem.certificates("client CA")?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
            builder.with_client_cert_verifier(verifier.map_err(|cause| pem.unusable("client CA", cause))?)
        }
    };
    let certificates = chain.certificates("certificate")?;
    let secret = infermux_tls::key(key.text)
        .map_err(|cause| key.unusable("key", cause).with_hint("it must be PEM, and not encrypted"))?;
    let mut config = builder.with_single_cert(certificates, secret).map_err(|cause| match cause {
        rustls::Error::InconsistentKeys(_) => key.unusable(
            "key",
            format_args!("it is not the key of the first certificate in {}", chain.file.display()),
        ),
        rustls::Error::InvalidCertificate(_) => chain.unusable("certificate", cause),
        cause => key.unusable("key", cause),
    })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

impl Pem<'_> {
    fn certificates(&self, what: &str) -> Result<Vec<CertificateDer<'static>>> {
        infermux_tls::certificates(self.text).map_err(|cause| self.unusable(what, cause))
    }

    fn unusable(&self, what: &str, cause: impl Display) -> Error {
        Error::invalid(format!("cannot use the TLS {what} in {}: {cause}", self.file.display()))
    }
}
