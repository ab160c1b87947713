//! Keeps a run of the embedded engine within its memory and its time, node by node.
//!
//! The allocator counts what the engine takes and can refuse it a tensor. But some operators build their
//! results in vectors, which cannot be refused, so each node's outputs are also sized before it runs.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use infermux_model::RunContext;
use infermux_system::memory::{self, Metering};
use infermux_tensor::DataType;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::{SymbolValues, TypedSimpleState, ensure};
use tract_onnx::tract_core::ops::array::Topk;
use tract_onnx::tract_core::ops::matmul::optimized::OptMatMul;
use tract_onnx::tract_core::plan::eval;

/// An input of up to so many elements may be a size or a shape.
const MOST_SIZING_ELEMENTS: usize = 64;
/// Parts of the names of the engine's operators that build even a small result in a vector.
const BUILD_VECTORS: [&str; 8] = ["EinSum", "Gather", "GridSample", "Lrn", "Pad", "Pool", "Reduce", "Resize"];
const SMALLEST_RESERVED: usize = 1 << 20;

thread_local! {
    /// Here, since the bodies of `If`, `Scan` and recurrent operators run inside a step, which is told of no run.
    static SHOULD_STOP: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Around all of one run, which must not panic.
pub fn bounded<T>(context: RunContext<'_>, run: impl FnOnce() -> T) -> T {
    if context.can_be_stopped() {
        let flag = Arc::<AtomicBool>::default();
        SHOULD_STOP.set(Some(flag.clone()));
        context.on_stop(move || flag.store(true, Relaxed));
    }
    let outcome = Metering::RefuseTensors.during(run);
    SHOULD_STOP.set(None);
    outcome
}

/// Before allocations that cannot be refused.
pub fn reserve(bytes: usize) -> TractResult<()> {
    ensure!(memory::expect(bytes) && !memory::was_refused(), "it lacks memory");
    Ok(())
}

/// In place of the state's own `run`.
pub fn run(state: &mut TypedSimpleState, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
    state.run_plan_with_eval(inputs, |turn, op_state, node, inputs| {
        ensure!(
            !SHOULD_STOP.with_borrow(|flag| flag.as_ref().is_some_and(|it| it.load(Relaxed))),
            "it was stopped"
        );
        reserve(working_bytes(node, &inputs, turn.symbols))?;
        // Its scratch buffer belongs to the thread, and would be left dangling by a refusal.
        if node.op_is::<OptMatMul>() {
            return Metering::Count.during(|| eval(turn, op_state, node, inputs));
        }
        let outputs = eval(turn, op_state, node, inputs)?;
        // The allocator counts no short string.
        if node.outputs.iter().any(|output| output.fact.datum_type == DatumType::String) {
            memory::charge_anyway(outputs.iter().flat_map(|it| text_bytes(it)).sum());
        }
        Ok::<_, TractError>(outputs)
    })
}

/// Reserves for an output that has to be copied on its way out of the engine.
pub fn reserve_for_output(value: &TValue, datatype: DataType) -> TractResult<()> {
    // The buffer of strings grows by doubling.
    let bytes = match datatype {
        DataType::Bytes => 2 * (text_bytes(value).sum::<usize>() + 4 * value.len()),
        DataType::Bf16 => 4 * value.len(),
        _ => 0,
    };
    reserve(bytes)
}

/// What a node is about to allocate; 0 if that is unknown, or if it can be refused and may not be needed.
fn working_bytes(node: &TypedNode, inputs: &[TValue], symbols: &SymbolValues) -> usize {
    if inputs.is_empty() {
        return 0;
    }
    let planned = size_of_outputs(node, node.outputs.iter().map(|output| &output.fact), inputs, symbols);
    let bytes = planned.or_else(|| {
        // The operators that name their outputs' lengths afresh ask the allocator for tensors.
        let has_text = node.outputs.iter().any(|output| output.fact.datum_type == DatumType::String);
        let facts =
            (has_text || !node.op.mints_runtime_symbols()).then(|| facts_for_values(node, inputs))??;
        size_of_outputs(node, facts.iter(), inputs, symbols)
    });
    // Most nodes of that size compute in place, or ask the allocator for a tensor.
    let is_held = |bytes| inputs.iter().any(|input| input.len() * input.datum_type().size_of() >= bytes);
    let builds_vector = || BUILD_VECTORS.iter().any(|family| node.op.name().contains(family));
    bytes.filter(|&bytes| !is_held(bytes) || (bytes >= SMALLEST_RESERVED && builds_vector())).unwrap_or(0)
}

#[cold]
fn facts_for_values(node: &TypedNode, inputs: &[TValue]) -> Option<TVec<TypedFact>> {
    let fact = |input: &TValue| {
        let mut fact = TypedFact::dt_shape(input.datum_type(), input.shape());
        fact.konst = input.as_arc_tensor().filter(|_| input.len() <= MOST_SIZING_ELEMENTS).cloned();
        fact
    };
    let facts: Vec<TypedFact> = inputs.iter().map(fact).collect();
    node.op.output_facts(&facts.iter().collect::<Vec<_>>()).ok()
}

fn size_of_outputs<'a>(
    node: &TypedNode,
    facts: impl Iterator<Item = &'a TypedFact>,
    inputs: &[TValue],
    symbols: &SymbolValues,
) -> Option<usize> {
    let mut total = 0usize;
    for fact in facts {
        // A negative length is as good as a huge one, which is what the engine would make of it.
        let lengths = fact.shape.iter().map(|dim| Some(dim.maybe_eval_to_i64(symbols)? as usize));
        let shape: TVec<usize> = lengths.collect::<Option<_>>()?;
        let count = product(shape.iter().copied());
        let bytes = match fact.datum_type {
            _ if fact.exotic_fact.is_some() => packed_size(node, fact, count, &inputs[0], symbols)?,
            DatumType::String => text_size(node, count, &inputs[0]),
            _ if node.op.name() == "Resize" => resize_size(&shape, inputs[0].shape()),
            other => count.saturating_mul(other.size_of()),
        };
        total = total.saturating_add(bytes);
    }
    Some(total)
}

/// Each of `count` matrices is packed into a buffer of its own, which may be too small to refuse.
fn packed_size(
    node: &TypedNode,
    fact: &TypedFact,
    count: usize,
    source: &TValue,
    symbols: &SymbolValues,
) -> Option<usize> {
    /// What describes and aligns one.
    const OVERHEAD: usize = 512;
    /// For fewer elements, working the size out would slow the run.
    const FEWEST: usize = 8 << 10;
    if count < 2 || source.len() < FEWEST || node.op.name().starts_with("Lazy") {
        return Some(0);
    }
    let sizes = fact.exotic_fact.as_ref()?.buffer_sizes().into_iter().map(|it| it.maybe_eval_to_i64(symbols));
    Some(count.saturating_mul(sizes.sum::<Option<i64>>()? as usize + OVERHEAD))
}

/// Each string of the output has its own copy of its text. Indices may choose the longest every time.
fn text_size(node: &TypedNode, count: usize, source: &TValue) -> usize {
    let each = match node.op.name().contains("Gather") {
        true => text_bytes(source).max().unwrap_or(0),
        false if count <= source.len() => text_bytes(source).sum::<usize>().div_ceil(count.max(1)),
        false => text_bytes(source).sum::<usize>().div_ceil(source.len().max(1)),
    };
    count.saturating_mul(size_of::<String>() + each.next_multiple_of(8))
}

/// Beside its values and their places, it sorts each lane as pairs of both, with room for half as many again.
pub fn top_size(top: &Topk, inputs: &[TValue]) -> Option<usize> {
    const PAIR: usize = 16;
    let (source, count) = (inputs.first()?, inputs.get(1)?.cast_to_scalar::<i64>().ok()? as usize);
    let lane = *source.shape().get(top.axis)?;
    let each = source.datum_type().size_of() + size_of::<i64>();
    Some(product([source.len() / lane.max(1), count, each].into_iter()).saturating_add(lane * PAIR * 3 / 2))
}

/// It resizes one axis after another, from one buffer of floats into the next.
fn resize_size(to: &[usize], from: &[usize]) -> usize {
    let largest = product(to.iter().zip(from).map(|(to, from)| *to.max(from)));
    largest.saturating_mul(2 * size_of::<f32>())
}

fn product(lengths: impl Iterator<Item = usize>) -> usize {
    lengths.fold(1, usize::saturating_mul)
}

/// The lengths of a tensor's strings; none if it holds numbers.
pub fn text_bytes(value: &Tensor) -> impl Iterator<Item = usize> {
    let is_text = value.datum_type() == DatumType::String;
    let strings = is_text.then(|| value.try_as_plain_ram().ok()?.as_slice::<String>().ok()).flatten();
    strings.into_iter().flatten().map(String::len)
}
