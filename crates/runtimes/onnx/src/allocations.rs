//! What a graph's nodes allocate beside their tensors: the text of strings, and working vectors.
//!
//! ONNX Runtime survives being refused such memory only if it is not sharing that work among its threads.
//! So room is kept for what nodes allocate there, and a graph for which that has no bound gets one thread.

use std::collections::HashSet;

use infermux_model::Signature;
use infermux_tensor::DataType;
use tract_onnx::pb::tensor_proto::DataType::{Int8, Int16, String as Text, Uint8};
use tract_onnx::pb::{GraphProto, NodeProto, TensorProto};

use crate::graph::{all_nodes, element_type, integer};

/// Besides the `Gather`, `Scatter` and `String` families, these give strings if they are given any.
const KEEP_TEXT: &str = "ArrayFeatureExtractor Compress Concat Expand Flatten Identity Pad Reshape \
    ReverseSequence Slice Split Squeeze Tile Tokenizer Transpose Unique Unsqueeze Where";

/// The size of a `std::string`, which is what a tensor holds for each of its strings.
const STRING: usize = 32;
/// The scores of so many classes fit in a row's own place.
const INLINE_CLASSES: usize = 6;

/// What one node may allocate in `threads`, as a multiple of the run's largest tensor. `None` if it has no bound.
pub fn headroom(graph: &GraphProto, signature: &Signature, threads: usize) -> Option<usize> {
    if threads == 1 {
        return Some(0);
    }
    let nodes = all_nodes(graph);
    let of_node = |(place, node): (usize, &&NodeProto)| match node.op_type.as_str() {
        // It sorts a place of 8 bytes for each element.
        "TopK" if is_narrow(node, &nodes[..place], signature) => 8,
        "TopK" | "RoiAlign" | "BeamSearch" | "WhisperBeamSearch" => 2,
        "TreeEnsemble" | "TreeEnsembleClassifier" | "TreeEnsembleRegressor" => scores_of_trees(node, threads),
        _ => 0,
    };
    let most = nodes.iter().enumerate().map(of_node).max().unwrap_or(0);
    (!are_unbounded(graph, signature)).then(|| most.max(copies_of_text(graph, signature)))
}

pub fn are_unbounded(graph: &GraphProto, signature: &Signature) -> bool {
    // With no ratio, it keeps weights for every pixel of a box. A detector bounds the boxes that it proposes.
    let mut early = all_nodes(graph).into_iter().take_while(|node| node.op_type != "NonMaxSuppression");
    early.any(|node| node.op_type == "RoiAlign" && integer(node, "sampling_ratio").unwrap_or(0) == 0)
        || repeat_text(graph, signature)
}

/// Whether the elements of a node's first input are integers of 8 or 16 bits.
fn is_narrow(node: &NodeProto, earlier: &[&NodeProto], signature: &Signature) -> bool {
    let narrow = |datatype: i64| [Int8, Uint8, Int16].iter().any(|&it| it as i64 == datatype);
    let mut name = node.input.first();
    for node in earlier.iter().rev() {
        if name.is_some_and(|name| node.output.contains(name)) {
            match (integer(node, "to"), node.op_type.as_str()) {
                (Some(datatype), _) => return narrow(datatype),
                (_, "QuantizeLinear" | "DynamicQuantizeLinear") => return true,
                (_, "DequantizeLinear") => return false,
                _ => name = node.input.first(),
            }
        }
    }
    name.and_then(|name| signature.input(name)).is_some_and(|it| narrow(element_type(it.datatype).into()))
}

/// Each thread keeps a score of up to 16 bytes for each row and class.
fn scores_of_trees(node: &NodeProto, threads: usize) -> usize {
    let named = |prefix| node.attribute.iter().filter(move |it| it.name.starts_with(prefix));
    let labels = named("classlabels_").map(|it| it.ints.len() + it.strings.len()).sum::<usize>();
    let classes = labels.max(integer(node, "n_targets").unwrap_or(0) as u32 as usize);
    let features = named("nodes_featureids").flat_map(|it| &it.ints).max().map_or(0, |&last| last as u32);
    let row = size_of::<f32>() * classes.max(features as usize);
    if classes > INLINE_CLASSES { (threads * 16 * (classes + 1)).div_ceil(row) } else { 0 }
}

/// Short of [`repeat_text`], a node copies a request's strings once or twice, and the model's own at will.
fn copies_of_text(graph: &GraphProto, signature: &Signature) -> usize {
    let nodes = all_nodes(graph);
    let attributes = || nodes.iter().flat_map(|node| &node.attribute);
    let graphs = attributes().filter_map(|it| it.g.as_ref()).chain([graph]);
    let stored: Vec<&TensorProto> =
        graphs.flat_map(|it| &it.initializer).chain(attributes().filter_map(|it| it.t.as_ref())).collect();
    // A vocabulary that is only searched is never copied.
    let is_copied =
        |name: &str| name.ends_with("strings") && !matches!(name, "pool_strings" | "keys_strings");
    let listed = attributes().filter(|it| is_copied(&it.name)).flat_map(|it| &it.strings);
    let longest = stored.iter().flat_map(|it| &it.string_data).chain(listed).map(Vec::len).max();
    let is_given = signature.inputs.iter().any(|input| input.datatype == DataType::Bytes);
    let has_text = is_given || longest.is_some() || nodes.iter().any(|node| makes_text(node));
    if has_text && nodes.iter().any(|node| keeps_text(node)) { 2 + longest.unwrap_or(0) / STRING } else { 0 }
}

/// Whether a request can have a string's text copied any number of times.
fn repeat_text(graph: &GraphProto, signature: &Signature) -> bool {
    let inputs = signature.inputs.iter().filter(|input| input.datatype == DataType::Bytes);
    let mut of_client: HashSet<&str> = inputs.map(|input| input.name.as_str()).collect();
    let stored = graph.initializer.iter().filter(|weights| weights.data_type == Text as i32);
    let mut of_model: HashSet<&str> = stored.map(|weights| weights.name.as_str()).collect();
    for node in all_nodes(graph) {
        let reads = |names: &HashSet<&str>| node.input.iter().any(|name| names.contains(name.as_str()));
        let (reads_client, reads_model) = (reads(&of_client), reads(&of_model));
        let is_stored = |name: &String| graph.initializer.iter().any(|weights| weights.name == *name);
        // Looking up the model's own labels is left to the threads, since a classifier of any size may end so.
        let repeats = match node.op_type.as_str() {
            "Tile" | "Expand" => reads_client || reads_model,
            "Gather" | "GatherElements" | "GatherND" | "ArrayFeatureExtractor" => {
                reads_client && !node.input.get(1).is_some_and(is_stored)
            }
            "Concat" => {
                let copies = |name| node.input.iter().filter(|it| *it == name).count();
                node.input.iter().any(|name| of_client.contains(name.as_str()) && copies(name) > 2)
            }
            "Pad" | "Where" => reads_client,
            "StringConcat" => true,
            _ => false,
        };
        if repeats {
            return true;
        }
        let outputs = node.output.iter().map(String::as_str);
        if reads_client && keeps_text(node) {
            of_client.extend(outputs);
        } else if (reads_model && keeps_text(node)) || makes_text(node) {
            of_model.extend(outputs);
        }
    }
    false
}

fn keeps_text(node: &NodeProto) -> bool {
    ["Gather", "Scatter", "String"].iter().any(|family| node.op_type.starts_with(family))
        || KEEP_TEXT.split(' ').any(|name| name == node.op_type)
}

fn makes_text(node: &NodeProto) -> bool {
    node.attribute.iter().any(|attribute| match attribute.name.as_str() {
        "value" => attribute.t.as_ref().is_some_and(|value| value.data_type == Text as i32),
        "to" => attribute.i == Text as i64,
        name => matches!(name, "value_string" | "value_strings" | "values_strings"),
    })
}

#[cfg(test)]
mod tests {
    use infermux_model::TensorSpec;

    use super::*;

    fn is_repeated_by(nodes: &[(&str, &[&str], &str)]) -> bool {
        let nodes = nodes.iter().map(|&(operator, inputs, output)| NodeProto {
            op_type: operator.into(),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: vec![output.into()],
            ..NodeProto::default()
        });
        let labels = TensorProto { name: "labels".into(), data_type: Text as i32, ..TensorProto::default() };
        let graph = GraphProto { node: nodes.collect(), initializer: vec![labels], ..GraphProto::default() };
        let inputs = vec![TensorSpec::new("text", DataType::Bytes, None)];
        repeat_text(&graph, &Signature { inputs, ..Signature::default() })
    }

    #[test]
    fn text_is_followed_until_it_becomes_numbers() {
        assert!(is_repeated_by(&[("Reshape", &["text", "shape"], "flat"), ("Gather", &["flat", "n"], "y")]));
        assert!(!is_repeated_by(&[
            ("TfIdfVectorizer", &["text"], "counts"),
            ("Tile", &["counts", "n"], "y")
        ]));
    }

    #[test]
    fn a_classifier_may_look_up_its_labels() {
        assert!(!is_repeated_by(&[("Gather", &["labels", "n"], "y")]));
        assert!(is_repeated_by(&[("Tile", &["labels", "n"], "y")]));
    }
}
