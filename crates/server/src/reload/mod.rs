//! Follows small files that must never need a restart: certificates, keys, settings and lists of models.
//!
//! They are read by name and compared whole, so it does not matter how they change: in place, by a
//! rename, or by the swap of a link above them, as in a Kubernetes Secret.

mod catch_up;
mod writers;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{Builder, sleep};
use std::time::Duration;

use infermux_engine::{Error, Result};
use parking_lot::RwLock;

pub use self::catch_up::catch_up;
use self::writers::Writers;

const INTERVAL: Duration = Duration::from_secs(1);
/// Files that are being written, or a certificate whose key is yet to come, do not stay the same this long.
const SETTLING: Duration = Duration::from_millis(200);
const MAX_FILE_BYTES: u64 = 16 << 20;

/// The value parsed from the last valid contents.
pub type Current<T> = Arc<RwLock<T>>;

/// Calls `read` at each `interval`, on a thread of its own, and tells `take` what it found and whether
/// that is a change. A change is ignored until the contents are stable, and the writers of `paths` are done.
pub fn poll<T: PartialEq + Send + 'static>(
    paths: Vec<PathBuf>,
    interval: Duration,
    first: T,
    read: impl Fn() -> Result<T> + Send + 'static,
    mut take: impl FnMut(Result<&T>, bool) + Send + 'static,
) -> Result<()> {
    let (mut last, mut writers) = (Ok(first), Writers::of(paths));
    let watch = move || {
        loop {
            sleep(interval);
            if writers.any_active() {
                continue;
            }
            let now = read();
            let is_change = now != last;
            if is_change {
                sleep(SETTLING);
                if read() != now || writers.any_active() {
                    continue;
                }
            }
            last = now;
            take(last.as_ref().map_err(Error::clone), is_change);
        }
    };
    let thread = Builder::new().name("reload".into()).spawn(watch);
    thread.map(drop).map_err(|cause| Error::internal(format!("cannot start a thread: {cause}")))
}

/// Gives `apply` the files' contents now, and again at each change. Only a failure now is returned;
/// later ones are logged.
pub fn follow<T: Send + Sync + 'static>(
    what: &'static str,
    paths: Vec<PathBuf>,
    apply: impl Fn(&[Vec<u8>]) -> Result<T> + Send + 'static,
) -> Result<Current<T>> {
    let followed = paths.clone();
    let read_all = move || paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>();
    let first = read_all()?;
    let current = Arc::new(RwLock::new(apply(&first)?));
    let shared = current.clone();
    poll(followed, INTERVAL, first, read_all, move |now, is_change| match is_change.then(|| apply(now?)) {
        None => {}
        Some(Ok(new)) => {
            *shared.write() = new;
            tracing::info!("reloaded the {what}");
        }
        Some(Err(error)) => tracing::error!(%error, "keeping the {what} in use"),
    })?;
    Ok(current)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let unreadable =
        |cause: &dyn std::fmt::Display| Error::invalid(format!("cannot read {}: {cause}", path.display()));
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > MAX_FILE_BYTES => Err(unreadable(&"it is larger than 16 MiB")),
        Ok(_) => Ok(bytes),
        Err(cause) => Err(unreadable(&cause)),
    }
}
