//! Compares another model's answers with captured ones, as a shadow stage would.

use std::collections::BTreeSet;
use std::fmt;

use infermux_model::{Error, Payload, Result};
use infermux_tensor::NamedTensor;
use serde_json::{Value, json};

use crate::capture::Sample;
use crate::compare::{Comparer, largest};
use crate::evidence::{Comparison, Tally};
use crate::settings::percent;
use crate::status::{outputs, scores};

const LISTED_DIFFERENCES: usize = 10;

pub struct Replay {
    comparer: Comparer,
    /// The outputs that were asked for, and that no line has had so far.
    unseen: BTreeSet<String>,
    captured: Tally,
    replayed: Tally,
    comparison: Comparison,
    first_error: Option<Error>,
    /// The largest first, each with its request's id.
    differences: Vec<(f64, String)>,
}

impl Replay {
    pub fn new(comparer: Comparer) -> Self {
        let (unseen, (captured, replayed, comparison)) =
            (comparer.named_outputs().cloned().collect(), Default::default());
        Self { comparer, unseen, captured, replayed, comparison, first_error: None, differences: Vec::new() }
    }

    pub fn add(&mut self, sample: Sample, answer: Result<Vec<NamedTensor>>) {
        self.unseen.retain(|name| sample.outputs.iter().all(|output| output.name != *name));
        let expected = Payload::Tensors(sample.outputs);
        self.captured.add_answer(None, &self.comparer.scores(&expected));
        let actual = match answer {
            Ok(outputs) => Payload::Tensors(outputs),
            Err(error) => {
                self.first_error.get_or_insert(error);
                return self.replayed.add_failure();
            }
        };
        self.replayed.add_answer(None, &self.comparer.scores(&actual));
        let compared = self.comparer.compare(&expected, &actual);
        self.comparison.add(&compared);
        if let Some(size) = largest(compared.iter().filter_map(|output| output.difference)) {
            let at = self.differences.partition_point(|(other, _)| *other >= size);
            self.differences.insert(at, (size, sample.id));
            self.differences.truncate(LISTED_DIFFERENCES);
        }
    }

    /// A request that failed does not agree. It is an error if there was nothing to compare.
    pub fn agreement(&self) -> Result<f64> {
        match (self.comparison.compared + self.replayed.failed, self.unseen.first()) {
            (_, Some(name)) if self.captured.answered > 0 => {
                Err(Error::invalid(format!("no captured answer has an output '{name}'")))
            }
            (0, _) => Err(Error::invalid("no captured request was found")),
            (requests, _) => Ok(self.comparison.agreed as f64 / requests as f64),
        }
    }

    pub fn to_json(&self) -> Value {
        let difference = |(size, id): &(f64, String)| json!({ "id": id, "difference": Some(size).filter(|it| it.is_finite()) });
        json!({
            "requests": self.replayed.requests(),
            "agreement": self.agreement().ok(),
            "errors": self.replayed.failed,
            "first_error": self.first_error.as_ref().map(Error::to_string),
            "outputs": outputs(&self.comparison),
            "differences": self.differences.iter().map(difference).collect::<Value>(),
            "scores": { "captured": scores(&self.captured), "replayed": scores(&self.replayed) },
        })
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "requests   {}", self.replayed.requests())?;
        writeln!(f, "agreement  {}", percent(self.agreement().unwrap_or_default()))?;
        if let Some(error) = &self.first_error {
            writeln!(f, "errors     {}; the first: {error}", self.replayed.failed)?;
        }
        for (name, output) in &self.comparison.outputs {
            let largest = output.largest.map(|size| format!(", by at most {size:.3e}")).unwrap_or_default();
            writeln!(
                f,
                "output     {name}, by {}: {} differ{largest}",
                output.method.name(),
                output.differing
            )?;
        }
        let ids: Vec<_> = self.differences.iter().map(|(_, id)| id.as_str()).collect();
        if ids.is_empty() { Ok(()) } else { writeln!(f, "furthest   {}", ids.join(", ")) }
    }
}
