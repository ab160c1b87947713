//! Gives the exports of tree and classic models outputs that a protocol can carry and a batch can share.
//!
//! A classifier ends in `ZipMap`, which makes each row's probabilities a map from class to value.
//! That node gives way to the matrix that feeds it, and the keys become the output's labels. Both
//! engines run the repaired graph, so their outputs have one form.

use std::collections::HashSet;
use std::sync::Arc;

use infermux_model::Signature;
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::type_proto::{self, Value::TensorType};
use tract_onnx::pb::{AttributeProto, GraphProto, NodeProto, TypeProto, ValueInfoProto};

const MODEL_GRAPH: u32 = 7;
const GRAPH_NODE: u32 = 1;
const GRAPH_OUTPUT: u32 = 12;
const GRAPH_VALUE_INFO: u32 = 13;

/// The maps of a graph that became matrices.
#[derive(Default)]
pub struct Repairs(Vec<Matrix>);

struct Matrix {
    node: usize,
    output: usize,
    classes: Arc<[String]>,
}

impl Repairs {
    pub fn make(graph: &mut GraphProto) -> Self {
        let matrices: Vec<_> = (0..graph.output.len()).filter_map(|output| find_map(graph, output)).collect();
        for matrix in &matrices {
            let node = &mut graph.node[matrix.node];
            // A cast, since a model exported for FP64 feeds that type to a map of FP32.
            let (kind, i) = (AttributeType::Int as i32, DataType::Float as i64);
            node.attribute =
                vec![AttributeProto { name: "to".into(), r#type: kind, i, ..Default::default() }];
            (node.op_type, node.domain) = ("Cast".into(), String::new());
            let tensor = type_proto::Tensor { elem_type: DataType::Float as i32, shape: None };
            graph.output[matrix.output].r#type =
                Some(TypeProto { value: Some(TensorType(tensor)), ..Default::default() });
        }
        Self(matrices)
    }

    /// Gives each matrix its shape and labels, and each label a row of its own.
    pub fn describe(&self, graph: &GraphProto, signature: &mut Signature) {
        let is_free = |dims: &Option<Vec<i64>>| dims.as_ref().is_some_and(|dims| dims.first() == Some(&-1));
        let takes_rows = signature.inputs.iter().all(|input| is_free(&input.dims));
        for spec in &mut signature.outputs {
            if let Some(matrix) = self.0.iter().find(|it| graph.output[it.output].name == spec.name) {
                spec.dims = Some(vec![-1, matrix.classes.len() as i64]);
                spec.labels = matrix.classes.clone();
            } else if takes_rows && spec.dims.as_deref() == Some(&[1]) && is_label(graph, &spec.name) {
                // LightGBM's exporter declares one label, however many rows there are.
                spec.dims = Some(vec![-1]);
            }
        }
    }

    /// The file with the repairs of `graph` in it, or `None` if there were none.
    ///
    /// All else is copied byte for byte. Encoding the graph afresh would drop the fields that our
    /// declarations lack, and every zero, which ONNX Runtime tells from an absent attribute.
    pub fn splice(&self, file: &[u8], graph: &GraphProto) -> Result<Option<Vec<u8>>, DecodeError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (mut nodes, mut outputs) = (0.., 0..);
        let mut in_graph = |tag, old: &[u8]| {
            Ok(match tag {
                GRAPH_NODE => (nodes.next().filter(|&index| self.0.iter().any(|it| it.node == index)))
                    .map(|index| graph.node[index].encode_to_vec()),
                GRAPH_OUTPUT => (outputs.next().filter(|&index| self.0.iter().any(|it| it.output == index)))
                    .map(|index| graph.output[index].encode_to_vec()),
                GRAPH_VALUE_INFO => {
                    let ValueInfoProto { name, r#type, .. } = ValueInfoProto::decode(old)?;
                    let is_tensor = r#type.is_some_and(|it| it.value.is_some());
                    (!is_tensor).then(|| ValueInfoProto { name, ..Default::default() }.encode_to_vec())
                }
                _ => None,
            })
        };
        let mut in_model =
            |tag, old: &[u8]| (tag == MODEL_GRAPH).then(|| replace_fields(old, &mut in_graph)).transpose();
        replace_fields(file, &mut in_model).map(Some)
    }
}

/// The node that computes `name`, looking through the `passing` operators, and the names on the way.
fn source<'a>(graph: &'a GraphProto, name: &'a str, passing: &[&str]) -> Option<(usize, HashSet<&'a str>)> {
    let (mut name, mut names) = (name, HashSet::from([name]));
    for (index, node) in graph.node.iter().enumerate().rev() {
        if node.output.iter().any(|output| output == name) {
            if !passing.contains(&&*node.op_type) {
                return Some((index, names));
            }
            name = node.input.first()?;
            names.insert(name);
        }
    }
    None
}

fn is_label(graph: &GraphProto, name: &str) -> bool {
    source(graph, name, &["Identity", "Cast"])
        .is_some_and(|(index, _)| graph.node[index].op_type == "TreeEnsembleClassifier")
}

fn find_map(graph: &GraphProto, output: usize) -> Option<Matrix> {
    let (index, names) = source(graph, &graph.output[output].name, &["Identity"])?;
    let node = Some(&graph.node[index]).filter(|node| node.op_type == "ZipMap")?;
    let needs_map =
        |it: &NodeProto| it.op_type != "Identity" && it.input.iter().any(|it| names.contains(&**it));
    let texts = node.attribute.iter().flat_map(|it| &it.strings).map(|it| String::from_utf8_lossy(it).into());
    let numbers = node.attribute.iter().flat_map(|it| &it.ints).map(i64::to_string);
    let classes = texts.chain(numbers).collect();
    (!graph.node.iter().any(needs_map)).then_some(Matrix { node: index, output, classes })
}

type Replacement = Result<Option<Vec<u8>>, DecodeError>;

/// Copies a message, with whatever `replace` gives in place of a length-delimited field's contents.
fn replace_fields(
    mut rest: &[u8],
    replace: &mut dyn FnMut(u32, &[u8]) -> Replacement,
) -> Result<Vec<u8>, DecodeError> {
    let mut copy = Vec::with_capacity(rest.len());
    while !rest.is_empty() {
        let start = rest;
        let (tag, kind) = encoding::decode_key(&mut rest)?;
        let mut contents = rest;
        encoding::skip_field(kind, tag, &mut rest, DecodeContext::default())?;
        let mut new = None;
        if kind == WireType::LengthDelimited {
            encoding::decode_varint(&mut contents)?;
            new = replace(tag, &contents[..contents.len() - rest.len()])?;
        }
        match new {
            Some(new) => encoding::bytes::encode(tag, &new, &mut copy),
            None => copy.extend(&start[..start.len() - rest.len()]),
        }
    }
    Ok(copy)
}
