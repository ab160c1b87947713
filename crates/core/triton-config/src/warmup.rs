//! Makes the tensors of a configuration's `model_warmup` samples.

use std::path::Path;

use infermux_model::samples::{check_size, generate, is_float};
use infermux_model::{Error, ModelSpec, Result};
use infermux_tensor::{DataType, NamedTensor, Tensor};
use infermux_wire::inference::ModelConfig;
use infermux_wire::inference::model_warmup::Input;
use infermux_wire::inference::model_warmup::input::InputDataType;

use crate::{datatype, read_model_file};

pub struct WarmupSample<'a> {
    pub name: &'a str,
    /// Of one request.
    pub inputs: Result<Vec<NamedTensor>>,
    pub requests_per_batch: usize,
    /// How many batches each instance runs.
    pub batches: u32,
}

/// Each sample's tensors are made only when it is reached.
pub fn warmup_samples<'a>(
    config: &'a ModelConfig,
    spec: &'a ModelSpec,
    model_dir: &'a Path,
) -> impl Iterator<Item = WarmupSample<'a>> {
    let max_rows = spec.signatures[0].max_batch_size;
    let input = move |(name, input): (&String, &Input)| {
        let has_rows = max_rows > 0 && !spec.layout.shape_tensors.iter().any(|it| it == name);
        let tensor = make_tensor(input, has_rows, model_dir);
        Ok(NamedTensor::new(name, tensor.map_err(|error| error.prefixed(format!("input '{name}': ")))?))
    };
    config.model_warmup.iter().map(move |sample| WarmupSample {
        name: &sample.name,
        inputs: sample.inputs.iter().map(input).collect(),
        // Triton loads a model whose sample is larger than any batch, so this must too.
        requests_per_batch: (sample.batch_size as usize).clamp(1, max_rows.max(1)),
        batches: sample.count.max(1),
    })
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
