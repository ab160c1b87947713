//! A tree model in the form that every file is read into: values in, scores and classes out.

use std::ops::Range;

use infermux_forest::{Forest, Sum};

use crate::link::Link;

#[derive(Debug)]
pub struct Ensemble {
    pub features: usize,
    pub inputs: Inputs,
    pub trees: Trees,
    /// What the totals are divided by: in a forest that averages, its number of trees for each output.
    pub divisor: f64,
    pub link: Link,
    /// `None` for a model that is no classifier.
    pub classes: Option<Classes>,
}

/// What a library does to a row before its trees see it.
#[derive(Debug, Default)]
pub struct Inputs {
    pub rounds_to_f32: bool,
    /// A further value that is missing.
    pub missing: Option<f64>,
    /// Values no further than this from zero become zero.
    pub zero_within: Option<f64>,
    /// Features in which zero is a missing value.
    pub zero_is_missing: Vec<usize>,
    /// Features that are rounded towards zero.
    pub truncated: Vec<usize>,
    pub refuses_missing: bool,
    pub refuses_infinite: bool,
}

/// In the precision that the library adds in.
#[derive(Debug)]
pub enum Trees {
    Single(Sum<f32>),
    Double(Sum<f64>),
    Linear(LinearTrees),
}

/// Trees whose leaves are linear models.
#[derive(Debug)]
pub struct LinearTrees {
    pub forest: Forest,
    pub leaves: Vec<LinearLeaf>,
    /// Each is a feature and its coefficient.
    pub terms: Vec<(usize, f64)>,
    pub outputs: usize,
}

#[derive(Debug)]
pub struct LinearLeaf {
    pub output: usize,
    pub constant: f64,
    pub terms: Range<usize>,
    /// Its value if one of its features is missing.
    pub fallback: f64,
}

/// How a classifier chooses. With one output, that is the score of the second of two classes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Classes {
    /// The first of the likeliest.
    ByProbability,
    /// The first of the highest margins; with one output, the second class if the margin is above zero.
    ByMargin,
    /// The same, but a margin of zero also gives the second class.
    ByMarginFromZero,
}

/// A value that the library would refuse.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refused {
    pub feature: usize,
    pub is_missing: bool,
}

#[derive(Debug, Default)]
pub struct Predictions {
    /// [`Ensemble::width`] for each row. A classifier's are the probabilities of its classes.
    pub scores: Vec<f64>,
    /// Each row's class, if the model has classes.
    pub classes: Vec<u32>,
}

impl Ensemble {
    /// How many totals the trees give for a row.
    pub fn outputs(&self) -> usize {
        match &self.trees {
            Trees::Single(sum) => sum.outputs(),
            Trees::Double(sum) => sum.outputs(),
            Trees::Linear(linear) => linear.outputs,
        }
    }

    /// Whether one total stands for two classes.
    pub fn is_binary(&self) -> bool {
        self.classes.is_some() && self.outputs() == 1 && matches!(self.link, Link::Sigmoid(_))
    }

    /// How many scores a row gets.
    pub fn width(&self) -> usize {
        if self.is_binary() { 2 } else { self.outputs() }
    }

    /// Rounds a result as the library does.
    pub fn round(&self, value: f64) -> f64 {
        if matches!(self.trees, Trees::Single(_)) { f64::from(value as f32) } else { value }
    }

    /// Appends to `predictions`. `rows` has a value for each feature, and is changed in place.
    pub fn predict(&self, rows: &mut [f64], predictions: &mut Predictions) -> Result<(), Refused> {
        self.inputs.prepare(rows, self.features)?;
        let mut totals = match &self.trees {
            Trees::Single(sum) => sum.totals(rows, self.features).into_iter().map(f64::from).collect(),
            Trees::Double(sum) => sum.totals(rows, self.features),
            Trees::Linear(linear) => linear.totals(rows, self.features),
        };
        let (is_binary, is_single) = (self.is_binary(), matches!(self.trees, Trees::Single(_)));
        predictions.scores.reserve(rows.len() / self.features * self.width());
        for totals in totals.chunks_exact_mut(self.outputs()) {
            totals.iter_mut().for_each(|total| *total /= self.divisor);
            let by_margin = match self.classes {
                None | Some(Classes::ByProbability) => None,
                Some(Classes::ByMargin) if is_binary => Some(u32::from(totals[0] > 0.0)),
                Some(Classes::ByMarginFromZero) if is_binary => Some(u32::from(totals[0] >= 0.0)),
                Some(_) => Some(first_highest(totals)),
            };
            self.link.apply(totals, is_single);
            let start = predictions.scores.len();
            predictions.scores.extend(is_binary.then(|| self.round(1.0 - totals[0])));
            predictions.scores.extend(totals.iter().map(|&score| self.round(score)));
            if self.classes.is_some() {
                predictions
                    .classes
                    .push(by_margin.unwrap_or_else(|| first_highest(&predictions.scores[start..])));
            }
        }
        Ok(())
    }
}

fn first_highest(scores: &[f64]) -> u32 {
    (0..scores.len()).fold(0, |best, index| if scores[index] > scores[best] { index } else { best }) as u32
}

impl Inputs {
    fn prepare(&self, rows: &mut [f64], features: usize) -> Result<(), Refused> {
        if self.rounds_to_f32 {
            rows.iter_mut().for_each(|value| *value = f64::from(*value as f32));
        }
        if let Some(missing) = self.missing {
            rows.iter_mut().filter(|value| **value == missing).for_each(|value| *value = f64::NAN);
        }
        if let Some(limit) = self.zero_within {
            rows.iter_mut().for_each(|value| *value = if value.abs() <= limit { 0.0 } else { *value });
        }
        if !(self.zero_is_missing.is_empty() && self.truncated.is_empty()) {
            for row in rows.chunks_exact_mut(features) {
                for &feature in &self.zero_is_missing {
                    row[feature] = if row[feature] == 0.0 { f64::NAN } else { row[feature] };
                }
                self.truncated.iter().for_each(|&feature| row[feature] = row[feature].trunc());
            }
        }
        let is_refused =
            |it: &f64| (self.refuses_missing && it.is_nan()) || (self.refuses_infinite && it.is_infinite());
        if (self.refuses_missing || self.refuses_infinite)
            && let Some(place) = rows.iter().position(is_refused)
        {
            return Err(Refused { feature: place % features, is_missing: rows[place].is_nan() });
        }
        Ok(())
    }
}

impl LinearTrees {
    fn totals(&self, rows: &[f64], features: usize) -> Vec<f64> {
        let mut totals = vec![0.0; rows.len() / features * self.outputs];
        self.forest.for_each_leaf(rows, features, |row, leaf| {
            let (leaf, values) = (&self.leaves[leaf], &rows[row * features..]);
            let add = |sum: f64, &(feature, coefficient): &(usize, f64)| {
                (!values[feature].is_nan()).then(|| sum + coefficient * values[feature])
            };
            let value = self.terms[leaf.terms.clone()].iter().try_fold(leaf.constant, add);
            totals[row * self.outputs + leaf.output] += value.unwrap_or(leaf.fallback);
        });
        totals
    }
}
