//! `SVMClassifier` and `SVMRegressor`, which hold a model of libsvm's.

use std::ops::Range;

use tract_onnx::tract_hir::internal::*;

use super::scores::{Estimator, RowScorer, Transform, best, dot};
use super::{Attributes, Operator};

#[derive(Debug, Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

#[derive(Debug)]
struct Vectors {
    values: Vec<f32>,
    features: usize,
    kernel: Kernel,
    /// Gamma, the constant term and the degree.
    parameters: [f64; 3],
}

impl Vectors {
    fn read(attributes: &Attributes<'_>, count: usize) -> TractResult<Self> {
        let (values, features) = attributes.rows("support_vectors", count)?;
        let kernel = match attributes.text("kernel_type", "LINEAR").as_str() {
            "LINEAR" => Kernel::Linear,
            "POLY" => Kernel::Polynomial,
            "RBF" => Kernel::Radial,
            "SIGMOID" => Kernel::Sigmoid,
            other => bail!("`kernel_type` is '{other}', which ONNX does not define"),
        };
        let given = attributes.floats("kernel_params");
        let parameters = [0, 1, 2].map(|index| given.get(index).map_or(0.0, |&it| it.into()));
        Ok(Self { values, features, kernel, parameters })
    }

    /// The kernel of `row` and each vector.
    fn likeness(&self, row: &[f64]) -> Vec<f64> {
        let [gamma, constant, degree] = self.parameters;
        let squared = |(&a, &b): (&f64, &f32)| (a - f64::from(b)).powi(2);
        let of = |vector: &[f32]| match self.kernel {
            Kernel::Linear => dot(row, vector),
            Kernel::Polynomial => (gamma * dot(row, vector) + constant).powf(degree),
            Kernel::Radial => (-gamma * row.iter().zip(vector).map(squared).sum::<f64>()).exp(),
            Kernel::Sigmoid => (gamma * dot(row, vector) + constant).tanh(),
        };
        self.values.chunks_exact(self.features).map(of).collect()
    }
}

#[derive(Debug)]
struct Regressor {
    /// Without them, the coefficients weigh the features themselves.
    vectors: Option<Vectors>,
    coefficients: Vec<f32>,
    intercept: f64,
    gives_sign: bool,
}

impl RowScorer for Regressor {
    fn takes(&self, features: usize) -> bool {
        features == self.vectors.as_ref().map_or(self.coefficients.len(), |vectors| vectors.features)
    }

    fn score(&self, row: &[f64], scores: &mut [f32]) -> usize {
        let likeness = self.vectors.as_ref().map(|vectors| vectors.likeness(row));
        let score = dot(likeness.as_deref().unwrap_or(row), &self.coefficients) + self.intercept;
        let sign = if score > 0.0 { 1.0 } else { -1.0 };
        scores[0] = if self.gives_sign { sign } else { score as f32 };
        0
    }
}

pub fn regressor(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    let coefficients = attributes.floats("coefficients").to_vec();
    let supports = attributes.int("n_supports", 0);
    ensure!(
        supports == 0 || supports == coefficients.len() as i64,
        "`n_supports` does not count the `coefficients`"
    );
    let scorer = Regressor {
        vectors: (supports > 0).then(|| Vectors::read(attributes, coefficients.len())).transpose()?,
        intercept: attributes.floats("rho").first().copied().context("it has no `rho`")?.into(),
        gives_sign: attributes.int("one_class", 0) != 0,
        coefficients,
    };
    Ok(Arc::new(Estimator { scorer, width: 1, transform: Transform::read(attributes, 1)?, labels: None }))
}

/// One machine for each pair of classes, which vote.
#[derive(Debug)]
struct Classifier {
    vectors: Vectors,
    /// The vectors of each class.
    classes: Vec<Range<usize>>,
    /// For each vector, its weight against each other class: a row for each of those.
    coefficients: Vec<f32>,
    intercepts: Vec<f32>,
    /// For each pair, the slope and offset that make its margin a probability. May be empty.
    calibration: Vec<(f32, f32)>,
}

fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

impl RowScorer for Classifier {
    fn takes(&self, features: usize) -> bool {
        features == self.vectors.features
    }

    fn score(&self, row: &[f64], scores: &mut [f32]) -> usize {
        let (likeness, count) = (self.vectors.likeness(row), self.classes.len());
        let part = |class: usize, line: usize| {
            let own = self.classes[class].clone();
            dot(&likeness[own.clone()], &self.coefficients[line * likeness.len()..][own])
        };
        let (mut votes, mut margins) = (vec![0; count], Vec::with_capacity(self.intercepts.len()));
        for ((first, second), &intercept) in pairs(count).zip(&self.intercepts) {
            let margin = part(first, second - 1) + part(second, first) + f64::from(intercept);
            votes[if margin > 0.0 { first } else { second }] += 1;
            margins.push(margin);
        }
        let results = match margins[..] {
            _ if !self.calibration.is_empty() => probabilities(&margins, &self.calibration, count),
            [margin] => vec![-margin, margin],
            _ => margins,
        };
        scores.iter_mut().zip(results).for_each(|(score, result)| *score = result as f32);
        best(&votes)
    }
}

/// Wu, Lin and Weng's second method of coupling pairwise probabilities. It stops where libsvm's
/// does, since the model's own answers come from there and not from the exact solution.
fn probabilities(margins: &[f64], calibration: &[(f32, f32)], count: usize) -> Vec<f64> {
    let mut matrix = vec![vec![0.0; count]; count];
    for (((first, second), margin), &(slope, offset)) in pairs(count).zip(margins).zip(calibration) {
        let wins =
            (1.0 / (1.0 + (margin * f64::from(slope) + f64::from(offset)).exp())).clamp(1e-7, 1.0 - 1e-7);
        let loses = 1.0 - wins;
        matrix[first][first] += loses * loses;
        matrix[second][second] += wins * wins;
        (matrix[first][second], matrix[second][first]) = (-wins * loses, -wins * loses);
    }
    let inner = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let mut shares = vec![1.0 / count as f64; count];
    for _ in 0..count.max(100) {
        let mut slopes: Vec<f64> = matrix.iter().map(|line| inner(line, &shares)).collect();
        let level = inner(&slopes, &shares);
        if !slopes.iter().any(|slope| (slope - level).abs() >= 0.005 / count as f64) {
            break;
        }
        for (class, line) in matrix.iter().enumerate() {
            let step = (inner(&slopes, &shares) - slopes[class]) / line[class];
            shares[class] += step;
            shares.iter_mut().for_each(|share| *share /= 1.0 + step);
            slopes
                .iter_mut()
                .zip(line)
                .for_each(|(slope, cell)| *slope = (*slope + step * cell) / (1.0 + step));
        }
    }
    // A missing feature leaves every margin NaN, and must not pass for an even chance.
    if margins.iter().any(|margin| margin.is_nan()) { vec![f64::NAN; count] } else { shares }
}

pub fn classifier(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    let (labels, sizes) = (attributes.labels()?, attributes.ints("vectors_per_class"));
    let count = labels.len();
    ensure!(
        count >= 2 && sizes.len() == count,
        "it needs `vectors_per_class` for each of two or more classes"
    );
    let (mut classes, mut total) = (Vec::new(), 0usize);
    for &size in sizes {
        let end = usize::try_from(size).ok().and_then(|size| total.checked_add(size));
        let end = end.context("`vectors_per_class` is out of range")?;
        classes.push(std::mem::replace(&mut total, end)..end);
    }
    let vectors = Vectors::read(attributes, total)?;
    let [coefficients, intercepts, slopes, offsets] =
        ["coefficients", "rho", "prob_a", "prob_b"].map(|name| attributes.floats(name).to_vec());
    let machines = count * (count - 1) / 2;
    ensure!(
        coefficients.len() == total * (count - 1),
        "`coefficients` must have one for each vector and other class"
    );
    ensure!(
        intercepts.len() == machines
            && slopes.len() == offsets.len()
            && [0, machines].contains(&slopes.len()),
        "`rho`, `prob_a` and `prob_b` must have one for each pair of classes"
    );
    let width = if slopes.is_empty() { machines.max(2) } else { count };
    let transform = Transform::read(attributes, width)?;
    ensure!(
        count > 2 || !slopes.is_empty() || transform == Transform::None,
        "a `post_transform` of one score for two classes"
    );
    let calibration = slopes.into_iter().zip(offsets).collect();
    let scorer = Classifier { vectors, classes, coefficients, intercepts, calibration };
    Ok(Arc::new(Estimator { scorer, width, transform, labels: Some(labels) }))
}
