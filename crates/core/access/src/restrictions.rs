//! Triton's restricted APIs: groups of operations that require a secret in a named header.

use infermux_model::{Error, Result};

use super::Operation;
use super::file::{Digest, digest};
use super::operation::Group;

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
    name: String,
    secret: Digest,
}

impl Restrictions {
    /// Parses flags of the form `GROUPS:KEY=VALUE`. Callers send VALUE in the header `prefix` + KEY.
    pub fn parse(flags: &[impl AsRef<str>], prefix: &str) -> Result<Self> {
        let mut rules: Vec<Rule> = Vec::new();
        for flag in flags {
            let (groups, key, secret) = split(flag.as_ref()).ok_or_else(|| {
                Error::invalid("a restriction is written GROUPS:KEY=VALUE")
                    .with_hint("for example, model-repository,logging:admin-key=secret")
            })?;
            if !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte)) {
                return Err(Error::invalid(format!("'{key}' cannot be the name of a header")));
            }
            for name in groups.split(',').map(str::trim) {
                let &(_, group) = GROUPS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
                    Error::invalid(format!("unknown restricted group '{name}'"))
                        .with_hint(format!("the groups are {}", GROUPS.map(|(name, _)| name).join(", ")))
                })?;
                if rules.iter().any(|rule| rule.group == group) {
                    return Err(Error::invalid(format!("the group '{name}' is restricted more than once")));
                }
                let name = format!("{prefix}{key}").to_ascii_lowercase();
                rules.push(Rule { group, name, secret: digest(secret.as_bytes()) });
            }
        }
        Ok(Self(rules))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names of the headers that carry secrets.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|rule| rule.name.as_str())
    }

    /// The header that `operation` requires, unless `shown` returns the right secret for it.
    pub fn unmet<'a>(
        &self,
        operation: Operation,
        shown: impl FnOnce(&str) -> Option<&'a [u8]>,
    ) -> Option<&str> {
        let rule = self.0.iter().find(|rule| Some(rule.group) == operation.group())?;
        (shown(&rule.name).map(digest) != Some(rule.secret)).then_some(&rule.name)
    }
}

fn split(flag: &str) -> Option<(&str, &str, &str)> {
    let (groups, header) = flag.split_once(':')?;
    let (key, secret) = header.split_once('=')?;
    (!key.is_empty() && !secret.is_empty()).then_some((groups, key, secret))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_restriction_is_refused() {
        let twice = ["trace:k=v", "logging,trace:k=w"];
        for flags in [&["health"][..], &["health:key="], &["heath:k=v"], &["health:a b=v"], &twice] {
            assert!(Restrictions::parse(flags, "").is_err(), "{flags:?}");
        }
    }

    #[test]
    fn only_the_groups_named_demand_the_secret() {
        let rules = Restrictions::parse(&["trace,logging:Key=v"], "x-").unwrap();
        assert_eq!(rules.unmet(Operation::Infer, |_| None), None);
        assert_eq!(rules.unmet(Operation::Trace, |_| Some(b"v")), None);
        assert_eq!(rules.unmet(Operation::Trace, |_| Some(b"w")), Some("x-key"));
    }
}
