//! Clients' shared-memory regions, in the system's memory or a GPU's. Both kinds share one set of
//! names, since a request does not say which it means.

mod registry;
mod system;

use std::sync::Arc;

use infermux_engine::access::Key;
use infermux_engine::{Code, Error, Result};
use infermux_gpu::SharedRegion;
use infermux_tensor::{DataType, Name, Tensor, TensorError};
use infermux_web::offload;
use infermux_wire::inference::CudaSharedMemoryRegisterRequest;
use infermux_wire::inference::cuda_shared_memory_status_response::RegionStatus as CudaStatus;
use infermux_wire::inference::system_shared_memory_status_response::RegionStatus;
use parking_lot::RwLock;

use self::registry::Registry;
use self::system::SystemRegion;

const MAX_NAME_BYTES: usize = 1024;

/// How many bytes are copied in the time that one of JSON is parsed.
const COPY_SPEEDUP: usize = 16;
/// A call to CUDA may wait for a busy card, so its cost is set high enough to keep it off the I/O threads.
const CUDA_COST: usize = 1 << 30;

/// The regions, as one API key may know them.
pub(crate) struct Regions {
    allowed: bool,
    /// For an object that cannot be opened, which to Triton is the server's fault.
    unopened: Code,
    registry: Arc<RwLock<Registry<Arc<Region>>>>,
    key: Option<Key>,
}

enum Region {
    System(SystemRegion),
    Cuda(CudaStatus, SharedRegion),
}

/// Where a request says that a tensor is.
pub(crate) struct RegionRange {
    pub region: Name,
    pub offset: u64,
    pub bytes: u64,
}

/// A [`RegionRange`] that lies within its region.
pub(crate) struct Window {
    region: Arc<Region>,
    offset: u64,
    bytes: u64,
}

impl Regions {
    pub fn new(options: &crate::Options) -> Self {
        let unopened = if options.is_drop_in { Code::Internal } else { Code::InvalidArgument };
        Self { allowed: options.allow_shared_memory, unopened, registry: Arc::default(), key: None }
    }

    pub fn seen_by(&self, key: &Key) -> Self {
        Self { registry: self.registry.clone(), key: Some(key.clone()), ..*self }
    }

    pub fn register(&self, status: RegionStatus) -> Result<()> {
        self.check_allowed()?;
        check_name(&status.name, &status.key)?;
        self.insert(&status.name.clone(), Region::System(SystemRegion::open(status, self.unopened)?))
    }

    /// A machine without a GPU says so, whatever else is wrong with `request`.
    pub async fn register_cuda(&self, request: Result<CudaSharedMemoryRegisterRequest>) -> Result<()> {
        let allowed = self.check_allowed();
        let open = move || {
            infermux_gpu::gpus().map_err(|cause| cause.prefixed("CUDA shared memory needs a GPU, but "))?;
            let CudaSharedMemoryRegisterRequest { name, raw_handle, device_id, byte_size } =
                allowed.and(request)?;
            check_name(&name, "")?;
            let opened =
                infermux_gpu::gpu(device_id).and_then(|gpu| SharedRegion::open(gpu, &raw_handle, byte_size));
            let region = opened.map_err(|cause| {
                cause.prefixed(format_args!("failed to register CUDA shared memory region '{name}': "))
            })?;
            Ok((CudaStatus { name, device_id: device_id as u64, byte_size }, region))
        };
        let (status, region) = offload(CUDA_COST, open).await?;
        self.insert(&status.name.clone(), Region::Cuda(status, region))
    }

    fn insert(&self, name: &str, region: Region) -> Result<()> {
        // Held here too, so that a region which is refused is closed outside the lock.
        let region = Arc::new(region);
        let mut registry = self.registry.write();
        registry.insert(self.key.as_ref(), name, region.clone(), |one, other| one.is_same_memory(other))
    }

    /// No name means every region of its kind, here and below.
    pub fn unregister(&self, name: &str) -> Result<()> {
        self.remove(name, false).map(drop)
    }

    /// When it returns, the client may free any region that no request is using.
    pub async fn unregister_cuda(&self, name: &str) -> Result<()> {
        let removed = self.remove(name, true)?;
        offload(if removed.is_empty() { 0 } else { CUDA_COST }, move || {
            drop(removed);
            Ok(())
        })
        .await
    }

    fn remove(&self, name: &str, cuda: bool) -> Result<Vec<Arc<Region>>> {
        let of_kind = |region: &Arc<Region>| matches!(**region, Region::Cuda(..)) == cuda;
        self.registry.write().remove(self.key.as_ref(), name, of_kind)
    }

    pub fn status(&self, name: &str) -> Result<Vec<RegionStatus>> {
        self.list("system", name, |region| match region {
            Region::System(region) => Some(region.status.clone()),
            Region::Cuda(..) => None,
        })
    }

    pub fn cuda_status(&self, name: &str) -> Result<Vec<CudaStatus>> {
        self.list("cuda", name, |region| match region {
            Region::System(_) => None,
            Region::Cuda(status, _) => Some(status.clone()),
        })
    }

    fn list<T>(&self, kind: &str, name: &str, status: fn(&Region) -> Option<T>) -> Result<Vec<T>> {
        let registry = self.registry.read();
        let regions = registry.list(self.key.as_ref(), name)?;
        let statuses: Vec<T> = regions.into_iter().filter_map(|region| status(region)).collect();
        if statuses.is_empty() && !name.is_empty() { Err(not_found(kind, name)) } else { Ok(statuses) }
    }

    pub fn window(&self, place: &RegionRange) -> Result<Window> {
        self.check_allowed()?;
        let &RegionRange { region: ref name, offset, bytes } = place;
        let region = self.registry.read().usable(self.key.as_ref(), name)?.cloned();
        let region = region.ok_or_else(|| not_found("system", name))?;
        let size = match &*region {
            Region::System(region) => region.status.byte_size,
            Region::Cuda(status, _) => status.byte_size,
        };
        if offset.checked_add(bytes).is_none_or(|end| end > size) {
            return Err(Error::invalid(format!(
                "Invalid offset + byte size for shared memory region: '{name}': {bytes} bytes at offset {offset} \
                 are out of bounds of its {size}"
            )));
        }
        Ok(Window { region, offset, bytes })
    }

    fn check_allowed(&self) -> Result<()> {
        if self.allowed {
            return Ok(());
        }
        Err(Error::invalid("Client shared memory is disabled")
            .with_hint("start the server with --allow-client-shm=true"))
    }
}

impl Region {
    /// Whether both lie in one object or allocation, even if they do not overlap.
    fn is_same_memory(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::System(one), Self::System(other)) => one.file_id == other.file_id,
            (Self::Cuda(_, one), Self::Cuda(_, other)) => one.is_same_allocation(other),
            _ => false,
        }
    }
}

impl Window {
    pub fn is_on_gpu(&self) -> bool {
        matches!(*self.region, Region::Cuda(..))
    }

    /// About how many bytes of JSON could be parsed in the time that `bytes` are read or written.
    pub fn cost(&self, bytes: usize) -> usize {
        if self.is_on_gpu() { CUDA_COST } else { bytes / COPY_SPEEDUP }
    }

    /// A tensor of this window's size, left on its GPU. Strings and booleans have to be checked, and so read.
    pub fn in_place(&self, datatype: DataType, shape: &[usize]) -> Option<Result<Tensor, TensorError>> {
        match (&*self.region, datatype) {
            (Region::System(_), _) | (_, DataType::Bytes | DataType::Bool) => None,
            (Region::Cuda(_, region), _) => Some(region.tensor(datatype, shape, self.offset as usize)),
        }
    }

    pub fn read(&self) -> Result<bytes::Bytes> {
        match &*self.region {
            Region::System(region) => region.read(self.offset, self.bytes),
            Region::Cuda(_, region) => region.read(self.offset as usize, self.bytes as usize),
        }
    }

    pub fn write(&self, tensor: &Tensor) -> Result<()> {
        if tensor.byte_size() as u64 > self.bytes {
            return Err(Error::invalid(format!(
                "shared memory size specified with the request ({} bytes) should be at least {} bytes to hold \
                 the results",
                self.bytes,
                tensor.byte_size()
            )));
        }
        match &*self.region {
            Region::System(region) => region.write(self.offset, self.bytes, tensor.data()),
            Region::Cuda(_, region) => region.write(self.offset as usize, tensor),
        }
    }
}

fn check_name(name: &str, key: &str) -> Result<()> {
    if name.is_empty() || name.len().max(key.len()) > MAX_NAME_BYTES {
        return Err(Error::invalid(format!("a region's name and key take 1 to {MAX_NAME_BYTES} bytes")));
    }
    Ok(())
}

fn not_found(kind: &str, name: &str) -> Error {
    Error::new(Code::NotFound, format!("Unable to find {kind} shared memory region: '{name:.256}'"))
}
