//! Optimises a parsed graph, and runs it.
//!
//! One plan over symbolic dimensions serves every shape. Where the engine cannot reason about a
//! graph that way, a plan is made for each shape that arrives, and the latest few are kept.

use std::collections::VecDeque;
use std::sync::Arc;

use infermux_model::Signature;
use parking_lot::Mutex;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::{TypedSimpleState, format_err};
use tract_onnx::tract_core::ops::cast::cast;

use super::{contain, limits, operators, rowwise};

/// Each plan holds its own packed copy of the weights.
const KEPT_PLANS: usize = 8;

/// Lengths tried for free dimensions, to learn at load whether ordinary shapes can be planned.
const TRIAL_LENGTHS: [usize; 4] = [64, 3, 1, 224];
/// Tried for a first dimension that is free. Both must work.
const TRIAL_ROWS: [usize; 2] = [1, 3];
/// Tried for inputs that do not declare their rank.
const TRIAL_RANKS: [usize; 5] = [2, 1, 3, 4, 5];

/// The engine uses no vector kernel on fewer elements.
const VECTOR_SIZE: i64 = 32;

type Shapes = Vec<TVec<usize>>;

pub enum Plans {
    Symbolic(Plan),
    /// The plan holds unless one of these axes, each after its input's index, is empty.
    UnlessEmpty {
        plan: Plan,
        axes: Vec<(usize, usize)>,
        otherwise: PerShape,
    },
    PerShape(PerShape),
}

impl Plans {
    pub fn new(graph: InferenceModel, signature: &Signature) -> TractResult<Self> {
        let mut cause = match contain(|| Plan::optimized(translate(graph.clone())?)) {
            Ok(plan) => return Self::symbolic(plan, graph),
            Err(cause) => cause,
        };
        let mut tried = Vec::new();
        for (rank, length) in TRIAL_RANKS.into_iter().flat_map(|rank| TRIAL_LENGTHS.map(|it| (rank, it))) {
            let trial = TRIAL_ROWS.map(|rows| trial_shapes(signature, rank, rows, length));
            if tried.contains(&trial) {
                continue;
            }
            let plan = |shapes| Plan::optimized(translate_for(&graph, shapes)?).map(drop);
            match contain(|| trial.iter().try_for_each(plan)) {
                Ok(()) => return Ok(Self::PerShape(PerShape::new(graph))),
                // The first cause may be only that a length is free.
                Err(failure) if tried.is_empty() => cause = failure,
                Err(_) => {}
            }
            tried.push(trial);
        }
        Err(format_err!(cause))
    }

    fn symbolic(plan: Plan, graph: InferenceModel) -> TractResult<Self> {
        let nonempty = operators::assumed_nonempty(&graph);
        let (model, mut axes) = (plan.steps.model(), Vec::new());
        for input in 0..model.inputs.len() {
            for (axis, dim) in model.input_fact(input)?.shape.iter().enumerate() {
                if matches!(dim, TDim::Sym(symbol) if nonempty.contains(symbol)) {
                    axes.push((input, axis));
                }
            }
        }
        // The graph holds a copy of the weights, so it is kept only where it may be needed.
        Ok(match axes.is_empty() {
            true => Self::Symbolic(plan),
            false => Self::UnlessEmpty { plan, axes, otherwise: PerShape::new(graph) },
        })
    }

    pub fn fits_all_shapes(&self) -> bool {
        matches!(self, Self::Symbolic(_))
    }

    pub fn run(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let is_empty = |&(input, axis): &(usize, usize)| inputs[input].shape().get(axis) == Some(&0);
        match self {
            Self::UnlessEmpty { axes, otherwise, .. } if axes.iter().any(is_empty) => otherwise.run(inputs),
            Self::Symbolic(plan) | Self::UnlessEmpty { plan, .. } => plan.run(inputs),
            Self::PerShape(plans) => plans.run(inputs),
        }
    }
}

pub struct PerShape {
    graph: Box<InferenceModel>,
    recent: Mutex<VecDeque<(Shapes, Arc<Plan>)>>,
}

impl PerShape {
    fn new(graph: InferenceModel) -> Self {
        Self { graph: Box::new(graph), recent: Mutex::default() }
    }

    fn run(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let Self { graph, recent } = self;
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

fn trial_shapes(signature: &Signature, rank: usize, rows: usize, length: usize) -> Shapes {
    let fix =
        |(axis, dim): (usize, i64)| usize::try_from(dim).unwrap_or(if axis == 0 { rows } else { length });
    let declared = signature.inputs.iter().map(|input| input.dims.clone().unwrap_or_else(|| vec![-1; rank]));
    declared.map(|dims| dims.into_iter().enumerate().map(fix).collect()).collect()
}

fn translate_for(graph: &InferenceModel, shapes: &Shapes) -> TractResult<TypedModel> {
    let mut graph = graph.clone();
    for (index, shape) in shapes.iter().enumerate() {
        let fact = graph.input_fact(index)?.clone().with_shape(shape.clone());
        graph.set_input_fact(index, fact)?;
    }
    translate(graph)
}

fn translate(graph: InferenceModel) -> TractResult<TypedModel> {
    let mut graph = graph.into_typed()?;
    // An output made of lengths would come out as their symbols. A cast gives their values.
    for index in 0..graph.outputs.len() {
        let output = graph.outputs[index];
        if graph.outlet_fact(output)?.datum_type == DatumType::TDim {
            let name = graph.unique_name("lengths").into_owned();
            graph.outputs[index] = graph.wire_node(name, cast(DatumType::I64), &[output])?[0];
        }
    }
    operators::keep_measured(&mut graph)?;
    Ok(graph)
}

pub struct Plan {
    steps: Arc<TypedSimplePlan>,
    /// Working state from finished runs, so that the next run need not build it.
    idle: Mutex<Vec<TypedSimpleState>>,
}

impl Plan {
    fn optimized(mut graph: TypedModel) -> TractResult<Self> {
        graph.declutter()?;
        // The engine picks a vector kernel only for a tensor that it can prove large, and a free
        // dimension might be 0. Lengths are asserted to be positive only now, after translation.
        // The assertions slow the load, so a graph with only small tensors gets none.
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
        rowwise::replace_steps(&mut graph)?;
        Self::new(graph)
    }

    fn new(graph: TypedModel) -> TractResult<Self> {
        Ok(Self { steps: TypedSimplePlan::new(graph)?, idle: Mutex::default() })
    }

    fn for_shapes(graph: &InferenceModel, shapes: &Shapes) -> TractResult<Self> {
        let graph = translate_for(graph, shapes)?;
        // The optimiser fails on a few shapes of a valid graph, which then runs unoptimised.
        contain(|| Self::optimized(graph.clone())).or_else(|_| Self::new(graph))
    }

    fn run(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let idle = self.idle.lock().pop();
        let mut state = idle.map_or_else(|| self.steps.spawn(), Ok)?;
        let outputs = limits::run(&mut state, inputs)?;
        // An operator with a state would carry it from one request into the next.
        if state.op_states.iter().all(Option::is_none) {
            self.idle.lock().push(state);
        }
        Ok(outputs)
    }
}
