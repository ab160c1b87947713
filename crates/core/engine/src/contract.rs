//! Validates requests against a signature, and converts between the client's shapes and the model's.
//!
//! The messages begin as Triton's do, because clients match on them.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use infermux_model::scheduling::RowRule;
use infermux_model::{
    Error, Layout, Payload, Request, Reshape, Result, Signature, TensorSpec, list_names, spell_dims,
};
use infermux_tensor::{DataType, Name, NamedTensor, Shape, Tensor};

use crate::padding::{Axes, Padder};
use crate::schedule::Measure;

#[derive(Debug)]
pub(crate) struct Contract {
    pub rows: RowRule,
    pub layout: Layout,
    pub padder: Padder,
    /// A service converts numbers of any datatype itself, and its signatures without outputs take only HTTP.
    pub is_service: bool,
}

static SHAPE_HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

impl Contract {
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
            if self.rows != RowRule::None && self.layout.shape_tensors.contains(&spec.name) {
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
                if !request.lax_shapes || self.layout.input_reshapes.iter().any(|it| it.name == spec.name) {
                    return Err(wrong_shape(model, spec, tensor));
                }
                alone |= self.rows == RowRule::Lenient;
            }
            let Some((&first, row)) = tensor.shape().split_first().filter(|_| self.rows != RowRule::None)
            else {
                alone |= self.cannot_join(|| {
                    format!("input '{}' of model '{model}' has no batch dimension", spec.name)
                })?;
                tensor.shape().hash(&mut hasher);
                continue;
            };
            let expected = *rows.get_or_insert(first);
            if first != expected {
                alone |= self.cannot_join(|| {
                    let name = &spec.name;
                    format!("input '{name}' batch size does not match other inputs for '{model}': it has {first} rows, and they have {expected}")
                })?;
            }
            match &self.padder {
                _ if self.layout.ragged.contains(&spec.name) => {}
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
    fn cannot_join(&self, message: impl FnOnce() -> String) -> Result<bool> {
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
        for reshape in &self.layout.input_reshapes {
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
        for reshape in &self.layout.output_reshapes {
            if let Some(output) = outputs.iter_mut().find(|output| output.name == reshape.name) {
                self.apply(reshape, &mut output.tensor);
            }
        }
    }

    fn apply(&self, reshape: &Reshape, tensor: &mut Tensor) -> bool {
        let has_rows = self.rows != RowRule::None && !self.layout.shape_tensors.contains(&reshape.name);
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
                .with_hint(format!("its inputs are {}", list_names(&signature.inputs))));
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
        let given = spell_dims(&Vec::from_iter(inputs.iter().map(|input| format!("'{}'", input.name))));
        let missing = spell_dims(&Vec::from_iter(missing.map(|spec| format!("'{}'", spec.name))));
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
                .with_hint(format!("its outputs are {}", list_names(&signature.outputs))))
        }
        None => Ok(()),
    }
}

fn wrong_shape(model: &str, spec: &TensorSpec, tensor: &Tensor) -> Error {
    let (expected, got) = (spell_dims(spec.dims.as_deref().unwrap_or_default()), spell_dims(tensor.shape()));
    let name = &spec.name;
    let error = Error::invalid(format!(
        "unexpected shape for input '{name}' for model '{model}'. Expected {expected}, got {got}"
    ));
    let with_batch = [&[1], tensor.shape()].concat();
    if spec.accepts(&with_batch) {
        return error.with_hint(format!(
            "the first dimension counts rows: send one row as {}",
            spell_dims(&with_batch)
        ));
    }
    error.with_hint("-1 stands for any length; every other must match")
}
