//! The models and their states: a row for each version, or for the console a row for each model.

use infermux_engine::{Error, Server, VersionState, VersionStatus};
use infermux_rollout::Rollouts;
use serde_json::{Value, json};

/// A name that has settings and no model gets a row too, for its warning.
pub fn versions(server: &Server) -> Value {
    let (statuses, warnings) = (server.statuses(None), server.warnings());
    let texts =
        |name: &str| warnings.get(name).into_iter().flatten().map(Error::to_string).collect::<Value>();
    let row = |status: &VersionStatus| {
        let model = server.model_of(status);
        json!({
            "name": &*status.name,
            "version": status.version,
            "state": status.state.name(),
            "default": model.as_ref().is_some_and(|model| server.is_default(model)),
            "engine": model.as_ref().map(|model| model.engine()),
            "batching": model.as_ref().map(|model| model.batching_summary()),
            "error": status.error.as_ref().map(Error::to_string),
            "warnings": texts(&status.name),
        })
    };
    let absent =
        warnings.keys().filter(|name| statuses.iter().all(|status| status.name != **name)).map(|name| {
            let (name, state) = (name.clone(), VersionState::Idle);
            let mut row = row(&VersionStatus { name, version: None, state, error: None });
            row["state"] = "absent".into();
            row
        });
    statuses.iter().map(row).chain(absent).collect()
}

pub fn models(server: &Server, rollouts: Option<&Rollouts>) -> Value {
    let (statuses, faults) = (server.statuses(None), server.faults());
    let models = statuses.chunk_by(|a, b| a.name == b.name).map(|versions| {
        let mut row = model(server, versions, &faults);
        row["rollout"] = rollouts.and_then(|it| it.summary(&versions[0].name)).into();
        row
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "ready": server.is_ready(),
        "may_control": server.may_control(),
        "loads_on_demand": server.loads_on_demand(),
        "models": models.collect::<Value>(),
    })
}

/// `versions` are highest first. A failed load is reported even if an earlier one keeps serving.
fn model(server: &Server, versions: &[VersionStatus], faults: &[VersionStatus]) -> Value {
    let is_ready = |status: &&VersionStatus| status.state == VersionState::Ready;
    let is_default =
        |status: &&VersionStatus| server.model_of(status).is_some_and(|it| server.is_default(&it));
    let default = versions.iter().find(is_default);
    let main = default.or(versions.iter().find(is_ready)).unwrap_or(&versions[0]);
    let serving = server.model_of(main);
    // A loaded version cannot answer while all of its workers are down.
    let state = |status: &VersionStatus| match server.model_of(status) {
        Some(model) if !model.is_ready() => "not ready",
        _ => status.state.name(),
    };

    let mut failures: Vec<_> = versions.iter().filter(|status| status.error.is_some()).collect();
    for fault in faults.iter().filter(|fault| fault.name == main.name) {
        if failures.iter().all(|known| known.version != fault.version) {
            failures.push(fault);
        }
    }
    let failure = |status: &VersionStatus| json!({ "version": status.version, "error": status.error.as_ref().map(Error::to_string) });
    let version = |status: &VersionStatus| {
        let load_seconds = server.model_of(status).map(|model| model.load_time().as_secs_f64());
        Some(json!({ "version": status.version?, "state": state(status), "load_seconds": load_seconds }))
    };
    json!({
        "name": &*main.name,
        "state": state(main),
        "default": default.and_then(|status| status.version),
        "engine": serving.as_ref().map(|model| model.engine()),
        "batching": serving.as_ref().map(|model| model.batching_summary()),
        "versions": versions.iter().filter_map(version).collect::<Value>(),
        "failures": failures.into_iter().map(failure).collect::<Value>(),
    })
}
