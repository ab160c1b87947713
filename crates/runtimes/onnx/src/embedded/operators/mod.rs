//! The operators of neural networks, each made to give ONNX Runtime's answer or to refuse.
//!
//! The engine's own analysis of a graph is bypassed. Nodes are translated in order, each when the
//! types and shapes of its inputs are known, so that it can be checked against them. [`table`] says
//! which translations are the engine's and which are ours.
//!
//! A translation fails if its result would hold for only some lengths of a free dimension. The graph
//! is then planned for each shape that arrives, where no length is free. One that holds for all lengths
//! but 0 notes the dimension, and only requests in which that is empty are planned so.

mod activations;
mod arithmetic;
mod control;
mod convolution;
mod dense;
mod function;
mod indices;
mod layers;
mod lengths;
mod quantization;
mod recurrent;
mod reductions;
mod resize;
mod shapes;
pub mod table;
mod wiring;

use std::sync::LazyLock;

use parking_lot::Mutex;
use tract_onnx::model::{OnnxOpRegister, ParsingContext};
use tract_onnx::pb::NodeProto;
use tract_onnx::tract_hir::internal::*;

use self::control::Body;
pub use self::lengths::keep_measured;
use self::table::Operator;
use self::wiring::Wiring;

/// An attribute of ours, on a `Div` whose last digit matters.
pub const EXACT: &str = "exact";

/// A later operator set may give an operator another meaning.
const NEWEST_OPSET: i64 = 28;

static ENGINE: LazyLock<OnnxOpRegister> = LazyLock::new(|| tract_onnx::onnx().op_register);

pub fn register(register: &mut OnnxOpRegister) {
    for name in table::names().filter(|&name| name != "Constant") {
        register.insert(name, read);
    }
}

/// Also gives the names that the node's bodies take from the graph around them.
fn read(context: &ParsingContext<'_>, proto: &NodeProto) -> TractResult<(Box<dyn InferenceOp>, Vec<String>)> {
    let opset = context.onnx_operator_set_version;
    ensure!(opset <= NEWEST_OPSET, "operator set {opset} is later than {NEWEST_OPSET}");
    let operator = table::find(&proto.op_type).context("no such operator")?;
    let (mut proto, mut bodies, mut captured) = (proto.clone(), Vec::new(), Vec::new());
    for attribute in &mut proto.attribute {
        if let Some(graph) = attribute.g.take() {
            let parsed = context.parse_graph(&graph)?;
            let captures = captured.len()..captured.len() + parsed.unresolved_inputs.len();
            captured.extend(parsed.unresolved_inputs);
            bodies.push(Body { name: attribute.name.clone(), graph: parsed.model, captures });
        }
    }
    // The engine's reading may fail without harm, where the translation is ours.
    let engine = match ENGINE.0.get(&proto.op_type) {
        Some(read) => read(context, &proto).map(|(op, _)| op).map_err(|error| format!("{error:#}")),
        None => Err("the engine lacks it".into()),
    };
    let is_in_body = context.parent_graphs.len() > 1;
    let node = Node { operator, proto, opset, engine, bodies, is_in_body, nonempty: Mutex::default() };
    Ok((Box::new(Untranslated(Arc::new(node))), captured))
}

struct Node {
    operator: &'static Operator,
    proto: NodeProto,
    opset: i64,
    engine: Result<Box<dyn InferenceOp>, String>,
    bodies: Vec<Body>,
    is_in_body: bool,
    /// The free dimensions that its translation took to be at least 1 long.
    nonempty: Mutex<Vec<Symbol>>,
}

/// The free dimensions that must not be empty for the graph's translation to hold.
pub fn assumed_nonempty(graph: &InferenceModel) -> Vec<Symbol> {
    let nodes = graph.nodes().iter().filter_map(|node| node.op_as::<Untranslated>());
    nodes.flat_map(|node| node.0.nonempty.lock().clone()).collect()
}

/// Adapts a node to the engine's trait for operators.
#[derive(Clone)]
struct Untranslated(Arc<Node>);

impl std::fmt::Debug for Untranslated {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.proto.op_type)
    }
}

impl PartialEq for Untranslated {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Untranslated {}

impl Op for Untranslated {
    fn name(&self) -> StaticName {
        self.0.proto.op_type.clone().into()
    }

    not_a_typed_op!();
}

impl EvalOp for Untranslated {
    not_out_of_plan!();
}

pub(super) type Facts = TVec<InferenceFact>;

impl InferenceOp for Untranslated {
    fn infer_facts(
        &mut self,
        inputs: TVec<&InferenceFact>,
        outputs: TVec<&InferenceFact>,
        observed: TVec<&InferenceFact>,
    ) -> TractResult<(Facts, Facts, Facts)> {
        let same = |facts: TVec<&InferenceFact>| facts.into_iter().cloned().collect::<Facts>();
        Ok((same(inputs), same(outputs), same(observed)))
    }

    fn nboutputs(&self) -> TractResult<usize> {
        Ok(self.0.proto.output.iter().filter(|name| !name.is_empty()).count())
    }

    fn to_typed(
        &self,
        _: &InferenceModel,
        node: &InferenceNode,
        target: &mut TypedModel,
        mapping: &HashMap<OutletId, OutletId>,
    ) -> TractResult<TVec<OutletId>> {
        let inputs = node.inputs.iter().map(|input| mapping[input]);
        Wiring::new(target, &self.0, &node.name, inputs).translate()
    }

    as_op!();
}
