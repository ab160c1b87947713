//! The Prometheus page, under TensorFlow Serving's names. Times are in microseconds.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use infermux_engine::{Error, Server, Timing, VersionState};
use infermux_metrics::{Dialect, Histogram, labels};
use infermux_tensor::Name;
use parking_lot::Mutex;

use crate::target::Method;
use crate::wire_code;

static TIME_BOUNDS: LazyLock<Vec<f64>> = LazyLock::new(|| powers(10.0, 1.8, 33));
static COUNT_BOUNDS: LazyLock<Vec<f64>> = LazyLock::new(|| powers(1.0, 2.0, 15));

fn powers(first: f64, factor: f64, count: usize) -> Vec<f64> {
    std::iter::successors(Some(first), |bound| Some(bound * factor)).take(count).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub struct Endpoint {
    pub api: &'static str,
    pub entrypoint: &'static str,
}

pub struct Metrics {
    /// Not a key's view: every key's requests are counted together.
    server: Server,
    /// Clients can ask for any name, so those that are no model's share the empty one.
    models: Mutex<BTreeMap<Name, OfModel>>,
    batches: Mutex<Batches>,
}

/// The sizes of batches are summed over all models, and the sum must not fall when one is unloaded.
#[derive(Default)]
struct Batches {
    by_load: BTreeMap<u64, Histogram>,
    of_unloaded: Histogram,
}

#[derive(Default, Clone)]
struct OfModel {
    requests: Vec<(&'static str, u64)>,
    latency: Vec<(Endpoint, Histogram)>,
    runtime: Vec<(&'static str, Histogram)>,
    queuing: Histogram,
    examples: Histogram,
}

impl Metrics {
    pub fn new(server: Server) -> Self {
        Self { server, models: Mutex::default(), batches: Mutex::default() }
    }

    pub fn answered(&self, model: &str, endpoint: Endpoint, error: Option<&Error>, started: Instant) {
        let elapsed = started.elapsed();
        self.update(model, |model| {
            *slot(&mut model.requests, error.map_or("OK", |error| wire_code(error.code()).as_str_name())) +=
                1;
            if error.is_none() {
                add_time(slot(&mut model.latency, endpoint), elapsed);
            }
        });
    }

    /// Counts a request whose path names no model.
    pub fn refused(&self, error: &Error) {
        self.update("", |model| *slot(&mut model.requests, wire_code(error.code()).as_str_name()) += 1);
    }

    pub fn ran(&self, model: &str, method: Method, timing: &Timing) {
        let api = match method {
            Method::RestPredict | Method::Predict => "Predict",
            Method::Classify => "Classify",
            Method::Regress => "Regress",
        };
        self.update(model, |model| {
            add_time(slot(&mut model.runtime, api), timing.finished - timing.dispatched);
            add_time(&mut model.queuing, timing.dispatched - timing.queued);
        });
    }

    pub fn examples(&self, model: &str, count: usize) {
        self.update(model, |model| model.examples.add(&COUNT_BOUNDS, count as f64, 1));
    }

    fn update(&self, name: &str, change: impl FnOnce(&mut OfModel)) {
        let mut models = self.models.lock();
        if let Some(model) = models.get_mut(name) {
            return change(model);
        }
        let name = if self.server.has_model(name) { name } else { "" };
        if !models.contains_key(name) {
            self.forget_deleted(&mut models);
        }
        change(models.entry(name.into()).or_default());
    }

    /// Their time in queues stays, under the empty name, since the page has only the sum of it.
    fn forget_deleted(&self, models: &mut BTreeMap<Name, OfModel>) {
        let is_deleted = |name: &Name, _: &mut OfModel| !name.is_empty() && !self.server.has_model(name);
        for (_, deleted) in models.extract_if(.., is_deleted).collect::<Vec<_>>() {
            models.entry(Name::default()).or_default().queuing.merge(&deleted.queuing);
        }
    }

    /// A key that is limited to some models gets those of its loaded versions.
    fn batch_sizes(&self, server: &Server) -> Histogram {
        let (mut kept, mut total) = (self.batches.lock(), Histogram::default());
        let mut by_load = BTreeMap::<u64, Histogram>::new();
        for model in server.ready_models() {
            let sizes = by_load.entry(model.load_id()).or_default();
            for (rows, batches) in model.statistics().batches {
                sizes.add(&COUNT_BOUNDS, rows as f64, batches.infer.count);
            }
            total.merge(sizes);
        }
        if server.authorize_every_model().is_ok() {
            for (load, sizes) in std::mem::replace(&mut kept.by_load, by_load) {
                if !kept.by_load.contains_key(&load) {
                    kept.of_unloaded.merge(&sizes);
                }
            }
            total.merge(&kept.of_unloaded);
        }
        total
    }

    pub fn page(&self, server: &Server) -> String {
        let mut page = Page(infermux_metrics::Page::new(Dialect::TensorFlow));
        let models = {
            let mut models = self.models.lock();
            self.forget_deleted(&mut models);
            models.clone()
        };
        let mut queuing = Histogram::default();
        for (name, model) in models.iter().filter(|(name, _)| server.sees(name)) {
            for &(status, count) in &model.requests {
                page.counter("serving:request_count", &[("model_name", name), ("status", status)], count);
            }
            for (endpoint, latency) in &model.latency {
                let labels =
                    [("model_name", &name[..]), ("API", endpoint.api), ("entrypoint", endpoint.entrypoint)];
                page.histogram("serving:request_latency", &labels, &TIME_BOUNDS, latency);
            }
            for (api, latency) in &model.runtime {
                let labels = [("model_name", &name[..]), ("API", api), ("runtime", "TF1")];
                page.histogram("serving:runtime_latency", &labels, &TIME_BOUNDS, latency);
            }
            if model.examples.sum > 0.0 {
                page.histogram(
                    "serving:request_example_counts",
                    &[("model", name)],
                    &COUNT_BOUNDS,
                    &model.examples,
                );
                page.counter(
                    "serving:request_example_count_total",
                    &[("model", name)],
                    model.examples.sum as u64,
                );
            }
            queuing.merge(&model.queuing);
        }
        let pool = [("thread_pool_name", "model_server_batch_threads")];
        page.histogram("serving:batching_session:queuing_latency", &pool, &TIME_BOUNDS, &queuing);
        let sizes = self.batch_sizes(server);
        page.histogram("serving:batching_session:input_batch_size", &[], &COUNT_BOUNDS, &sizes);
        page.counter("serving:batching_session:wrapped_run_count", &[], sizes.count());
        page.describe_models(server);
        page.0.into_text()
    }
}

fn slot<K: PartialEq, V: Default>(slots: &mut Vec<(K, V)>, key: K) -> &mut V {
    let index = slots.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
        slots.push((key, V::default()));
        slots.len() - 1
    });
    &mut slots[index].1
}

fn add_time(histogram: &mut Histogram, time: Duration) {
    histogram.add(&TIME_BOUNDS, time.as_secs_f64() * 1e6, 1);
}

/// Every name gets TensorFlow's prefix, and a family appears only once it has a value.
struct Page(infermux_metrics::Page);

impl Page {
    fn describe_models(&mut self, server: &Server) {
        // Clients can read this page, so `model_path` is the name and the version.
        for status in server.statuses(None) {
            let outcome = match status.state {
                VersionState::Ready | VersionState::Unloading | VersionState::Unloaded => "success",
                _ if status.error.is_some() => "fail",
                _ => continue,
            };
            let Some(version) = status.version else { continue };
            let path = format!("{}/{version}", status.name);
            self.counter(
                "cc:saved_model:load_attempt_count",
                &[("model_path", &path), ("status", outcome)],
                1,
            );
        }
        for model in server.ready_models() {
            let path = format!("{}/{}", model.name(), model.version());
            self.counter(
                "cc:saved_model:load_latency",
                &[("model_path", &path)],
                model.load_time().as_micros() as u64,
            );
            if let Some((records, time)) = model.interface().saved_model().and_then(|stored| stored.warmup) {
                let labels = [("model_path", &path[..]), ("status", "OK")];
                let mut latency = Histogram::default();
                add_time(&mut latency, time);
                self.histogram("serving:model_warmup_latency", &labels, &TIME_BOUNDS, &latency);
                self.counter("serving:model_warmup_records_read", &labels, records as u64);
            }
        }
    }

    fn counter(&mut self, name: &str, pairs: &[(&str, &str)], value: u64) {
        self.0.family(&format!(":tensorflow:{name}"), "counter", "").sample(labels(pairs), value);
    }

    fn histogram(&mut self, name: &str, pairs: &[(&str, &str)], bounds: &[f64], histogram: &Histogram) {
        let Histogram { counts, sum } = histogram;
        if !counts.is_empty() {
            let family = self.0.family(&format!(":tensorflow:{name}"), "histogram", "");
            family.histogram(&labels(pairs), bounds.iter().copied().map(six_digits), counts, sum.round());
        }
    }
}

/// C's `%g` for a number of at least 1. Dashboards select buckets by this spelling.
fn six_digits(value: f64) -> String {
    let rounded = format!("{value:.5e}");
    match rounded.split_once('e') {
        Some((digits, power)) if value >= 1e6 => {
            format!("{}e+{power:0>2}", digits.trim_end_matches(['0', '.']))
        }
        _ => rounded.parse::<f64>().unwrap_or(value).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_spelled_as_tensorflow_serving_spells_them() {
        let spelled = [0, 2, 5, 19, 20, 32].map(|index| six_digits(TIME_BOUNDS[index]));
        assert_eq!(spelled, ["10", "32.4", "188.957", "708235", "1.27482e+06", "1.47476e+09"]);
    }
}
