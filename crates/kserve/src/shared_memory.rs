//! Clients' POSIX shared-memory regions.
//!
//! They are never mapped: a client can shrink its object at any time, and touching a mapping past
//! the end kills the process. `pread` and `pwrite` only fail.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use infermux_core::{Code, Error, Result};
use infermux_tensor::Name;
use infermux_wire::inference::system_shared_memory_status_response::RegionStatus;
use parking_lot::RwLock;
use rustix::fs::Mode;
use rustix::shm;

/// Each holds a file descriptor.
const MAX_REGIONS: usize = 4096;
const MAX_NAME_BYTES: usize = 1024;

/// How many bytes are copied in the time that one of JSON is parsed.
pub(crate) const COPY_SPEEDUP: usize = 16;

pub(crate) struct Regions {
    allowed: bool,
    by_name: RwLock<BTreeMap<String, Arc<Region>>>,
}

struct Region {
    status: RegionStatus,
    object: File,
}

/// Where a request says that a tensor is.
pub(crate) struct Place {
    pub region: Name,
    pub offset: u64,
    pub bytes: u64,
}

/// A [`Place`] that lies within its region.
pub(crate) struct Window {
    region: Arc<Region>,
    start: u64,
    bytes: u64,
}

impl Regions {
    pub fn new(allowed: bool) -> Self {
        Self { allowed, by_name: RwLock::default() }
    }

    pub fn register(&self, status: RegionStatus) -> Result<()> {
        self.check_allowed()?;
        let RegionStatus { name, key, offset, byte_size } = &status;
        if name.is_empty() || name.len().max(key.len()) > MAX_NAME_BYTES {
            return Err(Error::invalid(format!("a region's name and key take 1 to {MAX_NAME_BYTES} bytes")));
        }
        let unable = |cause| Error::invalid(format!("Unable to open shared memory region: '{key}': {cause}"));
        let object = open(key).map_err(unable)?;
        let size = object.metadata().map_err(unable)?.len();
        if offset.checked_add(*byte_size).is_none_or(|end| end > size) {
            return Err(Error::invalid(format!(
                "failed to register shared memory region '{name}': invalid args: {byte_size} bytes at offset \
                 {offset} are out of bounds of '{key}', which has {size}"
            )));
        }
        let mut regions = self.by_name.write();
        if regions.contains_key(name) {
            return Err(Error::new(
                Code::AlreadyExists,
                format!("shared memory region '{name}' already in manager"),
            ));
        }
        if regions.len() == MAX_REGIONS {
            return Err(Error::invalid(format!(
                "at most {MAX_REGIONS} shared memory regions can be registered"
            ))
            .with_hint("unregister those that are no longer used"));
        }
        regions.insert(name.clone(), Arc::new(Region { status, object }));
        Ok(())
    }

    /// No name means every region.
    pub fn unregister(&self, name: &str) {
        self.by_name.write().retain(|known, _| !name.is_empty() && known != name);
    }

    /// No name means every region.
    pub fn status(&self, name: &str) -> Result<Vec<RegionStatus>> {
        match name {
            "" => Ok(self.by_name.read().values().map(|region| region.status.clone()).collect()),
            name => Ok(vec![self.find(name)?.status.clone()]),
        }
    }

    pub fn window(&self, place: &Place) -> Result<Window> {
        self.check_allowed()?;
        let &Place { region: ref name, offset, bytes } = place;
        let region = self.find(name)?;
        let size = region.status.byte_size;
        if offset.checked_add(bytes).is_none_or(|end| end > size) {
            return Err(Error::invalid(format!(
                "Invalid offset + byte size for shared memory region: '{name}': {bytes} bytes at offset {offset} \
                 are out of bounds of its {size}"
            )));
        }
        Ok(Window { start: region.status.offset + offset, bytes, region })
    }

    fn find(&self, name: &str) -> Result<Arc<Region>> {
        self.by_name.read().get(name).cloned().ok_or_else(|| not_found("system", name))
    }

    fn check_allowed(&self) -> Result<()> {
        if self.allowed {
            return Ok(());
        }
        Err(Error::invalid("Client shared memory is disabled")
            .with_hint("start the server with --allow-client-shm=true"))
    }
}

impl Window {
    pub fn read(&self) -> Result<Bytes> {
        self.check_still_there()?;
        let length = self.bytes as usize;
        let mut data = Vec::with_capacity(length);
        while data.len() < length {
            let offset = self.start + data.len() as u64;
            match rustix::io::pread(&self.region.object, rustix::buffer::spare_capacity(&mut data), offset) {
                Ok(0) => return Err(self.shrunk()),
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(cause) => return Err(self.failed(&cause.into())),
            }
        }
        data.truncate(length);
        Ok(data.into())
    }

    pub fn write(&self, data: &[u8]) -> Result<()> {
        if data.len() as u64 > self.bytes {
            return Err(Error::invalid(format!(
                "shared memory size specified with the request ({} bytes) should be at least {} bytes to hold \
                 the results",
                self.bytes,
                data.len()
            )));
        }
        self.check_still_there()?;
        self.region.object.write_all_at(data, self.start).map_err(|cause| self.failed(&cause))
    }

    fn check_still_there(&self) -> Result<()> {
        let size = self.region.object.metadata().map_err(|cause| self.failed(&cause))?.len();
        if size < self.start + self.bytes { Err(self.shrunk()) } else { Ok(()) }
    }

    fn shrunk(&self) -> Error {
        Error::invalid(format!("shared memory region '{}' has shrunk since it was registered", self.name()))
    }

    fn failed(&self, cause: &io::Error) -> Error {
        Error::internal(format!("shared memory region '{}' cannot be used: {cause}", self.name()))
    }

    fn name(&self) -> &str {
        &self.region.status.name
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

fn not_found(kind: &str, name: &str) -> Error {
    Error::new(Code::NotFound, format!("Unable to find {kind} shared memory region: '{name:.256}'"))
}

/// There are never any CUDA regions.
pub(crate) fn cuda_status(name: &str) -> Result<()> {
    if name.is_empty() { Ok(()) } else { Err(not_found("cuda", name)) }
}

pub(crate) fn cuda_refusal() -> Error {
    Error::invalid("CUDA shared memory needs GPU support, which this server does not have")
        .with_hint("use system shared memory")
}
