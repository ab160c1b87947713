//! Tells which API a body is written for, by its content type and its shape.

use bytes::Bytes;
use http::HeaderMap;
use infermux_engine::{Error, Model, Result, TextTask};
use infermux_tensor::json::{Dialect, Kind, Reader};
use infermux_web::{rows, to_utf8};

use super::binary::JSON_LENGTH;
use super::content_type;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// With the last part of its path.
    V2(&'static str),
    /// TensorFlow Serving's `:predict`.
    Predict,
    /// The same, for a bare list of instances.
    Rows,
    /// The same, for CSV, JSON lines or Parquet.
    Table,
    Mlflow,
    /// A route that has the model's name in the body.
    Text(&'static str),
}

const INFER: Destination = Destination::V2("infer");

/// As far as it settles what a key in the body means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelKind {
    Mlflow,
    Table,
    Text(TextTask),
    Other,
}

impl ModelKind {
    pub fn of(model: &Model) -> Self {
        match model.interface().text() {
            _ if model.spec().mlflow.is_some() => Self::Mlflow,
            Some(text) => Self::Text(text.task),
            None if model.interface().table().is_some() => Self::Table,
            None => Self::Other,
        }
    }
}

impl Destination {
    pub(super) fn of(headers: &HeaderMap, body: &Bytes, model: ModelKind) -> Result<Self> {
        if headers.contains_key(JSON_LENGTH) {
            return Ok(INFER);
        }
        if rows::format_of_body(headers, body).is_some() {
            return Ok(Self::Table);
        }
        // SDKs often label JSON as bytes, so the body comes before the content type.
        let text = to_utf8(body.clone());
        let mut reader = Reader::new(&text, Dialect::TensorFlow);
        match (reader.peek(), content_type(headers).0.as_str()) {
            (Ok(Kind::Object), _) => Ok(Self::of_object(reader, model)),
            (Ok(Kind::List), _) => Ok(Self::Rows),
            (_, "" | "application/json" | "application/octet-stream") => Ok(INFER),
            (_, "application/x-image" | "multipart/form-data") => Ok(INFER),
            (_, name) if name.starts_with("image/") => Ok(INFER),
            (_, name) => Err(Error::invalid(format!("a body of the type '{name:.256}' cannot be read"))
                .with_hint("send JSON, or CSV as text/csv")),
        }
    }

    /// Reads only as far as the first key that settles it. The API that is chosen reports malformed JSON.
    fn of_object(mut reader: Reader<'_>, model: ModelKind) -> Self {
        let usual = if model == ModelKind::Mlflow { Self::Mlflow } else { Self::Predict };
        let mut search = || {
            reader.begin_object().ok()?;
            loop {
                let key = reader.next_key_bytes().ok()??;
                return Some(match (&*key, model) {
                    (b"inputs", _) if is_tensor_list(reader.clone()) => INFER,
                    (b"dataframe_split" | b"dataframe_records", _) => Self::Mlflow,
                    (b"input", ModelKind::Text(_)) => Self::Text("/v1/embeddings"),
                    (b"query", ModelKind::Text(_)) => Self::Text("/rerank"),
                    (b"inputs", ModelKind::Text(TextTask::Embed)) => Self::Text("/embed"),
                    (b"inputs", ModelKind::Text(_)) => Self::Text("/predict"),
                    (b"instances" | b"inputs", _) => usual,
                    (b"messages", ModelKind::Other) => Self::Text("/v1/chat/completions"),
                    (b"prompt", ModelKind::Other) => Self::Text("/v1/completions"),
                    (b"text_input", ModelKind::Other) => Self::V2("generate"),
                    _ => {
                        reader.skip().ok()?;
                        continue;
                    }
                });
            }
        };
        search().unwrap_or(usual)
    }
}

/// Whether the next value is V2's `inputs`, and not that of another API.
fn is_tensor_list(mut reader: Reader<'_>) -> bool {
    reader.begin_list().is_ok()
        && reader.next_item().is_ok_and(|has_item| {
            !has_item || infermux_table::has_key(reader.clone(), |key| key == b"datatype")
        })
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;
    use http::header::CONTENT_TYPE;

    use super::*;

    fn of(content_type: &'static str, body: &'static str, model: ModelKind) -> Result<Destination> {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        Destination::of(&headers, &Bytes::from(body), model)
    }

    #[test]
    fn the_shape_of_json_chooses_the_api_whatever_its_label() {
        let (other, embedder) = (ModelKind::Other, ModelKind::Text(TextTask::Embed));
        for (body, model, expected) in [
            (r#"{"id": "1", "inputs": [{"data": [1], "datatype": "FP32"}]}"#, ModelKind::Mlflow, INFER),
            (r#"{"inputs": [{"datatype": "BYTES"}]}"#, embedder, INFER),
            (r#"{"inputs": [{"name": "Ada"}]}"#, ModelKind::Table, Destination::Predict),
            (r#"{"parameters": {"inputs": []}, "instances": [1]}"#, other, Destination::Predict),
            (r#"{"instances": [1]}"#, ModelKind::Mlflow, Destination::Mlflow),
            ("\u{feff} [[1]]", other, Destination::Rows),
            (r#"{"inputs": ["a"]}"#, embedder, Destination::Text("/embed")),
            (r#"{"text_input": "a"}"#, other, Destination::V2("generate")),
            (r#"{"text_input": "a"}"#, ModelKind::Table, Destination::Predict),
            (r#"{"model": "a", "messages": []}"#, other, Destination::Text("/v1/chat/completions")),
            (r#"{"cut": [1"#, other, Destination::Predict),
        ] {
            assert_eq!(of("application/octet-stream", body, model), Ok(expected), "{body}");
        }
    }

    #[test]
    fn tables_and_images_are_known_by_their_labels_and_an_unknown_label_is_named() {
        assert_eq!(of("application/jsonlines", "[1]\n[2]", ModelKind::Other), Ok(Destination::Table));
        assert_eq!(of("Image/PNG", "PNG", ModelKind::Other), Ok(INFER));
        let refusal = of("application/x-npy", "NUMPY", ModelKind::Other).unwrap_err();
        assert!(refusal.message().contains("application/x-npy"));
    }
}
