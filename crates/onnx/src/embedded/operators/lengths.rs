//! Keeps the engine's symbolic integers to where they are right.
//!
//! It holds the result of `Shape` as expressions over the free dimensions, which lets one plan serve
//! every shape. But they divide negative numbers wrongly and compare by spelling, and most operators
//! do not take them. So they stay symbolic only in the forms below, and are otherwise plain INT64.

use tract_onnx::tract_hir::internal::*;

use super::wiring::{Outlets, Wiring};

/// Casts to INT64 each symbolic input that the node cannot take as it is.
pub fn prepare_inputs(node: &mut Wiring<'_>) -> TractResult<()> {
    let inputs = || node.inputs.iter().flatten();
    let all_known = inputs().all(|&input| node.fact(input).is_ok_and(|fact| fact.konst.is_some()));
    let is_at_least = |index, least: i64| {
        let values = node.optional(index).and_then(|input| node.known::<TDim>(input));
        values.is_some_and(|values| values.into_iter().all(|it| is_never_negative(&(it - least), 1)))
    };
    let is_number = |index| node.optional(index).is_some_and(|input| node.known::<i64>(input).is_some());
    let first_symbolic = match node.proto.op_type.as_str() {
        "Cast" | "ConstantOfShape" | "Identity" | "Range" | "Shape" | "Size" => 0,
        "Add" | "Concat" | "Equal" | "Gather" | "Mul" | "Reshape" | "Slice" | "Squeeze" | "Sub"
        | "Unsqueeze" | "Where"
            if all_known =>
        {
            0
        }
        "Div" | "Mod" if is_at_least(0, 0) && is_at_least(1, 1) && is_number(1) => 0,
        "Expand" | "Reshape" | "Resize" | "Slice" | "Tile" | "TopK" => 1,
        _ => usize::MAX,
    };
    let last_symbolic = if node.proto.op_type == "Gather" { 0 } else { usize::MAX };
    for index in 0..node.inputs.len() {
        if let Some(input) = node.inputs[index]
            && (!(first_symbolic..=last_symbolic).contains(&index) || node.fact(input)?.konst.is_none())
        {
            node.inputs[index] = Some(as_numbers(node, input)?);
        }
    }
    Ok(())
}

pub fn as_numbers(node: &mut Wiring<'_>, outlet: OutletId) -> TractResult<OutletId> {
    match node.fact(outlet)?.datum_type {
        DatumType::TDim => node.cast(outlet, DatumType::I64),
        _ => Ok(outlet),
    }
}

/// Makes numbers of lengths that have no symbol in them.
pub fn settle(node: &mut Wiring<'_>, outlet: OutletId) -> TractResult<OutletId> {
    let is_settled = node.fact(outlet)?.datum_type == DatumType::TDim && node.known::<i64>(outlet).is_some();
    if is_settled { as_numbers(node, outlet) } else { Ok(outlet) }
}

/// Whether that is certain, with no free dimension shorter than `shortest`.
pub fn is_never_negative(length: &TDim, shortest: i64) -> bool {
    least(length, shortest).is_some_and(|least| least >= 0)
}

fn least(length: &TDim, shortest: i64) -> Option<i64> {
    let of = |term| least(term, shortest);
    match length {
        TDim::Val(value) => Some(*value),
        TDim::Sym(_) => Some(shortest),
        TDim::Add(terms) => terms.iter().try_fold(0i64, |sum, term| sum.checked_add(of(term)?)),
        TDim::Mul(terms) => {
            terms.iter().try_fold(1i64, |product, term| product.checked_mul(of(term).filter(|&it| it >= 0)?))
        }
        TDim::MulInt(factor @ 0.., term) => factor.checked_mul(of(term)?),
        TDim::Div(term, divisor) => of(term)?.checked_div_euclid(*divisor as i64),
        TDim::Broadcast(terms) => terms.iter().map(of).min()?,
        _ => None,
    }
}

/// Exporters compare a shape with -1 before each `Expand`, whose answer is known for every length.
pub fn equal(node: &mut Wiring<'_>) -> Outlets {
    let (a, b) = (node.input(0)?, node.input(1)?);
    let (left, right) = (node.fact(a)?, node.fact(b)?);
    if left.datum_type == DatumType::TDim || right.datum_type == DatumType::TDim {
        let decide = |(a, b): (&TDim, &TDim)| {
            let exceeds = |a: &TDim, b: &TDim| is_never_negative(&(a.clone() - b - 1), 0);
            (a == b || exceeds(a, b) || exceeds(b, a)).then(|| a == b)
        };
        if let (Some(a), Some(b), Some(shape)) = (node.known(a), node.known(b), left.shape.as_concrete())
            && (left.shape == right.shape || right.rank() == 0)
            && let Some(answers) = a.iter().zip(b.iter().cycle()).map(decide).collect::<Option<Vec<_>>>()
        {
            return Ok(tvec!(node.constant(Tensor::from_shape(shape, &answers)?)?));
        }
        let numbers = [as_numbers(node, a)?, as_numbers(node, b)?];
        let numbers = node.align(&numbers)?;
        let compare = tract_core::ops::binary::TypedBinOp(tract_core::ops::logic::comp_eq(), None);
        return Ok(tvec!(node.verbatim(compare, &numbers)?));
    }
    if left.datum_type == DatumType::Bool {
        node.inputs = vec![Some(node.cast(a, DatumType::U8)?), Some(node.cast(b, DatumType::U8)?)];
    }
    node.by_engine()
}
