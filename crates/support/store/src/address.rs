//! Reads a store's URL. One that parses holds no secret, so it can be printed anywhere.

use std::fmt;

use infermux_model::{Error, Result};

const MAX_KEY_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;

/// Takes what follows `://`, and gives the place and the key.
type Reader = fn(&str) -> Option<(Place, &str)>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub place: Place,
    /// With no slash at either end. Empty for a whole bucket.
    pub key: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    S3 { endpoint: Option<String>, bucket: String },
    Google { bucket: String },
    Azure { account: Option<String>, container: String },
    Hub { repository: String, revision: String },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3 { endpoint: None, bucket } => write!(f, "s3://{bucket}"),
            Self::S3 { endpoint: Some(endpoint), bucket } => {
                write!(f, "s3://{}/{bucket}", endpoint.trim_start_matches("http://"))
            }
            Self::Google { bucket } => write!(f, "gs://{bucket}"),
            Self::Azure { account: None, container } => write!(f, "azure://{container}"),
            Self::Azure { account: Some(account), container } => write!(f, "as://{account}/{container}"),
            Self::Hub { repository, .. } => write!(f, "hf://{repository}"),
        }
    }
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let lower = scheme.to_ascii_lowercase();
        let (read, form): (Reader, _) = match &*lower {
            "s3" => (s3, "s3://BUCKET/PATH or s3://[https://]HOST:PORT/BUCKET/PATH"),
            "gs" => (google, "gs://BUCKET/PATH"),
            "azure" => (azure_container, "azure://CONTAINER/PATH"),
            "as" => (azure_account, "as://ACCOUNT/CONTAINER/PATH"),
            "hf" => (hub, "hf://OWNER/NAME[@REVISION][/FILE]"),
            _ => {
                return Err(Error::invalid(format!("{scheme:.32}:// URLs are not supported"))
                    .with_hint("give a local path, or an s3://, gs://, azure://, as:// or hf:// URL"));
            }
        };
        let rest = &if lower == "s3" { without_extra_slashes(rest) } else { rest.into() };
        let refusal = |cause| Error::invalid(format!("{scheme}://{:.300} {cause}", redacted(&lower, rest)));
        if rest.contains('?') || has_user(&lower, rest) {
            return Err(refusal("holds a query or a credential")
                .with_hint("give credentials in the store's environment variables"));
        }
        match read(rest.trim_end_matches('/')) {
            Some((place, key)) if key.is_empty() || is_safe_path(key) => Ok(Self { place, key: key.into() }),
            _ => Err(refusal("is not a valid URL").with_hint(format!("write it as {form}"))),
        }
    }

    pub fn is_hub(&self) -> bool {
        matches!(self.place, Place::Hub { .. })
    }

    pub fn hub_id(&self) -> Option<String> {
        let Place::Hub { repository, .. } = &self.place else { return None };
        Some(repository.clone())
    }
}

/// Whether `path`, joined to a folder, names something inside that folder.
pub fn is_safe_path(path: &str) -> bool {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && part.len() <= MAX_NAME_BYTES;
    path.len() <= MAX_KEY_BYTES && !path.contains(char::is_control) && path.split('/').all(is_name)
}

/// Either may be empty.
pub fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() || path.is_empty() { format!("{folder}{path}") } else { format!("{folder}/{path}") }
}

/// Triton drops repeated slashes from an S3 URL, so `s3://$BUCKET//$PATH` is found in scripts.
fn without_extra_slashes(rest: &str) -> String {
    let protocol = ["http://", "https://"].into_iter().find(|it| rest.starts_with(it)).unwrap_or_default();
    let parts: Vec<_> = rest[protocol.len()..].split('/').filter(|part| !part.is_empty()).collect();
    format!("{protocol}{}", parts.join("/"))
}

/// A password may hold a slash, so an `@` anywhere after `name:` counts.
fn has_user(scheme: &str, rest: &str) -> bool {
    let rest = rest.trim_start_matches("https://").trim_start_matches("http://");
    let (first, after) = split(rest);
    let is_host = scheme == "s3" && is_host_and_port(first);
    first.contains('@') || (first.contains(':') && !is_host && after.contains('@'))
}

fn redacted(scheme: &str, rest: &str) -> String {
    let visible = match rest.rsplit_once('@') {
        Some((before, _)) if before.contains('?') && has_user(scheme, rest) => return "***".into(),
        Some((_, after)) if has_user(scheme, rest) => format!("***@{after}"),
        _ => rest.into(),
    };
    visible.split_once('?').map_or(visible.clone(), |(before, _)| format!("{before}?***"))
}

fn split(text: &str) -> (&str, &str) {
    text.split_once('/').unwrap_or((text, ""))
}

fn name(text: &str) -> Option<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    (is_plain && is_safe_path(text)).then(|| text.into())
}

fn is_host_and_port(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

fn s3(rest: &str) -> Option<(Place, &str)> {
    let (protocol, rest) = match rest.split_once("://") {
        Some((protocol @ ("http" | "https"), rest)) => (Some(protocol), rest),
        _ => (None, rest),
    };
    let (first, after) = split(rest);
    if protocol.is_none() && !is_host_and_port(first) {
        return Some((Place::S3 { endpoint: None, bucket: name(first)? }, after));
    }
    // As in Triton, a host with no protocol means plain HTTP.
    let endpoint = format!("{}://{first}", protocol.unwrap_or("http"));
    url::Url::parse(&endpoint).ok().filter(|url| url.path() == "/" && url.fragment().is_none())?;
    let (bucket, key) = split(after);
    Some((Place::S3 { endpoint: Some(endpoint), bucket: name(bucket)? }, key))
}

fn google(rest: &str) -> Option<(Place, &str)> {
    let (bucket, key) = split(rest);
    Some((Place::Google { bucket: name(bucket)? }, key))
}

fn azure_container(rest: &str) -> Option<(Place, &str)> {
    let (container, key) = split(rest);
    Some((Place::Azure { account: None, container: name(container)? }, key))
}

fn azure_account(rest: &str) -> Option<(Place, &str)> {
    let (account, rest) = split(rest);
    let account = name(account.trim_end_matches(".blob.core.windows.net")).filter(|it| !it.contains('.'))?;
    let (container, key) = split(rest);
    Some((Place::Azure { account: Some(account), container: name(container)? }, key))
}

/// The hub's own tools put `@` before a revision, and KServe `:`. One with slashes has `%2F` for them,
/// but for the hub's own `refs/pr/N` and `refs/convert/NAME`.
fn hub(rest: &str) -> Option<(Place, &str)> {
    let (owner, rest) = split(rest);
    let (model, file) = split(rest);
    let (model, revision) = model.split_once(['@', ':']).unwrap_or((model, "main"));
    let (kind, after) = split(file);
    let (revision, file) = match (revision, kind, split(after)) {
        ("refs", "pr" | "convert", (last, file)) if !last.is_empty() => (format!("refs/{kind}/{last}"), file),
        _ => (revision.replace("%2F", "/").replace("%2f", "/"), file),
    };
    name(&revision.replace('/', "-"))?;
    Some((Place::Hub { repository: format!("{}/{}", name(owner)?, name(model)?), revision }, file))
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_every_form() {
        for (url, place, key) in [
            ("S3://bucket", "s3://bucket", ""),
            ("s3://bucket/a b/m@1/", "s3://bucket", "a b/m@1"),
            ("s3://minio:9000/bucket/m", "s3://minio:9000/bucket", "m"),
            ("s3://http://[::1]:9000/bucket/m", "s3://[::1]:9000/bucket", "m"),
            ("s3://https://store.example/bucket", "s3://https://store.example/bucket", ""),
            ("s3:///bucket//a///m//", "s3://bucket", "a/m"),
            ("s3://https://store.example//bucket//m", "s3://https://store.example/bucket", "m"),
            ("hf://owner/name@refs/pr/1", "hf://owner/name", ""),
            ("hf://owner/name:refs/convert/onnx/q.onnx", "hf://owner/name", "q.onnx"),
            ("hf://owner/name/refs/pr/1", "hf://owner/name", "refs/pr/1"),
            ("gs://bucket/m", "gs://bucket", "m"),
            ("azure://box/m", "azure://box", "m"),
            ("as://me.blob.core.windows.net/box/m", "as://me/box", "m"),
            ("hf://owner/name@refs%2Fpr%2F1/onnx/q.onnx", "hf://owner/name", "onnx/q.onnx"),
            ("hf://owner/name:v1", "hf://owner/name", ""),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!((&*address.place.to_string(), &*address.key), (place, key), "{url}");
        }
        for url in
            ["s3://", "s3://host:9000", "gs://b/../x", "as://me", "as://a.example/c", "hf://a", "ftp://a"]
        {
            assert!(Address::parse(url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_refusal_never_repeats_a_credential() {
        for url in [
            "s3://id:hunter2@bucket/m",
            "s3://id:hun/hunter2@bucket/m",
            "s3:///id:hunter2@bucket/m",
            "s3://id:a?hunter2@bucket/m",
            "s3://https://id:hunter2@host:1/bucket",
            "as://me/box/m?sig=hunter2",
            "as://me/box/m?a=b@hunter2",
            "hf://hunter2@owner/name",
            "ftp://id:hunter2@host",
        ] {
            let error = Address::parse(url).unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_url_panics_or_names_a_way_out(url in "(s3|gs|as|azure|hf)://(a|b|é|9|/|/|\\.|\\.\\.|:|@|%2F){0,12}") {
            if let Ok(address) = Address::parse(&url) {
                prop_assert!(Path::new(&address.key).components().all(|it| matches!(it, Component::Normal(_))));
            }
        }
    }
}
