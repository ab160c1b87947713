//! Keeps the engine's symbolic integers to where they are right.
//!
//! It holds the result of `Shape` as expressions over the free dimensions, which lets one plan serve
//! every shape. But they divide negative numbers wrongly and compare by spelling, and most operators
//! do not take them. So they stay symbolic only in the forms below, and are otherwise plain INT64.

use std::collections::HashSet;

use tract_onnx::tract_core::ops::source::TypedSource;
use tract_onnx::tract_hir::internal::*;

use super::wiring::{Outlets, Wiring, elements};

/// Casts to INT64 each symbolic input that the node cannot take as it is.
pub fn prepare_inputs(node: &mut Wiring<'_>) -> TractResult<()> {
    let inputs = || node.inputs.iter().flatten();
    let all_known = inputs().all(|&input| node.fact(input).is_ok_and(|fact| fact.konst.is_some()));
    let is_at_least = |index, least: i64| {
        let values = node.optional(index).and_then(|input| node.known::<TDim>(input));
        values.is_some_and(|values| values.into_iter().all(|it| holds(node, &(it - least))))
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
        "Div" | "Mod" if is_number(1) && is_at_least(1, 1) && is_at_least(0, 0) => 0,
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

/// Converts symbolic lengths that hold no symbol to plain integers.
pub fn settle(node: &mut Wiring<'_>, outlet: OutletId) -> TractResult<OutletId> {
    let is_settled = node.fact(outlet)?.datum_type == DatumType::TDim && node.known::<i64>(outlet).is_some();
    if is_settled { as_numbers(node, outlet) } else { Ok(outlet) }
}

/// Whether a translation may count on `claim >= 0`. Where that needs an input's dimension not to be empty,
/// the dimension is noted, so that such a request gets another plan.
pub fn holds(node: &Wiring<'_>, claim: &TDim) -> bool {
    if is_never_negative(claim, 0) {
        return true;
    }
    let holds = !node.node.is_in_body && is_never_negative(claim, 1) && !depends_on_values(node, claim);
    if holds {
        node.node.nonempty.lock().extend(claim.symbols());
    }
    holds
}

/// Whether the inputs' shapes leave a length open, as they do that of `NonZero`'s result.
pub fn depends_on_values(node: &Wiring<'_>, length: &TDim) -> bool {
    let sources = || node.model.nodes().iter().filter_map(|it| it.op_as::<TypedSource>());
    length.symbols().into_iter().map(TDim::Sym).any(|dim| !sources().any(|it| it.fact.shape.contains(&dim)))
}

/// Adds outputs, after the graph's own, for the steps that find a length which `Shape` or `Size` reads.
/// The optimiser would drop a step whose elements nothing uses, and leave its length unknown.
pub fn keep_measured(graph: &mut TypedModel) -> TractResult<()> {
    let facts = graph.nodes().iter().flat_map(|node| &node.outputs).map(|output| &output.fact);
    let lengths = facts.filter(|fact| fact.datum_type == DatumType::TDim).filter_map(|it| it.konst.as_ref());
    let mut measured = HashSet::new();
    for tensor in lengths {
        measured.extend(elements::<TDim>(tensor)?.iter().flat_map(|length| length.symbols()));
    }
    let mut finders = graph.inputs.clone();
    for node in graph.nodes().iter().filter(|node| node.op.mints_runtime_symbols()) {
        finders.extend((0..node.outputs.len()).map(|slot| OutletId::new(node.id, slot)));
    }
    for outlet in finders {
        let symbols = graph.outlet_fact(outlet)?.shape.iter().flat_map(|length| length.symbols());
        let found = symbols.filter(|symbol| measured.remove(symbol)).count();
        if found > 0 && !graph.inputs.contains(&outlet) && !graph.outputs.contains(&outlet) {
            graph.outputs.push(outlet);
        }
    }
    Ok(())
}

/// Whether `length` is certainly 0 or more, if no free dimension is shorter than `shortest`.
fn is_never_negative(length: &TDim, shortest: i64) -> bool {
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
