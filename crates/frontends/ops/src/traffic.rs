//! Counts of requests, for one version or added up over the server. Readers take rates from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use infermux_engine::{ApiKind, LATENCY_BOUNDS_US, Model, Server, Statistics, Tally};
use serde_json::{Map, Value, json};

use crate::performance::stages;

/// Adds the fields that a version's report and the server's have in common to `object`.
pub fn describe_in(object: &mut Value, statistics: &Statistics) {
    let Statistics { requests, success, fail, pending, latency, batches, .. } = statistics;
    let seconds = |tally: Tally| tally.ns as f64 / 1e9;
    let stage = |(name, tally): (&str, Tally)| {
        (name.to_owned(), json!({ "count": tally.count, "seconds": seconds(tally) }))
    };
    let batch =
        |rows: usize, tally: Tally| json!({ "rows": rows, "count": tally.count, "seconds": seconds(tally) });
    let bounds = LATENCY_BOUNDS_US.map(|micros| micros as f64 / 1e6);
    let mut by_status = BTreeMap::<u16, u64>::new();
    requests.iter().for_each(|(&(_, status), count)| *by_status.entry(status).or_default() += count);
    object["requests"] = json!({ "succeeded": success.count, "failed": fail.count, "waiting": pending });
    object["statuses"] = json!(by_status);
    object["latency"] = json!({ "seconds": seconds(*success), "bounds": bounds, "counts": latency });
    object["stages"] = stages(statistics).into_iter().map(stage).collect::<Map<_, _>>().into();
    object["batches"] = batches.iter().map(|(&rows, compute)| batch(rows, compute.infer)).collect();
}

/// The sum over `models` and the requests that found none, and the requests of each model by name.
pub fn of_server(server: &Server, models: &[Arc<Model>]) -> Value {
    let (mut total, mut requests) = (Statistics::default(), BTreeMap::<&str, u64>::new());
    for model in models {
        let mut statistics = model.statistics();
        *requests.entry(model.name()).or_default() += statistics.requests.values().sum::<u64>();
        // A call from another model is left out, since the client's request is already counted.
        statistics.requests.retain(|(api, _), _| *api != ApiKind::INTERNAL);
        total.merge(&statistics);
    }
    for (_, requests) in server.unserved_requests() {
        total.merge(&Statistics { requests, ..Statistics::default() });
    }
    let mut answer = json!({ "by_model": requests });
    describe_in(&mut answer, &total);
    answer
}
