//! A text model's own metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use infermux_metrics::{Dialect, Page, labels};
use infermux_model::ModelSource;

#[derive(Default)]
pub struct Counts {
    labels: String,
    pub texts: AtomicU64,
    pub tokens: AtomicU64,
    pub truncated: AtomicU64,
    pub batches: AtomicU64,
}

impl Counts {
    pub fn new(source: &ModelSource) -> Self {
        let labels = labels(&[("model", &source.name), ("version", &source.version.to_string())]);
        Self { labels, ..Self::default() }
    }

    pub fn page(&self) -> String {
        let mut page = Page::new(Dialect::default());
        for (name, help, count) in [
            ("infermux_text_inputs_total", "Texts and pairs that were run", &self.texts),
            ("infermux_text_tokens_total", "Tokens that were run", &self.tokens),
            (
                "infermux_text_truncated_total",
                "Texts and pairs that were cut to the limit on tokens",
                &self.truncated,
            ),
            ("infermux_text_batches_total", "Batches of texts that were run", &self.batches),
        ] {
            page.family(name, "counter", help).sample(&self.labels, count.load(Relaxed));
        }
        page.into_text()
    }
}
