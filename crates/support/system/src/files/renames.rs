//! Watches the models' folders for renames, through inotify.
//!
//! A small version can be written and renamed within one step of the file system's clock, and then its times
//! do not show the rename. A rename that is missed here only delays the load, as a copy does.

pub use system::Renames;

#[cfg(target_os = "linux")]
mod system {
    use std::collections::{HashMap, VecDeque};
    use std::ffi::OsStr;
    use std::fs::{self, Metadata};
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;
    use std::path::{Path, PathBuf};
    use std::time::Duration;

    use parking_lot::Mutex;
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    use crate::files::changed_at;

    /// A bound, since all of a user's programs share one limit on inotify watches.
    const MAX_FOLDERS: usize = 2048;
    const REMEMBERED_RENAMES: usize = 4096;

    #[derive(Default)]
    pub struct Renames(Mutex<Option<Watcher>>);

    struct Watcher {
        queue: OwnedFd,
        folders: HashMap<i32, PathBuf>,
        renamed: VecDeque<Identity>,
    }

    type Identity = (u64, u64, Duration);

    /// Differs after any further change.
    fn identity(entry: &Metadata) -> Identity {
        (entry.dev(), entry.ino(), changed_at(entry))
    }

    impl Renames {
        /// Watches these folders from now on, and no others.
        pub fn watch<'a>(&self, folders: impl Iterator<Item = &'a Path>) {
            let mut folders = folders.take(MAX_FOLDERS).peekable();
            let mut watcher = self.0.lock();
            if watcher.is_none() && folders.peek().is_some() {
                let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
                *watcher = queue.map(|queue| Watcher { queue, folders: HashMap::new(), renamed: [].into() });
            }
            let Some(watcher) = &mut *watcher else { return };
            watcher.read_events();
            let flags = WatchFlags::MOVED_TO | WatchFlags::ONLYDIR;
            let add =
                |path: &Path| Some((inotify::add_watch(&watcher.queue, path, flags).ok()?, path.into()));
            let watched: HashMap<i32, PathBuf> = folders.filter_map(add).collect();
            for &id in watcher.folders.keys().filter(|id| !watched.contains_key(id)) {
                // The watch of a deleted folder has gone with it.
                inotify::remove_watch(&watcher.queue, id).ok();
            }
            watcher.folders = watched;
        }

        /// Whether `entry` was renamed to where it is, and has not changed since.
        pub fn saw(&self, entry: &Metadata) -> bool {
            self.0.lock().as_mut().is_some_and(|watcher| {
                watcher.read_events();
                watcher.renamed.contains(&identity(entry))
            })
        }
    }

    impl Watcher {
        fn read_events(&mut self) {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(&self.queue, &mut buffer);
            while let Ok(event) = events.next() {
                if let (Some(folder), Some(name)) = (self.folders.get(&event.wd()), event.file_name())
                    && let Ok(entry) = fs::symlink_metadata(folder.join(OsStr::from_bytes(name.to_bytes())))
                {
                    self.renamed.truncate(REMEMBERED_RENAMES - 1);
                    self.renamed.push_front(identity(&entry));
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    #[derive(Default)]
    pub struct Renames;

    impl Renames {
        pub fn watch<'a>(&self, _folders: impl Iterator<Item = &'a std::path::Path>) {}

        pub fn saw(&self, _entry: &std::fs::Metadata) -> bool {
            false
        }
    }
}
