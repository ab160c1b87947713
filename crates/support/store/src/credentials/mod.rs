//! Makes a client for each cloud from the variables that its own tools, and the peers, read.

mod aws;
mod azure;
mod google;
mod triton;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use infermux_model::{Error, Result};
use object_store::{ClientOptions, RetryConfig};

use crate::address::{Address, Place};
use crate::bucket::Bucket;
use crate::faults;
use crate::source::{CONNECT_TIMEOUT, READ_TIMEOUT};

#[derive(Clone)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    /// A value from a Kubernetes secret often ends in a newline, and an unset template's is empty.
    pub fn of_process() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.to_str()?.trim().to_owned())));
        Self(variables.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| !["0", "false", "no", "off"].contains(&&*value.to_ascii_lowercase()))
    }

    /// The first of `names` that is set, as a URL. A bare host gets `protocol`.
    pub fn endpoint(&self, names: &[&str], protocol: &str) -> Result<Option<String>> {
        let Some((name, value)) = names.iter().find_map(|name| Some((name, self.get(name)?))) else {
            return Ok(None);
        };
        let text = if value.contains("://") { value.into() } else { format!("{protocol}://{value}") };
        match url::Url::parse(&text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => {
                Ok(Some(url.as_str().trim_end_matches('/').into()))
            }
            _ => Err(Error::invalid(format!("{name} is not an http:// or https:// URL"))),
        }
    }

    /// The variables that begin with `prefix` and that `object_store` knows.
    fn settings<Key: FromStr>(&self, prefix: &str) -> impl Iterator<Item = (Key, &str)> {
        let named = self.0.iter().filter(move |(name, _)| name.starts_with(prefix));
        named.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, &**value)))
    }

    /// Sets a variable that is not set.
    fn supply(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.0.entry(name.into()).or_insert_with(|| value.into());
        }
    }

    /// The same for any two addresses that can share a client.
    pub fn client_id(&self, address: &Address) -> Result<String> {
        let prefix = triton::entry(self, address)?.map(|(prefix, _)| prefix);
        Ok(format!("{} {prefix:?}", address.place))
    }

    pub fn connect(&self, address: &Address) -> Result<Bucket> {
        let environment = triton::applied(self, address)?;
        match &address.place {
            Place::S3 { endpoint, bucket } => aws::connect(environment, endpoint.clone(), bucket),
            Place::Google { bucket } => google::connect(&environment, bucket),
            Place::Azure { account, container } => azure::connect(environment, account.as_deref(), container),
            Place::Hub { .. } => Err(Error::internal("the hub has no buckets")),
        }
    }
}

/// Plain HTTP is allowed only where the operator wrote it.
fn client_options(endpoint: Option<&str>) -> ClientOptions {
    ClientOptions::new()
        .with_allow_http(endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")))
        .with_timeout_disabled()
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_read_timeout(READ_TIMEOUT)
}

/// Brief, since the next poll tries again, and a wrong URL should stop start-up soon.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(8), ..RetryConfig::default() }
}

/// A parser quotes what it could not read, so quoted text is left out.
fn misconfigured(error: &object_store::Error, advice: &str) -> Error {
    let cause: String = faults::deepest(error).split('"').step_by(2).collect();
    Error::invalid(format!("the credentials or settings cannot be used: {cause:.200}")).with_hint(advice)
}

#[cfg(test)]
fn environment(variables: &[(&str, &str)]) -> Environment {
    Environment(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())
}
