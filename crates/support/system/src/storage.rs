//! Lets a URL stand wherever a path is taken.
//!
//! Like the file system that it extends, the [`Store`] belongs to the whole process. A URL travels
//! as a `Path`, and is checked by [`admit`] where it comes in, so that it is safe to print after.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use infermux_model::{Code, Error, Result};
use tempfile::TempDir;

/// The longest time for which files may be required to be unchanged.
pub const LONGEST_QUIET: Duration = Duration::from_secs(3600);

/// How often a store is listed, unless a flag says otherwise. Clouds charge for each listing.
pub const POLL: Duration = Duration::from_secs(15);

static STORE: OnceLock<Box<dyn Store>> = OnceLock::new();

/// Every call may wait for a network, except those that say otherwise.
pub trait Store: Send + Sync {
    /// Refuses a URL that is malformed, holds a secret, or is not `asker`'s to name. Never waits.
    fn admit(&self, url: &str, asker: Asker) -> Result<()>;

    /// Lists each of `roots` that has not been listed within `max_age`, and forgets any other. Without
    /// one, the store's own interval counts.
    fn survey(&self, roots: &[&str], max_age: Option<Duration>);

    /// The URLs whose stores have not answered since the start, so that a cache stands in, and why.
    /// Never waits.
    fn fallbacks(&self) -> BTreeMap<String, Error>;

    /// Whether a cache has ever stood in for [`Store::read`]. Never waits.
    fn has_read_from_cache(&self) -> bool;

    /// Why the last listing of the root that holds `url` failed. Never waits.
    fn fault(&self, url: &str) -> Option<Error>;

    /// What the last listing that worked found at or under `url`. Never waits.
    fn objects(&self, url: &str) -> Vec<Object>;

    /// `OWNER/NAME`, if `url` is on the Hugging Face hub. Never waits.
    fn hub_id(&self, url: &str) -> Option<String>;

    /// The present contents of one object, up to `limit` bytes. `url` need not have been admitted.
    fn read(&self, url: &str, limit: u64) -> Result<Vec<u8>>;

    /// Copies the `wanted` objects at or under `url`, all or none, once they have been left alone for
    /// at least `quiet`. Fails with [`Code::Aborted`] if they are no longer as listed, and then the
    /// listing has been brought up to date.
    fn fetch(&self, url: &str, wanted: &dyn Fn(&str) -> bool, quiet: Duration) -> Result<Fetched>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// Through the command line, or a file that it names.
    Operator,
    Client,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// Below the URL that was asked about; empty for that URL itself.
    pub path: String,
    pub bytes: u64,
    /// Changes with the contents.
    pub tag: u64,
}

pub struct Fetched {
    /// What stands for the URL on the local disk.
    pub path: PathBuf,
    /// The files last as long as this does.
    pub folder: TempDir,
}

/// Only the first call counts.
pub fn install(store: Box<dyn Store>) {
    STORE.get_or_init(|| store);
}

pub fn is_url(path: &Path) -> bool {
    url(path).is_some()
}

fn url(path: &Path) -> Option<&str> {
    let text = path.to_str().filter(|text| !text.starts_with('/'))?;
    let (scheme, _) = text.split_once("://")?;
    scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()).then(|| text.trim_end_matches('/'))
}

/// The store and the URL, if `path` is one.
pub fn remote(path: &Path) -> Option<(&'static dyn Store, &str)> {
    Some((STORE.get()?.as_ref(), url(path)?))
}

/// Lists the URLs among `paths`, and says whether there were any.
pub fn survey<'a>(paths: impl Iterator<Item = &'a Path>, max_age: Option<Duration>) -> bool {
    let roots: Vec<_> = paths.filter_map(url).collect();
    STORE.get().inspect(|store| store.survey(&roots, max_age));
    !roots.is_empty()
}

/// See [`Store::fallbacks`].
pub fn fallbacks() -> BTreeMap<String, Error> {
    STORE.get().map(|store| store.fallbacks()).unwrap_or_default()
}

/// See [`Store::has_read_from_cache`].
pub fn has_read_from_cache() -> bool {
    STORE.get().is_some_and(|store| store.has_read_from_cache())
}

/// Passes any local path.
pub fn admit(path: &Path, asker: Asker) -> Result<()> {
    match (STORE.get(), path.to_str().filter(|_| is_url(path))) {
        (_, None) => Ok(()),
        (Some(store), Some(url)) => store.admit(url, asker),
        (None, Some(_)) => Err(Error::new(Code::Unimplemented, "this command takes no URL")),
    }
}

/// Up to `limit` bytes of a file or an object. Errors name it.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    if let Some((store, url)) = remote(path) {
        return store.read(url, limit);
    }
    let local = || -> io::Result<_> {
        let mut bytes = Vec::new();
        File::open(path)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    local().map_err(|cause| Error::invalid(format!("cannot read {}: {cause}", path.display())))
}
