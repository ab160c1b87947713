//! What classifiers and regressors share: a row's scores become a label, and are then transformed.

use std::f32::consts::{PI, SQRT_2};

use tract_onnx::tract_hir::internal::*;

use super::{Attributes, Form, Operator, select, tensor};

pub trait Scorer: std::fmt::Debug + Send + Sync {
    fn takes(&self, features: usize) -> bool;

    /// Fills `scores`, which come as `width` zeros for each row, and gives the index of each row's class.
    fn score_rows(&self, rows: &[f64], features: usize, scores: &mut [f32], width: usize) -> Vec<usize>;
}

/// A model that scores one row at a time.
pub trait RowScorer: std::fmt::Debug + Send + Sync {
    fn takes(&self, features: usize) -> bool;

    /// Fills `scores`, which come as zeros, and gives the index of the row's class, if it has classes.
    fn score(&self, row: &[f64], scores: &mut [f32]) -> usize;
}

impl<S: RowScorer> Scorer for S {
    fn takes(&self, features: usize) -> bool {
        RowScorer::takes(self, features)
    }

    fn score_rows(&self, rows: &[f64], features: usize, scores: &mut [f32], width: usize) -> Vec<usize> {
        let pairs = rows.chunks_exact(features).zip(scores.chunks_exact_mut(width));
        pairs.map(|(row, scores)| self.score(row, scores)).collect()
    }
}

/// A regressor, or with `labels` a classifier.
#[derive(Debug)]
pub struct Estimator<S> {
    pub scorer: S,
    pub width: usize,
    pub transform: Transform,
    pub labels: Option<Tensor>,
}

impl<S: Scorer> Operator for Estimator<S> {
    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>> {
        let rows = inputs[0].rows(|features| self.scorer.takes(features))?;
        let labels = self.labels.iter().map(|labels| Form(labels.datum_type(), tvec![rows.clone()]));
        Ok(labels.chain([Form(DatumType::F32, tvec![rows.clone(), self.width.into()])]).collect())
    }

    fn run(&self, inputs: &[TValue]) -> TractResult<TVec<Tensor>> {
        let features = inputs[0].shape().last().copied().unwrap_or(1);
        ensure!(features > 0, "the rows have no features");
        ensure!(self.width > 0, "it computes no scores");
        let rows = inputs[0].cast_to::<f64>()?;
        let rows = rows.try_as_plain_ram()?;
        let rows = rows.as_slice::<f64>()?;
        let mut scores = vec![0.0; rows.len() / features * self.width];
        let classes = self.scorer.score_rows(rows, features, &mut scores, self.width);
        scores.chunks_exact_mut(self.width).for_each(|scores| self.transform.apply(scores));
        let labels = self.labels.iter().map(|labels| select(labels, &classes));
        labels.chain([tensor(&[classes.len(), self.width], scores)]).collect()
    }
}

/// The index of the first of the highest.
pub fn best<T: PartialOrd>(scores: &[T]) -> usize {
    (0..scores.len()).fold(0, |best, index| if scores[index] > scores[best] { index } else { best })
}

pub fn dot(row: &[f64], weights: &[f32]) -> f64 {
    row.iter().zip(weights).map(|(&value, &weight)| value * f64::from(weight)).sum()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Logistic,
    Softmax,
    /// A softmax over the scores that are not zero.
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// `scores` is how many the model computes for a row.
    pub fn read(attributes: &Attributes<'_>, scores: usize) -> TractResult<Self> {
        let name = attributes.text("post_transform", "NONE");
        let transform = match name.as_str() {
            "NONE" => Self::None,
            "LOGISTIC" => Self::Logistic,
            "SOFTMAX" => Self::Softmax,
            "SOFTMAX_ZERO" => Self::SoftmaxZero,
            "PROBIT" => Self::Probit,
            _ => bail!("`post_transform` is '{name}', which ONNX does not define"),
        };
        // ONNX Runtime skips these for a lone score, and exports that have one rely on that.
        Ok(if scores == 1 && transform != Self::Probit { Self::None } else { transform })
    }

    fn apply(self, scores: &mut [f32]) {
        match self {
            Self::None => {}
            Self::Logistic => scores.iter_mut().for_each(|score| *score = 1.0 / (1.0 + (-*score).exp())),
            Self::Probit => scores.iter_mut().for_each(|score| *score = probit(*score)),
            Self::Softmax | Self::SoftmaxZero => {
                let highest = scores.iter().copied().fold(f32::MIN, f32::max);
                for score in scores.iter_mut() {
                    let is_left_out = self == Self::SoftmaxZero && score.abs() <= 1e-7;
                    *score = if is_left_out { 0.0 } else { (*score - highest).exp() };
                }
                let sum: f32 = scores.iter().sum();
                scores.iter_mut().for_each(|score| *score /= sum);
            }
        }
    }
}

/// By Winitzki's approximation of the inverse error function, which ONNX's reference also uses.
fn probit(probability: f32) -> f32 {
    const A: f32 = 0.147;
    let x = 2.0 * probability - 1.0;
    let log = (1.0 - x * x).ln();
    let term = 2.0 / (PI * A) + log / 2.0;
    SQRT_2 * ((term * term - log / A).sqrt() - term).sqrt().copysign(x)
}
