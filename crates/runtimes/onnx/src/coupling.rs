//! Finds operators through which the rows of a batch can affect each other.
//!
//! They do so only on some inputs, such as a clip against the largest value or a filter that drops
//! rows, so made-up rows may agree where real ones would not.

use infermux_model::Signature;
use tract_onnx::pb::{GraphProto, NodeProto};

use crate::graph::{all_nodes, chosen_by_client};

pub fn find(graph: &GraphProto, signature: &Signature) -> Option<String> {
    let chosen = chosen_by_client(graph, signature);
    let reads_data = |node: &&NodeProto| node.input.iter().any(|name| chosen.contains(name));
    let found = all_nodes(graph).into_iter().filter(reads_data).find(|node| spans_rows(node));
    found.map(|node| node.op_type.clone())
}

fn spans_rows(node: &NodeProto) -> bool {
    let has = |name: &str| node.attribute.iter().any(|attribute| attribute.name == name);
    let has_axes = has("axes") || node.input.get(1).is_some_and(|axes| !axes.is_empty());
    match node.op_type.as_str() {
        "Compress" | "NonMaxSuppression" | "NonZero" | "Unique" => true,
        name if name.starts_with("DynamicQuantize") => true,
        name => name.starts_with("Reduce") && !has_axes,
    }
}
