//! What every use of TLS shares: the cryptography, and reading PEM.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

/// Why PEM text is invalid. The library's own message quotes the faulty line, which may be a whole key.
pub type Fault = &'static str;

const NO_CERTIFICATE: Fault = "it holds no PEM certificate";

pub fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "the other provider is a far larger C build")]
    rustls::crypto::ring::default_provider()
}

/// A client's configuration, still to be told whom it trusts.
pub fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions()
}

/// The authorities for a client to trust. Those that cannot be read are left out, since a system's
/// bundle may hold some.
pub fn authorities(text: &[u8]) -> Result<RootCertStore, Fault> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(without_bom(text)).flatten());
    if roots.is_empty() { Err(NO_CERTIFICATE) } else { Ok(roots) }
}

/// At least one, in the order in which they are written.
pub fn certificates(text: &[u8]) -> Result<Vec<CertificateDer<'static>>, Fault> {
    match CertificateDer::pem_slice_iter(without_bom(text)).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(NO_CERTIFICATE),
        read => read.map_err(describe),
    }
}

pub fn key(text: &[u8]) -> Result<PrivateKeyDer<'static>, Fault> {
    PrivateKeyDer::from_pem_slice(without_bom(text)).map_err(describe)
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn describe(cause: pem::Error) -> Fault {
    match cause {
        pem::Error::NoItemsFound => "it holds no PEM key",
        pem::Error::MissingSectionEnd { .. } => "a PEM section has no end",
        pem::Error::Base64Decode(_) => "a PEM section is not base64",
        _ => "it is not well-formed PEM",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_has_lost_its_line_breaks_is_not_quoted() {
        assert_eq!(key(b"-----BEGIN PRIVATE KEY----- c2VjcmV0\n"), Err("it is not well-formed PEM"));
    }
}
