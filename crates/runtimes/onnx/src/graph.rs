//! Reads a model's file, and says what it takes and gives.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use infermux_model::{Code, Error, Result, Signature, TensorSpec};
use infermux_tensor::DataType;
use infermux_wire::inference::ModelConfig;
use prost::Message;
use tract_onnx::pb::tensor_shape_proto::dimension::Value::DimValue;
use tract_onnx::pb::type_proto::Value::TensorType;
use tract_onnx::pb::{GraphProto, ModelProto, NodeProto, ValueInfoProto};

use crate::repair::Repairs;

/// The most that protobuf allows. Larger models keep their weights as external data.
const LARGEST_FILE: u64 = i32::MAX as u64;

/// ONNX's numbers for the element types, from 1 up.
const ELEMENT_TYPES: [DataType; 16] = {
    use DataType::*;
    [F32, U8, I8, U16, I16, I32, I64, Bytes, Bool, F16, F64, U32, U64, Complex64, Complex128, Bf16]
};

pub fn element_type(datatype: DataType) -> i32 {
    ELEMENT_TYPES.iter().position(|&each| each == datatype).map_or(0, |index| index as i32 + 1)
}

pub struct Graph {
    pub path: PathBuf,
    /// The file's contents but for `body`, which was taken out of it.
    pub header: ModelProto,
    pub body: GraphProto,
    pub signature: Signature,
    /// What ONNX Runtime is to load in place of the file, if the graph needed repairs.
    pub repaired: Option<Vec<u8>>,
}

impl Graph {
    pub fn read(path: &Path, config: &ModelConfig, warnings: &mut Vec<String>) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let unreadable = |error| Error::new(Code::NotFound, format!("cannot read '{name}': {error}"));
        if path.metadata().map_err(unreadable)?.len() > LARGEST_FILE {
            return Err(Error::invalid(format!("'{name}' is larger than the 2 GiB that ONNX allows"))
                .with_hint("save its weights as external data"));
        }
        let not_onnx = |cause: String| {
            Error::invalid(format!("'{name}' is not a whole ONNX model: {cause}"))
                .with_hint("check that it was copied to its end, and is not a Git LFS pointer")
        };
        let bytes = std::fs::read(path).map_err(unreadable)?;
        let mut header = ModelProto::decode(&bytes[..]).map_err(|error| not_onnx(error.to_string()))?;
        let mut body = header.graph.take().ok_or_else(|| not_onnx("it has no graph".into()))?;
        // The operator sets follow the graph in the file, so a copy cut between them still decodes.
        if header.opset_import.is_empty() {
            return Err(not_onnx("it names no operator set".into()));
        }
        let repairs = Repairs::make(&mut body);
        let mut signature = signature(&body, config, warnings)?;
        repairs.describe(&body, &mut signature);
        let repaired = repairs.splice(&bytes, &body).map_err(|error| not_onnx(error.to_string()))?;
        Ok(Self { path: path.to_owned(), header, body, signature, repaired })
    }

    /// Adds encoded fields to what ONNX Runtime is to load.
    pub fn append(&mut self, fields: &[u8]) -> Result<()> {
        let file = self.repaired.take().map_or_else(|| std::fs::read(&self.path), Ok);
        let mut file = file
            .map_err(|error| Error::new(Code::NotFound, format!("cannot read the model's file: {error}")))?;
        file.extend_from_slice(fields);
        self.repaired = Some(file);
        Ok(())
    }
}

/// Every node of `graph` and of the graphs inside its nodes.
pub fn all_nodes(graph: &GraphProto) -> Vec<&NodeProto> {
    let attributes = graph.node.iter().flat_map(|node| &node.attribute);
    let inner = attributes.flat_map(|attribute| attribute.g.iter().chain(&attribute.graphs));
    graph.node.iter().chain(inner.flat_map(all_nodes)).collect()
}

pub fn integer(node: &NodeProto, attribute: &str) -> Option<i64> {
    node.attribute.iter().find(|it| it.name == attribute).map(|it| it.i)
}

/// The tensors whose values a client can change without changing an input's shape.
pub fn chosen_by_client(graph: &GraphProto, signature: &Signature) -> HashSet<String> {
    let mut chosen = signature.inputs.iter().map(|input| input.name.to_string()).collect();
    spread(graph, &mut chosen);
    chosen
}

/// One pass is enough, since ONNX lists each node after those that feed it.
fn spread(graph: &GraphProto, chosen: &mut HashSet<String>) {
    for node in graph.node.iter().filter(|node| !matches!(node.op_type.as_str(), "Shape" | "Size")) {
        let mut is_chosen = node.input.iter().any(|name| chosen.contains(name));
        for inner in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
            chosen.extend(inner.input.iter().map(|input| input.name.clone()));
            spread(inner, chosen);
            is_chosen |= inner.output.iter().any(|output| chosen.contains(&output.name));
        }
        if is_chosen {
            chosen.extend(node.output.iter().filter(|name| !name.is_empty()).cloned());
        }
    }
}

pub fn signature(graph: &GraphProto, config: &ModelConfig, warnings: &mut Vec<String>) -> Result<Signature> {
    let mut signature = Signature::default();
    for input in &graph.input {
        let optional = graph.initializer.iter().any(|weight| weight.name == input.name);
        // Some exporters list every weight as an input. Only those that the configuration names
        // are opened to clients, as in Triton.
        if optional && !config.input.iter().any(|declared| declared.name == input.name) {
            continue;
        }
        let spec = spec(input).ok_or_else(|| {
            Error::invalid(format!("input '{}' is not a tensor of a KServe V2 datatype", input.name))
        })?;
        signature.inputs.push(TensorSpec { optional, ..spec });
    }
    for output in &graph.output {
        match spec(output) {
            Some(spec) => signature.outputs.push(spec),
            None => warnings.push(format!(
                "output '{}' is left out, since it is not a tensor of a KServe V2 datatype",
                output.name
            )),
        }
    }
    if signature.outputs.is_empty() {
        return Err(Error::invalid("none of the graph's outputs is a tensor of a KServe V2 datatype"));
    }
    Ok(signature)
}

fn spec(value: &ValueInfoProto) -> Option<TensorSpec> {
    let TensorType(tensor) = value.r#type.as_ref()?.value.as_ref()?;
    let datatype = *ELEMENT_TYPES.get(usize::try_from(tensor.elem_type).ok()?.checked_sub(1)?)?;
    let dims = tensor.shape.as_ref().map(|shape| {
        let lengths = shape.dim.iter().map(|dim| match dim.value {
            Some(DimValue(length)) if length >= 0 => length,
            _ => -1,
        });
        lengths.collect()
    });
    DataType::V2.contains(&datatype).then(|| TensorSpec::new(&*value.name, datatype, dims))
}
