//! Tells whether files have changed, from their names, sizes and times alone.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use crate::storage::{self, Object};

pub const MAX_DEPTH: usize = 32;
const CODE_EXTENSIONS: [&str; 3] = ["py", "pyc", "so"];

#[derive(Debug, Clone, Copy, Default)]
pub struct Fingerprint {
    pub hash: u64,
    pub bytes: u64,
    /// The hash of the files that are code, or 0 if none is.
    pub code: u64,
    /// When a file was last written, as time since the Unix epoch.
    touched: Duration,
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Fingerprint {
    /// Of a file, or of all the files under a folder.
    pub fn of(path: &Path) -> io::Result<Self> {
        if let Some((store, url)) = storage::remote(path) {
            return Self::of_objects(url, &store.objects(url));
        }
        let mut fingerprint = Self::default();
        let walk = WalkDir::new(path).follow_links(true).max_depth(MAX_DEPTH).into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_ignored(entry.file_name())) {
            let file = entry.and_then(|entry| match entry.file_type().is_file() {
                true => Ok(Some((entry.metadata()?, entry))),
                false => Ok(None),
            });
            match file {
                Ok(Some((metadata, entry))) => fingerprint.add(entry.path(), &metadata),
                Ok(None) => {}
                Err(error) if error.depth() == 0 && error.path() == Some(path) => return Err(error.into()),
                // Ignored: a dangling link or an unreadable folder matters only if the runtime needs it.
                Err(_) => {}
            }
        }
        Ok(fingerprint)
    }

    /// A store's objects are written atomically, so their age is not recorded.
    fn of_objects(url: &str, objects: &[Object]) -> io::Result<Self> {
        if objects.is_empty() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let mut fingerprint = Self::default();
        for object in objects.iter().filter(|object| !Path::new(&object.path).iter().any(is_ignored)) {
            let path = if object.path.is_empty() { url } else { &object.path };
            fingerprint.include(path.as_ref(), hash_of(&(url, &object.path, object.tag)), object.bytes);
        }
        Ok(fingerprint)
    }

    fn add(&mut self, path: &Path, metadata: &Metadata) {
        // The mode is there so that making an unreadable file readable counts as a change.
        let facts = (path, metadata.len(), metadata.mtime(), metadata.mtime_nsec(), metadata.mode());
        self.include(path, hash_of(&facts), metadata.len());
        self.touched = self.touched.max(changed_at(metadata));
    }

    fn include(&mut self, path: &Path, hash: u64, bytes: u64) {
        // Sums, because folders list their entries in no fixed order.
        self.hash = self.hash.wrapping_add(hash);
        self.code = self.code.wrapping_add(if is_code(path) { hash } else { 0 });
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// The time since a file was last written.
    pub fn age(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(self.touched)
    }
}

/// Since the Unix epoch. Copying tools set the modification time back, but cannot set this one.
pub fn changed_at(metadata: &Metadata) -> Duration {
    Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

pub fn is_code(file: &Path) -> bool {
    file.extension().is_some_and(|extension| CODE_EXTENSIONS.iter().any(|known| extension == *known))
}

pub fn hash_of(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The names of temporary files that editors, copying tools, Python and file systems create.
pub fn is_ignored(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || is_bytecode_cache(name) || name == "lost+found"
}

/// Running a model's code writes such a folder beside it.
pub fn is_bytecode_cache(name: &OsStr) -> bool {
    name == "__pycache__"
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn sees_late_and_growing_files_but_not_litter() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let take = || Fingerprint::of(path).unwrap();
        fs::write(path.join("saved_model.pb"), "graph").unwrap();
        let first = take();

        fs::create_dir(path.join("__pycache__")).unwrap();
        fs::write(path.join("__pycache__/model.pyc"), "x").unwrap();
        std::os::unix::fs::symlink("nowhere", path.join("dangling")).unwrap();
        assert_eq!(take(), first);

        fs::create_dir(path.join("variables")).unwrap();
        fs::write(path.join("variables/data"), "1").unwrap();
        let second = take();
        fs::write(path.join("variables/data"), "12").unwrap();
        assert!(first != second && second != take());
        assert_eq!(take().bytes, 7);
        assert!(Fingerprint::of(&path.join("absent")).is_err());
    }
}
