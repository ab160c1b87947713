//! Finds somewhere for an engine to listen.
//!
//! A server that is killed cannot remove its sockets' folders. Each has a file that is locked while it is in
//! use, so that whoever next makes one can tell those that were left, and remove them. The lock is not on the
//! folder itself, since NFS hides that from other hosts.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

/// The least that any Unix allows a socket's path.
const MAX_SOCKET_PATH: usize = 103;
const PREFIX: &str = "infermux-";
/// The file gets this name once it is locked, so a folder that has it unlocked was left.
const MARK: &str = "engine.locked";

pub enum Place {
    /// In a folder that only the server's user can enter.
    Socket {
        path: String,
        /// Dropped first, since NFS removes no folder that has an open file.
        _lock: File,
        _folder: TempDir,
    },
    Port(u16),
}

impl Place {
    pub fn socket() -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?;
        let path = folder.path().join("engine.sock").into_os_string().into_string().ok();
        let path = path.filter(|path| path.len() <= MAX_SOCKET_PATH);
        let path = path.ok_or_else(|| io::Error::other("TMPDIR is too long for a socket's path"))?;
        let unmarked = folder.path().join("engine.lock");
        let lock = File::create(&unmarked)?;
        // Where the file system has no such locks, the folder is not marked, and so nobody else removes it.
        if lock.try_lock().is_ok() {
            fs::rename(unmarked, folder.path().join(MARK))?;
            remove_left_folders(&std::env::temp_dir(), lock.metadata()?.uid());
        }
        Ok(Self::Socket { path, _lock: lock, _folder: folder })
    }

    pub fn port() -> io::Result<Self> {
        Ok(Self::Port(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port()))
    }
}

fn remove_left_folders(parent: &Path, user: u32) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|status| status.is_dir() && status.uid() == user)
            && File::options().write(true).open(path.join(MARK)).is_ok_and(|mark| mark.try_lock().is_ok())
        {
            fs::remove_dir_all(path).ok();
        }
    }
}
