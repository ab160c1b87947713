//! A client's POSIX shared-memory object.
//!
//! It is never mapped: a client can shrink its object at any time, and touching a mapping past
//! the end kills the process. `pread` and `pwrite` only fail.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use bytes::Bytes;
use infermux_engine::{Code, Error, Result};
use infermux_wire::inference::system_shared_memory_status_response::RegionStatus;
use rustix::fs::Mode;
use rustix::shm;

pub(super) struct SystemRegion {
    pub status: RegionStatus,
    /// Its device and inode, which are the same however its key is spelt.
    pub file_id: (u64, u64),
    object: File,
}

impl SystemRegion {
    pub fn open(status: RegionStatus, unopened: Code) -> Result<Self> {
        let RegionStatus { name, key, offset, byte_size } = &status;
        let unable =
            |cause| Error::new(unopened, format!("Unable to open shared memory region: '{key}': {cause}"));
        let object = open(key).map_err(unable)?;
        let metadata = object.metadata().map_err(unable)?;
        let size = metadata.len();
        if offset.checked_add(*byte_size).is_none_or(|end| end > size) {
            return Err(Error::invalid(format!(
                "failed to register shared memory region '{name}': invalid args: {byte_size} bytes at offset \
                 {offset} are out of bounds of '{key}', which has {size}"
            )));
        }
        Ok(Self { status, file_id: (metadata.dev(), metadata.ino()), object })
    }

    pub fn read(&self, offset: u64, bytes: u64) -> Result<Bytes> {
        let (start, length) = (self.locate(offset, bytes)?, bytes as usize);
        let mut data = Vec::with_capacity(length);
        while data.len() < length {
            let offset = start + data.len() as u64;
            match rustix::io::pread(&self.object, rustix::buffer::spare_capacity(&mut data), offset) {
                Ok(0) => return Err(self.shrunk()),
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(cause) => return Err(self.failed(&cause.into())),
            }
        }
        data.truncate(length);
        Ok(data.into())
    }

    /// `data` fits in `bytes`.
    pub fn write(&self, offset: u64, bytes: u64, data: &[u8]) -> Result<()> {
        self.object.write_all_at(data, self.locate(offset, bytes)?).map_err(|cause| self.failed(&cause))
    }

    /// Where in the object these bytes of the region start, if they are still there.
    fn locate(&self, offset: u64, bytes: u64) -> Result<u64> {
        let size = self.object.metadata().map_err(|cause| self.failed(&cause))?.len();
        let start = self.status.offset + offset;
        if size < start + bytes { Err(self.shrunk()) } else { Ok(start) }
    }

    fn shrunk(&self) -> Error {
        let name = &self.status.name;
        Error::invalid(format!("shared memory region '{name}' has shrunk since it was registered"))
    }

    fn failed(&self, cause: &io::Error) -> Error {
        Error::internal(format!("shared memory region '{}' cannot be used: {cause}", self.status.name))
    }
}

/// A key names an object directly in the system's shared memory, and never a link out of it.
fn open(key: &str) -> io::Result<File> {
    let no_links = shm::OFlags::from_bits_retain(rustix::fs::OFlags::NOFOLLOW.bits());
    let object = File::from(shm::open(key, shm::OFlags::RDWR | no_links, Mode::empty())?);
    if !object.metadata()?.is_file() {
        return Err(io::Error::other("it is not a shared memory object"));
    }
    Ok(object)
}
