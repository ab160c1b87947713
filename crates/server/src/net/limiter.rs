//! Bounds open connections, so that they cannot take the descriptors and memory that models need.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{self, AbortHandle};

const DEFAULT_LIMIT: u64 = 100_000;
const METRICS_CONNECTIONS: usize = 256;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct ConnectionLimiter {
    permits: Arc<Semaphore>,
    limit: usize,
    /// Metrics port only: eviction queue, longest idle first.
    eviction_queue: Option<Mutex<VecDeque<AbortHandle>>>,
    warned: Mutex<Option<Instant>>,
}

impl ConnectionLimiter {
    /// With no limit given, an eighth of the descriptors are left for files, workers and probes.
    pub fn new(limit: Option<usize>) -> Self {
        let spare = || getrlimit(Resource::Nofile).current.map_or(u64::MAX, |files| files - files / 8);
        let limit = limit.unwrap_or_else(|| spare().min(DEFAULT_LIMIT) as usize);
        Self {
            permits: Arc::new(Semaphore::new(limit)),
            limit,
            eviction_queue: None,
            warned: Mutex::default(),
        }
    }

    /// A metrics listener must always answer probes, so it has its own limit, and evicts a connection when
    /// full.
    pub fn for_metrics() -> Self {
        Self { eviction_queue: Some(Mutex::default()), ..Self::new(Some(METRICS_CONNECTIONS)) }
    }

    /// While a listener waits here, later connections wait in the system's backlog.
    pub async fn acquire(&self) -> Option<OwnedSemaphorePermit> {
        if let Some(tasks) = &self.eviction_queue {
            self.evict_idlest(&mut tasks.lock());
        } else if self.permits.available_permits() == 0 {
            self.warn("connections are open, and new ones wait; see --max-connections");
        }
        self.permits.clone().acquire_owned().await.ok()
    }

    fn evict_idlest(&self, tasks: &mut VecDeque<AbortHandle>) {
        tasks.retain(|task| !task.is_finished());
        if tasks.len() >= self.limit
            && let Some(task) = tasks.pop_front()
        {
            task.abort();
            self.warn(
                "connections are open on the metrics port, so each new one closes the one idle longest",
            );
        }
    }

    /// Adds a new connection's task to the eviction queue.
    pub fn track(&self, task: AbortHandle) {
        if let Some(tasks) = &self.eviction_queue {
            tasks.lock().push_back(task);
        }
    }

    /// Called by a connection's task, at each request.
    #[inline]
    pub fn mark_active(&self) {
        let Some(tasks) = &self.eviction_queue else { return };
        let (mut tasks, own) = (tasks.lock(), task::try_id());
        let task = tasks.iter().position(|task| Some(task.id()) == own).and_then(|at| tasks.remove(at));
        tasks.extend(task);
    }

    fn warn(&self, what: &str) {
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            *warned = Some(Instant::now());
            tracing::warn!("{} {what}", self.limit);
        }
    }
}
