//! Finds the operators that the embedded engine lacks, or would get wrong without saying so.
//!
//! The wrong ones were found by running ONNX's own operator tests, and by reading which attributes
//! the engine ignores. A model that has one is refused, since a wrong answer is worse than none.

use std::collections::{BTreeSet, HashSet};

use tract_onnx::model::OnnxOpRegister;
use tract_onnx::pb::{GraphProto, NodeProto};

use crate::graph::all_nodes;

/// The engine looks operators up by name alone, so those of other domains must not reach it.
const DOMAINS: [&str; 4] = ["", "ai.onnx", "ai.onnx.ml", "com.microsoft"];

/// Names them all. `chosen` is from [`crate::graph::chosen_by_client`].
pub fn describe(graph: &GraphProto, known: &OnnxOpRegister, chosen: &HashSet<String>) -> Option<String> {
    let gap = |node: &NodeProto| {
        let name = match node.domain.as_str() {
            "" => format!("'{}'", node.op_type),
            domain => format!("'{}' ({domain})", node.op_type),
        };
        if !DOMAINS.contains(&&*node.domain) || !known.0.contains_key(&node.op_type) {
            return Some(name);
        }
        wrong_form(node, chosen).map(|form| format!("{name}{form}"))
    };
    let gaps: BTreeSet<String> = all_nodes(graph).into_iter().filter_map(gap).collect();
    let noun = if gaps.len() == 1 { "operator" } else { "operators" };
    (!gaps.is_empty()).then(|| format!("{noun} {}", Vec::from_iter(gaps).join(", ")))
}

fn wrong_form(node: &NodeProto, chosen: &HashSet<String>) -> Option<&'static str> {
    let find = |name: &str| node.attribute.iter().find(|attribute| attribute.name == name);
    let is_on = |name| find(name).is_some_and(|attribute| attribute.i != 0);
    let says = |name, text: &str| find(name).is_some_and(|attribute| attribute.s == text.as_bytes());
    let has_other_activations = |usual: &[&str]| {
        let given = find("activations").into_iter().flat_map(|attribute| &attribute.strings);
        given.zip(usual.iter().cycle()).any(|(given, usual)| !given.eq_ignore_ascii_case(usual.as_bytes()))
    };
    let has_constant_branch = || {
        let branch = find("then_branch").and_then(|attribute| attribute.g.as_ref());
        branch.is_some_and(|branch| branch.output.iter().any(|output| !chosen.contains(&output.name)))
    };
    let is_dilated = || find("dilations").is_some_and(|all| all.ints.iter().any(|&each| each > 1));
    Some(match node.op_type.as_str() {
        "GlobalLpPool" => "",
        "AveragePool" if is_dilated() && is_on("ceil_mode") => " with `dilations` and `ceil_mode`",
        "Celu" | "Swish" if find("alpha").is_some_and(|alpha| alpha.f != 1.0) => " with `alpha`",
        "MeanVarianceNormalization" if find("epsilon").is_some() => " with `epsilon`",
        "SpaceToDepth" if says("mode", "CRD") => " in CRD mode",
        "If" if has_constant_branch() => " with a constant `then_branch`",
        "GRU" | "LSTM" | "RNN" if says("direction", "reverse") => " in reverse",
        "GRU" | "LSTM" | "RNN" if find("clip").is_some() => " with `clip`",
        "LSTM" if is_on("input_forget") => " with `input_forget`",
        "GRU" if has_other_activations(&["Sigmoid", "Tanh"]) => " with `activations`",
        "LSTM" if has_other_activations(&["Sigmoid", "Tanh", "Tanh"]) => " with `activations`",
        "RNN" if has_other_activations(&["Tanh"]) => " with `activations`",
        _ => return None,
    })
}
