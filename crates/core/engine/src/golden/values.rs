//! A golden request's tensors, which stay JSON until a version says what datatypes they have.

use bytes::Bytes;
use infermux_tensor::json::{Builder, Dialect, JsonError, Kind, Reader};
use infermux_tensor::{DataType, Name, Tensor};

#[derive(Debug, Clone, PartialEq)]
pub struct Values {
    pub(super) name: Name,
    json: Bytes,
    /// Without one, the nesting of the lists is the shape.
    shape: Option<Vec<usize>>,
}

impl Values {
    /// Reads an object of values by name, or a KServe V2 message, whose tensors are under `list`.
    pub fn parse(json: &[u8], list: &str) -> Result<Vec<Self>, String> {
        let text = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let fields = fields(text).map_err(|error| error.to_string())?;
        match fields.iter().find(|(key, value)| key == list && is_list_of_objects(value)) {
            Some((_, tensors)) => {
                let tensors = items(tensors).map_err(|error| error.to_string())?;
                tensors.into_iter().map(Self::of_v2_tensor).collect()
            }
            None => Ok(fields.into_iter().map(|(name, json)| Self::new(name, json, None)).collect()),
        }
    }

    fn new(name: Name, json: &[u8], shape: Option<Vec<usize>>) -> Self {
        Self { name, json: Bytes::copy_from_slice(json), shape }
    }

    fn of_v2_tensor(json: &[u8]) -> Result<Self, String> {
        let fields = fields(json).map_err(|error| error.to_string())?;
        let field = |wanted: &str| match fields.iter().find(|(key, _)| key == wanted) {
            Some((_, value)) => Ok(*value),
            None => Err(format!("a tensor has no `{wanted}`")),
        };
        let name: String =
            serde_json::from_slice(field("name")?).map_err(|_| "a tensor's `name` is not text")?;
        let shape = serde_json::from_slice(field("shape")?)
            .map_err(|_| format!("the `shape` of '{name}' is not a list of lengths"))?;
        Ok(Self::new(name.into(), field("data")?, Some(shape)))
    }

    pub(super) fn tensor(&self, datatype: DataType) -> Result<Tensor, String> {
        let (mut builder, mut reader) =
            (Builder::new(datatype), Reader::new(&self.json, Dialect::TensorFlow));
        let nested = builder.read_nested(&mut reader).map_err(|error| error.problem().to_string())?;
        builder.finish(self.shape.as_deref().unwrap_or(&nested)).map_err(|error| error.to_string())
    }
}

fn fields(json: &[u8]) -> Result<Vec<(Name, &[u8])>, JsonError> {
    let (mut reader, mut fields) = (Reader::new(json, Dialect::TensorFlow), Vec::new());
    reader.begin_object()?;
    while let Some(key) = reader.next_key()? {
        fields.push((Name::new(key), reader.skip()?));
    }
    reader.finish().map(|()| fields)
}

fn items(json: &[u8]) -> Result<Vec<&[u8]>, JsonError> {
    let (mut reader, mut items) = (Reader::new(json, Dialect::TensorFlow), Vec::new());
    reader.begin_list()?;
    while reader.next_item()? {
        items.push(reader.skip()?);
    }
    Ok(items)
}

/// A model may well have a tensor that is called `inputs`.
fn is_list_of_objects(json: &[u8]) -> bool {
    let mut reader = Reader::new(json, Dialect::TensorFlow);
    reader.begin_list().is_ok()
        && reader.next_item().is_ok_and(|has_item| has_item)
        && reader.peek().is_ok_and(|kind| kind == Kind::Object)
        && !reader.at_base64()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(json: &str) -> Result<(Name, Tensor), String> {
        let values = Values::parse(json.as_bytes(), "inputs")?.remove(0);
        Ok((values.name.clone(), values.tensor(DataType::I32)?))
    }

    #[test]
    fn both_forms_give_the_same_tensor() {
        let tensor = Tensor::from_slice(&[1, 2], &[3, 4]).unwrap();
        let v2 = r#"{"id": "a", "inputs": [{"name": "inputs", "shape": [1, 2], "data": [3, 4]}]}"#;
        for json in [v2, "\u{feff}{\"inputs\": [[3, 4]]}\r\n"] {
            assert_eq!(only(json), Ok(("inputs".into(), tensor.clone())));
        }
    }

    #[test]
    fn faults_are_errors() {
        let unshaped = r#"{"inputs": [{"name": "x", "data": [3]}]}"#;
        let huge = r#"{"inputs": [{"name": "x", "shape": [99999999999, 99999999999], "data": [3]}]}"#;
        for json in ["", "[1]", r#"{"x": [1}"#, r#"{"x": [[1], 2]}"#, r#"{"x": 0.5}"#, unshaped, huge] {
            assert!(only(json).is_err(), "{json}");
        }
    }
}
