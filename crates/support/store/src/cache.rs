//! Keeps downloaded objects on disk, across restarts and between servers.
//!
//! `objects/` has each object once, whole and checked, under a digest of its key and version. A load
//! gets a view: a private folder under `views/` of hard links to them. So the file system does the
//! bookkeeping. An object with one link is in nobody's use, its change time is when it last was,
//! and removing it can never take a file from under a model. Locks die with their process, which
//! is how the drafts and views of a server that crashed are told from those of one that runs.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use flate2::read::MultiGzDecoder;
use infermux_model::{Code, Error, Result};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tempfile::TempDir;

use crate::checksum::hex;
use crate::source::Item;

/// The modification time of every object. Any other means that something has written to it.
const SEALED: Duration = Duration::from_secs(1_000_000_000);
const NAME_DIGITS: usize = 64;
const DRAFT: &str = "draft";
/// The extension of an object that is kept decoded, and so has not its listed size.
const DECODED: &str = "decoded";
const SERVER: &str = "server-";
/// A server that holds the folder's lock for longer is assumed to be hung.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const ADVICE: &str = "free some space there, or give another --store-cache-dir";

/// Touches no disk until it is needed.
pub struct LazyCache {
    folder: Option<PathBuf>,
    limit: u64,
    open: Mutex<Option<Arc<Cache>>>,
}

pub struct Cache {
    root: PathBuf,
    limit: u64,
    /// Where this server's views go.
    own: PathBuf,
    _alive: File,
}

/// An object that is being downloaded, by us alone. It is removed unless it is published.
pub struct Draft {
    pub file: File,
    path: PathBuf,
    object: PathBuf,
}

impl LazyCache {
    pub fn new(folder: Option<PathBuf>, limit: u64) -> Self {
        Self { folder, limit, open: Mutex::default() }
    }

    /// Opened again if someone has emptied the folder.
    pub fn open(&self) -> Result<Arc<Cache>> {
        let mut open = self.open.lock();
        let cache = match open.take().filter(|cache| cache.is_intact()) {
            Some(cache) => cache,
            None => Arc::new(Cache::open(self.folder.as_deref(), self.limit)?),
        };
        Ok(open.insert(cache).clone())
    }
}

impl Cache {
    fn open(folder: Option<&Path>, limit: u64) -> Result<Self> {
        let open = |root: PathBuf| Self::open_at(&root, limit).map_err(|error| fault(&root, &error));
        if let Some(folder) = folder {
            return open(folder.into());
        }
        if let Some(Ok(cache)) =
            infermux_system::environment::cache_folder().map(|folder| open(folder.join("store")))
        {
            return Ok(cache);
        }
        // A container's home is often read-only. Others can write here, and a model can hold code.
        let user = rustix::process::geteuid().as_raw();
        let root = std::env::temp_dir().join(format!("infermux-store-{user}"));
        match private_folder(&root).and_then(|()| root.symlink_metadata()) {
            Ok(found) if found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0 => open(root),
            Ok(_) => Err(fault(&root, &io::Error::other("it is not this user's own"))),
            Err(error) => Err(fault(&root, &error)),
        }
    }

    fn open_at(root: &Path, limit: u64) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        private_folder(&root)?;
        ["objects", "views"].into_iter().try_for_each(|name| fs::create_dir_all(root.join(name)))?;
        // Removes only what crashed servers left, since objects that look unused are about to be loaded.
        evict(&root, u64::MAX, 0)?;
        let _lock = lock_root(&root)?;
        let own = tempfile::Builder::new().prefix(SERVER).tempdir_in(root.join("views"))?;
        let alive = lock_file(&own.path().join("lock"))?;
        alive.lock()?;
        Ok(Self { root, limit, own: own.keep(), _alive: alive })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn is_intact(&self) -> bool {
        self.own.join("lock").exists() && self.root.join("objects").exists()
    }

    pub fn fault(&self, error: &io::Error) -> Error {
        fault(&self.root, error)
    }

    pub fn new_view(&self) -> Result<TempDir> {
        // A folder takes a block, which a full disk lacks.
        let make = || tempfile::Builder::new().prefix("view-").tempdir_in(&self.own);
        let made = make().or_else(|_| evict(&self.root, u64::MAX, 1 << 20).and_then(|_| make()));
        made.map_err(|error| self.fault(&error))
    }

    /// Whether an object is here, as it was left.
    pub fn has(&self, name: &str, bytes: u64) -> bool {
        self.find(name, bytes).is_some()
    }

    fn find(&self, name: &str, bytes: u64) -> Option<PathBuf> {
        let is_sealed = |path: &PathBuf| {
            let is_whole = |found: &Metadata| found.len() == bytes || path.extension().is_some();
            path.symlink_metadata()
                .is_ok_and(|found| is_whole(&found) && found.modified().ok() == Some(sealed()))
        };
        [self.object(name), self.object(name).with_extension(DECODED)].into_iter().find(is_sealed)
    }

    /// Up to `limit` bytes of an object.
    pub fn read(&self, name: &str, bytes: u64, limit: u64) -> Option<Vec<u8>> {
        let (file, mut contents) = (File::open(self.find(name, bytes)?).ok()?, Vec::new());
        file.take(limit).read_to_end(&mut contents).ok()?;
        Some(contents)
    }

    /// Puts an object in a view, or returns false if it is not here.
    pub fn link(&self, name: &str, bytes: u64, destination: &Path) -> io::Result<bool> {
        let Some(object) = self.find(name, bytes) else { return Ok(false) };
        match link_or_copy(&object, destination) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            linked => linked.map(|()| true),
        }
    }

    fn object(&self, name: &str) -> PathBuf {
        self.root.join("objects").join(name)
    }

    /// The path of an object's partial download. If its writer hangs, the next number is used: the
    /// file cannot be taken over, since the writer may resume.
    fn draft(&self, name: &str, number: u32) -> PathBuf {
        let stem = if number == 0 { name.into() } else { name_of(&format!("{name}\n{number}")) };
        self.object(&stem).with_extension(DRAFT)
    }

    /// Changes whenever a draft is written to.
    pub fn progress(&self, name: &str, number: u32) -> Option<(u64, SystemTime)> {
        let found = self.draft(name, number).metadata().ok()?;
        Some((found.blocks(), found.modified().ok()?))
    }

    /// `None` while someone else holds that draft.
    pub fn claim(&self, name: &str, number: u32) -> io::Result<Option<Draft>> {
        let path = self.draft(name, number);
        let file = lock_file(&path)?;
        if !holds(&file, &path)? {
            return Ok(None);
        }
        file.set_len(0)?;
        Ok(Some(Draft { file, path, object: self.object(name) }))
    }

    /// Evicts for the sake of objects that are about to be downloaded, by name and size.
    pub fn make_room(&self, objects: &[(String, u64)]) -> Result<()> {
        let still_needed = |(name, bytes): &(String, u64)| {
            let draft = self.draft(name, 0);
            bytes.saturating_sub(draft.metadata().map_or(0, |found| found.blocks() * 512))
        };
        self.make_room_for(objects.iter().map(still_needed).fold(0, u64::saturating_add))
    }

    pub fn make_room_for(&self, needed: u64) -> Result<()> {
        if evict(&self.root, self.limit, needed).map_err(|error| self.fault(&error))? {
            return Ok(());
        }
        let message = format!("the disk of the cache {} has no room for {needed} bytes", self.root.display());
        Err(Error::new(Code::ResourceExhausted, message).with_hint(ADVICE))
    }
}

impl Draft {
    /// Linked first, so that the object is in use from the moment that it can be evicted.
    pub fn publish(&self, destination: &Path) -> io::Result<()> {
        self.file.set_modified(sealed())?;
        self.file.sync_all()?;
        link_or_copy(&self.path, destination)?;
        fs::rename(&self.path, &self.object)?;
        // Not every file system has modes, and the time is checked anyway.
        let _ = self.file.set_permissions(Permissions::from_mode(0o444));
        Ok(())
    }

    /// The size of the file whose gzip encoding this holds.
    pub fn decoded_size(&self) -> io::Result<u64> {
        io::copy(&mut self.decoder()?, &mut io::sink())
    }

    /// Publishes that file in place of its encoding.
    pub fn publish_decoded(&self, destination: &Path) -> io::Result<()> {
        // In the view, it goes with the rest if this server crashes.
        let (mut file, path) =
            tempfile::NamedTempFile::new_in(destination.parent().unwrap_or(destination))?.keep()?;
        io::copy(&mut self.decoder()?, &mut file)?;
        Self { file, path, object: self.object.with_extension(DECODED) }.publish(destination)
    }

    fn decoder(&self) -> io::Result<impl Read> {
        let mut file = &self.file;
        file.rewind()?;
        Ok(MultiGzDecoder::new(file))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if is_at(&self.file, &self.path) {
            // One that stays is removed by the next eviction.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// No part of a key ever becomes a name among the cached objects. `place` is the key's bucket.
pub fn object_name(place: &str, item: &Item) -> String {
    name_of(&format!("{place}\n{}\n{:?}", item.key, item.version()))
}

pub fn name_of(text: &str) -> String {
    hex(digest(&SHA256, text.as_bytes()).as_ref())
}

/// Removes unused objects, least recently used first, until `needed` more bytes fit both the limit
/// and the disk. Objects in use may exceed the limit. Returns whether the disk has the room.
fn evict(root: &Path, limit: u64, needed: u64) -> io::Result<bool> {
    let root_lock = lock_root(root)?;
    for server in fs::read_dir(root.join("views"))?.flatten().filter(|_| root_lock.is_some()) {
        let is_dead = |path: PathBuf| lock_file(&path).is_ok_and(|lock| lock.try_lock().is_ok());
        if server.file_name().to_string_lossy().starts_with(SERVER) && is_dead(server.path().join("lock")) {
            // It may be another user's, who will remove it.
            let _ = fs::remove_dir_all(server.path());
        }
    }
    let (mut total, mut unused) = (needed, Vec::new());
    for entry in fs::read_dir(root.join("objects"))?.flatten() {
        let path = entry.path();
        let is_ours = path.file_stem().is_some_and(|stem| stem.len() == NAME_DIGITS);
        if is_ours && path.extension().is_some_and(|extension| extension == DRAFT) {
            let _ = remove_if_abandoned(&path);
        } else if let (true, Ok(found)) = (is_ours, entry.metadata()) {
            total = total.saturating_add(found.len());
            unused.extend(
                (found.nlink() == 1).then(|| ((found.ctime(), found.ctime_nsec()), found.len(), path)),
            );
        }
    }
    let disk = rustix::fs::statvfs(root)?;
    // A file system that reports no size is taken to have room.
    let free = if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) };
    let lacking = needed.saturating_sub(free);
    if lacking > unused.iter().map(|(_, bytes, _)| bytes).sum() {
        return Ok(false);
    }
    let mut excess = lacking.max(total.saturating_sub(limit));
    unused.sort();
    for (_, bytes, path) in unused {
        if excess > 0 && fs::remove_file(path).is_ok() {
            excess = excess.saturating_sub(bytes);
        }
    }
    Ok(true)
}

fn remove_if_abandoned(draft: &Path) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(draft)?;
    if holds(&file, draft)? { fs::remove_file(draft) } else { Ok(()) }
}

/// Locks `file` if it can. Whoever held the lock before may have renamed or removed it.
fn holds(file: &File, path: &Path) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(is_at(file, path)),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

/// Locks the cache's root, so that a starting server's folder is not removed as abandoned before it
/// is locked. `None` if a hung server holds the lock.
fn lock_root(root: &Path) -> io::Result<Option<File>> {
    let (path, began) = (root.join("lock"), Instant::now());
    while began.elapsed() < LOCK_TIMEOUT {
        let lock = lock_file(&path)?;
        if holds(&lock, &path)? {
            return Ok(Some(lock));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(None)
}

fn lock_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

fn link_or_copy(object: &Path, destination: &Path) -> io::Result<()> {
    match fs::hard_link(object, destination) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => fs::copy(object, destination).map(drop),
        linked => linked,
    }
}

fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn sealed() -> SystemTime {
    SystemTime::UNIX_EPOCH + SEALED
}

fn fault(root: &Path, error: &io::Error) -> Error {
    // The kind alone, where there is one: a temporary name would make each try's error a new one.
    let cause =
        if error.kind() == io::ErrorKind::Other { error.to_string() } else { error.kind().to_string() };
    let message = format!("cannot use the cache {} ({cause})", root.display());
    Error::new(Code::ResourceExhausted, message).with_hint(ADVICE)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    fn name(letter: &str) -> String {
        letter.repeat(NAME_DIGITS)
    }

    fn add(cache: &Cache, letter: &str) -> TempDir {
        let view = cache.new_view().unwrap();
        cache.make_room(&[(name(letter), 100)]).unwrap();
        let draft = cache.claim(&name(letter), 0).unwrap().unwrap();
        draft.file.write_all_at(&[7; 100], 0).unwrap();
        draft.publish(&view.path().join("file")).unwrap();
        view
    }

    fn has(cache: &Cache, letter: &str) -> bool {
        cache.link(&name(letter), 100, &cache.new_view().unwrap().path().join("file")).unwrap()
    }

    #[test]
    fn only_what_no_living_server_uses_is_evicted() {
        let root = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Cache::open(Some(root.path()), 0).unwrap());
        let _left_behind = add(&theirs, "a").keep();
        drop(add(&ours, "b"));
        let _in_use = add(&ours, "c");
        assert!(has(&ours, "a") && !has(&ours, "b"));
        drop(theirs);
        drop(add(&ours, "d"));
        assert!(!has(&ours, "a") && has(&ours, "c"));
    }

    #[test]
    fn one_server_downloads_at_a_time_and_a_failure_leaves_nothing() {
        let root = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Cache::open(Some(root.path()), 1000).unwrap());
        let draft = ours.claim(&name("a"), 0).unwrap().unwrap();
        theirs.make_room(&[]).unwrap();
        assert!(theirs.claim(&name("a"), 0).unwrap().is_none() && !has(&theirs, "a"));
        drop(draft);
        assert_eq!(fs::read_dir(root.path().join("objects")).unwrap().count(), 0);
    }

    #[test]
    fn a_frozen_server_neither_stops_another_nor_spoils_its_object() {
        let root = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Cache::open(Some(root.path()), 1000).unwrap());
        let (frozen, _lock) =
            (theirs.claim(&name("a"), 0).unwrap().unwrap(), lock_root(root.path()).unwrap());
        ours.make_room(&[(name("a"), 100)]).unwrap();
        let (draft, view) = (ours.claim(&name("a"), 1).unwrap().unwrap(), ours.new_view().unwrap());
        draft.file.write_all_at(&[7; 100], 0).unwrap();
        draft.publish(&view.path().join("file")).unwrap();
        frozen.file.write_all_at(&[8; 50], 0).unwrap();
        drop(frozen);
        assert_eq!(theirs.read(&name("a"), 100, 100).unwrap(), [7; 100]);
    }

    #[test]
    fn an_object_that_was_written_to_is_not_used_again() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::open(Some(root.path()), 1000).unwrap();
        let view = add(&cache, "a");
        let file = view.path().join("file");
        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        fs::write(file, [8; 100]).unwrap();
        assert!(!has(&cache, "a"));
    }
}
