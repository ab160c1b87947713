//! Operators along axes, where the engine's own versions overflow or mishandle an infinity.

use std::cmp::Ordering;

use tract_onnx::prelude::tract_ndarray::{self, ArrayView1};
use tract_onnx::prelude::tract_num_traits::Float;
use tract_onnx::tract_core::ops::array::Topk;
use tract_onnx::tract_core::ops::math;
use tract_onnx::tract_core::ops::nn::{Reduce, Reducer, Softmax, SoftmaxKind};
use tract_onnx::tract_hir::internal::*;

use super::arithmetic::pick;
use super::wiring::{Outlets, Wiring, axis_of};
use crate::embedded::limits;

/// The engine's version takes the logarithm of a probability that may have rounded to 0.
pub fn log_softmax(node: &mut Wiring<'_>) -> Outlets {
    let input = node.input(0)?;
    let rank = node.fact(input)?.rank();
    let spans_later_axes = node.node.opset < 13;
    let axis = axis_of(node.int("axis", if spans_later_axes { 1 } else { -1 })?, rank)?;
    let axes = (axis..if spans_later_axes { rank } else { axis + 1 }).collect();
    Ok(tvec!(node.wire(Softmax { axes, quant_output_dt: None, kind: SoftmaxKind::LogSoftmax }, &[input])?))
}

/// `ReduceMax`, `ReduceMin` and `ReduceLogSumExp`, which can each be taken one axis after another.
pub fn reduce(node: &mut Wiring<'_>) -> Outlets {
    match node.fact(node.input(0)?)?.datum_type {
        DatumType::F32 => reduce_floats::<f32>(node),
        DatumType::F64 => reduce_floats::<f64>(node),
        _ => node.by_engine(),
    }
}

fn reduce_floats<T: Datum + Float>(node: &mut Wiring<'_>) -> Outlets {
    let mut value = node.input(0)?;
    let mut shape = node.fact(value)?.shape.to_tvec();
    let axes = reduced_axes(node, shape.len())?;
    let each: fn(ArrayView1<'_, T>) -> T = match node.proto.op_type.as_str() {
        "ReduceMax" => largest,
        "ReduceMin" => |lane| lane.fold(T::infinity(), |a, &b| pick(a, b, false)),
        _ => log_sum_exp,
    };
    for &axis in axes.iter().rev() {
        shape.remove(axis);
        value = node.function(&[value], tvec!(T::datum_type().fact(shape.clone())), move |inputs| {
            let reduced = inputs[0].to_plain_array_view::<T>()?.map_axis(tract_ndarray::Axis(axis), each);
            Ok(tvec!(reduced.into_tensor().into_tvalue()))
        })?[0];
    }
    if node.int("keepdims", 1)? != 0 {
        value = axes.iter().try_fold(value, |value, &axis| node.wire(AxisOp::Add(axis), &[value]))?;
    }
    Ok(tvec!(value))
}

/// In ascending order.
fn reduced_axes(node: &Wiring<'_>, rank: usize) -> TractResult<Vec<usize>> {
    let listed = node.list("axes", 1)?.unwrap_or_default();
    let mut axes = listed.iter().map(|&axis| axis_of(axis, rank)).collect::<TractResult<Vec<_>>>()?;
    if axes.is_empty() && node.int("noop_with_empty_axes", 0)? == 0 {
        axes.extend(0..rank);
    }
    axes.sort_unstable();
    axes.dedup();
    Ok(axes)
}

/// The reductions that are sums. The engine's versions fail on a free dimension that turns out
/// empty, as one may after a filter.
pub fn sum(node: &mut Wiring<'_>) -> Outlets {
    let mut input = node.input(0)?;
    let fact = node.fact(input)?;
    let axes = reduced_axes(node, fact.rank())?;
    if axes.iter().all(|&axis| fact.shape[axis].as_i64().is_some_and(|length| length > 0)) {
        return node.by_engine();
    }
    let (before, reducer, after) = match node.proto.op_type.as_str() {
        "ReduceL1" => (Some(math::abs()), Reducer::Sum, None),
        "ReduceL2" => (Some(math::square()), Reducer::Sum, Some(math::sqrt())),
        "ReduceLogSum" => (None, Reducer::Sum, Some(math::ln())),
        "ReduceMean" => (None, Reducer::Mean, None),
        "ReduceSumSquare" => (Some(math::square()), Reducer::Sum, None),
        _ => (None, Reducer::Sum, None),
    };
    input = before.map_or(Ok(input), |op| node.wire(op, &[input]))?;
    let (sum, mut shape) = (Reduce::new(axes.iter().copied().collect(), reducer), fact.shape.to_tvec());
    axes.iter().for_each(|&axis| shape[axis] = 1.into());
    let mut value = node.function(&[input], tvec!(fact.datum_type.fact(shape)), move |inputs| {
        let mut shape = inputs[0].shape().to_vec();
        if !shape.contains(&0) {
            return sum.eval(&EvalContext::out_of_plan(), inputs);
        }
        sum.axes.iter().for_each(|&axis| shape[axis] = 1);
        Ok(tvec!(Tensor::zero_dt(inputs[0].datum_type(), &shape)?.into_tvalue()))
    })?[0];
    value = after.map_or(Ok(value), |op| node.wire(op, &[value]))?;
    if node.int("keepdims", 1)? == 0 {
        value = axes.iter().rev().try_fold(value, |value, &axis| node.wire(AxisOp::Rm(axis), &[value]))?;
    }
    Ok(tvec!(value))
}

/// The engine's version cannot run with a `k` that is a free length, which is how a sort is exported.
pub fn top_k(node: &mut Wiring<'_>) -> Outlets {
    let (input, k) = (node.input(0)?, node.input(1)?);
    let fact = node.fact(input)?;
    let (axis, mut shape) = (axis_of(node.int("axis", -1)?, fact.rank())?, fact.shape.to_tvec());
    shape[axis] = node.known::<TDim>(k).and_then(|mut k| k.pop()).unwrap_or_else(|| node.unknown_length());
    let top = Topk { axis, largest: node.int("largest", 1)? != 0, fallback_k: shape[axis].clone() };
    node.function(&[input, k], tvec!(fact.datum_type.fact(shape.clone()), i64::fact(shape)), move |inputs| {
        let (k, length) = (inputs[1].cast_to_scalar::<i64>()?, inputs[0].shape()[axis]);
        ensure!((0..=length as i64).contains(&k), "`k` is {k}, and its axis has {length} elements");
        limits::reserve(limits::top_size(&top, &inputs).unwrap_or(0))?;
        top.eval(&EvalContext::out_of_plan(), inputs)
    })
}

/// `ArgMax` and `ArgMin`. The engine's versions start from the largest finite magnitude, and so miss an infinity.
pub fn place_of_extreme(node: &mut Wiring<'_>) -> Outlets {
    let input = node.input(0)?;
    let fact = node.fact(input)?;
    let (axis, mut shape) = (axis_of(node.int("axis", 0)?, fact.rank())?, fact.shape.to_tvec());
    let better = if node.proto.op_type == "ArgMax" { Ordering::Greater } else { Ordering::Less };
    let takes_last = node.int("select_last_index", 0)? != 0;
    shape.remove(axis);
    let mut places = node.function(&[input], tvec!(i64::fact(shape)), move |inputs| {
        let places = dispatch_numbers!(places(fact.datum_type)(&inputs[0], axis, better, takes_last))?;
        Ok(tvec!(places.into_tvalue()))
    })?;
    if node.int("keepdims", 1)? != 0 {
        places[0] = node.wire(AxisOp::Add(axis), &places)?;
    }
    Ok(places)
}

fn places<T: Datum + PartialOrd>(
    of: &Tensor,
    axis: usize,
    better: Ordering,
    takes_last: bool,
) -> TractResult<Tensor> {
    let wins = |new: &T, best: &T| new.partial_cmp(best) == Some(better) || (takes_last && new == best);
    let place = |lane: ArrayView1<'_, T>| {
        let best = lane.iter().enumerate().reduce(|best, new| if wins(new.1, best.1) { new } else { best });
        best.map_or(0, |(place, _)| place as i64)
    };
    Ok(of.to_plain_array_view::<T>()?.map_axis(tract_ndarray::Axis(axis), place).into_tensor())
}

fn largest<T: Float>(lane: ArrayView1<'_, T>) -> T {
    lane.fold(T::neg_infinity(), |a, &b| pick(a, b, true))
}

fn log_sum_exp<T: Float>(lane: ArrayView1<'_, T>) -> T {
    let shift = Some(largest(lane)).filter(|it| it.is_finite()).unwrap_or(T::zero());
    shift + lane.fold(T::zero(), |sum, &x| sum + (x - shift).exp()).ln()
}
