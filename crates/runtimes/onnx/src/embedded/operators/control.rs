//! `If` and `Scan`, whose bodies become plans of their own.

use std::ops::Range;

use tract_onnx::tract_core::internal::TypedSimpleState;
use tract_onnx::tract_core::ops::konst::Const;
use tract_onnx::tract_hir::internal::*;

use super::function::Values;
use super::lengths::{as_numbers, keep_measured};
use super::wiring::{Outlets, Wiring};
use crate::embedded::limits;

/// A graph in an attribute.
pub struct Body {
    pub name: String,
    /// Its inputs are those that it declares, and then those that it captures.
    pub graph: InferenceModel,
    /// Which of its node's captured tensors are its own.
    pub captures: Range<usize>,
}

impl Body {
    fn of<'a>(node: &Wiring<'a>, name: &str) -> TractResult<&'a Self> {
        node.node.bodies.iter().find(|body| body.name == name).with_context(|| format!("it has no `{name}`"))
    }

    /// Adds its nodes to the graph being built.
    fn inline(&self, node: &mut Wiring<'_>, inputs: &[OutletId]) -> Outlets {
        ensure!(inputs.len() == self.graph.inputs.len(), "`{}` has the wrong number of inputs", self.name);
        let mut mapping: HashMap<_, _> =
            self.graph.inputs.iter().copied().zip(inputs.iter().copied()).collect();
        for id in self.graph.eval_order()?.into_iter().filter(|&id| !self.graph.inputs.contains(&id.into())) {
            let inner = self.graph.node(id);
            let outputs = match inner.op_as::<Const>() {
                Some(constant) => tvec!(node.constant(constant.val().clone())?),
                None => inner.op.to_typed(&self.graph, inner, node.model, &mapping)?,
            };
            mapping.extend(outputs.into_iter().enumerate().map(|(slot, it)| (OutletId::new(id, slot), it)));
        }
        Ok(self.graph.outputs.iter().map(|output| mapping[output]).collect())
    }

    fn plan(&self, node: &Wiring<'_>, inputs: &[TypedFact]) -> TractResult<Subplan> {
        Subplan::new(node, inputs, |inner, inputs| self.inline(inner, inputs))
    }
}

pub struct Subplan {
    steps: Arc<TypedSimplePlan>,
    outputs: TVec<TypedFact>,
}

impl Subplan {
    pub fn new(
        node: &Wiring<'_>,
        inputs: &[TypedFact],
        build: impl FnOnce(&mut Wiring<'_>, &[OutletId]) -> Outlets,
    ) -> TractResult<Self> {
        let mut graph = TypedModel { symbols: node.model.symbols.clone(), ..Default::default() };
        let mut inner = node.within(&mut graph);
        let mut sources = Vec::new();
        for fact in inputs {
            // A run learns the symbols' values from its inputs, which it can do only from plain ones.
            let is_plain = fact.shape.iter().all(|dim| matches!(dim, TDim::Val(_) | TDim::Sym(_)));
            ensure!(is_plain, "its body depends on the length of a free dimension");
            let source =
                inner.model.add_source(inner.fresh_name(), fact.datum_type.fact(fact.shape.clone()))?;
            sources.push(fact.konst.clone().map_or(Ok(source), |value| inner.constant(value))?);
        }
        let (mut outlets, mut outputs) = (Vec::new(), TVec::new());
        for output in build(&mut inner, &sources)? {
            let output = as_numbers(&mut inner, output).and_then(|it| inner.widen(it))?;
            let fact = inner.fact(output)?;
            outlets.push(output);
            outputs.push(fact.datum_type.fact(fact.shape));
        }
        graph.select_output_outlets(&outlets)?;
        keep_measured(&mut graph)?;
        Ok(Self { steps: TypedSimplePlan::new(graph.into_optimized()?)?, outputs })
    }

    fn run(&self, runner: &mut TypedSimpleState, inputs: Values) -> TractResult<Values> {
        let mut outputs = limits::run(runner, inputs)?;
        // Any others are those of `keep_measured`.
        outputs.truncate(self.outputs.len());
        Ok(outputs)
    }

    /// Runs it once for each place along the first axis of the `scanned` inputs, which come after the
    /// `states` and before any that stay the same. It gives the new states and then what is collected.
    pub fn repeat(
        &self,
        inputs: &[TValue],
        states: usize,
        scanned: usize,
        backwards: bool,
    ) -> TractResult<Values> {
        let (sequences, fixed) = inputs[states..].split_at(scanned);
        let turns = sequences[0].shape()[0];
        ensure!(turns > 0, "the sequence is empty");
        ensure!(sequences.iter().all(|it| it.shape()[0] == turns), "the sequences differ in length");
        let (mut state, mut collected) = (Values::from(&inputs[..states]), Vec::<Tensor>::new());
        let mut runner = self.steps.spawn()?;
        for turn in (0..turns).map(|turn| if backwards { turns - 1 - turn } else { turn }) {
            for sequence in sequences {
                let mut item = sequence.slice(0, turn, turn + 1)?.into_plain_ram()?;
                item.remove_axis(0)?;
                state.push(item.into_tvalue());
            }
            state.extend(fixed.iter().cloned());
            state = self.run(&mut runner, state)?;
            for (index, item) in state.drain(states..).enumerate() {
                let mut item = item.into_tensor();
                if index == collected.len() {
                    collected.push(Tensor::zero_dt(item.datum_type(), &[&[turns], item.shape()].concat())?);
                }
                item.insert_axis(0)?;
                collected[index].assign_slice(turn..turn + 1, &item, .., 0)?;
            }
        }
        state.extend(collected.into_iter().map(Tensor::into_tvalue));
        Ok(state)
    }
}

/// Captured tensors as a plan can take them, with their facts.
fn captured(node: &mut Wiring<'_>) -> TractResult<(Vec<OutletId>, Vec<TypedFact>)> {
    let outlets = node.captured.clone();
    outlets
        .into_iter()
        .map(|outlet| as_numbers(node, outlet).and_then(|it| Ok((it, node.fact(it)?))))
        .collect()
}

pub fn branch(node: &mut Wiring<'_>) -> Outlets {
    let bodies = [Body::of(node, "else_branch")?, Body::of(node, "then_branch")?];
    let condition = node.input(0)?;
    if let Some(&[holds]) = node.known::<bool>(condition).as_deref() {
        let body = bodies[usize::from(holds)];
        let inputs = node.captured[body.captures.clone()].to_vec();
        return body.inline(node, &inputs);
    }
    let (mut inputs, facts) = captured(node)?;
    let captures = bodies.map(|body| body.captures.clone());
    let plan = |body: &Body| body.plan(node, &facts[body.captures.clone()]);
    let plans = [plan(bodies[0])?, plan(bodies[1])?];
    ensure!(plans[0].outputs.len() == plans[1].outputs.len(), "its branches differ in their outputs");
    let mut outputs = TVec::new();
    for (a, b) in plans[0].outputs.iter().zip(&plans[1].outputs) {
        ensure!(a.datum_type == b.datum_type && a.rank() == b.rank(), "its branches differ in type or rank");
        let length = |(a, b): (&TDim, &TDim)| if a == b { a.clone() } else { node.unknown_length() };
        outputs.push(a.datum_type.fact(a.shape.iter().zip(b.shape.iter()).map(length).collect::<TVec<_>>()));
    }
    inputs.push(condition);
    node.function(&inputs, outputs, move |inputs| {
        let chosen = usize::from(inputs[inputs.len() - 1].cast_to_scalar::<bool>()?);
        let mut runner = plans[chosen].steps.spawn()?;
        plans[chosen].run(&mut runner, inputs[captures[chosen].clone()].into())
    })
}

pub fn scan(node: &mut Wiring<'_>) -> Outlets {
    ensure!(node.node.opset >= 9, "it needs operator set 9 or later");
    let scanned: usize = node.proto.get_attr("num_scan_inputs")?;
    let states =
        node.inputs.len().checked_sub(scanned).filter(|_| scanned > 0).context("it scans nothing")?;
    let (mut inputs, mut facts) = (Vec::new(), Vec::new());
    for index in 0..node.inputs.len() {
        let fact = node.fact(node.input(index)?)?;
        let shape = fact.shape.get(usize::from(index >= states)..).context("it cannot scan a scalar")?;
        inputs.push(node.input(index)?);
        facts.push(fact.datum_type.fact(shape));
    }
    let turns = node.fact(inputs[states])?.shape[0].clone();
    let (fixed, fixed_facts) = captured(node)?;
    inputs.extend(fixed);
    facts.extend(fixed_facts);
    let plan = Body::of(node, "body")?.plan(node, &facts)?;
    ensure!(plan.outputs.get(..states) == Some(&facts[..states]), "its state changes type or shape");
    let mut outputs = plan.outputs.clone();
    for fact in &mut outputs[states..] {
        *fact = fact.datum_type.fact([std::slice::from_ref(&turns), &fact.shape[..]].concat());
    }
    node.function(&inputs, outputs, move |inputs| plan.repeat(&inputs, states, scanned, false))
}
