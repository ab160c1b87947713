//! The `config.pbtxt` that spells out what was inferred, and loads back to the same model.

use infermux_engine::{Model, TensorSpec};
use infermux_wire::inference::ModelConfig;
use infermux_wire::text;

/// Instances and the scheduler stay as they were `written`: naming them would fix what is otherwise
/// fitted to each machine and measured as the model runs. `None` for a service, which has no such file.
pub fn config(model: &Model, written: Option<&ModelConfig>) -> Option<String> {
    let (served, signature) = (model.config(), model.signatures().first()?);
    if model.interface().service().is_some() {
        return None;
    }
    let mut config = ModelConfig {
        backend: served.backend.clone(),
        platform: served.platform.clone(),
        max_batch_size: served.max_batch_size,
        input: served.input.clone(),
        output: served.output.clone(),
        ..written.cloned().unwrap_or_default()
    };
    // `/config` shows an unknown rank as [-1], which here would mean one dimension.
    let has_no_rank = |spec: Option<&TensorSpec>| spec.is_some_and(|spec| spec.dims.is_none());
    config
        .input
        .iter_mut()
        .filter(|it| has_no_rank(signature.input(&it.name)))
        .for_each(|it| it.dims.clear());
    config
        .output
        .iter_mut()
        .filter(|it| has_no_rank(signature.output(&it.name)))
        .for_each(|it| it.dims.clear());

    let note = match config.max_batch_size {
        0 => "# Each `dims` is a whole shape.\n".into(),
        rows => format!(
            "# Each shape has a first dimension that `dims` leaves out, of up to {rows} rows a request.\n"
        ),
    };
    Some(note + &text::print(&config))
}
