//! One URL that the server was given, and how its listings have gone.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use infermux_model::{Code, Error, Result};
use infermux_system::storage::Object;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::task::block_in_place;

use crate::address::{Address, join};
use crate::cache::LazyCache;
use crate::fallback::Fallback;
use crate::outage::{self, is_outage};
use crate::records::Records;
use crate::snapshot::Snapshot;
use crate::source::{Item, Source, Sources};
use crate::{faults, threads};

/// How long a poll waits for a store that failed last time, so that other targets are not held up.
const OUTAGE_POLL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a poll of folders waits for a store. The next one takes in a listing that came later.
const LOCAL_POLL_TIMEOUT: Duration = Duration::from_millis(100);
static LISTINGS: Semaphore = Semaphore::const_new(64);

pub struct Root {
    url: String,
    sources: Arc<Sources>,
    cache: Arc<LazyCache>,
    settle: Duration,
    /// Held during a poll's listing, so that those of a silent store do not pile up.
    polling: tokio::sync::Mutex<()>,
    /// Signalled whenever a part of a listing arrives.
    progress: Notify,
    last_poll: Mutex<LastPoll>,
    pub listed: Mutex<Option<Listed>>,
}

#[derive(Default)]
struct LastPoll {
    ended: Option<Instant>,
    error: Option<Error>,
    /// Consecutive failures.
    failures: u32,
}

/// From the last listing that worked.
pub struct Listed {
    pub address: Address,
    pub source: Arc<dyn Source>,
    pub snapshot: Snapshot,
    /// The store has not answered yet, and this is what the cache holds of it.
    pub is_fallback: bool,
}

impl Root {
    pub fn new(url: &str, sources: Arc<Sources>, cache: Arc<LazyCache>, settle: Duration) -> Self {
        let (polling, progress, last_poll, listed) = Default::default();
        Self { url: url.into(), sources, cache, settle, polling, progress, last_poll, listed }
    }

    /// The last poll's error, unless it is an outage and the cache is serving instead.
    pub fn fault(&self) -> Option<Error> {
        let is_fallback = self.is_fallback();
        self.last_poll.lock().error.clone().filter(|error| !(is_fallback && is_outage(error)))
    }

    /// Why the cache stands in for the store, unless that is what the operator asked for.
    pub fn fallback(&self) -> Option<(String, Error)> {
        let cause = || self.last_poll.lock().error.clone().unwrap_or_else(outage::timed_out);
        let stands_in = self.is_fallback() && !self.is_offline();
        stands_in.then(|| (self.url.clone(), faults::unreadable(&self.url, cause())))
    }

    fn is_fallback(&self) -> bool {
        self.listed.lock().as_ref().is_some_and(|listed| listed.is_fallback)
    }

    fn is_offline(&self) -> bool {
        Address::parse(&self.url).is_ok_and(|address| self.sources.is_offline(&address))
    }

    pub fn fail(&self, error: Error) {
        self.last_poll.lock().error = Some(error);
    }

    pub fn objects(&self, path: &str) -> Vec<Object> {
        let listed = self.listed.lock();
        let items = listed.iter().flat_map(|listed| listed.snapshot.under(path));
        items.map(|(path, item)| Object { path: path.into(), bytes: item.bytes, tag: item.tag() }).collect()
    }

    /// Lists the root, unless it was listed within `max_age`. A store that fails is asked sooner.
    pub async fn refresh(self: Arc<Self>, max_age: Duration) {
        let (age, failures) = {
            let last = self.last_poll.lock();
            (last.ended.map(|ended| ended.elapsed()), last.failures)
        };
        let interval = if failures == 0 { max_age } else { max_age.min(outage::pause(failures)) };
        let limit = match age {
            None if self.listed.lock().is_none() => return self.poll_first().await,
            Some(age) if age < interval => return,
            _ if !max_age.is_zero() => LOCAL_POLL_TIMEOUT,
            _ if failures > 0 || self.is_fallback() => OUTAGE_POLL_TIMEOUT,
            _ => Duration::MAX,
        };
        let poll = tokio::spawn(self.clone().poll(limit == Duration::MAX));
        if let Ok(Err(_)) = tokio::time::timeout(limit, poll).await {
            self.fail(threads::crashed());
        }
    }

    /// Waits for the store's answer, or only until a timeout if the cache can serve instead.
    async fn poll_first(self: Arc<Self>) {
        let mut poll = tokio::spawn(self.clone().poll(true));
        let ended = match Address::parse(&self.url) {
            Ok(address) => self.sources.timeouts.wait(&address.place, &mut poll, &self.progress).await,
            Err(_) => None,
        };
        let ended = match ended {
            Some(ended) => ended,
            None if self.fall_back(outage::timed_out(), true) => return,
            None => poll.await.unwrap_or_else(|_| Err(threads::crashed())),
        };
        if let Err(error) = ended {
            self.fail(error);
        }
    }

    /// With `is_awaited` it follows a listing that is under way, which may have missed a change.
    async fn poll(self: Arc<Self>, is_awaited: bool) -> Result<()> {
        let turn = if is_awaited { Some(self.polling.lock().await) } else { self.polling.try_lock().ok() };
        let Some(_polling) = turn else { return Ok(()) };
        let was_fallback = self.is_fallback();
        let listed = self.list("").await;
        let is_first = self.last_poll.lock().ended.is_none();
        match &listed {
            Err(error) if is_outage(error) && is_first => _ = self.fall_back(error.clone(), false),
            Err(error) if error.code() == Code::NotFound => block_in_place(|| self.forget()),
            _ => {}
        }
        let (error, has_fallback) = (listed.clone().err(), self.fallback().is_some());
        let old = {
            let mut last = self.last_poll.lock();
            let failures = if error.is_some() { last.failures.saturating_add(1) } else { 0 };
            std::mem::replace(&mut *last, LastPoll { ended: Some(Instant::now()), error, failures }).error
        };
        match &listed {
            Ok(()) if old.is_some() && !was_fallback => {
                tracing::info!(url = self.url, "the store answers again")
            }
            Err(error) if has_fallback && !is_outage(error) && old.as_ref() != Some(error) => {
                tracing::error!(url = self.url, %error, "keeping the models that came from the cache")
            }
            _ => {}
        }
        listed
    }

    /// Lists `path`, which is below this root, and takes in what is found.
    pub async fn list(&self, path: &str) -> Result<()> {
        let address = Address::parse(&self.url)?;
        let key = join(&address.key, path);
        let is_file = match &*self.listed.lock() {
            Some(_) if self.sources.is_offline(&address) => return Ok(()),
            // Only a listing of the whole root can take the cache's place.
            Some(listed) if listed.is_fallback && !path.is_empty() => return Ok(()),
            // The hub limits its callers' rate, and a model there should not change unannounced.
            Some(listed) if address.is_hub() && !listed.is_fallback => return Ok(()),
            Some(listed) => listed.snapshot.under(path).next().is_some_and(|(below, _)| below.is_empty()),
            None => key.rsplit('/').next().is_some_and(|name| name.contains('.')),
        };
        let _permit = LISTINGS.acquire().await;
        let (source, began) = (self.sources.open(&address)?, Instant::now());
        let items = source.list(&key, is_file, &self.progress).await;
        let items = items.inspect_err(|error| self.sources.note(&address, error))?;
        let may_have_lost = match &mut *self.listed.lock() {
            Some(listed) if !listed.is_fallback => {
                let has_lost = listed.snapshot.under(path).any(|(below, _)| !items.contains_key(below));
                listed.snapshot.amend(path, items, began, Instant::now());
                listed.source = source;
                has_lost
            }
            first => {
                let snapshot = Snapshot::first(items, self.settle, Instant::now(), SystemTime::now());
                let new = Listed { address, source, snapshot, is_fallback: false };
                if first.replace(new).is_some() {
                    tracing::info!(url = self.url, "the store answers again");
                }
                true
            }
        };
        if may_have_lost && let Some(records) = self.records() {
            block_in_place(|| records.retain_models(|model| model.retain_listed(|it| self.is_listed(it))));
        }
        Ok(())
    }

    /// Records that the objects of one version, at or under `path`, are all in the cache.
    pub fn record(&self, path: &str, fetched: &[(String, Item)], external: &[Item]) {
        if let Some(records) = self.records() {
            records.edit_model(path, |model| model.add(fetched, external, |it| self.is_listed(it)));
        }
    }

    fn forget(&self) {
        self.records().inspect(|records| records.forget());
    }

    fn is_listed(&self, path: &str) -> bool {
        self.listed.lock().as_ref().is_some_and(|listed| listed.snapshot.under(path).next().is_some())
    }

    fn records(&self) -> Option<Records> {
        let endpoint = self.sources.endpoint(&Address::parse(&self.url).ok()?).ok()?;
        Some(Records::new(self.cache.clone(), &self.url, &endpoint))
    }

    /// Puts what the cache holds in place of a first listing, and returns whether there now is one.
    /// A store that `may_yet_answer` is worth waiting for, if the cache has no model of it.
    fn fall_back(&self, cause: Error, may_yet_answer: bool) -> bool {
        let find = || {
            let (address, cache) = (Address::parse(&self.url).ok()?, self.cache.open().ok()?);
            let found = Fallback::find(&self.records()?, &cache, &address.place, cause.clone())?;
            // A hub's URL is one model, and cannot be an empty folder.
            (found.models > 0 || !(may_yet_answer || address.is_hub())).then_some((address, found))
        };
        let found = block_in_place(find);
        let mut listed = self.listed.lock();
        if let (None, Some((address, mut found))) = (&*listed, found) {
            let (url, models) = (&self.url, found.models);
            if self.sources.is_offline(&address) {
                tracing::info!(url, "serving from the cache, since HF_HUB_OFFLINE is set");
            } else {
                tracing::warn!(url, models, error = %cause, "serving from the cache until the store answers");
            }
            for path in &found.evicted {
                tracing::warn!(url = join(url, path), "this model is no longer in the cache");
            }
            // These versions had settled before they were fetched.
            let items = std::mem::take(&mut found.items);
            let snapshot = Snapshot::first(items, Duration::ZERO, Instant::now(), SystemTime::now());
            *listed = Some(Listed { address, source: Arc::new(found), snapshot, is_fallback: true });
        }
        listed.is_some()
    }
}
