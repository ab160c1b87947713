//! One captured request and its answer, as a line of JSON.
//!
//! Its `inputs` and `outputs` are those of a KServe V2 request and answer, so whatever reads those reads a
//! line. `docs/reference/rollout-formats.md` describes it.

use std::time::SystemTime;

use infermux_model::{Parameter, Parameters, Request};
use infermux_tensor::json::{Builder, ByteStrings, Dialect, Reader, Style, write_flat};
use infermux_tensor::{DataType, Name, NamedTensor};
use serde_json::{Map, Value, json};

const FORMAT_KEY: &str = "infermux_capture";
const FORMAT: u64 = 1;

type Parsed<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sample {
    pub time: String,
    pub model: String,
    pub version: i64,
    /// The id in the request's body, or else `request_id`.
    pub id: String,
    /// Its `X-Request-Id`.
    pub request_id: String,
    pub signature: String,
    pub parameters: Map<String, Value>,
    pub inputs: Vec<NamedTensor>,
    pub outputs: Vec<NamedTensor>,
}

impl Sample {
    pub(crate) fn time_now() -> String {
        humantime::format_rfc3339_millis(SystemTime::now()).to_string()
    }

    /// What `request` says of itself. A parameter cannot be told from a forwarded header, so a request that
    /// has any of those loses all.
    pub(super) fn of(request: &Request, inputs: Vec<NamedTensor>, request_id: &str) -> Self {
        let parameter = |(name, value): &(Name, Parameter)| {
            let value = match value {
                Parameter::Bool(value) => json!(value),
                Parameter::Int(value) => json!(value),
                Parameter::Uint(value) => json!(value),
                Parameter::Float(value) => json!(value),
                Parameter::Text(value) => json!(value),
            };
            (name.to_string(), value)
        };
        Self {
            time: Self::time_now(),
            id: if request.id.is_empty() { request_id.into() } else { request.id.to_string() },
            request_id: request_id.into(),
            parameters: request
                .parameters
                .iter()
                .filter(|_| !request.has_forwarded_headers)
                .map(parameter)
                .collect(),
            inputs,
            ..Self::default()
        }
    }

    pub fn typed_parameters(&self) -> Parameters {
        let typed = |value: &Value| match value {
            Value::Bool(value) => Some(Parameter::Bool(*value)),
            Value::String(text) => Some(Parameter::Text(text.clone())),
            number => (number.as_i64().map(Parameter::Int))
                .or_else(|| number.as_u64().map(Parameter::Uint))
                .or_else(|| number.as_f64().map(Parameter::Float)),
        };
        self.parameters.iter().filter_map(|(name, value)| Some((name.into(), typed(value)?))).collect()
    }

    pub(super) fn byte_size(&self) -> usize {
        let tensors = self.inputs.iter().chain(&self.outputs).map(|named| named.tensor.byte_size());
        let parameters =
            self.parameters.iter().map(|(name, value)| name.len() + value.as_str().map_or(8, str::len));
        self.id.len() + tensors.chain(parameters).sum::<usize>()
    }

    /// With its newline. `None` if a tensor has no spelling in JSON.
    pub(super) fn to_line(&self) -> Option<Vec<u8>> {
        let head = json!({
            FORMAT_KEY: FORMAT,
            "time": self.time,
            "model": self.model,
            "version": self.version,
            "id": self.id,
            "request_id": self.request_id,
            "signature": self.signature,
            "parameters": self.parameters,
        });
        let mut line = head.to_string().into_bytes();
        line.pop();
        for (key, tensors) in [(r#","inputs":"#, &self.inputs), (r#","outputs":"#, &self.outputs)] {
            line.extend(key.bytes());
            write_tensors(&mut line, tensors)?;
        }
        line.extend(b"}\n");
        Some(line)
    }

    pub(super) fn parse(line: &[u8]) -> Parsed<Self> {
        let (mut head, mut tensors) = (json!({}), [None, None]);
        let mut reader = Reader::new(line, Dialect::TensorFlow);
        reader.begin_object()?;
        while let Some(key) = reader.next_key()? {
            match &*key {
                "inputs" => tensors[0] = Some(reader.skip()?),
                "outputs" => tensors[1] = Some(reader.skip()?),
                key => head[key] = serde_json::from_slice(reader.skip()?)?,
            }
        }
        reader.finish()?;
        let (inputs, outputs) = match (head[FORMAT_KEY].as_u64(), tensors) {
            (Some(FORMAT), [Some(inputs), Some(outputs)]) => (read_tensors(inputs)?, read_tensors(outputs)?),
            (Some(FORMAT) | None, _) => return Err("it is not a captured request".into()),
            (Some(other), _) => {
                return Err(format!("it has format {other}, and this program reads format {FORMAT}").into());
            }
        };
        let text = |key: &str| head[key].as_str().unwrap_or_default().to_owned();
        Ok(Self {
            time: text("time"),
            model: text("model"),
            version: head["version"].as_i64().unwrap_or_default(),
            id: text("id"),
            request_id: text("request_id"),
            signature: text("signature"),
            parameters: head["parameters"].as_object().cloned().unwrap_or_default(),
            inputs,
            outputs,
        })
    }
}

fn write_tensors(out: &mut Vec<u8>, tensors: &[NamedTensor]) -> Option<()> {
    out.push(b'[');
    for (index, NamedTensor { name, tensor }) in tensors.iter().enumerate() {
        let (comma, name, shape) = (if index > 0 { "," } else { "" }, json!(&**name), json!(tensor.shape()));
        let datatype = tensor.datatype();
        out.extend(
            format!(r#"{comma}{{"name":{name},"datatype":"{datatype}","shape":{shape},"data":"#).bytes(),
        );
        write_flat(out, tensor, Style { strings: ByteStrings::TextOrBase64, ..Style::default() }).ok()?;
        out.push(b'}');
    }
    out.push(b']');
    Some(())
}

fn read_tensors(json: &[u8]) -> Parsed<Vec<NamedTensor>> {
    let (mut reader, mut tensors) = (Reader::new(json, Dialect::TensorFlow), Vec::new());
    reader.begin_list()?;
    while reader.next_item()? {
        let (mut name, mut datatype, mut shape, mut data) = (None, None, None, None);
        reader.begin_object()?;
        while let Some(key) = reader.next_key()? {
            match &*key {
                "name" => name = Some(Name::new(reader.string()?)),
                "datatype" => datatype = DataType::from_name(&reader.string()?),
                "shape" => shape = Some(serde_json::from_slice::<Vec<usize>>(reader.skip()?)?),
                "data" => data = Some(reader.skip()?),
                _ => _ = reader.skip()?,
            }
        }
        let (Some(name), Some(datatype), Some(shape), Some(data)) = (name, datatype, shape, data) else {
            return Err("a tensor lacks its `name`, `datatype`, `shape` or `data`".into());
        };
        let mut builder = Builder::new(datatype);
        builder.read_flat(&mut Reader::new(data, Dialect::TensorFlow))?;
        tensors.push(NamedTensor::new(name, builder.finish(&shape)?));
    }
    Ok(tensors)
}

/// As in a line, but in strict JSON, which a browser can read: NaN and the infinities are strings.
pub(crate) fn tensors_as_json(tensors: &[NamedTensor]) -> Value {
    let describe = |NamedTensor { name, tensor }: &NamedTensor| {
        let mut flat = Vec::new();
        let style = Style { strings: ByteStrings::TextOrBase64, ..Style::default() };
        let data = write_flat(&mut flat, tensor, style).ok().map(|()| {
            serde_json::from_slice(&flat).unwrap_or_else(|_| {
                let text = String::from_utf8_lossy(&flat);
                let number = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_else(|_| text.into());
                text.trim_matches(['[', ']']).split(',').map(number).collect::<Value>()
            })
        });
        json!({ "name": &**name, "datatype": tensor.datatype().name(), "shape": tensor.shape(), "data": data })
    };
    tensors.iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use infermux_engine::Values;
    use infermux_tensor::Tensor;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_kept_sample_of_format_1_is_read_and_written_back() {
        let lines: Vec<_> =
            include_str!("../../tests/samples/capture-1.jsonl").split_inclusive('\n').collect();
        for line in &lines {
            assert_eq!(Sample::parse(line.as_bytes()).unwrap().to_line().unwrap(), line.as_bytes());
            assert!(["inputs", "outputs"].iter().all(|list| Values::parse(line.as_bytes(), list).is_ok()));
        }
        let sample = Sample::parse(lines[1].as_bytes()).unwrap();
        assert_eq!((&*sample.model, sample.version, &*sample.signature), ("tagger", 3, "classify"));
        assert_eq!(Vec::from_iter(sample.inputs[0].tensor.strings()), [&b"a \"b\"\n"[..], b"\xff"]);
        assert_eq!(sample.typed_parameters()[0], ("top_k".into(), Parameter::Int(2)));
        assert_eq!(tensors_as_json(&sample.outputs)[0]["data"], json!([0.25, "NaN"]));
        let later = Sample::parse(br#"{"infermux_capture": 2}"#).unwrap_err();
        assert!(later.to_string().contains("has format 2"));
    }

    #[test]
    fn a_forwarded_header_is_never_kept() {
        let parameters = vec![("x-token".into(), Parameter::Text("secret".into()))];
        let kept = |has_forwarded_headers| {
            let request =
                Request { parameters: parameters.clone(), has_forwarded_headers, ..Request::default() };
            Sample::of(&request, Vec::new(), "id").parameters.len()
        };
        assert_eq!([kept(false), kept(true)], [1, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_line_is_one_line_and_reads_back_exactly(
            id in any::<String>(),
            numbers in prop::collection::vec(prop::num::f32::NORMAL | prop::num::f32::INFINITE, 0..5),
            texts in prop::collection::vec(any::<Vec<u8>>(), 0..3),
            cut: prop::sample::Index,
        ) {
            let inputs = vec![NamedTensor::new(&id, Tensor::from_strings(&[texts.len()], &texts).unwrap())];
            let outputs = vec![NamedTensor::new("y", Tensor::from_slice(&[1, numbers.len()], &numbers).unwrap())];
            let sample = Sample { id, inputs, outputs, ..Sample::default() };
            let line = sample.to_line().unwrap();
            prop_assert_eq!(line.iter().position(|byte| *byte == b'\n'), Some(line.len() - 1));
            prop_assert_eq!(Sample::parse(&line).unwrap(), sample);
            prop_assert!(Sample::parse(&line[..cut.index(line.len() - 1)]).is_err());
        }
    }
}
