//! Runs a configuration's `model_warmup` samples on every instance.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use infermux_tensor::{DataType, NamedTensor, Tensor};
use infermux_wire::inference::ModelWarmup;
use infermux_wire::inference::model_warmup::{Input, input::InputDataType};

use super::interface::read_model_file;
use super::samples::{check_size, generate, is_float};
use super::{Measure, Model};
use crate::config::datatype;
use crate::{Error, Job, Payload, Request, Responder, Result, Slot, run};

pub(super) fn warm_up(model: &Arc<Model>, model_dir: &Path) -> Result<()> {
    for sample in &model.config.model_warmup {
        run_sample(model, sample, model_dir)
            .map_err(|error| error.prefixed(format!("warm-up sample '{}' failed: ", sample.name)))?;
    }
    Ok(())
}

fn run_sample(model: &Arc<Model>, sample: &ModelWarmup, model_dir: &Path) -> Result<()> {
    let max_rows = model.signatures[0].max_batch_size;
    let mut inputs = Vec::new();
    for (name, input) in &sample.inputs {
        let has_rows = max_rows > 0 && !model.entries[0].contract.shape_tensors.iter().any(|it| it == name);
        let tensor =
            make_tensor(input, has_rows, model_dir).map_err(|e| e.prefixed(format!("input '{name}': ")))?;
        inputs.push(NamedTensor::new(name, tensor));
    }
    // A sample may also hold a sequence's controls and state, which no client could send.
    let (own, declared) = inputs
        .into_iter()
        .partition(|input| model.controls.as_ref().is_some_and(|controls| controls.supplies(&input.name)));
    let mut request = Request { payload: Payload::Tensors(declared), ..Request::default() };
    let contract = &model.entries[0].contract;
    let measure = contract.check(&model.name, &model.signatures[0], &request)?;
    contract.reshape_inputs(&mut request.payload)?;
    if let Some(controls) = &model.controls {
        controls.prepare_sample(&mut request, own);
    }

    // Triton loads a model whose sample is larger than any batch, so this must too.
    let requests = (sample.batch_size as usize).clamp(1, max_rows.max(1));
    for instance in 0..model.instances {
        (0..sample.count.max(1)).try_for_each(|_| run_batch(model, instance, &request, measure, requests))?;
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
            let (responder, reply) = Responder::new(model, request, measure, Instant::now());
            (Job { request: request.clone(), responder }, reply)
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

fn make_tensor(input: &Input, has_rows: bool, model_dir: &Path) -> Result<Tensor> {
    let datatype = datatype(input.data_type).ok_or_else(|| Error::invalid("it has no `data_type`"))?;
    let dims = has_rows.then_some(&1).into_iter().chain(&input.dims).map(|&dim| usize::try_from(dim));
    let shape: Vec<usize> =
        dims.collect::<Result<_, _>>().map_err(|_| Error::invalid("its `dims` must give every length"))?;
    check_size(datatype, &shape)?;
    let tensor = match &input.input_data_type {
        Some(InputDataType::InputDataFile(file)) => {
            Tensor::new(datatype, &shape, read_model_file(model_dir, "warmup", file)?)
        }
        Some(InputDataType::RandomData(true)) if datatype != DataType::Bytes => {
            // Small integers, since they are so often indices.
            let next = || if is_float(datatype) { fastrand::f64() } else { fastrand::u8(0..2).into() };
            return generate(datatype, &shape, next);
        }
        _ => Tensor::zeros(datatype, &shape),
    };
    tensor.map_err(|error| Error::invalid(error.to_string()))
}
