//! Reads single objects, such as a file of settings, and keeps a copy for a start during an outage.
//!
//! The copy stands in only until the store first answers. After that an outage is an error, and the
//! reader keeps what it has, which a copy could only make older.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use futures_util::StreamExt;
use infermux_model::{Code, Error, Result};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::sync::Notify;
use tokio::task::block_in_place;

use crate::address::Address;
use crate::cache::LazyCache;
use crate::outage::{self, is_outage};
use crate::records::Records;
use crate::source::{Answer, Sources};
use crate::{faults, threads};

const READ_LIMIT: Duration = Duration::from_secs(120);

pub struct Files {
    sources: Arc<Sources>,
    cache: Arc<LazyCache>,
    states: Mutex<BTreeMap<String, State>>,
    has_read_from_cache: AtomicBool,
}

#[derive(Clone)]
enum State {
    /// With the digest of the contents that were last recorded.
    Answered(Option<Vec<u8>>),
    Cached {
        contents: Vec<u8>,
        cause: Error,
    },
}

#[derive(Clone)]
pub struct Request {
    pub url: String,
    pub address: Address,
    pub limit: u64,
}

impl Files {
    pub fn new(sources: Arc<Sources>, cache: Arc<LazyCache>) -> Self {
        Self { sources, cache, states: Mutex::default(), has_read_from_cache: AtomicBool::new(false) }
    }

    pub fn has_read(&self, url: &str) -> bool {
        self.states.lock().contains_key(url)
    }

    pub fn has_read_from_cache(&self) -> bool {
        self.has_read_from_cache.load(Ordering::Relaxed)
    }

    pub fn fallbacks(&self) -> Vec<(String, Error)> {
        let states = self.states.lock();
        let causes = states.iter().filter_map(|(url, state)| match state {
            State::Cached { cause, .. } => Some((url.clone(), faults::unreadable(url, cause.clone()))),
            State::Answered(_) => None,
        });
        causes.collect()
    }

    pub async fn read(self: Arc<Self>, request: Request) -> Result<Vec<u8>> {
        let state = self.states.lock().get(&request.url).cloned();
        match state {
            Some(State::Cached { contents, .. }) => Ok(contents),
            Some(State::Answered(_)) => self.ask(request).await,
            None => self.read_first(request).await,
        }
    }

    async fn read_first(self: Arc<Self>, request: Request) -> Result<Vec<u8>> {
        let records = self.records(&request)?;
        let mut asking = tokio::spawn(self.clone().ask(request.clone()));
        let failure =
            match self.sources.timeouts.wait(&request.address.place, &mut asking, &Notify::new()).await {
                Some(Err(error)) if is_outage(&error) => Some(error),
                Some(answer) => return answer,
                None => None,
            };
        let Some(contents) = block_in_place(|| records.contents()) else {
            return match failure {
                Some(error) => Err(error),
                None => asking.await.unwrap_or_else(|_| Err(threads::crashed())),
            };
        };
        let cause = failure.unwrap_or_else(outage::timed_out);
        tracing::warn!(url = request.url, error = %cause, "reading from the cache until the store answers");
        self.has_read_from_cache.store(true, Ordering::Relaxed);
        let cached = State::Cached { contents: contents.clone(), cause };
        self.states.lock().entry(request.url.clone()).or_insert(cached);
        tokio::spawn(async move {
            if !asking.is_finished() {
                let _ = asking.await;
            }
            self.ask_until_answered(request).await;
        });
        Ok(contents)
    }

    async fn ask_until_answered(self: Arc<Self>, request: Request) {
        let mut failures = 0u32;
        while matches!(self.states.lock().get(&request.url), Some(State::Cached { .. })) {
            failures = failures.saturating_add(1);
            tokio::time::sleep(outage::pause(failures)).await;
            let _ = self.clone().ask(request.clone()).await;
        }
        tracing::info!(url = request.url, "the store answers again");
    }

    /// Asks the store, and records its answer.
    async fn ask(self: Arc<Self>, request: Request) -> Result<Vec<u8>> {
        let answer = get(&self.sources, &request).await;
        if answer.as_ref().is_err_and(is_outage) {
            return answer;
        }
        let sum = answer.as_ref().ok().map(|contents| digest(&SHA256, contents).as_ref().to_vec());
        let old = self.states.lock().insert(request.url.clone(), State::Answered(sum.clone()));
        match &answer {
            Ok(_) if matches!(old, Some(State::Answered(old)) if old == sum) => {}
            Ok(contents) => self.records(&request).map(|it| block_in_place(|| it.keep_contents(contents)))?,
            Err(error) if error.code() == Code::NotFound => {
                self.records(&request).map(|it| block_in_place(|| it.forget()))?
            }
            Err(_) => {}
        }
        answer
    }

    fn records(&self, request: &Request) -> Result<Records> {
        Ok(Records::new(self.cache.clone(), &request.url, &self.sources.endpoint(&request.address)?))
    }
}

/// The object's present contents, with no copy kept.
pub async fn get(sources: &Sources, request: &Request) -> Result<Vec<u8>> {
    let Request { address, limit, .. } = request;
    let read = async {
        let opened = sources.open(address)?.get(&address.key, None).await;
        let Answer { mut body, is_gzipped, .. } = opened.inspect_err(|error| sources.note(address, error))?;
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < *limit
            && let Some(chunk) = body.next().await
        {
            bytes.extend_from_slice(&chunk?);
        }
        if is_gzipped {
            let encoded = std::mem::take(&mut bytes);
            MultiGzDecoder::new(&*encoded)
                .take(*limit)
                .read_to_end(&mut bytes)
                .map_err(|_| faults::not_gzip())?;
        }
        bytes.truncate(*limit as usize);
        Ok(bytes)
    };
    tokio::time::timeout(READ_LIMIT, read).await.unwrap_or_else(|_| Err(faults::stalled()))
}
