//! The Prometheus page. It is worked out at each scrape, so requests pay nothing for it.

mod gpus;
mod machine;
mod models;

use std::sync::Arc;

use infermux_engine::{OwnMetrics, OwnPages, Server};
use infermux_metrics::{Page, label, labels};

use crate::Options;

pub struct Metrics {
    options: Options,
    machine: machine::Machine,
    own: Arc<OwnMetrics>,
}

impl Metrics {
    pub fn new(options: Options) -> Self {
        Self { options, machine: machine::Machine::default(), own: Arc::default() }
    }

    /// For a key that sees other models, and so other sums of their own metrics.
    pub fn for_another_key(&self) -> Self {
        Self::new(self.options.clone())
    }

    pub async fn render(&self, server: &Server) -> String {
        let models = server.ready_models();
        let (own, own_pages) = (Arc::clone(&self.own), OwnPages::of(&models).await);
        let unserved = server.unserved_requests();

        let mut page = Page::default();
        lifecycle(&mut page, server);
        server.write_traffic_metrics(&mut page);
        machine::process(&mut page);
        if self.options.machine_metrics {
            self.machine.write(&mut page);
        }
        // A thousand models make megabytes of text, which must not stall the requests on this thread.
        let (with_durations, with_gpus) = (self.options.duration_counters, self.options.gpu_metrics);
        let finish = tokio::task::spawn_blocking(move || {
            if with_gpus {
                gpus::write(&mut page);
            }
            models::write(&mut page, &models, &unserved, with_durations);
            own.append_to(&mut page, own_pages);
            page.into_text()
        });
        finish.await.unwrap_or_default()
    }
}

fn lifecycle(page: &mut Page, server: &Server) {
    page.family("infermux_build_info", "gauge", "The server's version")
        .sample(label("version", env!("CARGO_PKG_VERSION")), 1);
    page.single("infermux_ready", "gauge", "Whether the server is ready", u8::from(server.is_ready()));
    let help = "URLs that are served from the cache, since their stores have not answered yet";
    page.single("infermux_store_fallbacks", "gauge", help, infermux_engine::storage::fallbacks().len());

    let help = "Models and versions whose files, as they are, do not load";
    let failures = page.family("infermux_model_load_failed", "gauge", help);
    for status in server.faults() {
        let version = status.version.map(|version| version.to_string()).unwrap_or_default();
        failures.sample(labels(&[("model", &status.name), ("version", &version)]), 1);
    }
}
