//! What the request paths of all models share.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::live_sequences::LiveSequences;
use super::timer::Timer;
use crate::cache::Cache;
use crate::schedule::Limiter;
use crate::statistics::Unserved;

/// Settings for the whole server's request path.
#[derive(Debug, Clone, Default)]
pub struct ServingOptions {
    /// Makes a higher `priority` the more urgent, where Triton has 1 as the most.
    pub high_priority_first: bool,
    /// The size of the response cache; 0 turns it off.
    pub cache_bytes: usize,
    /// Turns the rate limiter on, with the resource counts that the operator fixed.
    pub rate_limit: Option<Vec<(String, u32)>>,
}

pub(crate) struct Serving {
    pub(crate) runtime: Handle,
    pub(crate) high_priority_first: bool,
    pub(super) timer: Timer,
    pub(crate) cache: Option<Cache>,
    pub(crate) limiter: Option<Limiter>,
    pub(crate) sequences: LiveSequences,
    pub(crate) unserved: Unserved,
}

impl Serving {
    pub fn new(options: ServingOptions, runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            timer: Timer::new(runtime.clone()),
            runtime,
            high_priority_first: options.high_priority_first,
            cache: (options.cache_bytes > 0).then(|| Cache::new(options.cache_bytes)),
            limiter: options.rate_limit.map(Limiter::new),
            sequences: LiveSequences::default(),
            unserved: Unserved::default(),
        })
    }
}
