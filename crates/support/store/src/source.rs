//! What every kind of store can do, and the clients that are open.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use infermux_model::{Code, Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::address::{Address, Place};
use crate::bucket::Bucket;
use crate::checksum::Checksum;
use crate::credentials::Environment;
use crate::hub::{self, ChooseFiles, Hub};
use crate::outage::Timeouts;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest silence in an answer. A whole download may take any time.
pub const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that one page of a listing may take to arrive.
pub const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
pub const MAX_OBJECTS: usize = 250_000;
pub const MAX_PAGE_BYTES: usize = 32 << 20;
/// Stands in a folder that the store marks as such, so that an empty one is seen. Scans ignore it.
pub const FOLDER_MARK: &str = ".infermux-folder";
const MAX_CLIENTS: usize = 256;

#[derive(Debug, Clone, Default)]
pub struct Item {
    pub key: String,
    pub bytes: u64,
    /// Without its quotes.
    pub etag: Option<String>,
    pub modified: Option<SystemTime>,
    pub checksum: Option<Checksum>,
    /// It was listed without the rest of its folder.
    pub is_lone: bool,
}

impl Item {
    /// Changes with the contents, and where the store allows, not with a second upload of the same.
    pub fn version(&self) -> (u64, Option<&str>, Option<SystemTime>) {
        (self.bytes, self.etag.as_deref(), self.modified.filter(|_| self.etag.is_none()))
    }

    pub fn tag(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.version().hash(&mut hasher);
        hasher.finish()
    }
}

/// By their paths below what was listed. A lone file's path is empty.
pub type Items = BTreeMap<String, Item>;

pub struct Answer {
    pub etag: Option<String>,
    /// Of the whole object.
    pub checksum: Option<Checksum>,
    /// The body, the listed size and the checksum are those of the file's gzip encoding.
    pub is_gzipped: bool,
    pub body: BoxStream<'static, Result<Bytes>>,
}

#[async_trait]
pub trait Source: Send + Sync {
    /// The objects at or under `key`. That costs one listing if `is_file` guesses right.
    /// `progress` is signalled as they arrive.
    async fn list(&self, key: &str, is_file: bool, progress: &Notify) -> Result<Items>;

    async fn head(&self, key: &str) -> Result<Option<Item>>;

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Answer>;

    /// The longest silence that it waits out.
    fn read_timeout(&self) -> Duration {
        READ_TIMEOUT
    }
}

/// One client for each bucket and set of credentials, so that its connections and tokens are shared.
pub struct Sources {
    environment: Environment,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
    pub timeouts: Timeouts,
    choose_hub_files: ChooseFiles,
}

impl Sources {
    pub fn new(choose_hub_files: ChooseFiles) -> Self {
        Self {
            environment: Environment::of_process(),
            buckets: Mutex::default(),
            timeouts: Timeouts::default(),
            choose_hub_files,
        }
    }

    pub fn open(&self, address: &Address) -> Result<Arc<dyn Source>> {
        if let Place::Hub { repository, revision } = &address.place {
            return Ok(Arc::new(Hub::new(repository, revision, &self.environment, self.choose_hub_files)?));
        }
        Ok(self.bucket(address)?)
    }

    /// Which store the environment makes of an address. The hub's mirrors all count as the hub.
    pub fn endpoint(&self, address: &Address) -> Result<String> {
        if address.is_hub() { Ok(String::new()) } else { Ok(self.bucket(address)?.endpoint.clone()) }
    }

    pub fn is_offline(&self, address: &Address) -> bool {
        address.is_hub() && hub::is_offline(&self.environment)
    }

    pub fn bucket(&self, address: &Address) -> Result<Arc<Bucket>> {
        let id = self.environment.client_id(address)?;
        let mut buckets = self.buckets.lock();
        if let Some(bucket) = buckets.get(&id) {
            return Ok(bucket.clone());
        }
        if buckets.len() >= MAX_CLIENTS {
            buckets.clear();
        }
        let bucket = Arc::new(self.environment.connect(address)?);
        buckets.insert(id, bucket.clone());
        Ok(bucket)
    }

    /// After a refusal the credential files are read again, since they may have been rotated.
    pub fn note(&self, address: &Address, error: &Error) {
        if let (Code::PermissionDenied, Ok(id)) = (error.code(), self.environment.client_id(address)) {
            self.buckets.lock().remove(&id);
        }
    }
}
