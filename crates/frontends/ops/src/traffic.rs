//! Counts of requests, for one version or added up over the server. Readers take rates from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use infermux_engine::{ApiKind, LATENCY_BOUNDS_US, Model, RequestCounts, Server, Statistics, Tally};
use serde_json::{Map, Value, json};

use crate::performance::stages;

#[derive(Default)]
pub struct Traffic {
    by_status: BTreeMap<u16, u64>,
    succeeded: Tally,
    failed: u64,
    waiting: u64,
    latency: [u64; LATENCY_BOUNDS_US.len() + 1],
    stages: [Tally; 4],
    batches: BTreeMap<usize, Tally>,
}

impl Traffic {
    pub fn add(&mut self, statistics: &Statistics) {
        self.add_requests(&statistics.requests);
        add(&mut self.succeeded, statistics.success);
        self.failed += statistics.fail.count;
        self.waiting += statistics.pending;
        self.latency.iter_mut().zip(statistics.latency).for_each(|(total, count)| *total += count);
        self.stages.iter_mut().zip(stages(statistics)).for_each(|(total, (_, tally))| add(total, tally));
        for (&rows, batches) in &statistics.batches {
            add(self.batches.entry(rows).or_default(), batches.infer);
        }
    }

    fn add_requests(&mut self, requests: &RequestCounts) {
        requests.iter().for_each(|(&(_, status), count)| *self.by_status.entry(status).or_default() += count);
    }

    pub fn describe_in(&self, object: &mut Value) {
        let seconds = |tally: &Tally| tally.ns as f64 / 1e9;
        let stage = |((name, _), tally): ((&str, Tally), &Tally)| {
            (name.to_owned(), json!({ "count": tally.count, "seconds": seconds(tally) }))
        };
        let batch = |(rows, tally): (&usize, &Tally)| json!({ "rows": rows, "count": tally.count, "seconds": seconds(tally) });
        let bounds = LATENCY_BOUNDS_US.map(|micros| micros as f64 / 1e6);
        let (names, succeeded) = (stages(&Statistics::default()), &self.succeeded);
        object["requests"] =
            json!({ "succeeded": succeeded.count, "failed": self.failed, "waiting": self.waiting });
        object["statuses"] = json!(self.by_status);
        object["latency"] =
            json!({ "seconds": seconds(succeeded), "bounds": bounds, "counts": self.latency });
        object["stages"] = names.into_iter().zip(&self.stages).map(stage).collect::<Map<_, _>>().into();
        object["batches"] = self.batches.iter().map(batch).collect();
    }
}

fn add(total: &mut Tally, more: Tally) {
    *total = Tally { count: total.count + more.count, ns: total.ns.wrapping_add(more.ns) };
}

/// The sum over `models` and the requests that found none, and the requests of each model by name.
pub fn of_server(server: &Server, models: &[Arc<Model>]) -> Value {
    let (mut total, mut requests) = (Traffic::default(), BTreeMap::<&str, u64>::new());
    for model in models {
        let mut statistics = model.statistics();
        *requests.entry(model.name()).or_default() += statistics.requests.values().sum::<u64>();
        // A call from another model is left out, since the client's request is already counted.
        statistics.requests.retain(|(api, _), _| *api != ApiKind::INTERNAL);
        total.add(&statistics);
    }
    server.unserved_requests().iter().for_each(|(_, counts)| total.add_requests(counts));
    let mut answer = json!({ "by_model": requests });
    total.describe_in(&mut answer);
    answer
}
