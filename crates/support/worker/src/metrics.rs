//! Gathers the Prometheus pages of a model's workers.
//!
//! A worker that is too busy to answer is represented by its last page, since leaving it out would
//! make the model's counters fall.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use infermux_metrics::Aggregate;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// How long a scrape waits for a worker. An answer that comes later serves the next.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit on series that only exited workers reported. With a process id as a label, they never end.
const MAX_STALE_SERIES: usize = 10_000;

/// Merges the pages of a model's instances.
pub fn merge<'a>(pages: impl Iterator<Item = &'a str>) -> String {
    let mut aggregate = Aggregate::default();
    aggregate.update((0..).zip(pages));
    aggregate.text()
}

/// The latest page of an instance's worker, plus the counts of the workers before it.
pub struct Metrics {
    worker: AtomicU64,
    aggregate: Mutex<Aggregate>,
    /// Held while a query is open, so that answers are kept in order and a hung worker gets only one.
    asking: Arc<tokio::sync::Mutex<()>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let aggregate = Mutex::new(Aggregate::keeping_orphans(MAX_STALE_SERIES));
        Self { worker: AtomicU64::new(0), aggregate, asking: Arc::default() }
    }
}

impl Metrics {
    /// Marks later pages as those of a new process, which counts from zero.
    pub fn begin_worker(&self) {
        self.worker.fetch_add(1, Ordering::Relaxed);
    }

    /// `ask` sends the query to the worker, or drops the sender if there is no worker.
    pub async fn page(self: &Arc<Self>, ask: impl FnOnce(oneshot::Sender<Value>)) -> String {
        let refresh = async {
            let (metrics, turn) = (Arc::clone(self), Arc::clone(&self.asking).lock_owned().await);
            let (reply, answer) = oneshot::channel();
            ask(reply);
            let keep = async move {
                metrics.keep(answer.await.ok());
                drop(turn);
            };
            tokio::spawn(keep).await
        };
        timeout(ANSWER_TIMEOUT, refresh).await.ok();
        self.aggregate.lock().text()
    }

    fn keep(&self, answer: Option<Value>) {
        let page = match &answer {
            Some(Value::String(text)) => Some((self.worker.load(Ordering::Relaxed), text.as_str())),
            // The model's code failed to make the page, and the worker has logged why.
            Some(_) => return,
            None => None,
        };
        self.aggregate.lock().update(page.into_iter());
    }
}
