//! What the request paths of all models share.

use std::sync::Arc;

use tokio::runtime::Handle;

use crate::ServingOptions;
use crate::cache::Cache;
use crate::request_counts::Unserved;
use crate::schedule::{Limiter, LiveSequences, Timer};

pub struct Serving {
    pub(crate) runtime: Handle,
    pub(crate) high_priority_first: bool,
    pub(crate) timer: Timer,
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
