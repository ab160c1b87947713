//! Elementwise operators whose versions in the engine overflow, lose a NaN or round differently.

use half::bf16;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::prelude::tract_ndarray::Zip;
use tract_onnx::prelude::tract_num_traits::Float;
use tract_onnx::tract_core::broadcast::multi_broadcast;
use tract_onnx::tract_core::ops::element_wise::ElementWiseOp;
use tract_onnx::tract_core::ops::{self, math};
use tract_onnx::tract_hir::internal::*;

use super::wiring::{Outlets, Wiring};
use super::{EXACT, lengths};

pub fn cast(node: &mut Wiring<'_>) -> Outlets {
    if node.int("to", 0)? == DataType::Bfloat16 as i64 {
        let wide = convert(node, DatumType::F32)?[0];
        return node.map(wide, |x: f32| bf16::from_f32(x).to_f32());
    }
    convert(node, node.proto.get_attr("to")?)
}

pub fn cast_like(node: &mut Wiring<'_>) -> Outlets {
    convert(node, node.fact(node.input(1)?)?.datum_type)
}

fn convert(node: &mut Wiring<'_>, to: DatumType) -> Outlets {
    let mut input = node.input(0)?;
    let from = node.fact(input)?.datum_type;
    if from == to || (from, to) == (DatumType::TDim, DatumType::I64) {
        return Ok(tvec!(input));
    }
    ensure!(from != DatumType::String && to != DatumType::String, "it does not convert strings");
    if from == DatumType::TDim {
        // The optimiser would go on reasoning about the result as about a whole number.
        let numbers = lengths::as_numbers(node, input)?;
        return Ok(tvec!(node.verbatim(ops::cast::cast(to), &[numbers])?));
    }
    // ONNX Runtime wraps a value that is out of a small type's range, and the engine would clamp it.
    if from.is_float() && to.is_integer() && to.size_of() < 4 {
        input = node.cast(input, DatumType::I32)?;
    }
    Ok(tvec!(node.cast(input, to)?))
}

/// The optimiser merges `a - conv(x)` into the convolution, and forgets to negate its weights.
pub fn sub(node: &mut Wiring<'_>) -> Outlets {
    let (a, b) = (node.input(0)?, node.input(1)?);
    let is_per_channel =
        node.fact(a)?.shape.iter().filter(|dim| dim.as_i64().is_some_and(|it| it > 1)).count() < 2;
    if is_per_channel && node.fact(b)?.datum_type.is_float() {
        node.inputs[1] = Some(node.barrier(b)?);
    }
    node.by_engine()
}

/// The optimiser multiplies by the reciprocal, which may land just under a whole number.
pub fn div(node: &mut Wiring<'_>) -> Outlets {
    let inputs = [node.input(0)?, node.input(1)?];
    let is_exact = node.int(EXACT, 0)? != 0 || inputs.iter().any(|&input| is_zero(node, input));
    if !is_exact || !node.fact(inputs[0])?.datum_type.is_float() {
        return node.by_engine();
    }
    let inputs = node.align(&inputs)?;
    Ok(tvec!(node.verbatim(math::div(), &inputs)?))
}

/// The optimiser turns some into a square, which the engine has only for floats.
pub fn mul(node: &mut Wiring<'_>) -> Outlets {
    let inputs = [node.input(0)?, node.input(1)?];
    let is_integer = |&input: &OutletId| node.fact(input).is_ok_and(|fact| fact.datum_type.is_integer());
    let squares_root = inputs[0] == inputs[1] && is_root(node, inputs[0]);
    if !squares_root && !inputs.iter().all(is_integer) && !inputs.iter().any(|&input| is_zero(node, input)) {
        return node.by_engine();
    }
    let inputs = node.align(&inputs)?;
    Ok(tvec!(node.verbatim(math::mul(), &inputs)?))
}

/// The optimiser makes 0 of a product or quotient with such a constant, even from a NaN or an infinity.
fn is_zero(node: &Wiring<'_>, input: OutletId) -> bool {
    let is_float = node.fact(input).is_ok_and(|fact| fact.datum_type.is_float());
    is_float && node.known::<f32>(input).is_some_and(|values| values.iter().all(|&it| it == 0.0))
}

/// The optimiser cancels a square against a square root, even that of a negative number.
fn is_root(node: &Wiring<'_>, input: OutletId) -> bool {
    node.model.node(input.node).op_as::<ElementWiseOp>().is_some_and(|op| op.0.is::<math::Sqrt>())
}

/// ONNX Runtime raises integers as FP64, but for the squares and cubes that it multiplies out.
pub fn pow(node: &mut Wiring<'_>) -> Outlets {
    let (base, exponent) = (node.input(0)?, node.input(1)?);
    let datatype = node.fact(base)?.datum_type;
    if datatype.is_float() {
        let exponent = node.cast(exponent, datatype)?;
        // The optimiser rounds an exponent to FP32, and for 0.5 takes a square root, which differs at -inf and -0.
        let is_safe = |exponent: f64| exponent != 0.5 && f64::from(exponent as f32) == exponent;
        if matches!(node.known::<f64>(exponent).as_deref(), Some(&[it]) if is_safe(it))
            && !is_root(node, base)
        {
            return Ok(tvec!(node.binary(math::pow(), base, exponent)?));
        }
        let inputs = node.align(&[base, exponent])?;
        return Ok(tvec!(node.verbatim(math::pow(), &inputs)?));
    }
    let is_small = matches!(node.known::<f64>(exponent).as_deref(), Some([2.0 | 3.0]));
    let working = if is_small { datatype } else { DatumType::F64 };
    let inputs = [node.cast(base, working)?, node.cast(exponent, working)?];
    let inputs = node.align(&inputs)?;
    let power = node.verbatim(math::pow(), &inputs)?;
    Ok(tvec!(node.cast(power, datatype)?))
}

/// The engine's `IsNaN` and `IsInf` take no FP64, which exporters cast to first.
pub fn is_special(node: &mut Wiring<'_>) -> Outlets {
    let input = node.input(0)?;
    let fact = node.fact(input)?;
    if fact.datum_type != DatumType::F64 {
        return node.by_engine();
    }
    let seeks_nan = node.proto.op_type == "IsNaN";
    let (above, below) = (node.int("detect_positive", 1)? != 0, node.int("detect_negative", 1)? != 0);
    let is_sought = move |x: f64| match seeks_nan {
        true => x.is_nan(),
        false => x.is_infinite() && if x > 0.0 { above } else { below },
    };
    node.function(&[input], tvec!(bool::fact(fact.shape)), move |inputs| {
        Ok(tvec!(inputs[0].to_plain_array_view::<f64>()?.mapv(is_sought).into_tvalue()))
    })
}

pub fn round(node: &mut Wiring<'_>) -> Outlets {
    let input = node.input(0)?;
    match node.fact(input)?.datum_type {
        DatumType::F64 => node.map(input, f64::round_ties_even),
        _ => node.map(input, f32::round_ties_even),
    }
}

pub fn relu(node: &mut Wiring<'_>) -> Outlets {
    let input = node.input(0)?;
    let zero = node.constant(Tensor::zero_scalar_dt(node.fact(input)?.datum_type)?)?;
    Ok(tvec!(extreme(node, input, zero, true)?))
}

pub fn clip(node: &mut Wiring<'_>) -> Outlets {
    let mut value = node.input(0)?;
    let datatype = node.fact(value)?.datum_type;
    for (index, attribute, largest) in [(1, "min", f64::MIN), (2, "max", f64::MAX)] {
        // A bound that is left out is the type's largest finite value.
        let largest =
            if datatype == DatumType::F32 { largest.signum() * f64::from(f32::MAX) } else { largest };
        let given = node.proto.get_attr_opt::<f32>(attribute)?.map(f64::from);
        let bound = match (node.optional(index), given.or(datatype.is_float().then_some(largest))) {
            (Some(bound), _) => bound,
            (None, Some(bound)) => node.constant(tensor0(bound).cast_to_dt(datatype)?.into_owned())?,
            (None, None) => continue,
        };
        value = extreme(node, value, bound, attribute == "min")?;
    }
    Ok(tvec!(value))
}

pub fn max_or_min(node: &mut Wiring<'_>) -> Outlets {
    let mut value = node.input(0)?;
    for index in 1..node.inputs.len() {
        value = extreme(node, value, node.input(index)?, node.proto.op_type == "Max")?;
    }
    Ok(tvec!(value))
}

/// The larger or smaller of two tensors. The engine's version would answer a NaN with an ordinary number.
fn extreme(node: &mut Wiring<'_>, a: OutletId, b: OutletId, larger: bool) -> TractResult<OutletId> {
    match node.fact(a)?.datum_type {
        DatumType::F32 => extreme_of_floats::<f32>(node, a, b, larger),
        DatumType::F64 => extreme_of_floats::<f64>(node, a, b, larger),
        _ => node.binary(if larger { math::max() } else { math::min() }, a, b),
    }
}

fn extreme_of_floats<T: Datum + Float>(
    node: &mut Wiring<'_>,
    a: OutletId,
    b: OutletId,
    larger: bool,
) -> TractResult<OutletId> {
    let inputs = node.align(&[a, b])?;
    if let Some(&[bound]) = node.known::<T>(b).as_deref()
        && !bound.is_nan()
    {
        return Ok(match larger {
            true => node.map(inputs[0], move |x: T| if x < bound { bound } else { x })?[0],
            false => node.map(inputs[0], move |x: T| if x > bound { bound } else { x })?[0],
        });
    }
    let shape = multi_broadcast(&[node.fact(a)?.shape.to_tvec(), node.fact(b)?.shape.to_tvec()])?;
    let outputs = node.function(&inputs, tvec!(T::datum_type().fact(shape)), move |inputs| {
        let mut output =
            inputs[0].broadcast_to_shape(&multi_broadcast(&[inputs[0].shape(), inputs[1].shape()])?)?;
        Zip::from(output.to_plain_array_view_mut::<T>()?)
            .and_broadcast(inputs[1].to_plain_array_view::<T>()?)
            .for_each(|a, &b| *a = pick(*a, b, larger));
        Ok(tvec!(output.into_tvalue()))
    })?;
    Ok(outputs[0])
}

pub fn pick<T: Float>(a: T, b: T, larger: bool) -> T {
    if b.is_nan() || (if larger { b > a } else { b < a }) { b } else { a }
}
