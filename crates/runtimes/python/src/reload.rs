//! `--reload`: loads a model again when its Python files change.
//!
//! It is an ordinary load, so the old workers serve until the new are ready, and go on serving if
//! the edit is broken.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use infermux_model::ModelSource;
use tokio::task::{AbortHandle, spawn_blocking};
use walkdir::{DirEntry, WalkDir};

const PERIOD: Duration = Duration::from_millis(400);
const MAX_ENTRIES: usize = 20_000;

/// Dropping it ends the watch.
pub struct Watcher(AbortHandle);

impl Watcher {
    /// Call it before the files are read, so that an edit during the load is seen.
    pub fn start(source: &ModelSource) -> Self {
        let (name, caller, folder) = (source.name.clone(), source.caller.clone(), source.model_dir.clone());
        let mut seen = sources(&folder);
        let task = tokio::spawn(async move {
            loop {
                tokio::time::sleep(PERIOD).await;
                let folder = folder.clone();
                let Ok(now) = spawn_blocking(move || sources(&folder)).await else { return };
                if now == seen {
                    continue;
                }
                seen = now;
                tracing::info!(model = %name, "its code has changed, so it is being loaded again");
                let (caller, name) = (caller.clone(), name.clone());
                // A task of its own, since success drops this watcher. The loader logs a failure.
                tokio::spawn(async move { caller.reload(&name).await }).await.ok();
            }
        });
        Self(task.abort_handle())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn sources(folder: &Path) -> Vec<(PathBuf, u64, Option<SystemTime>)> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_users_own);
    let files = entries.take(MAX_ENTRIES).flatten().map(DirEntry::into_path);
    files
        .filter(|path| path.extension().is_some_and(|extension| extension == "py"))
        .filter_map(|path| path.metadata().ok().map(|status| (path, status.len(), status.modified().ok())))
        .collect()
}

fn is_users_own(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.depth() == 0
        || !(name.starts_with('.') || ["__pycache__", "site-packages", "node_modules"].contains(&&*name))
}
