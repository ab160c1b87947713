//! Values for an input that its model can be expected to take.

use infermux_engine::service::ServiceInfo;
use infermux_engine::{Signature, TensorSpec};
use infermux_tensor::DataType;
use infermux_tensor::schema::Schema;
use serde::Serialize;

/// A grey PNG of 8 by 8 pixels. TensorFlow's JPEG decoder reads PNG too.
const PICTURE: &str = "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAFUlEQVR42mNsaGhgwAaYGHCAwSkBADAXAZDUexXGAAAAAElFTkSuQmCC";

#[derive(Clone, Serialize)]
pub struct Sample {
    pub shape: Vec<usize>,
    /// JSON texts, which repeat to fill the shape.
    values: Vec<String>,
}

impl Sample {
    pub fn of_service(service: &ServiceInfo, api: &str, input: &str) -> Option<Self> {
        let example = service.apis.iter().find(|it| it.name == api)?.tensors.get(input)?;
        Some(Self { shape: example.shape.clone(), values: example.values.clone() })
    }

    pub fn of_table(schema: &Schema, spec: &TensorSpec) -> Option<Self> {
        let (values, mut shape) = (schema.example(&spec.name, spec.datatype), spec.example_shape()?);
        if let [_, width] = &mut shape[..] {
            *width = values.len();
        }
        (!spec.optional).then_some(Self { shape, values })
    }

    pub fn of_photo(spec: &TensorSpec) -> Self {
        let values = vec![format!(r#"{{"b64":"{PICTURE}"}}"#)];
        Self { shape: spec.example_shape().unwrap_or_else(|| vec![1]), values }
    }

    pub fn made_up(spec: &TensorSpec, signature: &Signature, is_tensorflow: bool) -> Option<Self> {
        let is_named = |words: &[&str]| words.iter().any(|word| spec.name.to_lowercase().contains(word));
        let is_estimator =
            || ["classes", "scores", "outputs"].iter().any(|it| signature.output(it).is_some());
        let value = match spec.datatype {
            _ if spec.optional => return None,
            DataType::Complex64 | DataType::Complex128 => return None,
            DataType::Bool => "true".into(),
            DataType::Bytes if !is_tensorflow => r#""hello""#.into(),
            DataType::Bytes if is_named(&["image", "jpeg", "jpg", "png"]) => {
                return Some(Self::of_photo(spec));
            }
            // It takes serialised `tf.Example`s, whose features only its graph knows.
            DataType::Bytes if is_named(&["example"]) || (spec.name == "inputs" && is_estimator()) => {
                return None;
            }
            DataType::Bytes => r#""hello""#.into(),
            _ => "1".into(),
        };
        Some(Self { shape: spec.example_shape().unwrap_or_else(|| vec![1]), values: vec![value] })
    }

    pub fn fits(&self, max_elements: usize) -> bool {
        let count = self.shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length.max(1)));
        count.is_some_and(|count| count <= max_elements) && !self.values.is_empty()
    }

    /// Whether only TensorFlow Serving's JSON can spell it.
    pub fn is_binary(&self) -> bool {
        self.values.iter().any(|value| value.starts_with('{'))
    }

    /// The values as JSON lists of this shape.
    pub fn nested(&self, shape: &[usize]) -> String {
        let mut text = String::new();
        write(&mut text, shape, &mut self.values.iter().cycle());
        text
    }
}

fn write<'a>(text: &mut String, shape: &[usize], values: &mut impl Iterator<Item = &'a String>) {
    let Some((&length, inner)) = shape.split_first() else {
        return text.extend(values.next().map(String::as_str));
    };
    text.push('[');
    for index in 0..length {
        if index > 0 {
            text.push(',');
        }
        write(text, inner, values);
    }
    text.push(']');
}
