//! Picks the requests to trace, and gets their spans to the collector in batches.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use infermux_engine::{Error, Result};
use infermux_web::Request;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor,
};
use parking_lot::Mutex;
use regex::RegexSet;
use tokio::runtime::Runtime;
use url::Url;

use crate::context::Parent;
use crate::sampler::Sampler;
use crate::settings::{Details, Protocol, variable};
use crate::spans::Spans;
use crate::transport;

const DEFAULT_QUEUE_SIZE: usize = 2048;
/// The queue is allocated whole, at about 400 bytes a span.
const MAX_QUEUE_SIZE: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug)]
pub struct Tracer {
    sampler: Sampler,
    left: Option<AtomicU64>,
    excluded: Option<RegexSet>,
    processor: BatchSpanProcessor,
    queue_size: usize,
    counts: Arc<Counts>,
    pub scope: InstrumentationScope,
}

/// The library drops spans in silence, so they are counted on their way in and out.
#[derive(Debug, Default)]
struct Counts {
    waiting: AtomicUsize,
    dropped: AtomicUsize,
}

impl Tracer {
    pub fn start(url: &Url, protocol: Protocol, sampler: Sampler, details: Details) -> Result<Self> {
        let built = std::thread::scope(|threads| {
            threads.spawn(|| transport::exporter(url, protocol, &details)).join()
        });
        let (otlp, runtime) = built.map_err(|_| Error::internal("cannot set up the export of traces"))??;
        let (counts, collector) = (Arc::<Counts>::default(), url.origin().ascii_serialization());
        tracing::info!(collector, rate = sampler.rate, "sending traces");
        let (is_failing, warned) = Default::default();
        let exporter = Exporter { otlp, runtime, collector, counts: Arc::clone(&counts), is_failing, warned };

        let number = |name| variable(name)?.parse::<usize>().ok();
        let queue_size = details.queue_size.or_else(|| number("OTEL_BSP_MAX_QUEUE_SIZE"));
        let queue_size = queue_size.unwrap_or(DEFAULT_QUEUE_SIZE).clamp(1, MAX_QUEUE_SIZE);
        let mut config = BatchConfigBuilder::default().with_max_queue_size(queue_size);
        if let Some(size) = details.batch_size {
            config = config.with_max_export_batch_size(size.max(1));
        }
        let from_variable = || Some(Duration::from_millis(number("OTEL_BSP_SCHEDULE_DELAY")? as u64));
        if let Some(delay) = details.delay.or_else(from_variable) {
            // With no pause at all, its thread would spin.
            config = config.with_scheduled_delay(delay.max(Duration::from_millis(10)));
        }
        let mut processor = BatchSpanProcessor::new(exporter, config.build());
        processor.set_resource(&resource(&details));
        let scope = InstrumentationScope::builder("infermux").with_version(VERSION).build();
        let (left, excluded) = (details.count.map(AtomicU64::new), details.excluded);
        Ok(Self { sampler, left, excluded, processor, queue_size, counts, scope })
    }

    pub fn sample(self: &Arc<Self>, request: &Request) -> Option<Spans> {
        let parent = Parent::of(request.headers());
        let is_excluded = || self.excluded.as_ref().is_some_and(|set| set.is_match(request.uri().path()));
        let take_one = |left: &AtomicU64| left.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)).is_ok();
        let is_taken = self.sampler.takes(parent)
            && !is_excluded()
            && (parent.is_some() || self.left.as_ref().is_none_or(take_one));
        is_taken.then(|| Spans::new(Arc::clone(self), parent, request.headers()))
    }

    /// Never waits. With no room for the span, it is not even made.
    pub fn send(&self, span: impl FnOnce() -> SpanData) {
        let Counts { waiting, dropped } = &*self.counts;
        match waiting.fetch_update(Relaxed, Relaxed, |count| (count < self.queue_size).then_some(count + 1)) {
            Ok(_) => self.processor.on_end(span()),
            Err(_) => drop(dropped.fetch_add(1, Relaxed)),
        }
    }

    pub fn close(&self) {
        if self.processor.shutdown_with_timeout(FLUSH_TIMEOUT).is_err() {
            tracing::warn!("the collector did not take the last spans in {FLUSH_TIMEOUT:?}");
        }
    }
}

fn resource(details: &Details) -> Resource {
    let given = details.resource.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    Resource::builder()
        .with_service_name(details.service_name.clone().unwrap_or_else(|| "infermux".to_owned()))
        .with_attributes(variable("HOSTNAME").map(|name| KeyValue::new("host.name", name)))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .with_attributes(given)
        .build()
}

/// Runs on the batch processor's thread, and says in the log when spans are being lost.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: Option<Runtime>,
    collector: String,
    counts: Arc<Counts>,
    is_failing: AtomicBool,
    warned: Mutex<Option<Instant>>,
}

impl Exporter {
    fn report(&self, result: &OTelSdkResult) {
        let (collector, mut warned) = (&self.collector, self.warned.lock());
        if result.is_ok() && self.is_failing.swap(false, Relaxed) {
            tracing::info!(collector, "the collector takes spans again");
        }
        if self.counts.dropped.load(Relaxed) == 0 || warned.is_some_and(|at| at.elapsed() < WARNING_INTERVAL)
        {
            return;
        }
        *warned = Some(Instant::now());
        let spans = self.counts.dropped.swap(0, Relaxed);
        self.is_failing.store(result.is_err(), Relaxed);
        match result {
            Err(error) => tracing::warn!(collector, spans, %error, "spans were lost: the export failed"),
            Ok(()) => tracing::warn!(
                collector,
                spans,
                "spans were lost: the collector is slow or was away; if this goes on, lower --trace-sample-rate"
            ),
        }
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len();
        self.counts.waiting.fetch_sub(count, Relaxed);
        let result = match &self.runtime {
            Some(runtime) => runtime.block_on(self.otlp.export(batch)),
            None => self.otlp.export(batch).await,
        };
        self.counts.dropped.fetch_add(if result.is_ok() { 0 } else { count }, Relaxed);
        self.report(&result);
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
