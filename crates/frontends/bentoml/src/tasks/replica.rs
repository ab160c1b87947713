//! Tells live replicas from dead ones.
//!
//! Each holds a lock on a file of its own, which the system releases however the process ends.
//! A clock would take a suspended replica for dead, and a process id means nothing to another container.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::error::Result;
use super::folder::make_private_folder;
use super::new_id;

pub struct Replica {
    pub id: String,
    folder: PathBuf,
    _lock: File,
}

impl Replica {
    /// Also removes the files of dead replicas. Call it under the database's write lock, or a replica
    /// that has made its file and not yet locked it could be taken for one.
    pub fn register(folder: PathBuf) -> Result<Self> {
        make_private_folder(&folder)?;
        let id = new_id()?;
        let lock = OpenOptions::new().write(true).create_new(true).mode(0o600).open(folder.join(&id))?;
        lock.try_lock().map_err(io::Error::from)?;
        let replica = Self { id, folder, _lock: lock };
        for entry in fs::read_dir(&replica.folder)?.flatten() {
            if entry.file_name().to_str().is_some_and(|id| replica.is_dead(id)) {
                fs::remove_file(entry.path()).ok();
            }
        }
        Ok(replica)
    }

    /// False when in doubt.
    pub fn is_dead(&self, id: &str) -> bool {
        // Where these locks are POSIX's, as on NFS, a process that closes its own file loses its lock.
        if id == self.id {
            return false;
        }
        match File::open(self.folder.join(id)) {
            Ok(file) => file.try_lock_shared().is_ok(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    pub fn was_removed(&self) -> bool {
        matches!(self.folder.join(&self.id).try_exists(), Ok(false))
    }
}
