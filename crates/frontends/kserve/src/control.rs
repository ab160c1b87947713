//! The model repository extension: index, load and unload.

use infermux_engine::{Error, Overrides, Result, VersionState, VersionStatus};
use infermux_wire::inference::model_repository_parameter::ParameterChoice;
use infermux_wire::inference::repository_index_response::ModelIndex;

use crate::State;

/// A key that starts with this names a file of the model's folder.
pub(crate) const FILE_PREFIX: &str = "file:";

pub(crate) type Parameters = Vec<(String, Option<ParameterChoice>)>;

pub(crate) async fn index(state: &State, only_ready: bool) -> Vec<ModelIndex> {
    if !only_ready {
        Box::pin(state.server.search_stores()).await;
    }
    let mut statuses = state.server.statuses(None);
    statuses.retain(|status| !only_ready || status.state == VersionState::Ready);
    statuses.sort_by(|a, b| (&a.name, a.version).cmp(&(&b.name, b.version)));
    statuses.into_iter().map(row).collect()
}

fn row(VersionStatus { name, version, state, error }: VersionStatus) -> ModelIndex {
    let (state, reason) = match state {
        VersionState::Idle => ("", ""),
        VersionState::Loading => ("LOADING", ""),
        VersionState::Ready => ("READY", ""),
        VersionState::Unloading => ("UNLOADING", ""),
        VersionState::Unloaded => ("UNAVAILABLE", "unloaded"),
        VersionState::Failed => ("UNAVAILABLE", ""),
    };
    let reason = match error {
        Some(error) if error.message().starts_with(VersionStatus::DUPLICATE) => {
            VersionStatus::DUPLICATE.to_owned()
        }
        Some(error) => error.to_string(),
        None => reason.to_owned(),
    };
    ModelIndex {
        name: name.into(),
        version: version.map(|number| number.to_string()).unwrap_or_default(),
        state: state.to_owned(),
        reason,
    }
}

pub(crate) async fn load(state: &State, name: &str, parameters: Parameters) -> Result<()> {
    let mut overrides = Overrides::default();
    for (key, value) in parameters {
        match (key.strip_prefix(FILE_PREFIX), value) {
            (Some(path), Some(ParameterChoice::BytesParam(bytes))) => {
                overrides.files.push((path.to_owned(), bytes))
            }
            (Some(_), _) => return Err(wrong(&key, "bytes, which are base64 text in JSON")),
            (None, Some(ParameterChoice::StringParam(text))) if key == "config" => {
                overrides.config = Some(text)
            }
            _ if key == "config" => return Err(wrong(&key, "a string that holds the configuration as JSON")),
            _ => {
                return Err(Error::invalid(format!("unrecognized load parameter '{key:.256}'"))
                    .with_hint("the parameters are 'config' and 'file:VERSION/NAME'"));
            }
        }
    }
    state.server.load(name, overrides).await
}

pub(crate) async fn unload(state: &State, name: &str, parameters: Parameters) -> Result<()> {
    let dependents = match parameters.iter().find(|(key, _)| key == "unload_dependents") {
        None => false,
        Some((_, Some(ParameterChoice::BoolParam(flag)))) => *flag,
        Some((key, _)) => return Err(wrong(key, "true or false")),
    };
    state.server.unload(name, dependents).await
}

fn wrong(key: &str, wanted: &str) -> Error {
    Error::invalid(format!("the parameter '{key:.256}' must be {wanted}"))
}
