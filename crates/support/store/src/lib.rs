//! Serves models from S3, Google Cloud Storage, Azure Blob Storage and the Hugging Face hub.
//!
//! A poll lists each `root` once, into a `snapshot` that the core scans as it would a folder. When
//! the core is about to load a version, `fetch` brings that version's objects into the `cache` and
//! links them into a private folder. So a runtime never sees part of a download. What was
//! fetched is kept in `records`, from which a `fallback` stands in for a store that is away at the start.

mod address;
mod bucket;
mod cache;
mod checksum;
mod credentials;
mod download;
mod external_data;
mod fallback;
mod faults;
mod fetch;
mod files;
mod hub;
mod inventory;
mod outage;
mod records;
mod root;
mod snapshot;
mod source;
mod threads;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use infermux_model::{Code, Error, Result};
use infermux_system::storage::{Asker, Fetched, Object, Store};
use parking_lot::Mutex;

use crate::address::Address;
pub use crate::bucket::objects;
use crate::cache::{LazyCache, object_name};
use crate::files::{Files, Request};
pub use crate::hub::{ChooseFiles, HubFiles};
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
    /// How long a listing is good for, unless a survey says otherwise.
    pub poll: Duration,
    pub verifies_checksums: bool,
    /// Prefixes that clients may name, beyond the buckets that the operator has named.
    pub allowed: Vec<String>,
    pub choose_hub_files: ChooseFiles,
}

/// Starts no thread and touches no disk until it is given a URL.
pub struct Stores {
    options: Options,
    sources: Arc<Sources>,
    roots: Mutex<BTreeMap<String, Arc<Root>>>,
    operators_buckets: Mutex<BTreeSet<String>>,
    cache: Arc<LazyCache>,
    files: Arc<Files>,
}

impl Stores {
    pub fn new(options: Options) -> Self {
        let sources = Arc::new(Sources::new(options.choose_hub_files));
        let cache = Arc::new(LazyCache::new(options.cache_folder.clone(), options.cache_bytes));
        let files = Arc::new(Files::new(sources.clone(), cache.clone()));
        Self { options, sources, roots: Mutex::default(), operators_buckets: Mutex::default(), cache, files }
    }

    /// A model's configuration is read as it was listed, so the copy that came with a version will do.
    /// `None` if `request` is for some other file.
    fn read_configuration(&self, request: &Request) -> Option<Result<Vec<u8>>> {
        let is_candidate = request.url.ends_with(".pbtxt") && !self.files.has_read(&request.url);
        let (root, path) = self.locate(&request.url).filter(|_| is_candidate)?;
        let (item, is_fallback) = root.listed.lock().as_ref().and_then(|listed| {
            let (_, item) = listed.snapshot.under(path).next().filter(|(below, _)| below.is_empty())?;
            Some((item.clone(), listed.is_fallback))
        })?;
        let name = object_name(&request.address.place.to_string(), &item);
        let cached = match item.bytes {
            0 if is_fallback => Some(Vec::new()),
            bytes => self.cache.open().ok().and_then(|cache| cache.read(&name, bytes, request.limit)),
        };
        let (sources, request) = (self.sources.clone(), request.clone());
        Some(cached.map_or_else(|| threads::run(async move { files::get(&sources, &request).await }), Ok))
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

    fn survey(&self, urls: &[&str], max_age: Option<Duration>) {
        let max_age = max_age.unwrap_or(self.options.poll);
        let roots: Vec<_> = {
            let mut roots = self.roots.lock();
            let root = |url: &str| {
                let new = || {
                    Arc::new(Root::new(url, self.sources.clone(), self.cache.clone(), self.options.settle))
                };
                (url.to_owned(), roots.get(url).cloned().unwrap_or_else(new))
            };
            *roots = urls.iter().copied().map(root).collect();
            roots.values().cloned().collect()
        };
        if roots.is_empty() {
            return;
        }
        let refreshes = join_all(roots.iter().map(|root| root.clone().refresh(max_age)));
        if let Err(error) = threads::run(async { Ok(refreshes.await) }) {
            roots.iter().for_each(|root| root.fail(error.clone()));
        }
    }

    fn fault(&self, url: &str) -> Option<Error> {
        self.locate(url)?.0.fault()
    }

    fn has_read_from_cache(&self) -> bool {
        self.files.has_read_from_cache()
    }

    fn fallbacks(&self) -> BTreeMap<String, Error> {
        let roots: Vec<_> = self.roots.lock().values().cloned().collect();
        roots.iter().filter_map(|root| root.fallback()).chain(self.files.fallbacks()).collect()
    }

    fn objects(&self, url: &str) -> Vec<Object> {
        self.locate(url).map(|(root, path)| root.objects(path)).unwrap_or_default()
    }

    fn hub_id(&self, url: &str) -> Option<String> {
        Address::parse(url).ok()?.hub_id()
    }

    fn read(&self, url: &str, limit: u64) -> Result<Vec<u8>> {
        let request = Request { url: url.into(), address: Address::parse(url)?, limit };
        let read = self.read_configuration(&request);
        let read = read.unwrap_or_else(|| threads::run(self.files.clone().read(request)));
        read.map_err(|error| faults::unreadable(url, error))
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
            poll: Duration::ZERO,
            verifies_checksums: true,
            allowed: vec!["gs://team/models/".into(), "hf://".into(), String::new()],
            choose_hub_files: |_, _, _, _| Ok(HubFiles::BesideGraph(Vec::new())),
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
