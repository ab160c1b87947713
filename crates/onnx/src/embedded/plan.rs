//! Optimises a parsed graph, and runs it.
//!
//! One plan over symbolic dimensions serves every shape. Where the engine cannot reason about a
//! graph that way, a plan is made for each shape that arrives, and the latest few are kept.

use std::collections::VecDeque;
use std::sync::Arc;

use infermux_core::Signature;
use parking_lot::Mutex;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::{TypedSimpleState, format_err};
use tract_onnx::tract_core::ops::cast::cast;

use super::{contain, limits};

/// Each holds its own packed copy of the weights.
const KEPT_PLANS: usize = 8;

/// Lengths tried for free dimensions, to learn at load whether any shape can be planned.
const TRIAL_LENGTHS: [usize; 2] = [1, 64];

/// The engine uses no vector kernel on fewer elements.
const VECTOR_SIZE: i64 = 32;

type Shapes = Vec<TVec<usize>>;

pub enum Plans {
    Symbolic(Plan),
    PerShape { graph: Box<InferenceModel>, recent: Mutex<VecDeque<(Shapes, Arc<Plan>)>> },
}

impl Plans {
    pub fn new(graph: InferenceModel, signature: &Signature) -> TractResult<Self> {
        let cause = match contain(|| Plan::new(graph.clone())) {
            Ok(plan) => return Ok(Self::Symbolic(plan)),
            Err(cause) => cause,
        };
        let can_be_planned = |length: usize| {
            let fix =
                |dims: &Vec<i64>| dims.iter().map(|&dim| usize::try_from(dim).unwrap_or(length)).collect();
            let shapes: Option<Shapes> =
                signature.inputs.iter().map(|input| input.dims.as_ref().map(fix)).collect();
            // With an input of unknown rank there is nothing to try.
            shapes.is_none_or(|shapes| contain(|| Plan::for_shapes(&graph, &shapes)).is_ok())
        };
        match TRIAL_LENGTHS.into_iter().any(can_be_planned) {
            true => Ok(Self::PerShape { graph: Box::new(graph), recent: Mutex::default() }),
            false => Err(format_err!(cause)),
        }
    }

    pub fn fits_all_shapes(&self) -> bool {
        matches!(self, Self::Symbolic(_))
    }

    pub fn run(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let (graph, recent) = match self {
            Self::Symbolic(plan) => return plan.run(inputs),
            Self::PerShape { graph, recent } => (graph, recent),
        };
        let shapes: Shapes = inputs.iter().map(|input| input.shape().into()).collect();
        let known =
            recent.lock().iter().find(|(planned, _)| *planned == shapes).map(|(_, plan)| plan.clone());
        if let Some(plan) = known {
            return plan.run(inputs);
        }
        let plan = Arc::new(Plan::for_shapes(graph, &shapes)?);
        let mut recent = recent.lock();
        recent.truncate(KEPT_PLANS - 1);
        recent.push_front((shapes, plan.clone()));
        drop(recent);
        plan.run(inputs)
    }
}

pub struct Plan {
    steps: Arc<TypedSimplePlan>,
    /// Working state from finished runs, which spares the next run from building it.
    idle: Mutex<Vec<TypedSimpleState>>,
}

impl Plan {
    fn new(graph: InferenceModel) -> TractResult<Self> {
        let mut graph = graph.into_typed()?;
        // An output made of lengths would come out as their symbols. A cast gives their values.
        for index in 0..graph.outputs.len() {
            let output = graph.outputs[index];
            if graph.outlet_fact(output)?.datum_type == DatumType::TDim {
                let name = graph.unique_name("lengths").into_owned();
                graph.outputs[index] = graph.wire_node(name, cast(DatumType::I64), &[output])?[0];
            }
        }
        graph.declutter()?;
        // The engine picks a vector kernel only for a tensor that it can prove large, and a free
        // dimension might be 0. It is told otherwise only now, when the graph's logic is settled.
        // Proofs slow the load, so a graph with only small tensors is told nothing.
        let least_size =
            |fact: &TypedFact| fact.shape.iter().filter_map(TDim::as_i64).fold(1, i64::saturating_mul);
        let is_large =
            graph.nodes().iter().flat_map(|node| &node.outputs).any(|it| least_size(&it.fact) >= VECTOR_SIZE);
        for &input in graph.input_outlets()?.iter().filter(|_| is_large) {
            for dim in graph.outlet_fact(input)?.shape.iter().filter(|dim| matches!(dim, TDim::Sym(_))) {
                // A name that its parser refuses only costs speed.
                let _ = graph.symbols.add_assertion(format!("{dim} >= 1"));
            }
        }
        graph.optimize()?;
        Ok(Self { steps: TypedSimplePlan::new(graph)?, idle: Mutex::default() })
    }

    fn for_shapes(graph: &InferenceModel, shapes: &Shapes) -> TractResult<Self> {
        let mut graph = graph.clone();
        for (index, shape) in shapes.iter().enumerate() {
            let fact = graph.input_fact(index)?.clone().with_shape(shape.clone());
            graph.set_input_fact(index, fact)?;
        }
        Self::new(graph)
    }

    fn run(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let idle = self.idle.lock().pop();
        let mut state = idle.map_or_else(|| self.steps.spawn(), Ok)?;
        let outputs = limits::run(&mut state, inputs)?;
        // A recurrent operator would carry one request's hidden state into the next.
        if state.op_states.iter().all(Option::is_none) {
            self.idle.lock().push(state);
        }
        Ok(outputs)
    }
}
