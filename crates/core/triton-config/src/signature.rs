//! Reconciles a model's configuration with the tensors that the model really has.
//!
//! What the configuration declares is checked against the model, and what it leaves out is taken
//! from the model. The result is the signature that clients see.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use infermux_model::{Error, Result, Signature, TensorSpec, are_compatible, list_names, spell_dims};
use infermux_tensor::DataType;
use infermux_wire::inference::{ModelConfig, ModelInput, ModelOutput, ModelTensorReshape};

use crate::scheduling::sequence_config;
use crate::{config_datatype, datatype, read_model_file};

/// The fields that a configured input and a configured output have in common.
struct DeclaredTensor<'a> {
    kind: &'static str,
    name: &'a str,
    data_type: &'a mut i32,
    dims: &'a mut Vec<i64>,
    reshape: &'a mut Option<ModelTensorReshape>,
    /// Whether the model sees it in a form other than `dims` behind the batch dimension.
    is_irregular: bool,
}

pub(super) struct Completion<'a> {
    /// The signature that the runtime read from the model, if any.
    pub real: Option<&'a Signature>,
    /// Whether to give a tensor with no dimensions of its own `dims: [1]`, as Triton does.
    pub like_triton: bool,
    pub model_dir: &'a Path,
}

/// Whether the configuration gives the shape of any tensor, and so decides whether the model batches.
pub(crate) fn declares_shapes(config: &ModelConfig) -> bool {
    config.input.iter().any(|it| !it.dims.is_empty()) || config.output.iter().any(|it| !it.dims.is_empty())
}

impl Completion<'_> {
    /// Adds the model's inputs that the configuration lacks, and its outputs if it names none.
    pub fn add_missing_tensors(&self, config: &mut ModelConfig) {
        let Some(real) = self.real else { return };
        let supplied = supplied_by_server(config);
        let is_open = |spec: &&TensorSpec| !supplied.iter().any(|name| spec.name == *name);
        let names_inputs = !config.input.is_empty();
        for spec in real.inputs.iter().filter(is_open) {
            // An optional input with no rows could be sent only to a model that does not batch.
            let has_rows = spec.dims.as_ref().is_some_and(|dims| dims.first() == Some(&-1));
            let is_wanted = !spec.optional || (!names_inputs && (config.max_batch_size == 0 || has_rows));
            if is_wanted && config.input.iter().all(|input| input.name != spec.name) {
                let name = spec.name.to_string();
                config.input.push(ModelInput { name, optional: spec.optional, ..ModelInput::default() });
            }
        }
        if config.output.is_empty() {
            let named =
                |spec: &TensorSpec| ModelOutput { name: spec.name.to_string(), ..ModelOutput::default() };
            config.output = real.outputs.iter().filter(is_open).map(named).collect();
        }
    }

    /// Fills in the datatypes and shapes that the configuration leaves out, and gives the inputs
    /// and outputs as clients see them.
    pub fn complete(&self, config: &mut ModelConfig) -> Result<(Vec<TensorSpec>, Vec<TensorSpec>)> {
        let mut mismatches = Vec::new();
        let tensors = self.reconcile(config, &mut mismatches);
        mismatches.into_iter().next().map_or(Ok(tensors), |(_, error)| Err(error))
    }

    /// As [`Self::complete`], but it notes each tensor that does not fit, by its path, and goes on.
    fn reconcile(
        &self,
        config: &mut ModelConfig,
        mismatches: &mut Vec<(String, Error)>,
    ) -> (Vec<TensorSpec>, Vec<TensorSpec>) {
        let batched = config.max_batch_size > 0;
        let supplied = supplied_by_server(config);
        let mut inputs = Vec::new();
        for (index, input) in config.input.iter_mut().enumerate() {
            let ModelInput { name, data_type, dims, reshape, .. } = input;
            let is_irregular = input.allow_ragged_batch || input.is_shape_tensor;
            let declared = DeclaredTensor { kind: "input", name, data_type, dims, reshape, is_irregular };
            let mut note = |field: &str, error| mismatches.push((format!("input[{index}].{field}"), error));
            let spec =
                self.complete_tensor(declared, self.real.map(|real| &real.inputs[..]), batched, &mut note);
            inputs.extend(spec.map(|spec| TensorSpec { optional: input.optional, ..spec }));
        }
        let mut outputs = Vec::new();
        for (index, output) in config.output.iter_mut().enumerate() {
            let ModelOutput { name, data_type, dims, reshape, .. } = output;
            let is_scattered = config.batch_output.iter().any(|it| it.target_name.contains(name));
            let is_irregular = is_scattered || output.is_shape_tensor;
            let declared = DeclaredTensor { kind: "output", name, data_type, dims, reshape, is_irregular };
            let mut note = |field: &str, error| mismatches.push((format!("output[{index}].{field}"), error));
            let spec =
                self.complete_tensor(declared, self.real.map(|real| &real.outputs[..]), batched, &mut note);
            let labels =
                self.labels(output).map_err(|error| note("label_filename", error)).unwrap_or_default();
            outputs.extend(spec.map(|spec| TensorSpec { labels, ..spec }));
        }
        let is_unfed = |spec: &&TensorSpec| {
            let is_supplied = supplied.iter().any(|name| spec.name == *name);
            !spec.optional && !is_supplied && config.input.iter().all(|input| spec.name != input.name)
        };
        for spec in self.real.iter().flat_map(|real| real.inputs.iter().filter(is_unfed)) {
            let error = Error::invalid(format!("the configuration lacks the model's input '{}'", spec.name));
            mismatches.push((String::new(), error.with_hint("add it under `input`, or allow auto-complete")));
        }
        (inputs, outputs)
    }

    /// `note` is told of each field that does not fit.
    fn complete_tensor(
        &self,
        mut it: DeclaredTensor<'_>,
        real: Option<&[TensorSpec]>,
        batched: bool,
        note: &mut impl FnMut(&str, Error),
    ) -> Option<TensorSpec> {
        let spec = real.map(|specs| {
            specs.iter().find(|spec| spec.name == it.name).ok_or_else(|| {
                it.invalid("is in the configuration but not in the model").with_hint(format!(
                    "the model's {}s are {}",
                    it.kind,
                    list_names(specs)
                ))
            })
        });
        let spec = spec.transpose().map_err(|error| note("name", error)).ok()?;
        let datatype = it.complete_datatype(spec).map_err(|error| note("data_type", error));
        let dims = it.complete_dims(spec, batched, self.like_triton).map_err(|error| note("dims", error));
        Some(TensorSpec::new(it.name, datatype.ok()?, dims.ok()?))
    }

    fn labels(&self, output: &ModelOutput) -> Result<Arc<[String]>> {
        if output.label_filename.is_empty() {
            return Ok(Arc::default());
        }
        read_model_file(self.model_dir, "", &output.label_filename)
            .and_then(|bytes| super::labels::parse(&output.label_filename, &bytes))
            .map_err(|error| error.prefixed(format!("the `label_filename` of output '{}': ", output.name)))
    }
}

impl DeclaredTensor<'_> {
    fn invalid(&self, problem: impl Display) -> Error {
        Error::invalid(format!("{} '{}' {problem}", self.kind, self.name))
    }

    fn complete_datatype(&mut self, real: Option<&TensorSpec>) -> Result<DataType> {
        let datatype = match (datatype(*self.data_type), real.map(|spec| spec.datatype)) {
            (Some(declared), Some(real)) if declared != real => {
                let error =
                    self.invalid(format!("is {declared} in the configuration, but {real} in the model"));
                return Err(error.with_hint("correct its `data_type`, or leave that out"));
            }
            (declared, real) => declared.or(real).ok_or_else(|| self.invalid("has no `data_type`"))?,
        };
        *self.data_type = config_datatype(datatype);
        Ok(datatype)
    }

    /// Gives the whole shape, or `None` if even the rank is unknown.
    fn complete_dims(
        &mut self,
        real: Option<&TensorSpec>,
        batched: bool,
        like_triton: bool,
    ) -> Result<Option<Vec<i64>>> {
        let with_batch = |dims: &[i64]| [&[-1][..usize::from(batched)], dims].concat();
        let real_dims = real.and_then(|spec| spec.dims.as_deref());
        if batched && !self.is_irregular && real_dims.is_some_and(|dims| dims.first() != Some(&-1)) {
            let real = spell_dims(real_dims.unwrap_or_default());
            return Err(self
                .invalid(format!("has shape {real} in the model, which leaves no room for a batch"))
                .with_hint("set `max_batch_size: 0`, or export the model with a variable first dimension"));
        }
        if self.dims.is_empty() {
            let Some(real_dims) = real_dims else {
                *self.dims = vec![-1];
                return real.map(|_| None).ok_or_else(|| self.invalid("has no `dims`"));
            };
            *self.dims = real_dims.get(usize::from(batched)..).unwrap_or_default().to_vec();
            if self.dims.is_empty() && like_triton {
                (*self.dims, *self.reshape) = (vec![1], Some(ModelTensorReshape::default()));
            }
        } else if let Some(real_dims) = real_dims.filter(|_| !self.is_irregular) {
            // A configuration cannot have empty `dims`, so it gives a scalar dimensions of 1.
            if real_dims.is_empty() && self.reshape.is_none() && self.dims.iter().all(|&dim| dim == 1) {
                *self.reshape = Some(ModelTensorReshape::default());
            }
            let seen = with_batch(self.reshape.as_ref().map_or(self.dims, |reshape| &reshape.shape));
            if !are_compatible(&seen, real_dims) {
                let (seen, real) = (spell_dims(&seen), spell_dims(real_dims));
                let fitting = match real_dims.get(usize::from(batched)..).unwrap_or_default() {
                    [] if !batched && self.reshape.is_none() => spell_dims(&[1]),
                    dims => spell_dims(dims),
                };
                let field = if self.reshape.is_some() { "reshape" } else { "dims" };
                return Err(self
                    .invalid(format!("has shape {seen} by the configuration, but {real} in the model"))
                    .with_hint(format!(
                        "make its `{field}` {fitting}; \
                         `max_batch_size` above 0 adds a first dimension that `dims` leaves out"
                    )));
            }
        }
        Ok(Some(with_batch(self.dims)))
    }
}

/// Each way in which a configuration does not fit the model's `real` tensors, with the field's path.
pub(crate) fn mismatches(config: &ModelConfig, real: &Signature, model_dir: &Path) -> Vec<(String, Error)> {
    let completion = Completion { real: Some(real), like_triton: false, model_dir };
    let (mut config, mut mismatches) = (config.clone(), Vec::new());
    completion.add_missing_tensors(&mut config);
    completion.reconcile(&mut config, &mut mismatches);
    mismatches
}

/// The tensors that the server feeds or takes itself: controls, state and batch inputs.
fn supplied_by_server(config: &ModelConfig) -> Vec<String> {
    let mut names: Vec<String> = config.batch_input.iter().flat_map(|it| it.target_name.clone()).collect();
    if let Some(sequence) = sequence_config(config) {
        names.extend(sequence.control_input.iter().map(|control| control.name.clone()));
        names.extend(
            sequence.state.iter().flat_map(|state| [state.input_name.clone(), state.output_name.clone()]),
        );
    }
    names
}
