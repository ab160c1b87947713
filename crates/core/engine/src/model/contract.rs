//! Holds requests to a signature, and translates between the shapes that clients and the model see.
//!
//! The messages begin as Triton's do, because clients match on them.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use infermux_tensor::{DataType, Name, NamedTensor, Shape, Tensor};
use infermux_wire::inference::{ModelConfig, ModelTensorReshape};

use crate::run::{Axes, Padder};
use crate::{Error, Payload, Request, Result, Signature, TensorSpec};

/// The size of a request or a batch, which is all that a scheduler knows of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Measure {
    /// Equal for requests that can be joined.
    pub shape: u64,
    pub rows: usize,
    pub bytes: usize,
}

impl Measure {
    /// The `shape` of requests that join no other.
    pub const ALONE: u64 = u64::MAX;

    pub fn runs_alone(&self) -> bool {
        self.shape == Self::ALONE
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RowRule {
    /// The first dimension means nothing special.
    #[default]
    None,
    /// Every input has the same number of rows, up to this.
    AtMost(usize),
    /// Batching was our idea, so it refuses nothing: a request that does not fit runs alone.
    Lenient,
}

#[derive(Debug, Default)]
pub(crate) struct Contract {
    pub rows: RowRule,
    /// Inputs whose later dimensions may differ within a batch.
    pub ragged: Vec<Name>,
    pub padder: Padder,
    /// Tensors that hold a shape, and so have no rows.
    pub shape_tensors: Vec<Name>,
    /// A service converts numbers of any datatype itself, and its signatures without outputs take only HTTP.
    pub is_service: bool,
    input_reshapes: Vec<Reshape>,
    output_reshapes: Vec<Reshape>,
}

/// Both sides leave out the batch dimension. Their `-1`s correspond in order.
#[derive(Debug)]
struct Reshape {
    name: Name,
    from: Vec<i64>,
    to: Vec<i64>,
}

static SHAPE_HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

impl Contract {
    pub fn new(rows: RowRule) -> Self {
        Self { rows, ..Self::default() }
    }

    /// Whether checking or padding a request looks at more than its tensors' shapes.
    pub fn reads_elements(&self) -> bool {
        !(matches!(self.padder, Padder::None) && self.shape_tensors.is_empty())
    }

    pub fn configured(rows: RowRule, config: &ModelConfig) -> Self {
        let mut contract = Self::new(rows);
        let reshape = |name: &str, dims: &[i64], reshape: &Option<ModelTensorReshape>| {
            Some(Reshape { name: name.into(), from: dims.to_vec(), to: reshape.as_ref()?.shape.clone() })
        };
        for input in &config.input {
            contract.input_reshapes.extend(reshape(&input.name, &input.dims, &input.reshape));
            contract.ragged.extend(input.allow_ragged_batch.then(|| input.name.as_str().into()));
            contract.shape_tensors.extend(input.is_shape_tensor.then(|| input.name.as_str().into()));
        }
        for output in &config.output {
            let reversed = reshape(&output.name, &output.dims, &output.reshape);
            contract.output_reshapes.extend(reversed.map(|it| Reshape { from: it.to, to: it.from, ..it }));
            contract.shape_tensors.extend(output.is_shape_tensor.then(|| output.name.as_str().into()));
        }
        contract
    }

    pub fn check(&self, model: &str, signature: &Signature, request: &Request) -> Result<Measure> {
        let bytes = request.payload.byte_size();
        if matches!(request.payload, Payload::Opaque(_)) {
            return Ok(Measure { shape: 0, rows: 1, bytes });
        }
        if self.is_service && signature.outputs.is_empty() {
            return Err(Error::invalid(format!(
                "'{}' of service '{model}' takes no tensors",
                signature.name
            ))
            .with_hint("call the service's own HTTP route"));
        }
        let inputs = request.payload.tensors();
        check_names(model, signature, inputs, &request.outputs)?;

        let mut hasher = SHAPE_HASHER.build_hasher();
        let (mut rows, mut alone) = (None, false);
        for spec in &signature.inputs {
            let input = inputs.iter().find(|input| input.name == spec.name).map(|input| &input.tensor);
            input.is_some().hash(&mut hasher);
            let Some(tensor) = input else { continue };
            let are_numbers = || tensor.datatype() != DataType::Bytes && spec.datatype != DataType::Bytes;
            if tensor.datatype() != spec.datatype && !(self.is_service && are_numbers()) {
                let (name, given, expected) = (&spec.name, tensor.datatype(), spec.datatype);
                return Err(Error::invalid(format!(
                    "inference input '{name}' data-type is '{given}', but model '{model}' expects '{expected}'"
                ))
                .with_hint(format!("send it as {expected}; values are never cast")));
            }
            if self.rows != RowRule::None && self.shape_tensors.contains(&spec.name) {
                let unbatched = TensorSpec {
                    dims: spec.dims.as_ref().map(|dims| dims.iter().skip(1).copied().collect()),
                    ..spec.clone()
                };
                unbatched
                    .accepts(tensor.shape())
                    .then_some(())
                    .ok_or_else(|| wrong_shape(model, &unbatched, tensor))?;
                tensor.hash(&mut hasher);
                continue;
            }
            if !spec.accepts(tensor.shape()) {
                // A reshape is defined only for the declared shape.
                if !request.lax_shapes || self.input_reshapes.iter().any(|it| it.name == spec.name) {
                    return Err(wrong_shape(model, spec, tensor));
                }
                alone |= self.rows == RowRule::Lenient;
            }
            let Some((&first, row)) = tensor.shape().split_first().filter(|_| self.rows != RowRule::None)
            else {
                alone |= self
                    .misfit(|| format!("input '{}' of model '{model}' has no batch dimension", spec.name))?;
                tensor.shape().hash(&mut hasher);
                continue;
            };
            let expected = *rows.get_or_insert(first);
            if first != expected {
                alone |= self.misfit(|| {
                    let name = &spec.name;
                    format!("input '{name}' batch size does not match other inputs for '{model}': it has {first} rows, and they have {expected}")
                })?;
            }
            match &self.padder {
                _ if self.ragged.contains(&spec.name) => {}
                Padder::None => row.hash(&mut hasher),
                Padder::WithFirstElement => (row.len(), tensor.data().is_empty()).hash(&mut hasher),
                Padder::AlongAxes(axes) => {
                    let padded = axes.axis_of(&spec.name);
                    (1..)
                        .zip(row)
                        .filter(|(axis, _)| Some(*axis) != padded)
                        .for_each(|it| it.hash(&mut hasher));
                }
            }
        }
        if let Padder::AlongAxes(axes) = &self.padder {
            alone |= axes.length(inputs).map(|length| Axes::group(length).hash(&mut hasher)).is_none();
        }
        alone |= self.check_rows(model, rows, request.lax_shapes)?;
        let shape = if alone { Measure::ALONE } else { hasher.finish() };
        Ok(Measure { shape, rows: rows.unwrap_or(1), bytes })
    }

    /// For a request that cannot be joined with others: whether it runs alone, or the error.
    fn misfit(&self, message: impl FnOnce() -> String) -> Result<bool> {
        match self.rows {
            RowRule::None => Ok(false),
            RowRule::Lenient => Ok(true),
            RowRule::AtMost(_) => Err(Error::invalid(message())
                .with_hint("the first dimension of every input counts the rows of the request")),
        }
    }

    fn check_rows(&self, model: &str, rows: Option<usize>, lax: bool) -> Result<bool> {
        match (self.rows, rows) {
            (RowRule::None, _) => Ok(false),
            (RowRule::AtMost(limit), Some(rows)) if rows > limit => Err(Error::invalid(if lax {
                format!("Task size {rows} is larger than maximum input batch size {limit} of model '{model}'")
            } else {
                format!(
                    "inference request batch-size must be <= {limit} for '{model}', but it has {rows} rows"
                )
            })
            .with_hint("split the request, or raise `max_batch_size`")),
            (RowRule::AtMost(_), Some(0)) if !lax => Err(Error::invalid(format!(
                "input byte size mismatch for model '{model}': a request needs at least one row, and it has none"
            ))),
            (_, rows) => Ok(rows.is_none_or(|rows| rows == 0)),
        }
    }

    pub fn reshape_inputs(&self, payload: &mut Payload) -> Result<()> {
        let Payload::Tensors(inputs) = payload else { return Ok(()) };
        for reshape in &self.input_reshapes {
            if let Some(input) = inputs.iter_mut().find(|input| input.name == reshape.name)
                && !self.apply(reshape, &mut input.tensor)
            {
                let (name, shape, to) = (&input.name, input.tensor.shape(), &reshape.to);
                return Err(Error::invalid(format!(
                    "input '{name}' of shape {shape:?} cannot be reshaped to {to:?}"
                )));
            }
        }
        Ok(())
    }

    /// Keeps the outputs that were asked for, in the shapes that clients see. One that is not of the
    /// configured shape goes out as it is, as in Triton.
    pub fn present(&self, signature: &Signature, wanted: &[Name], payload: &mut Payload) {
        let Payload::Tensors(outputs) = payload else { return };
        if !wanted.is_empty() {
            outputs.retain(|output| wanted.contains(&output.name));
        } else if !signature.outputs.is_empty() {
            outputs.retain(|output| signature.output(&output.name).is_some());
        }
        for reshape in &self.output_reshapes {
            if let Some(output) = outputs.iter_mut().find(|output| output.name == reshape.name) {
                self.apply(reshape, &mut output.tensor);
            }
        }
    }

    fn apply(&self, reshape: &Reshape, tensor: &mut Tensor) -> bool {
        let has_rows = self.rows != RowRule::None && !self.shape_tensors.contains(&reshape.name);
        let Some((batch, lengths)) = tensor.shape().split_at_checked(has_rows.into()) else { return false };
        if lengths.len() != reshape.from.len() {
            return false;
        }
        let mut free =
            reshape.from.iter().zip(lengths).filter(|(dim, _)| **dim < 0).map(|(_, &length)| length);
        let rest = reshape.to.iter().map(|&dim| usize::try_from(dim).ok().or_else(|| free.next()));
        let shape: Option<Shape> = batch.iter().copied().map(Some).chain(rest).collect();
        shape.is_some_and(|shape| tensor.reshape(&shape).is_ok())
    }
}

fn check_names(model: &str, signature: &Signature, inputs: &[NamedTensor], outputs: &[Name]) -> Result<()> {
    let required = || signature.inputs.iter().filter(|spec| !spec.optional);
    for (index, NamedTensor { name, .. }) in inputs.iter().enumerate() {
        if signature.input(name).is_none() {
            return Err(Error::invalid(format!("unexpected inference input '{name}' for model '{model}'"))
                .with_hint(format!("its inputs are {}", names(&signature.inputs))));
        }
        if inputs[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(
                Error::invalid(format!("input '{name}' already exists in request")).with_hint("send it once")
            );
        }
    }
    let mut missing = required().filter(|spec| inputs.iter().all(|input| input.name != spec.name)).peekable();
    if missing.peek().is_some() {
        let (expected, got) = (required().count(), inputs.len());
        let given = spell(&Vec::from_iter(inputs.iter().map(|input| format!("'{}'", input.name))));
        let missing = spell(&Vec::from_iter(missing.map(|spec| format!("'{}'", spec.name))));
        let expected = match signature.inputs.len() {
            most if most > expected => format!("number of inputs between {expected} and {most}"),
            _ => format!("{expected} inputs"),
        };
        return Err(Error::invalid(format!(
            "expected {expected} but got {got} inputs for model '{model}'. Got input(s) {given}, but missing \
             required input(s) {missing}. Please provide all required input(s)."
        )));
    }
    match outputs.iter().find(|name| !signature.outputs.is_empty() && signature.output(name).is_none()) {
        Some(name) => {
            Err(Error::invalid(format!("unexpected inference output '{name}' for model '{model}'"))
                .with_hint(format!("its outputs are {}", names(&signature.outputs))))
        }
        None => Ok(()),
    }
}

pub(crate) fn names<'a>(specs: impl IntoIterator<Item = &'a TensorSpec>) -> String {
    format!("[{}]", specs.into_iter().map(|spec| format!("'{}'", spec.name)).collect::<Vec<_>>().join(", "))
}

/// A shape as Triton spells it: `[-1,4]`.
pub(crate) fn spell(dims: &[impl ToString]) -> String {
    format!("[{}]", dims.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
}

fn wrong_shape(model: &str, spec: &TensorSpec, tensor: &Tensor) -> Error {
    let (expected, got) = (spell(spec.dims.as_deref().unwrap_or_default()), spell(tensor.shape()));
    let name = &spec.name;
    let error = Error::invalid(format!(
        "unexpected shape for input '{name}' for model '{model}'. Expected {expected}, got {got}"
    ));
    let with_batch = [&[1], tensor.shape()].concat();
    if spec.accepts(&with_batch) {
        return error
            .with_hint(format!("the first dimension counts rows: send one row as {}", spell(&with_batch)));
    }
    error.with_hint("-1 stands for any length; every other must match")
}
