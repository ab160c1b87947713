//! What a restart needs in order to serve from the cache while a store is away.
//!
//! Each URL has a folder under the cache's `records/`, named by a digest of the URL and its store's
//! endpoint. It holds a JSON file for each model that has been fetched, or the contents of a file of
//! settings. Each file is replaced whole and states its format, and one of another format is ignored.
//! So servers share them without a lock: the worst that a race can do is to lose a record.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use infermux_model::Result;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cache::{LazyCache, name_of};
use crate::inventory::Inventory;

const FORMAT: u32 = 1;
const MAX_URLS: usize = 4096;
const CONTENTS: &str = "contents.json";
const MODEL: &str = "model-";

/// Keeps two versions of one model, loading at once, from losing each other's record.
static EDITING: Mutex<()> = Mutex::new(());

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    record: T,
}

/// Those of one URL.
pub struct Records {
    cache: Arc<LazyCache>,
    url: String,
    name: String,
}

impl Records {
    /// `endpoint` tells apart the stores that one URL can mean.
    pub fn new(cache: Arc<LazyCache>, url: &str, endpoint: &str) -> Self {
        Self { cache, url: url.into(), name: name_of(&format!("{endpoint}\n{url}")) }
    }

    fn folder(&self) -> Result<PathBuf> {
        Ok(self.cache.open()?.root().join("records").join(&self.name))
    }

    /// `None` if the URL has never been listed.
    pub fn models(&self) -> Option<Vec<Inventory>> {
        let files = model_files(&self.folder().ok()?).ok()?;
        Some(files.iter().filter_map(|path| read(path)).filter(Inventory::is_safe).collect())
    }

    /// Edits the record of the model at `path`, which is below the URL.
    pub fn edit_model(&self, path: &str, edit: impl FnOnce(&mut Inventory)) {
        self.change(|folder| {
            let file = folder.join(format!("{MODEL}{}.json", name_of(path)));
            let old = read::<Inventory>(&file);
            let mut new = old.clone().unwrap_or_else(|| Inventory::new(path));
            edit(&mut new);
            if old.as_ref() == Some(&new) { Ok(()) } else { write(&file, &new) }
        });
    }

    /// Edits the record of each model, and removes those for which `keep` returns false.
    pub fn retain_models(&self, keep: impl Fn(&mut Inventory) -> bool) {
        self.change(|folder| {
            let edit = |file: &PathBuf| {
                let Some(old) = read::<Inventory>(file) else { return Ok(()) };
                let mut new = old.clone();
                match keep(&mut new) {
                    true if new == old => Ok(()),
                    true => write(file, &new),
                    false => remove(file),
                }
            };
            model_files(folder)?.iter().map(edit).fold(Ok(()), io::Result::and)
        });
    }

    pub fn contents(&self) -> Option<Vec<u8>> {
        STANDARD.decode(read::<String>(&self.folder().ok()?.join(CONTENTS))?).ok()
    }

    pub fn keep_contents(&self, bytes: &[u8]) {
        self.change(|folder| write(&folder.join(CONTENTS), &STANDARD.encode(bytes)));
    }

    pub fn forget(&self) {
        if let Ok(folder) = self.folder() {
            let _ = fs::remove_dir_all(folder);
        }
    }

    /// A failure costs only a restart during an outage, so it stops no load.
    fn change(&self, change: impl FnOnce(&Path) -> io::Result<()>) {
        // A cache that cannot be opened is the download's to report.
        let Ok(folder) = self.folder() else { return };
        let _editing = EDITING.lock();
        if let Err(error) = prepare(&folder).and_then(|()| change(&folder)) {
            let error = error.kind();
            tracing::warn!(url = self.url, %error, "cannot record what is cached; a restart will need the store");
        }
    }
}

/// Makes a URL's folder, or marks it as used. A new one takes the place of the least recently used.
fn prepare(folder: &Path) -> io::Result<()> {
    if let Ok(existing) = File::open(folder) {
        // Not every file system lets a folder's time be set.
        let _ = existing.set_modified(SystemTime::now());
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    let all = fs::read_dir(folder.parent().unwrap_or(folder))?.flatten();
    let mut all: Vec<_> =
        all.filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, it.path()))).collect();
    all.sort();
    all.iter().rev().skip(MAX_URLS).for_each(|(_, path)| drop(fs::remove_dir_all(path)));
    Ok(())
}

fn model_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter(|it| it.file_name().to_string_lossy().starts_with(MODEL)).map(|it| it.path()).collect())
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let file: Versioned<T> = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (file.format == FORMAT).then_some(file.record)
}

/// If it fails the old record goes too, since it might bring back what has been deleted.
fn write<T: Serialize>(path: &Path, record: &T) -> io::Result<()> {
    let replace = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(&serde_json::to_vec(&Versioned { format: FORMAT, record })?)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failed| failed.error)
    };
    replace().inspect_err(|_| drop(remove(path)))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
