//! The core's statistics in Triton's form.

use std::time::UNIX_EPOCH;

use infermux_engine::{Error, Model, Result, Tally, VersionChoice};
use infermux_wire::inference::{InferBatchStatistics, InferStatistics, ModelStatistics, StatisticDuration};
use serde_json::{Value, json};

use crate::{State, metadata};

/// Of every ready version that matches. No name means every model.
pub(crate) fn collect(state: &State, name: &str, version: &str) -> Result<Vec<ModelStatistics>> {
    let mut models = state.server.ready_models();
    if !name.is_empty() {
        state.server.authorize_model(name)?;
        let wanted = match VersionChoice::parse(version) {
            label @ VersionChoice::Label(_) => {
                let model =
                    state.server.ready_model(name, &label).map_err(|it| metadata::reword(it, &label))?;
                VersionChoice::Number(model.version())
            }
            wanted => wanted,
        };
        let is_wanted = |number| wanted == VersionChoice::Latest || wanted == VersionChoice::Number(number);
        models.retain(|model| model.name() == name && is_wanted(model.version()));
        if models.is_empty() {
            let version = if version.is_empty() { String::new() } else { format!(" version {version}") };
            return Err(Error::invalid(format!("requested model '{name:.256}'{version} is not available")));
        }
    }
    Ok(models.iter().map(|model| of(model)).collect())
}

fn of(model: &Model) -> ModelStatistics {
    let all = model.statistics();
    let duration = |Tally { count, ns }| Some(StatisticDuration { count, ns });
    let last = all.last_inference.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    let batches = all.batches.iter().map(|(&rows, compute)| InferBatchStatistics {
        batch_size: rows as u64,
        compute_input: duration(compute.input),
        compute_infer: duration(compute.infer),
        compute_output: duration(compute.output),
    });
    ModelStatistics {
        name: model.name().to_string(),
        version: model.version().to_string(),
        last_inference: last.as_millis() as u64,
        inference_count: all.inference_count,
        execution_count: all.execution_count,
        inference_stats: Some(InferStatistics {
            success: duration(all.success),
            fail: duration(all.fail),
            queue: duration(all.queue),
            compute_input: duration(all.compute.input),
            compute_infer: duration(all.compute.infer),
            compute_output: duration(all.compute.output),
            cache_hit: duration(all.cache_hit),
            cache_miss: duration(all.cache_miss),
        }),
        batch_stats: batches.collect(),
        ..ModelStatistics::default()
    }
}

/// perf_analyzer reads every one of these without checking that it is there, and as an integer.
pub(crate) fn to_json(model: &ModelStatistics) -> Value {
    let duration = |duration: Option<StatisticDuration>| {
        let StatisticDuration { count, ns } = duration.unwrap_or_default();
        json!({"count": count, "ns": ns})
    };
    let requests = model.inference_stats.unwrap_or_default();
    let batches = model.batch_stats.iter().map(|batch| {
        json!({
            "batch_size": batch.batch_size,
            "compute_input": duration(batch.compute_input),
            "compute_infer": duration(batch.compute_infer),
            "compute_output": duration(batch.compute_output),
        })
    });
    json!({
        "name": model.name,
        "version": model.version,
        "last_inference": model.last_inference,
        "inference_count": model.inference_count,
        "execution_count": model.execution_count,
        "inference_stats": {
            "success": duration(requests.success),
            "fail": duration(requests.fail),
            "queue": duration(requests.queue),
            "compute_input": duration(requests.compute_input),
            "compute_infer": duration(requests.compute_infer),
            "compute_output": duration(requests.compute_output),
            "cache_hit": duration(requests.cache_hit),
            "cache_miss": duration(requests.cache_miss),
        },
        "response_stats": {},
        "batch_stats": Value::from_iter(batches),
        "memory_usage": [],
    })
}
