//! Counts tokens, and times those that are streamed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use infermux_metrics::{Histogram, Page, labels};
use infermux_model::{ModelSource, Owner};
use infermux_tensor::Name;
use parking_lot::Mutex;
use serde_json::Value;

const FIRST_TOKEN_SECONDS: [f64; 12] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];
const BETWEEN_TOKENS_SECONDS: [f64; 11] = [0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.25, 0.5, 2.5];

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
}

impl Usage {
    pub fn read(usage: &Value) -> Option<Self> {
        Some(Self { input: usage["prompt_tokens"].as_u64()?, output: usage["completion_tokens"].as_u64()? })
    }
}

/// By API key.
#[derive(Default)]
pub struct TokenCounts(Mutex<BTreeMap<Name, Usage>>);

impl TokenCounts {
    fn add(&self, key: &Name, more: Usage) {
        let mut counts = self.0.lock();
        let count = counts.entry(key.clone()).or_default();
        count.input = count.input.saturating_add(more.input);
        count.output = count.output.saturating_add(more.output);
    }
}

pub struct Metrics {
    model: Name,
    version: i64,
    /// Shared by the model's versions. A retired one is no longer scraped, so its successor reports the tokens
    /// of the streams that it finishes.
    unreported: Arc<TokenCounts>,
    reported: TokenCounts,
    first_token: Mutex<Histogram>,
    between_tokens: Mutex<Histogram>,
}

impl Metrics {
    pub fn new(source: &ModelSource, unreported: Arc<TokenCounts>) -> Self {
        Self {
            model: source.name.clone(),
            version: source.version,
            unreported,
            reported: TokenCounts::default(),
            first_token: Mutex::default(),
            between_tokens: Mutex::default(),
        }
    }

    /// For one request. `owner` is `None` if it is not a client's.
    pub fn meter(&self, owner: Option<&Owner>) -> Meter<'_> {
        let key =
            owner.map(|owner| if let Owner::Key(name) = owner { name.clone() } else { Name::default() });
        Meter { metrics: self, key, last: Instant::now(), chunks: 0, usage: None }
    }

    pub fn page(&self, requests: usize) -> String {
        // Keys stay, at zero, so that a new version carries on every series.
        for (key, count) in self.unreported.0.lock().iter_mut() {
            self.reported.add(key, std::mem::take(count));
        }
        let mut page = Page::default();
        let tokens =
            page.family("infermux_tokens_total", "counter", "Tokens that language models read and wrote");
        for (key, count) in self.reported.0.lock().iter() {
            for (direction, count) in [("input", count.input), ("output", count.output)] {
                tokens
                    .sample(labels(&[("model", &self.model), ("direction", direction), ("key", key)]), count);
            }
        }
        let own = labels(&[("model", &self.model), ("version", &self.version.to_string())]);
        page.family("infermux_engine_requests", "gauge", "Requests that an engine is running or has queued")
            .sample(&own, requests);
        let mut write = |name: &str, help: &str, bounds: &[f64], histogram: &Mutex<Histogram>| {
            let Histogram { mut counts, sum } = histogram.lock().clone();
            counts.resize(bounds.len() + 1, 0);
            page.family(name, "histogram", help).histogram(&own, bounds, &counts, sum);
        };
        let help = "From a streamed request's arrival to its first token";
        write("infermux_time_to_first_token_seconds", help, &FIRST_TOKEN_SECONDS, &self.first_token);
        let help = "From each streamed token to the next";
        write("infermux_time_between_tokens_seconds", help, &BETWEEN_TOKENS_SECONDS, &self.between_tokens);
        page.into_text()
    }
}

/// Dropping it counts the request's tokens.
pub struct Meter<'a> {
    metrics: &'a Metrics,
    key: Option<Name>,
    last: Instant,
    /// Those with text. They stand in for the tokens of a stream that ends before the engine gives its count.
    chunks: u64,
    pub usage: Option<Usage>,
}

impl Meter<'_> {
    /// `chunks` with text have come at once.
    pub fn arrived(&mut self, chunks: u64) {
        if chunks == 0 || self.key.is_none() {
            return;
        }
        let now = Instant::now();
        let seconds = (now - std::mem::replace(&mut self.last, now)).as_secs_f64();
        let between = &self.metrics.between_tokens;
        if self.chunks == 0 {
            self.metrics.first_token.lock().add(&FIRST_TOKEN_SECONDS, seconds, 1);
            between.lock().add(&BETWEEN_TOKENS_SECONDS, 0.0, chunks - 1);
        } else {
            between.lock().add(&BETWEEN_TOKENS_SECONDS, seconds / chunks as f64, chunks);
        }
        self.chunks += chunks;
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        if let Some(key) = &self.key {
            self.metrics.unreported.add(key, self.usage.unwrap_or(Usage { input: 0, output: self.chunks }));
        }
    }
}
