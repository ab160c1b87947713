//! What scans ask of a folder, whether it is on a disk or in a store's last listing.

mod fingerprint;
mod renames;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use infermux_model::{Code, Error};

pub use self::fingerprint::{
    Fingerprint, MAX_DEPTH, changed_at, hash_of, is_bytecode_cache, is_code, is_ignored,
};
pub use self::renames::Renames;
use crate::storage::{self, Object};

pub struct Entry {
    pub name: OsString,
    pub is_folder: bool,
}

pub fn entries(folder: &Path) -> io::Result<Vec<Entry>> {
    let Some(objects) = stored(folder).transpose()? else {
        let describe = |entry: fs::DirEntry| {
            let kind = entry.file_type()?;
            let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            Ok(Entry { name: entry.file_name(), is_folder })
        };
        return fs::read_dir(folder)?.map(|entry| describe(entry?)).collect();
    };
    if is_one_file(&objects) {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let children: BTreeMap<_, _> = (objects.iter())
        .map(|object| object.path.split_once('/').map_or((&*object.path, false), |(first, _)| (first, true)))
        .collect();
    Ok(children.into_iter().map(|(name, is_folder)| Entry { name: name.into(), is_folder }).collect())
}

pub fn is_folder(path: &Path) -> io::Result<bool> {
    match stored(path) {
        Some(objects) => Ok(!is_one_file(&objects?)),
        None => Ok(fs::metadata(path)?.is_dir()),
    }
}

pub fn exists(path: &Path) -> bool {
    match storage::remote(path) {
        Some((store, url)) => !store.objects(url).is_empty(),
        None => path.exists(),
    }
}

/// The error for a path that cannot be read. A store's hint stays separate from its message.
pub fn unreadable(path: &Path, cause: &io::Error) -> Error {
    let of_store = cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>());
    let message = of_store.map_or_else(|| cause.to_string(), |error| error.message().into());
    let error = Error::new(Code::NotFound, format!("cannot read {}: {message}", path.display()));
    error.with_any_hint(of_store.and_then(Error::hint))
}

/// `None` for a local path. A store has no folders, so an empty one is taken for a missing one.
fn stored(path: &Path) -> Option<io::Result<Vec<Object>>> {
    let (store, url) = storage::remote(path)?;
    let objects = || Some(store.objects(url)).filter(|objects| !objects.is_empty());
    Some(match store.fault(url) {
        Some(fault) => Err(io::Error::other(fault)),
        None => objects().ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "nothing is stored there")),
    })
}

fn is_one_file(objects: &[Object]) -> bool {
    matches!(objects, [only] if only.path.is_empty())
}

/// Whether a local file has the text `mark` within its first `within` bytes.
pub fn opens_with(file: &Path, mark: &str, within: u64) -> bool {
    let mut start = Vec::new();
    // Opening a pipe would block.
    file.is_file()
        && fs::File::open(file).and_then(|file| file.take(within).read_to_end(&mut start)).is_ok()
        && String::from_utf8_lossy(&start).contains(mark)
}
