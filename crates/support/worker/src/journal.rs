//! A worker's progress, kept in shared memory so that it can be read after a crash.
//! `python/infermux/_worker/journal.py` writes it.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;

use bytes::{Buf, BufMut};

use crate::frame::{Frame, Inbox, READ_SIZE};

const SIZE: usize = READ_SIZE;

pub struct Journal(File);

pub struct JournalContents {
    /// The id of the last job that it began.
    pub last_begun: u64,
    /// The latest answers that it finished, which it may not have sent.
    pub answers: Vec<Frame>,
}

impl Journal {
    pub fn new() -> io::Result<Self> {
        let file = anonymous_file()?;
        file.set_len(SIZE as u64)?;
        Ok(Self(file))
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn read(&self) -> JournalContents {
        let mut contents = vec![0; SIZE];
        if self.0.read_exact_at(&mut contents, 0).is_err() {
            return JournalContents { last_begun: u64::MAX, answers: Vec::new() };
        }
        let (mut rest, mut inbox) = (&contents[..], Inbox::default());
        let (last_begun, size) = (rest.get_u64_le(), rest.get_u64_le());
        inbox.room().put_slice(rest.get(..size as usize).unwrap_or_default());
        JournalContents { last_begun, answers: std::iter::from_fn(|| inbox.next().ok().flatten()).collect() }
    }
}

fn anonymous_file() -> io::Result<File> {
    #[cfg(target_os = "linux")]
    if let Ok(memory) = rustix::fs::memfd_create("infermux-journal", rustix::fs::MemfdFlags::CLOEXEC) {
        return Ok(memory.into());
    }
    tempfile::tempfile()
}
