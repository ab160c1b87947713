//! Puts a graph into the form that the embedded engine takes.

use std::collections::HashSet;

use half::bf16;
use infermux_model::Signature;
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::dimension::Value::{DimParam, DimValue};
use tract_onnx::pb::type_proto::{self, Value::TensorType};
use tract_onnx::pb::{AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto};

use super::operators;

const BF16: i32 = DataType::Bfloat16 as i32;
const FP32: i32 = DataType::Float as i32;

pub fn for_engine(graph: &mut GraphProto, signature: &Signature) {
    graph.output.retain(|output| signature.output(&output.name).is_some());
    separate_outputs_from_inputs(graph);
    name_free_dimensions(graph);
    replace_missing_types(graph);
    mark_exact_divisions(graph, &mut HashSet::new());
}

/// Marks each `Div` whose result is then rounded or compared, where its last digit can change an answer.
/// The others are left to the engine's faster form.
fn mark_exact_divisions(graph: &mut GraphProto, sensitive: &mut HashSet<String>) {
    for node in graph.node.iter_mut().rev() {
        for inner in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_mut()) {
            sensitive.extend(inner.output.iter().map(|output| output.name.clone()));
            mark_exact_divisions(inner, sensitive);
        }
        let is_sensitive = match node.op_type.as_str() {
            "Cast" | "Ceil" | "Equal" | "Floor" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual"
            | "Mod" | "QuantizeLinear" | "Range" | "Resize" | "Round" | "Sign" => true,
            name if name.starts_with("Tree") || name == "Binarizer" => true,
            "Conv" | "Gemm" | "MatMul" | "Shape" | "Softmax" => false,
            _ => node.output.iter().any(|name| sensitive.contains(name)),
        };
        if is_sensitive {
            sensitive.extend(node.input.iter().filter(|name| !name.is_empty()).cloned());
        }
        if is_sensitive && node.op_type == "Div" {
            let (name, kind) = (operators::EXACT.into(), AttributeType::Int as i32);
            node.attribute.push(AttributeProto { name, r#type: kind, i: 1, ..Default::default() });
        }
    }
}

fn tensor_type(value: &mut ValueInfoProto) -> Option<&mut type_proto::Tensor> {
    let TensorType(tensor) = value.r#type.as_mut()?.value.as_mut()?;
    Some(tensor)
}

/// The engine forgets the type of an input that is also an output. It knows outputs by position.
fn separate_outputs_from_inputs(graph: &mut GraphProto) {
    for output in &mut graph.output {
        if graph.input.iter().any(|input| input.name == output.name) {
            let copy = format!("{} (as an output)", output.name);
            let input = vec![std::mem::replace(&mut output.name, copy.clone())];
            graph.node.push(NodeProto {
                op_type: "Identity".into(),
                input,
                output: vec![copy],
                ..Default::default()
            });
        }
    }
}

/// The engine needs a symbol for each free dimension, and holds those of one name to be equal. So
/// each that has no name, or only an exporter's word for "unknown", gets one of its own.
fn name_free_dimensions(graph: &mut GraphProto) {
    let shapes = graph.input.iter_mut().filter_map(|input| tensor_type(input)?.shape.as_mut());
    for (index, dim) in shapes.flat_map(|shape| &mut shape.dim).enumerate() {
        let is_known = match &dim.value {
            Some(DimValue(length)) => *length >= 0,
            Some(DimParam(name)) => !matches!(name.as_str(), "" | "?" | "-1" | "None"),
            None => false,
        };
        if !is_known {
            dim.value = Some(DimParam(format!("unnamed_{index}")));
        }
    }
}

/// The engine has no BF16, so such tensors are held as FP32, which has every BF16 value.
fn replace_missing_types(graph: &mut GraphProto) {
    let widen = |datatype: &mut i32| *datatype = if *datatype == BF16 { FP32 } else { *datatype };
    let ends = graph.input.iter_mut().chain(&mut graph.output);
    ends.filter_map(tensor_type).for_each(|tensor| widen(&mut tensor.elem_type));
    graph.initializer.iter_mut().for_each(replace_values);
    for node in &mut graph.node {
        for attribute in &mut node.attribute {
            attribute.t.iter_mut().for_each(replace_values);
            attribute.g.iter_mut().for_each(replace_missing_types);
        }
    }
}

fn replace_values(tensor: &mut TensorProto) {
    if tensor.data_type == BF16 && tensor.external_data.is_empty() {
        let (raw, listed) = (std::mem::take(&mut tensor.raw_data), std::mem::take(&mut tensor.int32_data));
        let raw = raw.as_chunks().0.iter().map(|&bits| bf16::from_le_bytes(bits));
        let listed = listed.iter().map(|&bits| bf16::from_bits(bits as u16));
        tensor.float_data = raw.chain(listed).map(bf16::to_f32).collect();
        tensor.data_type = FP32;
    }
    // The engine looks for listed UINT32 and UINT64 values in the wrong field.
    let width = if tensor.data_type == DataType::Uint32 as i32 { 4 } else { 8 };
    let listed = std::mem::take(&mut tensor.uint64_data);
    tensor.raw_data.extend(listed.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width)));
}
