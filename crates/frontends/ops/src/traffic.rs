//! Counts of requests, for one load or since the server started. Readers take rates from them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Instant;

use infermux_engine::{ApiKind, LATENCY_BOUNDS_US, Server, Statistics, Tally, Totals};
use serde_json::{Map, Value, json};

use crate::performance::stages;

/// Makes a `series` differ between replicas and after a restart.
static PROCESS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
static CLOCK_START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Adds the fields that a version's report and the server's have in common to `object`. Two reports give a
/// rate only if their `series` is the same.
pub fn describe_in(object: &mut Value, statistics: &Statistics, series: u64) {
    let Statistics { requests, success, latency, batches, .. } = statistics;
    let seconds = |tally: Tally| tally.ns as f64 / 1e9;
    let stage = |(name, tally): (&str, Tally)| {
        (name.to_owned(), json!({ "count": tally.count, "seconds": seconds(tally) }))
    };
    let batch =
        |rows: usize, tally: Tally| json!({ "rows": rows, "count": tally.count, "seconds": seconds(tally) });
    let bounds = LATENCY_BOUNDS_US.map(|micros| micros as f64 / 1e6);
    let mut by_status = BTreeMap::<u16, u64>::new();
    requests.iter().for_each(|(&(_, status), count)| *by_status.entry(status).or_default() += count);
    object["series"] = format!("{:016x}", PROCESS.hash_one(series)).into();
    object["clock_seconds"] = CLOCK_START.elapsed().as_secs_f64().into();
    object["statuses"] = json!(by_status);
    object["latency"] = json!({ "seconds": seconds(*success), "bounds": bounds, "counts": latency });
    object["stages"] = stages(statistics).into_iter().map(stage).collect::<Map<_, _>>().into();
    object["batches"] = batches.iter().map(|(&rows, compute)| batch(rows, compute.infer)).collect();
}

/// The sum over all models or `only` one, with the requests that found no version, and each model's requests.
pub fn totals(server: &Server, only: Option<&str>) -> Value {
    let Totals { by_model, deleted: mut total, coverage } = server.totals(only);
    let mut requests = BTreeMap::<&str, u64>::new();
    for (name, statistics) in &by_model {
        requests.insert(name, statistics.requests.values().sum());
        total.merge(statistics);
    }
    for (name, requests) in server.unserved_requests() {
        if only.is_none_or(|only| name.as_str() == only) {
            total.merge(&Statistics { requests, ..Statistics::default() });
        }
    }
    // Over all models, a call from another model is left out, since the client's request is already counted.
    total.requests.retain(|(api, _), _| only.is_some() || *api != ApiKind::INTERNAL);
    let mut answer = json!({ "by_model": requests });
    describe_in(&mut answer, &total, coverage);
    answer
}
