//! Operators that take indices, whose versions in the engine fail on one that is negative or out of range.

use tract_onnx::prelude::tract_ndarray::ArrayD;
use tract_onnx::tract_core::ops::logic::Iff;
use tract_onnx::tract_hir::internal::*;

use super::wiring::{Outlets, Wiring, axis_of};

/// `GatherND` and `ScatterND`, each of whose indices is a list of coordinates.
pub fn by_coordinates(node: &mut Wiring<'_>) -> Outlets {
    let (data, indices) = (node.input(0)?, node.input(1)?);
    let (first, shape) = (usize::try_from(node.int("batch_dims", 0)?)?, node.fact(indices)?.shape);
    let depth = shape.last().context("its indices are a scalar")?.to_usize()?;
    let from_start = node.function(&[data, indices], tvec!(i64::fact(shape)), move |inputs| {
        let lengths = inputs[0].shape().get(first..first + depth).context("its indices are too long")?;
        let mut indices = inputs[1].cast_to::<i64>()?.into_owned();
        for (index, &length) in
            indices.to_plain_array_view_mut::<i64>()?.iter_mut().zip(lengths.iter().cycle())
        {
            let within = axis_of(*index, length).ok();
            *index = within.with_context(|| format!("index {index} is outside a length of {length}"))? as i64;
        }
        Ok(tvec!(indices.into_tvalue()))
    })?;
    node.inputs[1] = Some(from_start[0]);
    node.by_engine()
}

pub fn one_hot(node: &mut Wiring<'_>) -> Outlets {
    let (indices, values) = (node.input(0)?, node.input(2)?);
    let Some(&[depth @ 1..=i64::MAX]) = node.known::<i64>(node.input(1)?).as_deref() else {
        bail!("`depth` must be a constant above 0");
    };
    let mut shape = node.fact(indices)?.shape.to_tvec();
    let axis = axis_of(node.int("axis", -1)?, shape.len() + 1)?;
    shape.insert(axis, depth.to_dim());
    let is_hot = node.function(&[indices], tvec!(bool::fact(shape)), move |inputs| {
        let mut shape = inputs[0].shape().to_vec();
        let inner: usize = shape[axis..].iter().product();
        shape.insert(axis, depth as usize);
        let mut is_hot = ArrayD::from_elem(shape, false);
        let places = is_hot.as_slice_mut().context("it is not contiguous")?;
        for (place, &index) in inputs[0].cast_to::<i64>()?.to_plain_array_view::<i64>()?.iter().enumerate() {
            if let Ok(index) = axis_of(index, depth as usize) {
                places[(place / inner * depth as usize + index) * inner + place % inner] = true;
            }
        }
        Ok(tvec!(is_hot.into_tvalue()))
    })?;
    let off = node.wire(tract_core::ops::array::Slice::new(0, 0, 1), &[values])?;
    let on = node.wire(tract_core::ops::array::Slice::new(0, 1, 2), &[values])?;
    let inputs = node.align(&[is_hot[0], on, off])?;
    Ok(tvec!(node.wire(Iff, &inputs)?))
}
