//! Puts the Python packages that the binary holds where an interpreter can import them.
//!
//! They go in a folder named by their digest, so that bytecode is kept between runs and builds do
//! not collide. It appears by a rename, so no worker sees half of it, inside a folder that only
//! this user can write to, since whoever could write there could run code as the server.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use infermux_model::{Code, Error, Result};
use infermux_system::environment;
use parking_lot::Mutex;

include!(concat!(env!("OUT_DIR"), "/package.rs"));

/// Python puts a script's folder first on its path, ahead of any installed copy of the package.
const LAUNCHER: (&str, &[u8]) = (
    "infermux-worker.py",
    b"if __name__ == '__main__':\n    import sys\n\n    if sys.version_info < (3, 9):\n        \
      sys.exit('infermux needs Python 3.9 or later, and this is ' + sys.version.split()[0])\n    \
      import os\n\n    folder = os.path.dirname(os.path.realpath(__file__))\n    \
      if folder not in sys.path:\n        sys.path.insert(0, folder)\n    \
      from infermux._worker.main import main\n\n    main()\n",
);

/// Another build's copy is removed at this age, unless a server is using it.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// The folder in use, held open with a shared lock.
static IN_USE: Mutex<Option<fs::File>> = Mutex::new(None);

/// The script that starts a worker. The files are checked each time, since caches get cleaned.
pub fn launcher() -> Result<PathBuf> {
    let own = format!("infermux-{}", rustix::process::geteuid().as_raw());
    let cache = environment::cache_folder().filter(|path| path.is_absolute()).map(|path| path.join("python"));
    let mut causes = Vec::new();
    for parent in cache.into_iter().chain([env::temp_dir().join(&own), Path::new("/dev/shm").join(&own)]) {
        match unpack(&parent) {
            Ok(folder) => {
                *IN_USE.lock() = fs::File::open(&folder).ok().filter(|held| held.try_lock_shared().is_ok());
                return Ok(folder.join(LAUNCHER.0));
            }
            Err(cause) => causes.push(format!("{}: {cause}", parent.display())),
        }
    }
    let message = format!("there is nowhere to put the Python worker's code ({})", causes.join("; "));
    Err(Error::new(Code::FailedPrecondition, message).with_hint("set TMPDIR to a writable folder"))
}

fn files() -> impl Iterator<Item = &'static (&'static str, &'static [u8])> {
    FILES.iter().chain([&LAUNCHER])
}

fn unpack(parent: &Path) -> io::Result<PathBuf> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
    let status = fs::symlink_metadata(parent)?;
    if !status.is_dir() || status.uid() != rustix::process::geteuid().as_raw() || status.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write to it"));
    }
    let folder = parent.join(DIGEST);
    if is_intact(&folder) {
        return Ok(folder);
    }
    prune(parent);
    let draft = tempfile::tempdir_in(parent)?;
    for (name, content) in files() {
        let path = draft.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(draft.path()))?;
        fs::write(path, content)?;
    }
    // The rename fails if the folder exists: another server was quicker, or files are damaged.
    if fs::rename(draft.path(), &folder).is_err() && !is_intact(&folder) {
        for (name, _) in files() {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&folder))?;
            fs::rename(draft.path().join(name), path)?;
        }
    }
    Ok(folder)
}

fn prune(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let age = entry.metadata().ok().and_then(|status| status.modified().ok()?.elapsed().ok());
        let path = entry.path();
        if age.is_some_and(|age| age > KEPT_FOR)
            && path.join(LAUNCHER.0).is_file()
            && fs::File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            fs::remove_dir_all(path).ok();
        }
    }
}

fn is_intact(folder: &Path) -> bool {
    files().all(|(name, content)| fs::read(folder.join(name)).is_ok_and(|found| found == *content))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_damaged_copy_is_repaired() {
        let root = tempfile::tempdir().unwrap();
        let parent = root.path().join("cache");
        let folder = unpack(&parent).unwrap();
        fs::remove_dir_all(folder.join("infermux/_worker")).unwrap();
        fs::write(folder.join(LAUNCHER.0), "").unwrap();
        assert!(is_intact(&unpack(&parent).unwrap()));
        assert_eq!(fs::read_dir(&parent).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_not_used() {
        let parent = tempfile::tempdir().unwrap();
        fs::set_permissions(parent.path(), fs::Permissions::from_mode(0o777)).unwrap();
        assert!(unpack(parent.path()).is_err());
    }
}
