//! Works out what running a signature entails, from the ops that lie between its inputs and outputs.

use std::collections::{HashMap, HashSet};

use infermux_wire::tensorflow::attr_value::Value;
use infermux_wire::tensorflow::{FunctionDef, GraphDef, NodeDef, OpList};

/// Ops whose work follows from the shapes of their inputs. One that sizes its output by the values
/// it is given (`Fill`, `Tile`, `Range`, `Pad`) or decodes text does not belong here.
const FIXED_COST: &str = "Abs Add AddN AddV2 ArgMax ArgMin AvgPool BatchMatMul BatchMatMulV2 BiasAdd Cast Ceil \
    ConcatV2 Const Conv2D Cos DepthwiseConv2dNative Div DivNoNan Elu Equal Erf Erfc Exp ExpandDims Floor FloorDiv \
    FloorMod FusedBatchNormV3 Gather GatherV2 Greater GreaterEqual Identity IdentityN LeakyRelu Less LessEqual Log \
    Log1p LogSoftmax LogicalAnd LogicalNot LogicalOr MatMul Max MaxPool Maximum Mean Min Minimum Mul Neg NoOp \
    NotEqual Pack PartitionedCall Placeholder PlaceholderWithDefault Pow Prod ReadVariableOp RealDiv Reciprocal \
    Relu Relu6 Reshape ResourceGather Round Rsqrt Select SelectV2 Selu Shape Sigmoid Sign Sin Size Slice Softmax \
    Softplus Split SplitV Sqrt Square SquaredDifference Squeeze StatefulPartitionedCall StopGradient StridedSlice \
    Sub Sum Tanh Transpose Unpack VarHandleOp VariableV2";

/// Ops that TensorFlow marks stateful, but which leave nothing behind for the next run. The
/// functions that some of them call are judged by their own ops.
const LEAVE_NO_TRACE: &str = "Assert Case CheckNumerics DisableCopyOnRead HashTable HashTableV2 If \
    IsVariableInitialized LookupTableFind LookupTableFindV2 LookupTableSize LookupTableSizeV2 \
    MutableDenseHashTableV2 MutableHashTableOfTensorsV2 MutableHashTableV2 Print PrintV2 ReadVariableOp \
    ResourceGather ResourceGatherNd StatefulPartitionedCall VarHandleOp VarIsInitializedOp Variable \
    VariableShape VariableV2 While";

const LOOPS: &str = "For NextIteration RefNextIteration StatelessWhile While";

/// TensorFlow does not mark these stateful, though they wait for a disk or a network.
const READ_FILES: &str = "MatchingFiles ReadFile";

const RESTORED: &str = "MutableDenseHashTable MutableDenseHashTableV2 MutableHashTable MutableHashTableOfTensors \
    MutableHashTableOfTensorsV2 MutableHashTableV2 VarHandleOp Variable VariableV2";

const REDUCTIONS: &str = "All Any Max Mean Min Prod Sum";
/// What these give does not depend on a request's values.
const BLIND: &str = "Const Rank ReadVariableOp Shape ShapeN Size VariableV2";
/// Inside a loop, a whole tensor is seldom a whole batch.
const CALLS: &str = "If PartitionedCall StatefulPartitionedCall StatelessIf";

type Nodes<'a> = HashMap<&'a str, &'a NodeDef>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Traits {
    pub fixed_cost: bool,
    /// It changes variables or tables, draws random numbers, or touches the world outside.
    pub stateful: bool,
    pub loops: bool,
    pub reads_files: bool,
    /// An op through which the rows of a batch can affect each other, though made-up rows may not show it.
    pub coupling: Option<&'static str>,
}

impl Traits {
    /// A session with such a signature gets threads of its own for its operators. In the pool that
    /// models share, a few runs that loop or block would hold up every other model, and every load.
    pub fn may_hang(self) -> bool {
        self.loops || self.stateful || self.reads_files
    }
}

pub struct Graph<'a> {
    nodes: Nodes<'a>,
    functions: HashMap<&'a str, &'a FunctionDef>,
    stateful_ops: HashSet<&'a str>,
}

impl<'a> Graph<'a> {
    pub fn new(graph: &'a GraphDef, ops: &'a OpList) -> Self {
        let functions = graph.library.iter().flat_map(|library| &library.function);
        let stateful = ops.op.iter().filter(|op| op.is_stateful || op.input_arg.iter().any(|arg| arg.is_ref));
        // A tensor array lives for one run.
        let lasting = |op: &&str| !listed(LEAVE_NO_TRACE, op) && !op.starts_with("TensorArray");
        Self {
            nodes: graph.node.iter().map(|node| (&node.name[..], node)).collect(),
            functions: functions.filter_map(|f| Some((&f.signature.as_ref()?.name[..], f))).collect(),
            stateful_ops: stateful.map(|op| &op.name[..]).filter(lasting).collect(),
        }
    }

    pub fn traits(&self, feeds: &[&str], fetches: &[&str]) -> Traits {
        let ops = self.ops_between(feeds, fetches);
        Traits {
            fixed_cost: ops.iter().all(|op| listed(FIXED_COST, op)),
            stateful: ops.iter().any(|op| self.stateful_ops.contains(op)),
            loops: ops.iter().any(|op| listed(LOOPS, op)),
            reads_files: ops.iter().any(|op| listed(READ_FILES, op)),
            coupling: self.whole_reduction(&self.nodes, fetches.to_vec(), &mut HashSet::new()),
        }
    }

    /// One of all of a tensor that a request chooses, such as `tf.reduce_max(x)`, that leads to `results`.
    fn whole_reduction(
        &self,
        nodes: &Nodes<'a>,
        results: Vec<&str>,
        called: &mut HashSet<&'a str>,
    ) -> Option<&'static str> {
        sources(nodes, results).0.into_iter().find_map(|node| {
            if let (Some(op), [data, axes, ..]) =
                (REDUCTIONS.split(' ').find(|&op| op == node.op), &node.input[..])
            {
                // TensorFlow gives this name to axes that the model's author listed.
                let has_axes = node_name(axes).contains("reduction_indices");
                return (!has_axes && sources(nodes, vec![data]).1).then_some(op);
            }
            let is_call = listed(CALLS, &node.op) || self.functions.contains_key(&node.op[..]);
            callees(node).filter(|_| is_call).find_map(|name| {
                let function = self.functions.get(name).filter(|_| called.insert(name))?;
                let nodes = function.node_def.iter().map(|node| (&node.name[..], node)).collect();
                self.whole_reduction(&nodes, function.ret.values().map(String::as_str).collect(), called)
            })
        })
    }

    pub fn op_of(&self, node: &str) -> Option<&'a str> {
        self.nodes.get(node).map(|node| &node.op[..])
    }

    /// Whether anything in the graph gets its value from a checkpoint.
    pub fn has_variables(&self) -> bool {
        self.nodes.values().any(|node| listed(RESTORED, &node.op))
    }

    /// A fed tensor may lie anywhere in the graph, and nothing that leads only to it is run.
    pub fn ops_between(&self, feeds: &[&str], fetches: &[&str]) -> HashSet<&'a str> {
        let fed: HashSet<&str> = feeds.iter().map(|name| name.trim_end_matches(":0")).collect();
        let (mut seen, mut nodes) = (HashSet::new(), Vec::new());
        let mut wanted = fetches.to_vec();
        while let Some(tensor) = wanted.pop() {
            if !fed.contains(tensor.trim_end_matches(":0"))
                && let Some(&node) = self.nodes.get(node_name(tensor))
                && seen.insert(&node.name)
            {
                wanted.extend(node.input.iter().map(String::as_str));
                nodes.push(node);
            }
        }
        let (mut ops, mut called) = (HashSet::new(), HashSet::new());
        while let Some(node) = nodes.pop() {
            if !self.functions.contains_key(&node.op[..]) {
                ops.insert(&node.op[..]);
            }
            for name in callees(node) {
                if let Some(function) = self.functions.get(name)
                    && called.insert(name)
                {
                    nodes.extend(&function.node_def);
                }
            }
        }
        ops
    }
}

/// The node in `node`, `node:1` or the control input `^node`.
pub fn node_name(tensor: &str) -> &str {
    tensor.trim_start_matches('^').split(':').next().unwrap_or_default()
}

/// The nodes whose values lead to `tensors`, and whether an input's do.
fn sources<'a: 'b, 'b>(nodes: &Nodes<'a>, mut tensors: Vec<&'b str>) -> (Vec<&'a NodeDef>, bool) {
    let (mut found, mut seen, mut reads_input) = (Vec::new(), HashSet::new(), false);
    while let Some(tensor) = tensors.pop() {
        match nodes.get(node_name(tensor)).filter(|node| !node.op.starts_with("Placeholder")) {
            _ if tensor.starts_with('^') => {}
            None => reads_input = true,
            Some(&node) if !listed(BLIND, &node.op) && seen.insert(&node.name) => {
                // Counting takes the largest value only to choose a width, which Keras then fixes.
                let followed = if node.op.ends_with("Bincount") { 1 } else { usize::MAX };
                tensors.extend(node.input.iter().take(followed).map(String::as_str));
                found.push(node);
            }
            Some(_) => {}
        }
    }
    (found, reads_input)
}

/// The names that may be functions which `node` calls.
fn callees(node: &NodeDef) -> impl Iterator<Item = &str> {
    let functions = node.attr.values().flat_map(|attribute| match &attribute.value {
        Some(Value::Func(function)) => std::slice::from_ref(function),
        Some(Value::List(list)) => &list.func,
        None => &[],
    });
    functions.map(|function| &function.name[..]).chain([&node.op[..]])
}

fn listed(list: &str, op: &str) -> bool {
    list.split(' ').any(|name| name == op)
}

#[cfg(test)]
mod tests {
    use infermux_wire::text::parse;

    use super::*;

    fn traits(feeds: &[&str], fetches: &[&str]) -> Traits {
        let graph = br#"
            node { name: "text" op: "Placeholder" }
            node { name: "x" op: "DecodeJpeg" input: "text" }
            node { name: "w" op: "VariableV2" }
            node { name: "y" op: "Mul" input: ["x", "w:0"] }
            node { name: "count" op: "AssignAdd" input: "w" }
            node { name: "counted" op: "Identity" input: ["y", "^count"] }
            node { name: "call" op: "StatefulPartitionedCall" attr { key: "f" value { func { name: "outer" } } } }
            library {
              function { signature { name: "outer" } node_def { op: "inner" } }
              function { signature { name: "inner" } node_def { op: "While" } node_def { op: "outer" } }
            }"#;
        let ops = br#"
            op { name: "VariableV2" is_stateful: true }
            op { name: "While" is_stateful: true }
            op { name: "AssignAdd" input_arg { is_ref: true } }"#;
        Graph::new(&parse(graph).unwrap(), &parse(ops).unwrap()).traits(feeds, fetches)
    }

    #[test]
    fn what_leads_only_to_a_fed_tensor_does_not_count() {
        assert_eq!(
            traits(&["x:0"], &["y:0"]),
            Traits { fixed_cost: true, stateful: false, loops: false, reads_files: false, coupling: None }
        );
        assert!(!traits(&["text:0"], &["y:0"]).fixed_cost);
    }

    #[test]
    fn a_write_behind_a_control_input_is_state() {
        assert!(traits(&["x:0"], &["counted:0"]).stateful);
    }

    #[test]
    fn functions_are_followed_even_in_a_circle() {
        assert_eq!(
            traits(&[], &["call:0"]),
            Traits { fixed_cost: false, stateful: false, loops: true, reads_files: false, coupling: None }
        );
    }
}
