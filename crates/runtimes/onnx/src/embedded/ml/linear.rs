//! `LinearClassifier` and `LinearRegressor`.

use tract_onnx::tract_hir::internal::*;

use super::scores::{Estimator, RowScorer, Transform, best, dot};
use super::{Attributes, Operator};

#[derive(Debug)]
struct Linear {
    /// A row of weights for each intercept.
    weights: Vec<f32>,
    intercepts: Vec<f32>,
    features: usize,
}

impl Linear {
    fn read(attributes: &Attributes<'_>, targets: usize) -> TractResult<Self> {
        let (weights, features) = attributes.rows("coefficients", targets)?;
        let intercepts = match attributes.floats("intercepts") {
            [] => vec![0.0; targets],
            given => given.to_vec(),
        };
        ensure!(
            intercepts.len() == targets,
            "it has {} `intercepts` for {targets} targets",
            intercepts.len()
        );
        Ok(Self { weights, intercepts, features })
    }
}

impl RowScorer for Linear {
    fn takes(&self, features: usize) -> bool {
        features == self.features
    }

    fn score(&self, row: &[f64], scores: &mut [f32]) -> usize {
        let lines = self.weights.chunks_exact(self.features).zip(&self.intercepts);
        for (score, (weights, &intercept)) in scores.iter_mut().zip(lines) {
            *score = (dot(row, weights) + f64::from(intercept)) as f32;
        }
        if let ([_], &mut [score, _]) = (&self.intercepts[..], &mut *scores) {
            scores.copy_from_slice(&[1.0 - score, score]);
            return usize::from(score > 0.0);
        }
        best(scores)
    }
}

pub fn regressor(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    let width = usize::try_from(attributes.int("targets", 1)).context("`targets` is negative")?;
    let (scorer, transform) = (Linear::read(attributes, width)?, Transform::read(attributes, width)?);
    Ok(Arc::new(Estimator { scorer, width, transform, labels: None }))
}

pub fn classifier(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    let labels = attributes.labels()?;
    let width = labels.len();
    let lines = if width == 2 && attributes.floats("intercepts").len() == 1 { 1 } else { width };
    let (scorer, transform) = (Linear::read(attributes, lines)?, Transform::read(attributes, width)?);
    // ONNX Runtime gives `1 - score` and `score` whatever the transform, which are no probabilities.
    ensure!(
        lines == width || transform == Transform::None,
        "a `post_transform` of one score for two classes"
    );
    Ok(Arc::new(Estimator { scorer, width, transform, labels: Some(labels) }))
}
