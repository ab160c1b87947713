//! Writes an entry point's samples as a request. It is text, since a tree of values would take
//! some forty times the memory.

use serde_json::{Map, Value, json};

use super::sample::Sample;
use super::{Entry, EntryTensor};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Infer,
    GenerateStream,
    Predict,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Infer, Self::GenerateStream, Self::Predict];

    /// The last word of its path.
    pub fn name(self) -> &'static str {
        match self {
            Self::Infer => "infer",
            Self::GenerateStream => "generate_stream",
            Self::Predict => "predict",
        }
    }
}

impl Entry<'_> {
    pub fn supports(&self, protocol: Protocol) -> bool {
        let streams = self.signature.streams;
        match protocol {
            Protocol::Infer => !streams,
            Protocol::GenerateStream => streams,
            Protocol::Predict => !streams && self.sequence.is_none() && !self.inputs.is_empty(),
        }
    }

    /// Whether TensorFlow Serving's `instances` can hold it, and not only its `inputs`.
    pub fn is_in_rows(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).all(|entry_tensor| entry_tensor.has_rows)
    }

    /// Those that a request of KServe V2 cannot do without.
    pub fn parameters(&self) -> Map<String, Value> {
        let name = (!self.is_default).then(|| ("signature_name".to_owned(), json!(&*self.signature.name)));
        name.into_iter()
            .chain(self.sequence.iter().flatten().map(|(key, value)| (key.clone(), value.clone())))
            .collect()
    }

    /// Nothing, if some input that must be sent has no sample that the protocol can express.
    pub fn example(&self, protocol: Protocol) -> Option<String> {
        let sent = self
            .inputs
            .iter()
            .filter(|entry_tensor| entry_tensor.sample.is_some() || !entry_tensor.spec.optional);
        let inputs: Vec<_> = sent
            .map(|entry_tensor| Some((entry_tensor, entry_tensor.sample.as_ref()?)))
            .collect::<Option<_>>()?;
        if protocol != Protocol::Predict && inputs.iter().any(|(_, sample)| sample.is_binary()) {
            return None;
        }
        let parameters = Some(self.parameters()).filter(|parameters| !parameters.is_empty());
        let parameters =
            parameters.map(|parameters| field("parameters", &Value::from(parameters).to_string()));
        Some(match protocol {
            Protocol::Infer => {
                let tensors: Vec<_> =
                    inputs.iter().map(|(entry_tensor, sample)| tensor(entry_tensor, sample)).collect();
                object([field("inputs", &format!("[{}]", tensors.join(",")))].into_iter().chain(parameters))
            }
            Protocol::GenerateStream => object(named(&inputs, 0).chain(parameters)),
            Protocol::Predict => {
                let in_rows = self.is_in_rows() && !inputs.is_empty();
                let data = match inputs[..] {
                    [(_, only)] if self.inputs.len() == 1 => only.nested(&only.shape),
                    _ if in_rows => format!("[{}]", object(named(&inputs, 1))),
                    _ => object(named(&inputs, 0)),
                };
                let name = (!self.is_default).then(|| json!(&*self.signature.name).to_string());
                let name = name.map(|name| field("signature_name", &name));
                object(name.into_iter().chain([field(if in_rows { "instances" } else { "inputs" }, &data)]))
            }
        })
    }
}

fn tensor(EntryTensor { spec, .. }: &EntryTensor, sample: &Sample) -> String {
    object([
        field("name", &json!(&*spec.name).to_string()),
        field("datatype", &json!(spec.datatype.name()).to_string()),
        field("shape", &json!(sample.shape).to_string()),
        field("data", &sample.nested(&[sample.shape.iter().product()])),
    ])
}

/// Each input under its name, less its first `axes` dimensions.
fn named(inputs: &[(&EntryTensor, &Sample)], axes: usize) -> impl Iterator<Item = String> {
    let value = move |sample: &Sample| sample.nested(sample.shape.get(axes..).unwrap_or_default());
    inputs.iter().map(move |(entry_tensor, sample)| field(&entry_tensor.spec.name, &value(sample)))
}

fn field(name: &str, json: &str) -> String {
    format!("{}:{json}", json!(name))
}

fn object(fields: impl IntoIterator<Item = String>) -> String {
    format!("{{{}}}", Vec::from_iter(fields).join(","))
}
