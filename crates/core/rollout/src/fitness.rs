//! Finds the settings that cannot work for a kind of model.

use infermux_engine::Model;
use infermux_model::{Calls, Error};

use crate::settings::{RolloutSettings, Stage};

/// Whether a request that is sent to `model` a second time can do no harm.
pub(crate) fn takes_copies(model: &Model, settings: &RolloutSettings) -> bool {
    let spec = model.spec();
    // An ensemble's members may be code, and an MLflow model that runs in a worker may be.
    let may_run_code = spec.format.is_script()
        || spec.is_ensemble()
        || (spec.mlflow.is_some() && matches!(spec.calls, Calls::FromCode { .. }));
    settings.shadow_is_safe || !may_run_code
}

/// Why `candidate` cannot be tried beside `stable`.
pub(crate) fn objection(settings: &RolloutSettings, stable: &Model, candidate: &Model) -> Option<Error> {
    let refusal = |cause: &str, hint: &str| {
        Some(
            Error::invalid(format!("no new version of '{}' can be tried: {cause}", stable.name()))
                .with_hint(hint),
        )
    };
    let (spec, signatures) = (stable.spec(), stable.signatures());
    let has_sequences = spec.controls.is_some() || spec.calls == Calls::Members { has_sequences: true };
    let is_output = |name: &str| signatures.iter().any(|it| it.output(name).is_some());
    let has_shadow = settings.stages.contains(&Stage::Shadow);
    if has_shadow && has_sequences {
        refusal(
            "it keeps the state of sequences, which copies would not follow",
            "take \"shadow\" out of `stages`",
        )
    } else if has_shadow && !takes_copies(candidate, settings) {
        refusal(
            "it may run Python code, whose side effects a shadow stage would repeat",
            "if there are none, set `shadow_is_safe = true` in its `rollout`; or take \"shadow\" out of `stages`",
        )
    } else if settings.min_agreement.is_some() && signatures.iter().all(|it| it.streams) {
        refusal("its answers are streams, which are not compared", "leave `min_agreement` out")
    } else {
        let unknown = settings.comparer.named_outputs().find(|name| !is_output(name))?;
        refusal(&format!("it has no output '{unknown}'"), "mend `outputs` or `compare` in its `rollout`")
    }
}

/// Whether a front end might read a request for one version, and refuse it for the other.
pub(crate) fn may_decode_differently(a: &Model, b: &Model) -> bool {
    let columns = |model: &Model| model.interface().table().and_then(|it| serde_json::to_value(&**it).ok());
    a.signatures() != b.signatures() || columns(a) != columns(b)
}

/// Why some of a model's requests are not captured.
pub(crate) fn capture_warning(model: &Model) -> Option<Error> {
    let cause = if model.spec().controls.is_some() {
        "has no effect: the steps of sequences are not captured"
    } else if model.signatures().iter().all(|it| it.streams) {
        "has no effect: streams are not captured"
    } else if model.interface().service().is_some() {
        "leaves out the service's own routes, whose requests hold headers"
    } else {
        return None;
    };
    Some(Error::invalid(format!("`capture` {cause}")))
}
