//! To 8-bit integers and back, with ONNX Runtime's rounding. Tensors never get the engine's quantised
//! types, whose operators round otherwise.

use tract_onnx::prelude::tract_ndarray::Zip;
use tract_onnx::tract_hir::internal::*;

use super::wiring::{Outlets, Wiring, axis_of};

pub fn quantize(node: &mut Wiring<'_>) -> Outlets {
    let datatype =
        node.optional(2).map_or(Ok(DatumType::U8), |zero| node.fact(zero).map(|it| it.datum_type))?;
    let (low, high) = match datatype {
        DatumType::U8 => (0.0, 255.0),
        DatumType::I8 => (-128.0, 127.0),
        other => bail!("it does not give {other:?}"),
    };
    convert(node, datatype, move |x, scale, zero| ((x / scale).round_ties_even() + zero).clamp(low, high))
}

pub fn dequantize(node: &mut Wiring<'_>) -> Outlets {
    convert(node, DatumType::F32, |x, scale, zero| (x - zero) * scale)
}

/// Applies `each` to every element, with its scale and its zero point.
fn convert(
    node: &mut Wiring<'_>,
    to: DatumType,
    each: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static,
) -> Outlets {
    let (input, scale) = (node.input(0)?, node.input(1)?);
    let zero = node.optional(2).map_or_else(|| node.constant(tensor0(0u8)), Ok)?;
    let (shape, scales) = (node.fact(input)?.shape, node.fact(scale)?.shape);
    let mut layout = vec![1; shape.rank()];
    if !scales.volume().is_one() {
        let axis = axis_of(node.int("axis", 1)?, shape.rank())?;
        ensure!(scales[..] == shape[axis..=axis], "it needs one scale, or one for each place along its axis");
        layout[axis] = scales[0].to_usize()?;
    }
    node.function(&[input, scale, zero], tvec!(to.fact(shape)), move |inputs| {
        let spread = |value: &Tensor| {
            let value = value.cast_to::<f32>()?.into_owned();
            if value.len() == 1 { value.into_shape(&[]) } else { value.into_shape(&layout) }
        };
        let (scale, zero) = (spread(&inputs[1])?, spread(&inputs[2])?);
        let mut values = inputs[0].cast_to::<f32>()?.into_owned();
        Zip::from(values.to_plain_array_view_mut::<f32>()?)
            .and_broadcast(scale.to_plain_array_view::<f32>()?)
            .and_broadcast(zero.to_plain_array_view::<f32>()?)
            .for_each(|x, &scale, &zero| *x = each(*x, scale, zero));
        Ok(tvec!(values.cast_to_dt(to)?.into_owned().into_tvalue()))
    })
}

pub fn quantize_dynamically(node: &mut Wiring<'_>) -> Outlets {
    let input = node.input(0)?;
    let facts = tvec!(u8::fact(node.fact(input)?.shape), f32::scalar_fact(), u8::scalar_fact());
    node.function(&[input], facts, |inputs| {
        let values = inputs[0].to_plain_array_view::<f32>()?;
        let (low, high) = values.fold((0f32, 0f32), |(low, high), &x| (low.min(x), high.max(x)));
        let scale = if low == high { 1.0 } else { (high - low) / 255.0 };
        let zero = (-low / scale).clamp(0.0, 255.0).round_ties_even();
        let levels = values.mapv(|x| ((x / scale).round_ties_even() + zero) as u8).into_tensor();
        Ok([levels, tensor0(scale), tensor0(zero as u8)].into_iter().map(Tensor::into_tvalue).collect())
    })
}
