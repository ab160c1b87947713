//! Lets requests of different lengths share a batch, by padding them to the longest.

use infermux_model::samples::{check_size, generate};
use infermux_model::{Error, Padding, Result, Signature, TensorSpec, list_names};
use infermux_tensor::{Name, NamedTensor, Tensor, TensorError, rows};

#[derive(Debug, Clone, Default)]
pub(crate) enum Padder {
    #[default]
    None,
    /// TensorFlow Serving's way: every later dimension, with each tensor's own first element.
    WithFirstElement,
    AlongAxes(Axes),
}

/// A request has one length, which all its padded inputs and trimmed outputs share.
#[derive(Debug, Clone)]
pub(crate) struct Axes {
    /// Each with its axis and one element of filler.
    inputs: Vec<(Name, usize, Tensor)>,
    outputs: Vec<(Name, usize)>,
}

impl Axes {
    pub fn new(padding: &Padding, signature: &Signature) -> Result<Self> {
        let inputs = padding.inputs.iter().map(|(name, axis, value)| {
            let spec = free_axis("input", &signature.inputs, name, *axis)?;
            Ok((name.clone(), *axis, generate(spec.datatype, &[1], || *value)?))
        });
        let inputs = inputs.collect::<Result<_>>()?;
        for (name, axis) in &padding.outputs {
            free_axis("output", &signature.outputs, name, *axis)?;
        }
        Ok(Self { inputs, outputs: padding.outputs.clone() })
    }

    pub fn axis_of(&self, input: &str) -> Option<usize> {
        self.inputs.iter().find(|(name, ..)| name == input).map(|&(_, axis, _)| axis)
    }

    /// `None` if the padded inputs disagree, and the request must run alone.
    pub fn length(&self, inputs: &[NamedTensor]) -> Option<usize> {
        let mut lengths =
            inputs.iter().filter_map(|it| it.tensor.shape().get(self.axis_of(&it.name)?).copied());
        lengths.next().filter(|&first| lengths.all(|length| length == first))
    }

    /// Lengths that agree in their two leading bits batch together, so at most a third of a batch
    /// is padding. Up to 8, a row's length hardly adds to its cost.
    pub fn group(length: usize) -> (u32, usize) {
        let last = length.max(8) - 1;
        (last.ilog2(), last >> (last.ilog2() - 1))
    }

    pub fn trim(&self, outputs: &mut [NamedTensor], length: usize) -> Result<()> {
        for (name, axis) in &self.outputs {
            if let Some(output) = outputs.iter_mut().find(|output| output.name == *name) {
                output.tensor = rows::crop(&output.tensor, *axis, length).map_err(|error| {
                    Error::internal(format!("output '{name}' cannot be trimmed: {error}"))
                })?;
            }
        }
        Ok(())
    }
}

fn free_axis<'a>(kind: &str, specs: &'a [TensorSpec], name: &str, axis: usize) -> Result<&'a TensorSpec> {
    let spec = specs.iter().find(|spec| spec.name == name).ok_or_else(|| {
        Error::invalid(format!("padding names the {kind} '{name}', which the model lacks"))
            .with_hint(format!("its {kind}s are {}", list_names(specs)))
    })?;
    if axis == 0 || spec.dims.as_ref().is_some_and(|dims| dims.get(axis).is_none_or(|&dim| dim >= 0)) {
        return Err(Error::invalid(format!("axis {axis} of {kind} '{name}' is not a variable length"))
            .with_hint("axis 0 counts rows, so a sequence's length is usually axis 1"));
    }
    Ok(spec)
}

impl Padder {
    /// Joins every request's input called `name` along the first dimension.
    pub fn join(&self, name: &str, parts: &[&Tensor]) -> Result<Tensor> {
        let described = |error: TensorError| Error::invalid(format!("input '{name}': {error}"));
        let configured = match self {
            Self::None => return rows::join(parts).map_err(described),
            Self::WithFirstElement => None,
            Self::AlongAxes(axes) => axes.inputs.iter().find(|it| it.0 == name).map(|it| &it.2.data()[..]),
        };
        let mut shape = rows::bounding_shape(parts.iter().copied());
        let (Some(first), false) = (parts.first(), shape.is_empty()) else {
            return Err(described(TensorError::NotJoinable));
        };
        shape[0] = parts.iter().filter_map(|part| part.shape().first()).sum();
        check_size(first.datatype(), &shape)?;
        let pad = |part: &&Tensor| {
            shape[0] = part.shape().first().copied().unwrap_or(0);
            rows::pad(part, &shape, configured.or_else(|| first_element(part)).unwrap_or_default())
        };
        let padded: Vec<Tensor> = parts.iter().map(pad).collect::<Result<_, _>>().map_err(described)?;
        rows::join(&padded.iter().collect::<Vec<_>>()).map_err(described)
    }
}

fn first_element(tensor: &Tensor) -> Option<&[u8]> {
    let length = tensor.datatype().size().or_else(|| Some(4 + tensor.strings().next()?.len()))?;
    tensor.data().get(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_most_a_third_of_a_row_is_padding() {
        for short in 8..600 {
            let long =
                (short..1000).take_while(|&long| Axes::group(long) == Axes::group(short)).last().unwrap();
            assert!((long - short) * 3 <= long, "{short} is padded to {long}");
        }
        assert_eq!(Axes::group(0), Axes::group(8));
    }
}
