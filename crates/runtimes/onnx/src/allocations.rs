//! What a graph's nodes allocate beside their tensors: the text of strings, and working vectors.
//!
//! ONNX Runtime survives being refused such memory only if it is not sharing that work among its threads.

use std::collections::HashSet;

use infermux_model::Signature;
use infermux_tensor::DataType;
use tract_onnx::pb::tensor_proto::DataType::String as Text;
use tract_onnx::pb::{GraphProto, NodeProto};

use crate::graph::all_nodes;

/// Besides the `Gather`, `Scatter` and `String` families, these give strings if they are given any.
const KEEP_TEXT: &str = "ArrayFeatureExtractor Compress Concat Expand Flatten Identity Pad Reshape \
    ReverseSequence Slice Split Squeeze Tile Transpose Unique Unsqueeze Where";

/// These make working vectors inside the loops that they share among threads.
const ALLOCATE_IN_THREADS: [&str; 2] = ["RoiAlign", "TopK"];

/// Whether a node may allocate while its work is shared. Of other domains' operators that is not known.
pub fn may_be_in_threads(graph: &GraphProto, signature: &Signature) -> bool {
    let may = |node: &NodeProto| {
        !matches!(node.domain.as_str(), "" | "ai.onnx")
            || ALLOCATE_IN_THREADS.contains(&node.op_type.as_str())
            || makes_text(node)
            || node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()).any(stores_text)
    };
    signature.inputs.iter().any(|input| input.datatype == DataType::Bytes)
        || stores_text(graph)
        || all_nodes(graph).into_iter().any(may)
}

fn stores_text(graph: &GraphProto) -> bool {
    graph.initializer.iter().any(|weights| weights.data_type == Text as i32)
}

/// Whether a request can have a string's text copied any number of times. Such a graph is given one thread.
pub fn repeat_text(graph: &GraphProto, signature: &Signature) -> bool {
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
    use tract_onnx::pb::TensorProto;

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
