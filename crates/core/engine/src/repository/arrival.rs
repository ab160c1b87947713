//! Waits for model folders that something else, such as a sidecar, puts in place after the start.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_system::files::Fingerprint;
use infermux_system::storage;

use super::{Loading, Repository, Target};

const RECHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The first scan may be the only one, so it waits until the files have been unchanged for this long.
const QUIET: Duration = Duration::from_secs(1);

impl Repository {
    /// Returns once every target has files, or after `timeout`. The first scan reports any that are missing.
    pub async fn wait_for_targets(self: &Arc<Self>, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        let mut was_late = false;
        while Instant::now() < deadline {
            let check = self.blocking(move |repository| {
                let late = repository.target_paths().find(|path| !repository.has_arrived(path, was_late));
                Ok(late.map(Path::to_owned))
            });
            let Ok(Some(late)) = check.await else { return };
            if !std::mem::replace(&mut was_late, true) {
                tracing::info!(path = %late.display(), seconds = timeout.as_secs_f64(), "waiting for models");
            }
            tokio::time::sleep(RECHECK_INTERVAL).await;
        }
    }

    pub(super) fn target_paths(&self) -> impl Iterator<Item = &Path> {
        self.options.targets.iter().filter_map(|target| match target {
            Target::Repository(path) | Target::Path(path) | Target::Named { path, .. } => {
                (!storage::is_url(path)).then_some(&**path)
            }
            Target::Service { .. } => None,
        })
    }

    fn has_arrived(&self, path: &Path, was_late: bool) -> bool {
        if matches!(&self.options.loading, Loading::Explicit(names) if names.is_empty()) {
            return path.exists();
        }
        Fingerprint::of(path).is_ok_and(|files| files.bytes > 0 && (!was_late || files.age() >= QUIET))
    }
}
