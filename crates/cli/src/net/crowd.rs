//! Bounds open connections, so that they cannot take the descriptors and memory that models need.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const DEFAULT_MOST: u64 = 100_000;
/// For a metrics listener, which has places of its own so that a full server still answers probes.
pub const METRICS_PLACES: usize = 256;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Crowd {
    places: Arc<Semaphore>,
    most: usize,
    warned: Mutex<Option<Instant>>,
}

impl Crowd {
    /// With no figure given, an eighth of the descriptors are left for files, workers and probes.
    pub fn new(most: Option<usize>) -> Arc<Self> {
        let spare = || getrlimit(Resource::Nofile).current.map_or(u64::MAX, |files| files - files / 8);
        let most = most.unwrap_or_else(|| spare().min(DEFAULT_MOST) as usize);
        Arc::new(Self { places: Arc::new(Semaphore::new(most)), most, warned: Mutex::default() })
    }

    /// While a listener waits here, later connections wait in the system's backlog.
    pub async fn place(&self) -> Option<OwnedSemaphorePermit> {
        if self.places.available_permits() == 0 {
            self.warn();
        }
        self.places.clone().acquire_owned().await.ok()
    }

    fn warn(&self) {
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            *warned = Some(Instant::now());
            tracing::warn!("{} connections are open, and new ones wait; see --max-connections", self.most);
        }
    }
}
