//! Operators whose output's shape the engine gets right for only some lengths.

use tract_onnx::prelude::tract_ndarray;
use tract_onnx::tract_core::ops::array::{Gather, Pad, PadMode, Range, Slice};
use tract_onnx::tract_hir::internal::*;

use super::lengths::{self, as_numbers, depends_on_values};
use super::wiring::{Outlets, Wiring, axis_of, elements};

const DEPENDS: &str = "its result depends on the length of a free dimension";

pub fn squeeze(node: &mut Wiring<'_>) -> Outlets {
    let input = node.input(0)?;
    let shape = node.fact(input)?.shape;
    let mut axes: Vec<usize> = match node.list("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes.iter().map(|&axis| axis_of(axis, shape.rank())).collect::<TractResult<_>>()?,
        None => {
            let lengths = shape.as_concrete().context(DEPENDS)?;
            (0..lengths.len()).filter(|&axis| lengths[axis] == 1).collect()
        }
    };
    axes.sort_unstable();
    axes.dedup();
    if !axes.iter().all(|&axis| shape[axis].is_one()) {
        const NOT_ONE: &str = "it removes a dimension whose length is not 1";
        ensure!(
            axes.iter().all(|&axis| shape[axis].is_one() || depends_on_values(node, &shape[axis])),
            NOT_ONE
        );
        let kept = (0..shape.rank()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis].clone());
        let fact = node.fact(input)?.datum_type.fact(kept.collect::<TVec<_>>());
        return node.function(&[input], tvec!(fact), move |mut inputs| {
            let mut tensor = inputs.remove(0).into_tensor();
            for &axis in axes.iter().rev() {
                ensure!(tensor.shape()[axis] == 1, NOT_ONE);
                tensor.remove_axis(axis)?;
            }
            Ok(tvec!(tensor.into_tvalue()))
        });
    }
    Ok(tvec!(axes.iter().rev().try_fold(input, |value, &axis| node.wire(AxisOp::Rm(axis), &[value]))?))
}

pub fn slice(node: &mut Wiring<'_>) -> Outlets {
    let mut value = node.input(0)?;
    let mut bounds = TVec::new();
    for (index, attribute) in [(1, "starts"), (2, "ends")] {
        bounds.push(match node.optional(index) {
            Some(input) => input,
            None => node.constant(tensor1(&node.proto.get_attr_vec::<i64>(attribute)?))?,
        });
    }
    let count = node.fact(bounds[0])?.shape.volume().to_usize()?;
    let axes = node.list("axes", 3)?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = node.list("steps", 4)?.unwrap_or_else(|| vec![1; count]);
    let counts = [axes.len(), steps.len(), node.fact(bounds[1])?.shape.volume().to_usize()?];
    ensure!(counts == [count; 3] && !steps.contains(&0), "its bounds, axes and steps do not fit each other");
    let known = node.known::<TDim>(bounds[0]).zip(node.known::<TDim>(bounds[1]));
    for (index, (axis, step)) in axes.into_iter().zip(steps).enumerate() {
        let fact = node.fact(value)?;
        let axis = axis_of(axis, fact.rank())?;
        let mut shape = fact.shape.to_tvec();
        shape[axis] = match &known {
            Some((starts, ends)) => {
                let (start, end, length) = (&starts[index], &ends[index], &shape[axis]);
                if step == 1
                    && let Some((start, end)) = span(node, start, end, length, fact.konst.is_some())
                {
                    value = node.wire(Slice::new(axis, start, end), &[value])?;
                    continue;
                }
                stepped_length(node, start, end, step, length)
                    .map_or_else(|| left_to_run(node, &[start, end, length]), Ok)?
            }
            None => node.unknown_length(),
        };
        let datatype = if fact.datum_type == DatumType::TDim { DatumType::I64 } else { fact.datum_type };
        value =
            node.function(&[value, bounds[0], bounds[1]], tvec!(datatype.fact(shape)), move |inputs| {
                let (start, end) = (elements::<i64>(&inputs[1])?[index], elements::<i64>(&inputs[2])?[index]);
                let (first, count) = walk(start, end, step, inputs[0].shape()[axis] as i64);
                Ok(tvec!(
                    dispatch_datum!(take(datatype)(&inputs[0], axis, first, count, step))?.into_tvalue()
                ))
            })?[0];
    }
    Ok(tvec!(value))
}

/// For a length that no one expression gives. A plan for each shape is better, if it would settle the `terms`.
fn left_to_run(node: &Wiring<'_>, terms: &[&TDim]) -> TractResult<TDim> {
    ensure!(terms.iter().any(|term| depends_on_values(node, term)), DEPENDS);
    Ok(node.unknown_length())
}

/// The first index of a slice, and how many it takes.
fn walk(start: i64, end: i64, step: i64, length: i64) -> (i64, i64) {
    let from_end = |bound: i64| if bound < 0 { bound + length } else { bound };
    let (first, distance) = if step > 0 {
        let first = from_end(start).clamp(0, length);
        (first, from_end(end).clamp(0, length) - first)
    } else {
        let first = from_end(start).max(0).min(length - 1);
        // ONNX Runtime reads the largest integers as "to the end", whichever way that is.
        let is_open = end == i64::MAX || end == i64::from(i32::MAX);
        (first, first - if is_open { -1 } else { from_end(end).clamp(-1, length) })
    };
    (first, (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as i64)
}

fn take<T: Datum>(from: &Tensor, axis: usize, first: i64, count: i64, step: i64) -> TractResult<Tensor> {
    let last = first + (count - 1).max(0) * step;
    let (low, high) = if count == 0 { (0, 0) } else { (first.min(last), first.max(last) + 1) };
    let step = if count > 1 { step } else { 1 };
    let slice = tract_ndarray::Slice::new(low as isize, Some(high as isize), step as isize);
    let view = from.to_plain_array_view::<T>()?;
    Ok(view.slice_axis(tract_ndarray::Axis(axis), slice).as_standard_layout().into_owned().into_tensor())
}

/// Where a slice with a step of 1 starts and ends, if one expression holds for all lengths.
fn span(node: &Wiring<'_>, start: &TDim, end: &TDim, length: &TDim, is_table: bool) -> Option<(TDim, TDim)> {
    if let (Some(start), Some(end), Some(length)) = (start.as_i64(), end.as_i64(), length.as_i64()) {
        let (first, count) = walk(start, end, 1, length);
        return Some((first.into(), (first + count).into()));
    }
    let holds = |claim: TDim| lengths::holds(node, &claim);
    let place = |bound: &TDim| match bound.as_i64() {
        Some(bound) if bound >= i32::MAX.into() => Some(length.clone()),
        Some(bound) if bound <= (-i32::MAX).into() => Some(0.into()),
        // A table of positions is cut to the input's length, and a longer input is an error anyway.
        None if is_table && holds(bound.clone()) => Some(bound.clone()),
        _ if holds(bound.clone()) => holds(length.clone() - bound).then(|| bound.clone()),
        _ => (holds(-bound.clone() - 1) && holds(length.clone() + bound)).then(|| length.clone() + bound),
    };
    let (start, end) = (place(start)?, place(end)?);
    holds(end.clone() - &start).then_some((start, end))
}

fn stepped_length(node: &Wiring<'_>, start: &TDim, end: &TDim, step: i64, length: &TDim) -> Option<TDim> {
    if let (Some(start), Some(end), Some(length)) = (start.as_i64(), end.as_i64(), length.as_i64()) {
        return Some(walk(start, end, step, length).1.into());
    }
    if step < 0 {
        let is_flip = step == -1 && start.as_i64()? == -1 && end.as_i64()? <= (-i32::MAX).into();
        return is_flip.then(|| length.clone());
    }
    let (start, end) = span(node, start, end, length, false)?;
    Some((end - start).div_ceil(u32::try_from(step).ok()?.into()))
}

/// The optimiser would reason about what is computed from a range as about whole numbers.
pub fn range(node: &mut Wiring<'_>) -> Outlets {
    let inputs = [node.input(0)?, node.input(1)?, node.input(2)?];
    let numbers: TVec<_> = inputs.iter().map(|&input| as_numbers(node, input)).collect::<TractResult<_>>()?;
    let datatype = node.fact(numbers[0])?.datum_type;
    let length = match inputs.map(|input| node.known::<f64>(input)).each_ref().map(Option::as_deref) {
        [Some([start]), Some([end]), Some([step])] => {
            TDim::from(((end - start) / step).ceil().max(0.0) as i64)
        }
        _ => match inputs.map(|input| node.known::<TDim>(input)).each_ref().map(Option::as_deref) {
            [Some([start]), Some([end]), Some([TDim::Val(step @ 1..)])] => {
                let distance = end.clone() - start;
                match lengths::holds(node, &distance) {
                    true => distance.div_ceil(*step as u64),
                    false => left_to_run(node, &[&distance])?,
                }
            }
            _ => node.unknown_length(),
        },
    };
    let range = Range::new(length.clone());
    node.function(&numbers, tvec!(datatype.fact([length])), move |inputs| {
        ensure!(inputs[2].cast_to_scalar::<f64>()? != 0.0, "its step is 0");
        range.eval(&EvalContext::out_of_plan(), inputs)
    })
}

/// `Expand`, `Tile` and `ConstantOfShape`. The optimiser would drop copies that a product sums over.
pub fn repeat(node: &mut Wiring<'_>) -> Outlets {
    let mut repeated = node.by_engine()?[0];
    // The engine's zero is FP64.
    if node.proto.op_type == "ConstantOfShape" && node.proto.attribute.is_empty() {
        repeated = node.cast(repeated, DatumType::F32)?;
    }
    Ok(tvec!(node.barrier(repeated)?))
}

pub fn pad(node: &mut Wiring<'_>) -> Outlets {
    let mut value = node.input(0)?;
    let fact = node.fact(value)?;
    let amounts = node.list("pads", 1)?.context("it has no `pads`")?;
    let axes = node.list("axes", 3)?.unwrap_or_else(|| (0..fact.rank() as i64).collect());
    ensure!(amounts.len() == 2 * axes.len(), "it needs two `pads` for each axis");
    let mut pads = vec![(0, 0); fact.rank()];
    for (index, &axis) in axes.iter().enumerate() {
        let (before, after) = (amounts[index].try_into(), amounts[index + axes.len()].try_into());
        pads[axis_of(axis, fact.rank())?] =
            before.ok().zip(after.ok()).context("it does not take negative `pads`")?;
    }
    let source: fn(i64, i64) -> i64 = match node.text("mode", "constant")? {
        "edge" => |place, length| place.clamp(0, length - 1),
        "wrap" => i64::rem_euclid,
        "reflect" => |place, length| {
            let period = (2 * (length - 1)).max(1);
            place.rem_euclid(period).min((-place).rem_euclid(period))
        },
        "constant" => {
            let filler = match (node.optional(2), node.proto.get_attr_opt::<f32>("value")?) {
                (Some(input), _) => {
                    node.fact(input)?.konst.context("its value must be constant")?.deep_clone()
                }
                (None, value) => tensor0(value.unwrap_or(0.0)).cast_to_dt(fact.datum_type)?.into_owned(),
            };
            let mode = PadMode::Constant(Arc::new(filler.into_shape(&[])?));
            return Ok(tvec!(node.verbatim(Pad { pads, mode }, &[value])?));
        }
        other => bail!("it has no mode '{other}'"),
    };
    for (axis, (before, after)) in pads.into_iter().enumerate().filter(|(_, pads)| *pads != (0, 0)) {
        let mut shape = node.fact(value)?.shape.to_tvec();
        shape[axis] += (before + after).to_dim();
        value = node.function(&[value], tvec!(fact.datum_type.fact(shape)), move |mut inputs| {
            let length = inputs[0].shape()[axis] as i64;
            ensure!(length > 0, "an empty dimension has nothing to pad with");
            let places = (-(before as i64)..length + after as i64).map(|place| source(place, length));
            inputs.push(tensor1(&Vec::from_iter(places)).into_tvalue());
            Gather::new(axis).eval(&EvalContext::out_of_plan(), inputs)
        })?[0];
    }
    Ok(tvec!(value))
}
