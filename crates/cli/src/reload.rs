//! Follows small files that must never need a restart: certificates and keys.
//!
//! They are read by name and compared whole, so it does not matter how they change: in place, by a
//! rename, or by the swap of a link above them, as in a Kubernetes Secret.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{Builder, sleep};
use std::time::Duration;

use infermux_core::{Error, Result};
use parking_lot::RwLock;

const INTERVAL: Duration = Duration::from_secs(1);
/// Files that are being written, or a certificate whose key is yet to come, do not stay the same this long.
const SETTLING: Duration = Duration::from_millis(200);
const MAX_FILE_BYTES: u64 = 16 << 20;

/// What was made of the last good contents.
pub type Current<T> = Arc<RwLock<T>>;

/// Gives `apply` the files' contents now, and again at each change. Only a failure now is returned;
/// later ones are logged.
pub fn follow<T: Send + Sync + 'static>(
    what: &'static str,
    paths: Vec<PathBuf>,
    apply: impl Fn(&[Vec<u8>]) -> Result<T> + Send + 'static,
) -> Result<Current<T>> {
    let read_all = move || paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>();
    let mut last = read_all();
    let current = Arc::new(RwLock::new(apply(last.as_deref().map_err(Error::clone)?)?));
    let place = current.clone();
    let watch = move || {
        loop {
            sleep(INTERVAL);
            let now = read_all();
            if now == last {
                continue;
            }
            sleep(SETTLING);
            if read_all() != now {
                continue;
            }
            match now.as_deref().map_err(Error::clone).and_then(&apply) {
                Ok(new) => {
                    *place.write() = new;
                    tracing::info!("reloaded the {what}");
                }
                Err(error) => tracing::error!(%error, "keeping the {what} in use"),
            }
            last = now;
        }
    };
    let thread = Builder::new().name("reload".into()).spawn(watch);
    thread.map(|_| current).map_err(|cause| Error::internal(format!("cannot start a thread: {cause}")))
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
