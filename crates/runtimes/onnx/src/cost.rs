//! Whether the shapes of a graph's inputs alone decide how long it runs.
//!
//! The core may then run the model on an I/O thread, so any doubt counts as a variable cost.

use infermux_model::Signature;
use infermux_tensor::DataType;
use tract_onnx::pb::{GraphProto, NodeProto};

use crate::graph::chosen_by_client;

pub fn is_fixed(graph: &GraphProto, signature: &Signature) -> bool {
    if signature.inputs.iter().any(|input| input.datatype == DataType::Bytes) {
        return false;
    }
    let chosen = chosen_by_client(graph, signature);
    graph.node.iter().all(|node| {
        first_sizing_input(node)
            .is_some_and(|first| node.input.iter().skip(first).all(|name| !chosen.contains(name)))
    })
}

/// The position from which a node's inputs decide, by their values, the size of its work. `None`
/// if that is not known of the operator.
fn first_sizing_input(node: &NodeProto) -> Option<usize> {
    let known = matches!(node.domain.as_str(), "" | "ai.onnx" | "ai.onnx.ml");
    if !known || node.attribute.iter().any(|attribute| attribute.g.is_some()) {
        return None;
    }
    Some(match node.op_type.as_str() {
        "BlackmanWindow" | "ConstantOfShape" | "HammingWindow" | "HannWindow" | "ImageDecoder"
        | "MelWeightMatrix" | "NonMaxSuppression" | "NonZero" | "Range" | "Unique" => 0,
        "AffineGrid" | "CenterCropPad" | "Col2Im" | "Compress" | "DFT" | "Expand" | "MaxRoiPool"
        | "OneHot" | "Pad" | "Reshape" | "Resize" | "RoiAlign" | "STFT" | "Slice" | "Split" | "Squeeze"
        | "Tile" | "TopK" | "Unsqueeze" | "Upsample" => 1,
        "MaxUnpool" => 2,
        "GRU" | "LSTM" | "RNN" if node.input.get(4).is_some_and(|lengths| !lengths.is_empty()) => 4,
        name if name.starts_with("Reduce") => 1,
        name if name.contains("Sequence") || name.contains("String") => return None,
        _ => usize::MAX,
    })
}

#[cfg(test)]
mod tests {
    use infermux_model::TensorSpec;

    use super::*;

    fn is_fixed_with(nodes: &[(&str, &[&str], &str)]) -> bool {
        let nodes = nodes.iter().map(|&(operator, inputs, output)| NodeProto {
            op_type: operator.into(),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: vec![output.into()],
            ..NodeProto::default()
        });
        let inputs = vec![TensorSpec::new("x", DataType::I64, None)];
        let graph = GraphProto { node: nodes.collect(), ..GraphProto::default() };
        is_fixed(&graph, &Signature { inputs, ..Signature::default() })
    }

    #[test]
    fn a_size_taken_from_a_shape_or_a_constant_is_fixed() {
        assert!(is_fixed_with(&[("Shape", &["x"], "size"), ("Expand", &["x", "size"], "y")]));
        assert!(is_fixed_with(&[("Reshape", &["x", "constant"], "y")]));
    }

    #[test]
    fn a_size_taken_from_values_is_not() {
        assert!(!is_fixed_with(&[("Abs", &["x"], "size"), ("Expand", &["constant", "size"], "y")]));
        assert!(!is_fixed_with(&[("NonZero", &["x"], "y")]));
    }
}
