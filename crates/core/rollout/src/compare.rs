//! Compares two versions' answers to one request, each output as suits it.
//!
//! The method follows from an output's name and values alone, so that a replay over the network judges as a
//! shadow stage does.

use std::collections::BTreeMap;

use infermux_engine::Tolerance;
use infermux_model::samples::floats;
use infermux_model::{Message, Payload};
use infermux_tensor::cast::is_float;
use infermux_tensor::{Name, NamedTensor, Tensor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Narrower rows may have a length of 1 by chance.
const NARROWEST_EMBEDDING: usize = 32;
/// How far from 1 a row's sum or length may be, with room for FP16.
const UNIT_SLACK: f64 = 5e-3;
/// Scores are read on the request path, so a larger output gives none, and a smaller one only its first.
const LARGEST_SCORED: usize = 16_384;
const SCORES_PER_OUTPUT: usize = 32;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Equal,
    #[default]
    Tolerance,
    TopClass,
    Cosine,
}

impl Method {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Equal => "equal",
            Self::Tolerance => "tolerance",
            Self::TopClass => "top_class",
            Self::Cosine => "cosine",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Comparer {
    /// The outputs to compare; none means all.
    pub outputs: Vec<String>,
    /// By output, in place of the method that its name and values suggest.
    pub methods: BTreeMap<String, Method>,
    /// If it was given, it is the method for every output that names no other.
    pub tolerance: Option<Tolerance>,
    pub min_cosine: f64,
}

/// How one output compared.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Compared {
    pub output: Name,
    pub method: Method,
    /// `None` if they agree. It is infinite where no number can say, and for `Cosine` 1 less the cosine.
    pub difference: Option<f64>,
}

/// Some values of each output, for its distribution.
pub(crate) type Scores = Vec<(Name, Vec<f64>)>;

/// The values of a tensor of floats, with its last dimension as the row.
struct Rows {
    values: Vec<f64>,
    width: usize,
}

impl Rows {
    fn of(tensor: &Tensor) -> Option<Self> {
        Some(Self { values: floats(tensor)?.0, width: tensor.shape().last().map_or(1, |&last| last.max(1)) })
    }

    fn iter(&self) -> impl Iterator<Item = &[f64]> {
        self.values.chunks(self.width)
    }

    fn are_probabilities(&self) -> bool {
        self.values.iter().all(|value| *value >= 0.0)
            && self.iter().all(|row| (row.iter().sum::<f64>() - 1.0).abs() <= UNIT_SLACK)
    }

    fn are_normalised(&self) -> bool {
        self.width >= NARROWEST_EMBEDDING && self.iter().all(|row| (length(row) - 1.0).abs() <= UNIT_SLACK)
    }
}

impl Comparer {
    /// For all outputs.
    pub fn new(
        absolute: Option<f64>,
        relative: Option<f64>,
        min_cosine: Option<f64>,
    ) -> Result<Self, String> {
        let (tolerance, min_cosine) = (Tolerance::of(absolute, relative)?, min_cosine.unwrap_or(0.99));
        if !(0.0..=1.0).contains(&min_cosine) {
            return Err("the least cosine must be from 0 to 1".into());
        }
        let tolerance = absolute.or(relative).map(|_| tolerance);
        Ok(Self { outputs: Vec::new(), methods: BTreeMap::new(), tolerance, min_cosine })
    }

    /// The outputs that the settings mention.
    pub(crate) fn named_outputs(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().chain(self.methods.keys())
    }

    /// An output that only `actual` has is no difference, since no client can depend on it yet.
    pub(crate) fn compare(&self, expected: &Payload, actual: &Payload) -> Vec<Compared> {
        if let Payload::Opaque(expected) = expected {
            return vec![self.compare_bodies(expected, actual)];
        }
        let compare = |NamedTensor { name, tensor }: &NamedTensor| {
            let other = actual.tensors().iter().find(|other| other.name == *name);
            let (method, difference) = match other {
                Some(other) => self.compare_tensors(name, tensor, &other.tensor),
                None => (Method::Equal, Some(f64::INFINITY)),
            };
            Compared { output: name.clone(), method, difference }
        };
        self.chosen(expected).map(compare).collect()
    }

    /// A classifier's score is that of its top class, or with two classes of the second.
    pub(crate) fn scores(&self, answer: &Payload) -> Scores {
        let scores = |NamedTensor { name, tensor }: &NamedTensor| {
            let is_scored = tensor.element_count() <= LARGEST_SCORED && tensor.device_slice().is_none();
            let rows = Some(tensor).filter(|_| is_scored).and_then(Rows::of)?;
            let score = |row: &[f64]| if let [_, second] = row { *second } else { row[top(row)] };
            let values: Vec<f64> = match self.method(name, tensor, &[&rows]) {
                Method::Cosine => return None,
                Method::TopClass => rows.iter().map(score).take(SCORES_PER_OUTPUT).collect(),
                _ => rows.values.iter().copied().take(SCORES_PER_OUTPUT).collect(),
            };
            Some((name.clone(), values))
        };
        self.chosen(answer).filter_map(scores).collect()
    }

    fn chosen<'a>(&'a self, answer: &'a Payload) -> impl Iterator<Item = &'a NamedTensor> {
        let is_chosen = |name: &Name| self.outputs.is_empty() || self.outputs.iter().any(|it| name == it);
        answer.tensors().iter().filter(move |output| is_chosen(&output.name))
    }

    /// `values` holds each answer's, and is empty unless they are floats.
    fn method(&self, name: &str, tensor: &Tensor, values: &[&Rows]) -> Method {
        let has_rows = !values.is_empty() && matches!(tensor.shape(), [_, .., width] if *width >= 2);
        let is_called = |word: &str| name.to_ascii_lowercase().contains(word);
        match self.methods.get(name) {
            Some(method) => *method,
            None if self.tolerance.is_some() => Method::Tolerance,
            None if !is_float(tensor.datatype()) => Method::Equal,
            None if !has_rows => Method::Tolerance,
            None if is_called("logit") || values.iter().all(|it| it.are_probabilities()) => Method::TopClass,
            None if is_called("embed") || values.iter().all(|it| it.are_normalised()) => Method::Cosine,
            None => Method::Tolerance,
        }
    }

    fn compare_tensors(&self, name: &str, expected: &Tensor, actual: &Tensor) -> (Method, Option<f64>) {
        let rows = Rows::of(expected).zip(Rows::of(actual)).filter(|_| expected.shape() == actual.shape());
        let values: Vec<&Rows> = rows.iter().flat_map(|(a, b)| [a, b]).collect();
        let (method, tolerance) = (self.method(name, expected, &values), self.tolerance.unwrap_or_default());
        let are_finite = values.iter().flat_map(|rows| &rows.values).all(|value| value.is_finite());
        let difference = match (method, rows.as_ref().filter(|_| are_finite)) {
            _ if expected == actual => None,
            (Method::TopClass, Some((a, b))) => {
                largest(a.iter().zip(b.iter()).filter_map(|(a, b)| class_difference(a, b, tolerance)))
            }
            (Method::Cosine, Some((a, b))) => {
                let cosines = a.iter().zip(b.iter()).filter(|(a, b)| a != b).map(|(a, b)| cosine(a, b));
                largest(cosines.filter(|cosine| *cosine < self.min_cosine).map(|cosine| 1.0 - cosine))
            }
            (Method::Equal, _) => {
                Tolerance { absolute: 0.0, relative: 0.0 }.largest_difference(actual, expected)
            }
            _ => tolerance.largest_difference(actual, expected),
        };
        (method, difference)
    }

    /// An answer that is a whole HTTP body, which counts as an output named `body`.
    fn compare_bodies(&self, expected: &Message, actual: &Payload) -> Compared {
        let json = |message: &Message| serde_json::from_slice::<Value>(&message.body).ok();
        let difference = match actual {
            Payload::Opaque(actual) if actual.body == expected.body => None,
            Payload::Opaque(actual) if let Some((a, b)) = json(expected).zip(json(actual)) => {
                json_difference(&a, &b, self.tolerance.unwrap_or_default())
            }
            _ => Some(f64::INFINITY),
        };
        Compared { output: "body".into(), method: Method::Tolerance, difference }
    }
}

pub(crate) fn largest(differences: impl Iterator<Item = f64>) -> Option<f64> {
    differences.max_by(f64::total_cmp)
}

fn length(row: &[f64]) -> f64 {
    row.iter().map(|value| value * value).sum::<f64>().sqrt()
}

/// 0 if either has no direction.
fn cosine(a: &[f64], b: &[f64]) -> f64 {
    let cosine = a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / (length(a) * length(b));
    if cosine.is_finite() { cosine } else { 0.0 }
}

fn top(row: &[f64]) -> usize {
    (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(0)
}

/// Rounding alone can break a tie the other way, so rows that are within the tolerance agree.
fn class_difference(expected: &[f64], actual: &[f64], tolerance: Tolerance) -> Option<f64> {
    let gaps = expected.iter().zip(actual).filter_map(|(&a, &b)| gap(a, b, tolerance));
    largest(gaps).filter(|_| top(expected) != top(actual))
}

fn gap(expected: f64, actual: f64, Tolerance { absolute, relative }: Tolerance) -> Option<f64> {
    Some((expected - actual).abs()).filter(|gap| *gap > absolute + relative * expected.abs())
}

fn json_difference(expected: &Value, actual: &Value, tolerance: Tolerance) -> Option<f64> {
    match (expected, actual) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            gap(a.as_f64()?, b.as_f64()?, tolerance)
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            largest(a.iter().zip(b).filter_map(|(a, b)| json_difference(a, b, tolerance)))
        }
        (Value::Object(a), Value::Object(_)) => {
            largest(a.iter().filter_map(|(key, a)| json_difference(a, &actual[key], tolerance)))
        }
        (a, b) => (a != b).then_some(f64::INFINITY),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(name: &str, values: &[f32]) -> Payload {
        Payload::Tensors(vec![NamedTensor::new(
            name,
            Tensor::from_slice(&[1, values.len()], values).unwrap(),
        )])
    }

    fn verdict(comparer: &Comparer, expected: &Payload, actual: &Payload) -> (Method, bool) {
        let compared = comparer.compare(expected, actual).remove(0);
        (compared.method, compared.difference.is_none())
    }

    #[test]
    fn each_kind_of_output_is_compared_as_suits_it() {
        let comparer = Comparer::new(None, None, None).unwrap();
        let wide = |first: f32| [&[first, (1.0 - first * first).sqrt()][..], &[0.0; 30]].concat();
        for (name, expected, actual, method, agrees) in [
            ("y", vec![1.0, 2.0], vec![1.00001, 2.0], Method::Tolerance, true),
            ("y", vec![1.0, 2.0], vec![1.1, 2.0], Method::Tolerance, false),
            ("y", vec![0.2, 0.8], vec![0.4, 0.6], Method::TopClass, true),
            ("y", vec![0.2, 0.8], vec![0.6, 0.4], Method::TopClass, false),
            ("y", vec![0.499999, 0.500001], vec![0.500001, 0.499999], Method::TopClass, true),
            ("y", vec![0.2, 0.8], vec![2.0, 8.0], Method::Tolerance, false),
            ("Logits", vec![-1.0, 3.0], vec![0.0, 2.0], Method::TopClass, true),
            ("logits", vec![-1.0, 3.0], vec![0.0, f32::NAN], Method::TopClass, false),
            ("embedding", vec![3.0, 4.0], vec![3.1, 3.9], Method::Cosine, true),
            ("embedding", vec![3.0, 4.0], vec![4.0, -3.0], Method::Cosine, false),
            ("embedding", vec![3.0, 4.0], vec![0.0, 0.0], Method::Cosine, false),
            ("embedding", vec![3.0, 4.0], vec![3.0, 4.0, 0.0], Method::Tolerance, false),
            ("y", wide(0.6), wide(0.62), Method::Cosine, true),
        ] {
            let found = verdict(&comparer, &answer(name, &expected), &answer(name, &actual));
            assert_eq!(found, (method, agrees), "{name}: {expected:?} {actual:?}");
        }
        let label =
            |text| Payload::Tensors(vec![NamedTensor::new("l", Tensor::from_strings(&[1], [text]).unwrap())]);
        assert_eq!(verdict(&comparer, &label("cat"), &label("cat")), (Method::Equal, true));
        assert_eq!(verdict(&comparer, &label("cat"), &label("dog")), (Method::Equal, false));
        assert!(!verdict(&comparer, &answer("y", &[1.0]), &answer("renamed", &[1.0])).1);
    }

    #[test]
    fn settings_choose_the_outputs_and_the_methods() {
        let (a, b) = (answer("y", &[0.2, 0.8]), answer("y", &[0.4, 0.6]));
        let mut comparer = Comparer::new(Some(0.1), None, None).unwrap();
        assert_eq!(verdict(&comparer, &a, &b), (Method::Tolerance, false));
        comparer.methods.insert("y".into(), Method::TopClass);
        assert_eq!(verdict(&comparer, &a, &b), (Method::TopClass, true));
        comparer.outputs.push("other".into());
        assert!(comparer.compare(&a, &b).is_empty());
    }

    #[test]
    fn bodies_are_compared_as_json() {
        let comparer = Comparer::new(None, None, None).unwrap();
        let body = |text: &'static str| Payload::Opaque(Message { body: text.into(), ..Message::default() });
        let agrees = |text| verdict(&comparer, &body(r#"{"p": [0.5, 7]}"#), &body(text)).1;
        assert!(agrees(r#"{"p":[0.500001,7]}"#));
        assert!(![r#"{"p": [0.6, 7]}"#, r#"{"p": [0.5, 8]}"#, "{}", "text"].into_iter().any(agrees));
    }
}
