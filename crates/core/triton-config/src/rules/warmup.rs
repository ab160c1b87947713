//! Rules for warm-up samples.

use infermux_wire::inference::ModelConfig;
use infermux_wire::inference::model_warmup::input::InputDataType;

use super::{At, tensors};

/// A bound, since a load cannot be interrupted and a mistyped count could make it endless.
const MAX_REPEATS: u32 = 100_000;

pub(super) fn check(top: &At, config: &ModelConfig) {
    for (at, sample) in top.field("model_warmup").each(&config.model_warmup) {
        at.field("count")
            .require(sample.count <= MAX_REPEATS, format_args!("is above the limit of {MAX_REPEATS}"));
        for (name, input) in &sample.inputs {
            let at = at.field(&format!("inputs[{name:?}]"));
            tensors::typed(&at, input.data_type);
            let message = format_args!("is {:?}, but a sample needs fixed lengths", input.dims);
            at.field("dims").require(input.dims.iter().all(|&dim| dim >= 0), message);
            match &input.input_data_type {
                Some(InputDataType::InputDataFile(file)) => {
                    at.field("input_data_file").require_inside_model(file);
                }
                data => {
                    at.require(data.is_some(), "needs `zero_data`, `random_data` or `input_data_file`");
                }
            }
        }
    }
}
