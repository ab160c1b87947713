//! Tells whether a program has begun to write a file and has not yet closed it. Half a file of keys or
//! settings may parse, and lack the very line that restricts something.

use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub use self::inotify::Writers;

/// Without inotify, a file counts as complete once its contents are stable.
#[cfg(not(target_os = "linux"))]
pub struct Writers;

#[cfg(not(target_os = "linux"))]
impl Writers {
    pub fn of(_: Vec<PathBuf>) -> Self {
        Self
    }

    pub fn any_active(&mut self) -> bool {
        false
    }
}

#[cfg(target_os = "linux")]
mod inotify {
    use std::collections::HashMap;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::time::{Duration, Instant};

    use rustix::fs::inotify::{CreateFlags, ReadFlags, Reader, WatchFlags, add_watch, init};

    use super::PathBuf;

    /// A program may also keep the file open for good, so it is done once it has written nothing for this long.
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    pub struct Writers {
        paths: Vec<PathBuf>,
        /// Absent if the user has no inotify instance left.
        events: Option<OwnedFd>,
        /// When each file that is still open was last written to, by its watch.
        written: HashMap<i32, Instant>,
    }

    impl Writers {
        pub fn of(paths: Vec<PathBuf>) -> Self {
            let events = init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
            let mut writers = Self { paths, events, written: HashMap::new() };
            writers.any_active();
            writers
        }

        pub fn any_active(&mut self) -> bool {
            let Some(events) = &self.events else { return false };
            // Watched anew each time, since a name may have come to mean another file. A URL has no watch.
            let watch = |path| add_watch(events, path, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE).ok();
            let watches: Vec<i32> = self.paths.iter().filter_map(watch).collect();
            let mut buffer = [MaybeUninit::uninit(); 1024];
            let mut reader = Reader::new(events, &mut buffer);
            while let Ok(event) = reader.next() {
                match event.events().contains(ReadFlags::MODIFY) {
                    true => self.written.insert(event.wd(), Instant::now()),
                    false => self.written.remove(&event.wd()),
                };
            }
            self.written.retain(|watch, last| watches.contains(watch) && last.elapsed() < LONGEST_PAUSE);
            !self.written.is_empty()
        }
    }
}
