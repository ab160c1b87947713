//! Finds the operators and attributes that the embedded engine is not known to get right.
//!
//! A model that has one is refused, since a wrong answer is worse than none. What depends on types
//! and shapes is refused later, by [`super::operators`].

use std::collections::BTreeSet;

use tract_onnx::pb::{AttributeProto, GraphProto, NodeProto};

use super::ml;
use super::operators::table;
use crate::graph::all_nodes;

/// Names every unsupported operator and attribute, if there is any.
pub fn describe(graph: &GraphProto) -> Option<String> {
    let gaps: BTreeSet<String> = all_nodes(graph).into_iter().filter_map(gap).collect();
    let noun = if gaps.len() == 1 { "operator" } else { "operators" };
    (!gaps.is_empty()).then(|| format!("{noun} {}", Vec::from_iter(gaps).join(", ")))
}

fn gap(node: &NodeProto) -> Option<String> {
    let name = node.op_type.as_str();
    let operator = match (node.domain.as_str(), table::MICROSOFT.contains(&name)) {
        ("ai.onnx.ml", _) if ml::has(name) => return None,
        ("" | "ai.onnx", false) | ("com.microsoft", true) => table::find(name),
        _ => None,
    };
    let Some(operator) = operator else {
        let domain = if node.domain.is_empty() { String::new() } else { format!(" ({})", node.domain) };
        return Some(format!("'{name}'{domain}"));
    };
    let is_gap = |it: &&AttributeProto| !operator.has_attribute(&it.name) && !changes_nothing(name, it);
    let attribute = node.attribute.iter().find(is_gap)?;
    Some(format!("'{name}' with `{}`", attribute.name))
}

/// Whether an attribute has its default value, which exporters often write out.
fn changes_nothing(operator: &str, attribute: &AttributeProto) -> bool {
    let repeats =
        |usual: &[&str]| attribute.strings.iter().zip(usual.iter().cycle()).all(|(a, b)| a == b.as_bytes());
    match (operator, attribute.name.as_str()) {
        ("RNN", "activations") => attribute.strings.iter().all(|it| it == b"Tanh" || it == b"Relu"),
        ("GRU", "activations") => repeats(&["Sigmoid", "Tanh"]),
        ("LSTM", "activations") => repeats(&["Sigmoid", "Tanh", "Tanh"]),
        ("Scan", name) if name.starts_with("scan_") => attribute.ints.iter().all(|&it| it == 0),
        ("SpaceToDepth", "mode") => attribute.s == b"DCR",
        ("Swish", "alpha") => attribute.f == 1.0,
        (_, "auto_pad") => attribute.s == b"NOTSET",
        (_, "dilations") => attribute.ints.iter().all(|&it| it == 1),
        (_, "keep_aspect_ratio_policy") => attribute.s == b"stretch",
        (_, "spatial" | "stash_type") => attribute.i == 1,
        (_, "antialias" | "block_size" | "input_forget" | "layout" | "output_dtype" | "precision")
        | (_, "storage_order" | "training_mode") => attribute.i == 0,
        _ => false,
    }
}
