//! TLS for a listener, from PEM text.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use infermux_core::{Error, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// With `client_ca`, every client must show a certificate that it signed.
    pub fn from_pem(chain: &[u8], key: &[u8], client_ca: Option<&[u8]>) -> Result<Self> {
        #[allow(deprecated, reason = "the other provider is a far larger C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|cause| unusable("configuration", cause))?;
        let builder = match client_ca {
            None => builder.with_no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates("client CA", pem)?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
                builder.with_client_cert_verifier(verifier.map_err(|cause| unusable("client CA", cause))?)
            }
        };
        let key = PrivateKeyDer::from_pem_slice(without_bom(key))
            .map_err(|cause| unusable("key", cause).with_hint("it must be PEM, and not encrypted"))?;
        let mut config = (builder.with_single_cert(certificates("certificate", chain)?, key))
            .map_err(|cause| unusable("certificate and key", cause))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }

    pub fn from_files(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Self> {
        let read = |path: &Path| std::fs::read(path).map_err(|cause| unusable(path.display(), cause));
        Self::from_pem(&read(chain)?, &read(key)?, client_ca.map(read).transpose()?.as_deref())
    }

    pub(super) fn acceptor(&self) -> &TlsAcceptor {
        &self.0
    }
}

fn certificates(what: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(unusable(what, "it holds no PEM certificate")),
        read => read.map_err(|cause| unusable(what, cause)),
    }
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn unusable(what: impl Display, cause: impl Display) -> Error {
    Error::invalid(format!("cannot use the TLS {what}: {cause}"))
}
