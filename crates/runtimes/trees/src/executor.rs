//! Runs a batch: tensors to rows, rows through the trees, predictions to tensors.

use std::time::Instant;

use infermux_forest::BLOCK;
use infermux_model::{BatchExecutor, Call, Code, Error, Result};
use infermux_system::memory::Reservation;
use infermux_tensor::NamedTensor;
use infermux_tensor::schema::Category;

use crate::ensemble::{Ensemble, Predictions, Refused};
use crate::outputs::Output;
use crate::rows::RowReader;

/// How many rows are run between looks at the deadline.
const PART: usize = 8 * BLOCK;

pub struct TreeModel {
    pub ensemble: Ensemble,
    /// For each signature.
    pub rows: Vec<RowReader>,
    pub outputs: Vec<Output>,
    /// Empty if classes are counted from 0.
    pub labels: Vec<Category>,
}

impl BatchExecutor for TreeModel {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        let (reader, features) = (&self.rows[call.signature], self.ensemble.features);
        let count = reader.count(call.inputs)?;
        // The rows, and their scores as computed and as sent.
        let numbers = count.saturating_mul(features + 3 * (self.ensemble.width() + 1));
        let _room = Reservation::new(numbers.saturating_mul(size_of::<f64>()), call.inputs)?;
        let (mut rows, mut predictions) = (reader.read(call.inputs, count)?, Predictions::default());
        for (part, rows) in rows.chunks_mut(PART * features).enumerate() {
            if part > 0 && call.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Err(Error::new(Code::DeadlineExceeded, "the run passed its deadline"));
            }
            self.ensemble.predict(rows, &mut predictions).map_err(|Refused { feature, is_missing }| {
                let value =
                    if is_missing { "NaN, or a missing value" } else { "infinity, or a number too large" };
                reader.refusal(feature, format!("holds {value}, which this model does not take"))
            })?;
        }
        let wanted = self.outputs.iter().filter(|output| call.outputs.contains(&output.spec.name));
        wanted.map(|output| output.tensor(&self.ensemble, &predictions, &self.labels)).collect()
    }

    fn takes_pieces(&self) -> bool {
        true
    }

    fn has_fixed_cost(&self, _signature: usize) -> bool {
        true
    }
}
