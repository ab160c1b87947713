//! Runs a configuration's `model_warmup` samples on every instance.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use infermux_model::{Payload, Request, Result};
use infermux_triton_config::{WarmupSample, warmup_samples};

use super::slot::Slot;
use super::{Job, Model, Pending, run};
use crate::schedule::Measure;

pub(super) fn warm_up(model: &Arc<Model>, model_dir: &Path) -> Result<()> {
    for sample in warmup_samples(&model.config, &model.spec, model_dir) {
        let name = sample.name;
        run_sample(model, sample)
            .map_err(|error| error.prefixed(format!("warm-up sample '{name}' failed: ")))?;
    }
    Ok(())
}

fn run_sample(model: &Arc<Model>, sample: WarmupSample<'_>) -> Result<()> {
    let (inputs, requests) = (sample.inputs?, sample.requests_per_batch);
    // A sample may also hold a sequence's controls and state, which no client could send.
    let (own, declared) = inputs
        .into_iter()
        .partition(|input| model.controls.as_ref().is_some_and(|controls| controls.supplies(&input.name)));
    let mut request = Request { payload: Payload::Tensors(declared), ..Request::default() };
    let contract = &model.entries[0].contract;
    let measure = contract.check(&model.spec.name, &model.spec.signatures[0], &request)?;
    contract.reshape_inputs(&mut request.payload)?;
    if let Some(controls) = &model.controls {
        controls.prepare_sample(&mut request, own);
    }

    for instance in 0..model.spec.instances {
        (0..sample.batches).try_for_each(|_| run_batch(model, instance, &request, measure, requests))?;
    }
    Ok(())
}

fn run_batch(
    model: &Arc<Model>,
    instance: usize,
    request: &Request,
    measure: Measure,
    count: usize,
) -> Result<()> {
    let (jobs, replies): (Vec<_>, Vec<_>) = (0..count)
        .map(|_| {
            let (pending, reply) = Pending::new(model, request, measure, Instant::now());
            (Job::new(request.clone(), Some(pending)), reply)
        })
        .unzip();
    run::start(Slot::unscheduled(model, 0, instance), jobs, true);
    // All at once, since a model may not finish one stream until another has been read.
    let drained = replies.into_iter().map(|mut reply| async move {
        while let Some(response) = reply.next().await {
            response?;
        }
        Ok(())
    });
    model.serving.runtime.block_on(futures_util::future::try_join_all(drained)).map(drop)
}
