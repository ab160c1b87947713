//! Serves models from S3, Google Cloud Storage, Azure Blob Storage and the Hugging Face hub.
//!
//! A poll lists each `root` once, into a `snapshot` that the core scans as it would a folder. When
//! the core is about to load a version, `fetch` brings that version's objects into the `cache` and
//! links them into a private folder. So a runtime never sees part of a download.

mod address;
mod bucket;
mod cache;
mod checksum;
mod credentials;
mod download;
mod external_data;
mod faults;
mod fetch;
mod hub;
mod root;
mod snapshot;
mod source;
mod threads;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use infermux_core::storage::{Asker, Fetched, Object, Store};
use infermux_core::{Code, Error, Result};
use parking_lot::Mutex;

use crate::address::Address;
use crate::cache::Cache;
use crate::root::Root;
use crate::source::Sources;

#[derive(Debug, Clone)]
pub struct Options {
    /// Without one, the user's cache folder is used.
    pub cache_folder: Option<PathBuf>,
    /// Past this, files that no server has loaded are evicted.
    pub cache_bytes: u64,
    /// How long a version's objects must have been left alone to count as uploaded.
    pub settle: Duration,
    pub verifies_checksums: bool,
    /// Prefixes that clients may name, beyond the buckets that the operator has named.
    pub allowed: Vec<String>,
}

/// Starts no thread and touches no disk until it is given a URL.
pub struct Stores {
    options: Options,
    sources: Arc<Sources>,
    roots: Mutex<BTreeMap<String, Arc<Root>>>,
    operators_buckets: Mutex<BTreeSet<String>>,
    cache: Mutex<Option<Arc<Cache>>>,
}

impl Stores {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            sources: Arc::default(),
            roots: Mutex::default(),
            operators_buckets: Mutex::default(),
            cache: Mutex::default(),
        }
    }

    /// The nearest root at or above `url`, and the path from it down to `url`.
    fn locate<'a>(&self, url: &'a str) -> Option<(Arc<Root>, &'a str)> {
        let roots = self.roots.lock();
        let mut ends = [url.len()].into_iter().chain(url.rmatch_indices('/').map(|(at, _)| at));
        ends.find_map(|end| Some((roots.get(&url[..end])?.clone(), url[end..].trim_start_matches('/'))))
    }
}

impl Store for Stores {
    fn admit(&self, url: &str, asker: Asker) -> Result<()> {
        let bucket = Address::parse(url)?.place.to_string();
        let mut known = self.operators_buckets.lock();
        if asker == Asker::Operator {
            known.insert(bucket);
        } else if !known.contains(&bucket) && !self.options.allowed.iter().any(|prefix| is_under(url, prefix))
        {
            // A model can hold code, and anyone can own a bucket.
            return Err(Error::new(Code::PermissionDenied, format!("clients may not load from {bucket}"))
                .with_hint(format!("start the server with --store-allow {bucket}")));
        }
        Ok(())
    }

    fn survey(&self, urls: &[&str]) {
        let roots: Vec<_> = {
            let mut roots = self.roots.lock();
            let root = |url: &str| {
                let new = || Arc::new(Root::new(url, self.sources.clone(), self.options.settle));
                (url.to_owned(), roots.get(url).cloned().unwrap_or_else(new))
            };
            *roots = urls.iter().copied().map(root).collect();
            roots.values().cloned().collect()
        };
        if roots.is_empty() {
            return;
        }
        let refreshes = join_all(roots.iter().cloned().map(Root::refresh));
        if let Err(error) = threads::run(async { Ok(refreshes.await) }) {
            roots.iter().for_each(|root| root.fail(error.clone()));
        }
    }

    fn fault(&self, url: &str) -> Option<Error> {
        self.locate(url)?.0.fault()
    }

    fn objects(&self, url: &str) -> Vec<Object> {
        self.locate(url).map(|(root, path)| root.objects(path)).unwrap_or_default()
    }

    fn model_name(&self, url: &str) -> Option<String> {
        Address::parse(url).ok()?.model_name()
    }

    fn read(&self, url: &str, limit: u64) -> Result<Vec<u8>> {
        let (address, sources) = (Address::parse(url)?, self.sources.clone());
        let read = threads::run(async move {
            let source = sources.open(&address)?;
            let opened = source.get(&address.key, None).await;
            let mut body = opened.inspect_err(|error| sources.note(&address, error))?.body;
            let mut bytes = Vec::new();
            while (bytes.len() as u64) < limit
                && let Some(chunk) = body.next().await
            {
                bytes.extend_from_slice(&chunk?);
            }
            bytes.truncate(limit as usize);
            Ok(bytes)
        });
        read.map_err(|error| error.prefixed(format_args!("cannot read {url}: ")))
    }

    fn fetch(&self, url: &str, wanted: &dyn Fn(&str) -> bool, quiet: Duration) -> Result<Fetched> {
        let (root, path) = self.locate(url).ok_or_else(faults::changed)?;
        self.fetch_whole(url, &root, path, wanted, quiet)
    }
}

fn is_under(url: &str, prefix: &str) -> bool {
    let rest = url.strip_prefix(prefix.strip_suffix('/').unwrap_or(prefix));
    !prefix.is_empty() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_may_name_only_what_the_operator_has() {
        let stores = Stores::new(Options {
            cache_folder: None,
            cache_bytes: 0,
            settle: Duration::ZERO,
            verifies_checksums: true,
            allowed: vec!["gs://team/models/".into(), "hf://".into(), String::new()],
        });
        stores.admit("s3://ours/a", Asker::Operator).unwrap();
        let admits = |url| stores.admit(url, Asker::Client).is_ok();
        assert!(
            ["s3://ours/b", "gs://team/models", "gs://team/models/m", "hf://a/b"].into_iter().all(admits)
        );
        let others = ["s3://ours-too/a", "s3://host:80/ours/a", "gs://team/models2", "gs://team/models/../x"];
        assert!(!others.into_iter().any(admits));
    }
}
