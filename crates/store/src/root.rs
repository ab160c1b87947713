//! One URL that the server was given, and how its listings have gone.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use infermux_core::storage::Object;
use infermux_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::address::{Address, join};
use crate::snapshot::Snapshot;
use crate::source::{Source, Sources};
use crate::threads;

/// How long a poll waits for a store that failed last time, so that other targets are not held up.
const PATIENCE_IN_OUTAGE: Duration = Duration::from_secs(1);
static LISTINGS: Semaphore = Semaphore::const_new(64);

pub struct Root {
    url: String,
    sources: Arc<Sources>,
    settle: Duration,
    /// Held during a poll's listing, so that those of a silent store do not pile up.
    polling: tokio::sync::Mutex<()>,
    fault: Mutex<Option<Error>>,
    pub listed: Mutex<Option<Listed>>,
}

/// From the last listing that worked.
pub struct Listed {
    pub address: Address,
    pub source: Arc<dyn Source>,
    pub snapshot: Snapshot,
}

impl Root {
    pub fn new(url: &str, sources: Arc<Sources>, settle: Duration) -> Self {
        let (polling, fault, listed) = Default::default();
        Self { url: url.into(), sources, settle, polling, fault, listed }
    }

    pub fn fault(&self) -> Option<Error> {
        self.fault.lock().clone()
    }

    pub fn fail(&self, error: Error) {
        *self.fault.lock() = Some(error);
    }

    pub fn objects(&self, path: &str) -> Vec<Object> {
        let listed = self.listed.lock();
        let items = listed.iter().flat_map(|listed| listed.snapshot.under(path));
        items.map(|(path, item)| Object { path: path.into(), bytes: item.bytes, tag: item.tag() }).collect()
    }

    pub async fn refresh(self: Arc<Self>) {
        let patience = if self.fault().is_some() { PATIENCE_IN_OUTAGE } else { Duration::MAX };
        let root = self.clone();
        let poll = tokio::spawn(async move {
            let Ok(_polling) = root.polling.try_lock() else { return };
            let fault = root.list("").await.err();
            let is_well = fault.is_none();
            if std::mem::replace(&mut *root.fault.lock(), fault).is_some() && is_well {
                tracing::info!(url = root.url, "the store answers again");
            }
        });
        if let Ok(Err(_)) = tokio::time::timeout(patience, poll).await {
            self.fail(threads::crashed());
        }
    }

    /// Lists `path`, which is below this root, and takes in what is found.
    pub async fn list(&self, path: &str) -> Result<()> {
        let address = Address::parse(&self.url)?;
        let key = join(&address.key, path);
        let is_file = match &*self.listed.lock() {
            // The hub limits its callers' rate, and a model there should not change unannounced.
            Some(_) if address.is_hub() => return Ok(()),
            Some(listed) => listed.snapshot.under(path).next().is_some_and(|(below, _)| below.is_empty()),
            None => key.rsplit('/').next().is_some_and(|name| name.contains('.')),
        };
        let _turn = LISTINGS.acquire().await;
        let (source, began) = (self.sources.open(&address)?, Instant::now());
        let items =
            source.list(&key, is_file).await.inspect_err(|error| self.sources.note(&address, error))?;
        match &mut *self.listed.lock() {
            Some(listed) => {
                listed.snapshot.amend(path, items, began, Instant::now());
                listed.source = source;
            }
            first => {
                let snapshot = Snapshot::first(items, self.settle, Instant::now(), SystemTime::now());
                *first = Some(Listed { address, source, snapshot });
            }
        }
        Ok(())
    }
}
