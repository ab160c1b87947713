//! Rereads a store's file that start-up had to take from the cache, when nothing else polls that file.

use std::path::Path;
use std::thread::{Builder, sleep};
use std::time::Duration;

use infermux_engine::{Error, Result, storage};

const INTERVAL: Duration = Duration::from_secs(2);

/// Gives `take` each change that `read` finds, until the stores have answered. `read` may open other
/// files than `path`, which is why all stores count.
pub fn catch_up<T: PartialEq + Send + 'static>(
    path: &Path,
    first: T,
    read: impl Fn() -> Result<T> + Send + 'static,
    mut take: impl FnMut(Result<&T>, bool) + Send + 'static,
) -> Result<()> {
    if !storage::is_url(path) || !storage::has_read_from_cache() {
        return Ok(());
    }
    let mut last = Ok(first);
    let watch = move || {
        loop {
            sleep(INTERVAL);
            let has_answered = storage::fallbacks().is_empty();
            let now = read();
            if now != last {
                last = now;
                take(last.as_ref().map_err(Error::clone), true);
            }
            if has_answered && last.is_ok() {
                return;
            }
        }
    };
    let thread = Builder::new().name("reload".into()).spawn(watch);
    thread.map(drop).map_err(|cause| Error::internal(format!("cannot start a thread: {cause}")))
}
