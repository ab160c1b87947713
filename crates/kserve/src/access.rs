//! Triton's restricted APIs: groups of routes that demand a header.

use http::{HeaderMap, HeaderName};
use infermux_core::{Code, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Health,
    Metadata,
    Inference,
    SharedMemory,
    ModelConfig,
    ModelRepository,
    Statistics,
    Trace,
    Logging,
}

const GROUPS: [(&str, Group); 9] = [
    ("health", Group::Health),
    ("metadata", Group::Metadata),
    ("inference", Group::Inference),
    ("shared-memory", Group::SharedMemory),
    ("model-config", Group::ModelConfig),
    ("model-repository", Group::ModelRepository),
    ("statistics", Group::Statistics),
    ("trace", Group::Trace),
    ("logging", Group::Logging),
];

#[derive(Clone, Default)]
pub struct Restrictions(Vec<Rule>);

#[derive(Clone)]
struct Rule {
    group: Group,
    header: HeaderName,
    secret: String,
}

impl Restrictions {
    /// From each `--http-restricted-api=GROUPS:KEY=VALUE`.
    pub fn http(flags: &[impl AsRef<str>]) -> Result<Self> {
        Self::parse(flags, "")
    }

    /// From each `--grpc-restricted-protocol=GROUPS:KEY=VALUE`; calls carry `triton-grpc-protocol-KEY`.
    pub fn grpc(flags: &[impl AsRef<str>]) -> Result<Self> {
        Self::parse(flags, "triton-grpc-protocol-")
    }

    fn parse(flags: &[impl AsRef<str>], prefix: &str) -> Result<Self> {
        let mut rules: Vec<Rule> = Vec::new();
        for flag in flags {
            let (groups, key, secret) = split(flag.as_ref()).ok_or_else(|| {
                Error::invalid("a restriction is written GROUPS:KEY=VALUE")
                    .with_hint("for example, model-repository,logging:admin-key=secret")
            })?;
            let header = HeaderName::try_from(format!("{prefix}{key}"))
                .map_err(|_| Error::invalid(format!("'{key}' cannot be the name of a header")))?;
            for name in groups.split(',').map(str::trim) {
                let &(_, group) = GROUPS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
                    Error::invalid(format!("unknown restricted group '{name}'"))
                        .with_hint(format!("the groups are {}", GROUPS.map(|(name, _)| name).join(", ")))
                })?;
                if rules.iter().any(|rule| rule.group == group) {
                    return Err(Error::invalid(format!("the group '{name}' is restricted more than once")));
                }
                rules.push(Rule { group, header: header.clone(), secret: secret.to_owned() });
            }
        }
        Ok(Self(rules))
    }

    pub fn check(&self, group: Group, headers: &HeaderMap) -> Result<()> {
        let Some(rule) = self.0.iter().find(|rule| rule.group == group) else { return Ok(()) };
        if headers.get(&rule.header).is_some_and(|given| same(given.as_bytes(), rule.secret.as_bytes())) {
            return Ok(());
        }
        let message = format!("This API is restricted, expecting header '{}'", rule.header);
        Err(Error::new(Code::PermissionDenied, message))
    }

    pub(crate) fn is_secret(&self, header: &HeaderName) -> bool {
        self.0.iter().any(|rule| rule.header == header)
    }
}

/// Leaves the secrets out.
impl std::fmt::Debug for Restrictions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.0.iter().map(|rule| (rule.group, &rule.header))).finish()
    }
}

fn split(flag: &str) -> Option<(&str, &str, &str)> {
    let (groups, header) = flag.split_once(':')?;
    let (key, secret) = header.split_once('=')?;
    (!key.is_empty() && !secret.is_empty()).then_some((groups, key, secret))
}

/// Takes as long wherever the first difference is.
fn same(given: &[u8], secret: &[u8]) -> bool {
    given.len() == secret.len()
        && given.iter().zip(secret).fold(0, |differences, (a, b)| std::hint::black_box(differences | (a ^ b)))
            == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_restriction_is_refused() {
        for flags in [&["health"][..], &["health:key="], &["heath:k=v"], &["trace:k=v", "logging,trace:k=w"]]
        {
            assert!(Restrictions::http(flags).is_err(), "{flags:?}");
        }
    }
}
