//! Tells when a version's files were last written, and whether they were then put in place whole.
//!
//! It goes by each file's change time, since copying tools set the modification time back and cannot
//! set that one. Unlike a fingerprint it sees hidden files, under which such tools write.

use std::fs::{self, Metadata};
use std::path::Path;
use std::time::{Duration, SystemTime};

use infermux_system::files::{
    self, MAX_DEPTH, Renames, changed_at, hash_of, is_bytecode_cache, is_code, is_ignored,
};
use walkdir::{DirEntry, WalkDir};

use super::catalog::Location;
use super::listing::{Listing, SHARED_FOLDERS, version_number};

/// The kernel stamps files from a clock that moves in steps of up to this.
const CLOCK_STEP: Duration = Duration::from_millis(10);

/// Times are since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Activity {
    hash: u64,
    /// When the version's own file or folder last changed. A rename counts.
    itself: Duration,
    /// The last change to anything else.
    contents: Duration,
}

impl Activity {
    /// Of the version at `path`.
    pub fn of(path: &Path) -> Self {
        let mut activity = Self::default();
        for (entry, metadata) in walk(path) {
            match entry.depth() {
                0 => activity.itself = changed_at(&metadata),
                _ => activity.add(entry.path(), changed_at(&metadata), metadata.len()),
            }
        }
        activity
    }

    /// Adds the files beside the version folders, since a model's code can read them.
    pub fn with_shared_files(mut self, listing: &Listing) -> Self {
        let Location::Versions { folder, .. } = &listing.location else { return self };
        for child in files::entries(folder).unwrap_or_default() {
            let name = child.name.to_string_lossy();
            if child.is_folder && (is_ignored(&child.name) || version_number(&name, true).is_some()) {
                continue;
            }
            let is_watched = listing.is_configured && (!child.is_folder || SHARED_FOLDERS.contains(&&*name));
            for (entry, metadata) in walk(&folder.join(&child.name)).filter(|(_, it)| it.is_file()) {
                if is_watched || is_code(entry.path()) || is_ignored(entry.file_name()) {
                    self.add(entry.path(), changed_at(&metadata), metadata.len());
                } else {
                    // Only its creation counts: it may be a log that the serving version writes.
                    self.add(entry.path(), since_epoch(metadata.created()).unwrap_or_default(), 0);
                }
            }
        }
        self
    }

    fn add(&mut self, path: &Path, changed: Duration, bytes: u64) {
        self.hash = self.hash.wrapping_add(hash_of(&(path, changed, bytes)));
        self.contents = self.contents.max(changed);
    }

    fn latest(&self) -> Duration {
        self.itself.max(self.contents)
    }

    /// The time since the last change.
    pub fn age(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(self.latest())
    }

    /// Whether the latest change was that `path`, or a folder above it, was renamed into place or linked to.
    pub fn arrived_whole(&self, path: &Path, renames: &Renames) -> bool {
        path.ancestors().zip(path.ancestors().skip(1)).any(|(path, parent)| {
            let (Ok(entry), Ok(parent)) = (fs::symlink_metadata(path), fs::metadata(parent)) else {
                return false;
            };
            let times = Times {
                created: since_epoch(entry.created()),
                modified: since_epoch(entry.modified()).unwrap_or_default(),
                changed: changed_at(&entry),
                parent_modified: since_epoch(parent.modified()).unwrap_or_default(),
            };
            times.changed >= self.latest()
                && (entry.is_symlink()
                    || (times.allow_rename(self.contents) && (times.prove_rename() || renames.saw(&entry))))
        })
    }
}

/// The timestamps of one file or folder. A rename sets only its change time and its parent's modification
/// time.
#[derive(Debug, Clone, Copy)]
struct Times {
    created: Option<Duration>,
    modified: Duration,
    changed: Duration,
    parent_modified: Duration,
}

impl Times {
    /// Whether its last change could be a rename that came after `last_write`.
    fn allow_rename(&self, last_write: Duration) -> bool {
        self.parent_modified >= last_write && self.parent_modified.saturating_add(CLOCK_STEP) >= self.changed
    }

    /// Whether the times rule out that it was created in place. Within one clock step they cannot.
    fn prove_rename(&self) -> bool {
        // Setting its times also sets its change time, so then only a change to the parent shows a rename.
        let has_own_times = self.created.is_some_and(|created| self.modified >= created);
        self.changed > self.modified
            && self.parent_modified > self.created.unwrap_or(self.modified)
            && (has_own_times || self.parent_modified <= self.changed.saturating_add(CLOCK_STEP))
    }
}

fn walk(path: &Path) -> impl Iterator<Item = (DirEntry, Metadata)> + use<> {
    let entries = WalkDir::new(path).follow_links(true).max_depth(MAX_DEPTH).into_iter();
    (entries.filter_entry(|entry| !is_bytecode_cache(entry.file_name())).flatten())
        .filter_map(|entry| entry.metadata().ok().map(|metadata| (entry, metadata)))
}

fn since_epoch(time: std::io::Result<SystemTime>) -> Option<Duration> {
    time.ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The folder was made at 1,000 ms.
    fn looks_renamed(modified: u64, last_write: u64, changed: u64, parent_modified: u64) -> bool {
        let [created, modified, last_write, changed, parent_modified] =
            [1000, modified, last_write, changed, parent_modified].map(Duration::from_millis);
        let times = Times { created: Some(created), modified, changed, parent_modified };
        times.allow_rename(last_write) && times.prove_rename()
    }

    #[test]
    fn a_rename_is_recognised_whatever_copied_the_files_and_whatever_follows() {
        assert!(looks_renamed(1100, 1200, 1300, 1300));
        assert!(looks_renamed(5, 1200, 1300, 1300), "staged with its old times");
        assert!(looks_renamed(1100, 1200, 1300, 2000), "and then the old version was deleted");
    }

    #[test]
    fn a_copy_in_place_does_not_pass_for_a_rename() {
        assert!(!looks_renamed(1100, 1100, 1100, 1000));
        assert!(!looks_renamed(1100, 1100, 1100, 1100), "as another version was begun");
        assert!(!looks_renamed(1100, 1200, 1300, 1000), "with its mode set");
        assert!(!looks_renamed(5, 1000, 1000, 1000), "with its times set back, in one step of the clock");
        assert!(!looks_renamed(5, 1200, 1300, 2000), "with its times set back, before another version");
    }
}
