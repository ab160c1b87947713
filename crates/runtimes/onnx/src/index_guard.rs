//! Nodes that fail a run in which a look-up's index is out of range, for kernels that do not check.
//!
//! They count such indices where they lie, and end in a `Reshape` that works only if there are none. So one
//! number comes back from the GPU for each run.

use prost::Message;
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType::{self, Double, Float, Int64};
use tract_onnx::pb::{AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto};

/// The name of the node that fails, which ONNX Runtime's error quotes.
const FAILURE: &str = "an index is outside its table";

pub struct Lookup<'a> {
    pub table: &'a str,
    pub axis: i64,
    pub indices: &'a str,
    pub may_count_back: bool,
}

/// To be appended to the model's file, since protobuf merges a message that comes twice.
pub fn encode(lookups: &[Lookup<'_>]) -> Vec<u8> {
    let mut nodes = Nodes(Vec::new());
    let (one, vector) = (nodes.constant(1, Float), nodes.constant(1, Int64));
    let mut counts = vec![one.clone()];
    for Lookup { table, axis, indices, may_count_back } in lookups {
        let (shape, axis) = (nodes.add("Shape", &[table]), nodes.constant(*axis, Int64));
        let length = nodes.add("Gather", &[&shape, &axis]);
        // Only floats can be compared in every operator set.
        let (length, indices) = (nodes.cast(&length, Double), nodes.cast(indices, Double));
        let least = if *may_count_back { nodes.add("Neg", &[&length]) } else { nodes.constant(0, Double) };
        let (under, within) =
            (nodes.add("Less", &[&indices, &least]), nodes.add("Less", &[&indices, &length]));
        let over = nodes.add("Not", &[&within]);
        let outside = nodes.add("Or", &[&under, &over]);
        let outside = nodes.cast(&outside, Float);
        let count = nodes.add("ReduceSum", &[&outside]);
        counts.push(nodes.add("Reshape", &[&count, &vector]));
    }
    let total = nodes.add("Sum", &counts.iter().map(String::as_str).collect::<Vec<_>>());
    let total = nodes.cast(&total, Int64);
    nodes.push(NodeProto { name: FAILURE.into(), ..NodeProto::default() }, "Reshape", &[&one, &total]);
    let graph = GraphProto { node: nodes.0, ..GraphProto::default() };
    ModelProto { graph: Some(graph), ..ModelProto::default() }.encode_to_vec()
}

/// Each method gives the name of its node's output.
struct Nodes(Vec<NodeProto>);

impl Nodes {
    fn push(&mut self, node: NodeProto, operator: &str, inputs: &[&str]) -> String {
        let output = format!("infermux/index_guard/{}", self.0.len());
        let input = inputs.iter().map(|&name| name.into()).collect();
        self.0.push(NodeProto { op_type: operator.into(), input, output: vec![output.clone()], ..node });
        output
    }

    fn add(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.push(NodeProto::default(), operator, inputs)
    }

    fn cast(&mut self, input: &str, to: DataType) -> String {
        let to = AttributeProto {
            name: "to".into(),
            r#type: AttributeType::Int as i32,
            i: to as i64,
            ..Default::default()
        };
        self.push(NodeProto { attribute: vec![to], ..NodeProto::default() }, "Cast", &[input])
    }

    /// A vector of one element.
    fn constant(&mut self, value: i64, datatype: DataType) -> String {
        let t = Some(TensorProto {
            dims: vec![1],
            data_type: Int64 as i32,
            int64_data: vec![value],
            ..Default::default()
        });
        let value = AttributeProto {
            name: "value".into(),
            r#type: AttributeType::Tensor as i32,
            t,
            ..Default::default()
        };
        let whole = self.push(NodeProto { attribute: vec![value], ..NodeProto::default() }, "Constant", &[]);
        self.cast(&whole, datatype)
    }
}
