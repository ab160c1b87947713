//! What each of XGBoost's objectives starts from, and makes of its margins.

use crate::ensemble::Classes;
use crate::files::{Result, excerpt, not_covered};
use crate::link::Link;

pub struct Objective {
    pub link: Link,
    pub classes: Option<Classes>,
}

impl Objective {
    pub fn read(name: &str, version: &[i64], outputs: usize) -> Result<Self> {
        let link = match name {
            "binary:logistic" | "reg:logistic" => Link::Sigmoid(1.0),
            "multi:softprob" | "multi:softmax" => Link::Softmax,
            "count:poisson" | "reg:gamma" | "reg:tweedie" | "survival:cox" | "survival:aft" => Link::Exp,
            "binary:hinge" => Link::Step,
            "reg:quantileerror" if version >= &[3, 4][..] => Link::Sorted,
            "binary:logitraw" | "rank:map" | "rank:ndcg" | "rank:pairwise" | "reg:absoluteerror"
            | "reg:linear" => Link::Identity,
            "reg:pseudohubererror" | "reg:quantileerror" | "reg:squarederror" | "reg:squaredlogerror" => {
                Link::Identity
            }
            _ => return Err(not_covered(format!("the objective `{}`", excerpt(name)))),
        };
        let has_classes = link == Link::Softmax || (name == "binary:logistic" && outputs == 1);
        Ok(Self { link, classes: has_classes.then_some(Classes::ByProbability) })
    }

    /// `base_score` is one number, or from version 3.1 a list with one for each output.
    pub fn base_margins(&self, base_score: &str, outputs: usize) -> Result<Vec<f32>> {
        let margin = |text: &str| {
            let score: f32 = text.trim().parse().ok()?;
            Some(match self.link {
                Link::Sigmoid(_) => -(1.0 / score.clamp(1e-6, 1.0 - 1e-6) - 1.0).ln(),
                Link::Exp => score.ln(),
                _ => score,
            })
        };
        match base_score.trim_matches(['[', ']']).split(',').map(margin).collect::<Option<Vec<_>>>() {
            Some(margins) if margins.len() == outputs => Ok(margins),
            Some(margins) if margins.len() == 1 => Ok(margins.repeat(outputs)),
            _ => Err(not_covered(format!("the `base_score` '{}'", excerpt(base_score)))),
        }
    }
}
