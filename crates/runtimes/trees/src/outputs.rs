//! The tensors that a model's predictions are sent as.

use std::borrow::Cow;
use std::sync::Arc;

use infermux_model::{Error, Result, TensorSpec, samples};
use infermux_tensor::schema::Category;
use infermux_tensor::{DataType, NamedTensor, Tensor};

use crate::ensemble::{Ensemble, Predictions};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Content {
    Label,
    /// A classifier's probabilities, or any other model's predictions.
    Scores,
    /// The last score: a regressor's only one, or the probability of the second of two classes.
    LastScore,
    /// One minus the last score, and that score.
    LastScoreAsPair,
    /// Whether the last score is above this.
    LastScoreAbove(f32),
}

#[derive(Debug, Clone)]
pub struct Output {
    pub spec: TensorSpec,
    pub content: Content,
    /// The shape of one row's values.
    pub row: Vec<usize>,
    /// FIL computes in FP32, and leaves dimensions of 1 out of a configured shape.
    pub is_fil: bool,
}

impl Output {
    pub fn new(name: &str, datatype: DataType, content: Content, row: &[usize]) -> Self {
        let dims = [-1].into_iter().chain(row.iter().map(|&length| length as i64)).collect();
        Self { spec: TensorSpec::new(name, datatype, Some(dims)), content, row: row.to_vec(), is_fil: false }
    }

    pub fn usual(ensemble: &Ensemble) -> Vec<Self> {
        let width = ensemble.width();
        if ensemble.classes.is_none() {
            let row = if width > 1 { &[width][..] } else { &[] };
            return vec![Self::new("prediction", DataType::F64, Content::Scores, row)];
        }
        let mut probabilities = Self::new("probabilities", DataType::F64, Content::Scores, &[width]);
        probabilities.spec.labels = (0..width).map(|class| class.to_string()).collect::<Arc<_>>();
        vec![Self::new("label", DataType::I64, Content::Label, &[]), probabilities]
    }

    /// Those that a worker found an estimator to have.
    pub fn described(specs: &[TensorSpec]) -> Vec<Self> {
        let output = |spec: &TensorSpec| Self {
            spec: spec.clone(),
            content: if spec.name == "label" { Content::Label } else { Content::Scores },
            row: spec.dims.iter().flatten().skip(1).map(|&length| length as usize).collect(),
            is_fil: false,
        };
        specs.iter().map(output).collect()
    }

    /// `labels` is empty if classes are counted from 0.
    pub fn tensor(
        &self,
        ensemble: &Ensemble,
        predictions: &Predictions,
        labels: &[Category],
    ) -> Result<NamedTensor> {
        let Predictions { scores, classes } = predictions;
        let shape = [&[scores.len() / ensemble.width()], &self.row[..]].concat();
        let last = || scores.iter().copied().skip(ensemble.width() - 1).step_by(ensemble.width());
        let tensor = match self.content {
            Content::Label => self.labels(&shape, classes, labels),
            Content::Scores => self.numbers(&shape, scores.into()),
            Content::LastScore => self.numbers(&shape, last().collect()),
            Content::LastScoreAsPair => {
                self.numbers(&shape, last().flat_map(|it| [ensemble.round(1.0 - it), it]).collect())
            }
            Content::LastScoreAbove(limit) => {
                self.numbers(&shape, last().map(|it| f64::from(it as f32 > limit)).collect())
            }
        };
        Ok(NamedTensor::new(self.spec.name.clone(), tensor?))
    }

    fn labels(&self, shape: &[usize], classes: &[u32], labels: &[Category]) -> Result<Tensor> {
        let label = |&class: &u32| {
            labels.get(class as usize).map_or(Cow::Owned(Category::Integer(class.into())), Cow::Borrowed)
        };
        let labels = classes.iter().map(label);
        let number = |label: &Category| match *label {
            Category::Boolean(value) => value.into(),
            Category::Integer(value) => value as f64,
            Category::Number(value) => value,
            // A configuration that makes texts numbers is refused.
            Category::Text(_) => f64::NAN,
        };
        match self.spec.datatype {
            DataType::Bytes => {
                Tensor::from_strings(shape, labels.map(|label| label.to_string())).map_err(misshapen)
            }
            DataType::I64 => {
                let exact = |label: Cow<'_, Category>| {
                    if let Category::Integer(it) = *label { it } else { number(&label) as i64 }
                };
                Tensor::from_slice(shape, &labels.map(exact).collect::<Vec<_>>()).map_err(misshapen)
            }
            _ => self.numbers(shape, labels.map(|label| number(&label)).collect()),
        }
    }

    fn numbers(&self, shape: &[usize], values: Cow<'_, [f64]>) -> Result<Tensor> {
        match self.spec.datatype {
            DataType::F64 if !self.is_fil => Tensor::from_slice(shape, &values).map_err(misshapen),
            DataType::F32 => {
                Tensor::from_slice(shape, &values.iter().map(|&it| it as f32).collect::<Vec<_>>())
                    .map_err(misshapen)
            }
            datatype => {
                let mut values = values.iter().map(|&it| if self.is_fil { f64::from(it as f32) } else { it });
                samples::generate(datatype, shape, || values.next().unwrap_or(f64::NAN))
            }
        }
    }
}

fn misshapen(error: infermux_tensor::TensorError) -> Error {
    Error::internal(format!("an output does not have its shape: {error}"))
}
