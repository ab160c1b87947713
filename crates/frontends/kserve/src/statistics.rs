//! The core's statistics in Triton's form.

use std::time::UNIX_EPOCH;

use infermux_engine::{Error, Model, Result, Tally, VersionChoice};
use infermux_wire::inference::{InferBatchStatistics, InferStatistics, ModelStatistics, StatisticDuration};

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
