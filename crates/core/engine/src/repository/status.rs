//! What has become of each version, as clients may see it.

use infermux_model::{Code, Error};
use infermux_tensor::Name;

use super::ServerOptions;
use super::listing::Listing;
use super::state::{ModelState, State, Want};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionState {
    /// Found, and never loaded.
    Idle,
    /// Also while it waits for a retry.
    Loading,
    Ready,
    /// Out of service, with requests still running on it.
    Unloading,
    Unloaded,
    Failed,
}

impl VersionState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Loading => "loading",
            Self::Ready => "ready",
            Self::Unloading => "unloading",
            Self::Unloaded => "unloaded",
            Self::Failed => "failed",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VersionStatus {
    pub name: Name,
    /// `None` for a model that is idle, or that failed before any version could be tried.
    pub version: Option<i64>,
    pub state: VersionState,
    /// Why the last try failed. A ready version has none, even if reloading it failed.
    pub error: Option<Error>,
}

impl VersionStatus {
    /// The start of the error for a name that two targets share. Triton reports only these words.
    pub const DUPLICATE: &str = "model appears in two or more repositories";
}

impl ModelState {
    /// Whether Triton would skip its folder, for lack of a usable configuration.
    pub(super) fn is_skipped(&self, options: &ServerOptions) -> bool {
        let is_unusable = |listing: &Listing| {
            !listing.is_configured && (listing.versions.is_empty() || options.model_options.no_auto_complete)
        };
        options.follows_triton()
            && !self.is_serving()
            && self.failure().is_some()
            && self.listing.as_deref().is_none_or(is_unusable)
    }

    /// Highest version first.
    pub(super) fn statuses(&self, name: &Name) -> Vec<VersionStatus> {
        let row = |version, state, error| VersionStatus { name: name.clone(), version, state, error };
        let mut rows: Vec<_> = (self.versions.iter().rev())
            .map(|(&number, version)| {
                let retrying = version.blocked.as_ref().is_some_and(|blocked| blocked.will_retry);
                let (state, error) = match &version.error {
                    _ if version.live.is_some() => (VersionState::Ready, None),
                    error if version.loading || retrying => (VersionState::Loading, error.clone()),
                    _ if version.unloading > 0 => (VersionState::Unloading, None),
                    Some(error) => (VersionState::Failed, Some(error.clone())),
                    None => (VersionState::Unloaded, None),
                };
                row(Some(number), state, error)
            })
            .collect();
        // Reports the model's own fault, since the versions that it took out of service record none.
        if (self.listing.is_none() && self.problem.is_some())
            || (self.assigned_problem().is_some() && !self.is_serving())
        {
            rows.retain(|row| row.state != VersionState::Unloaded);
        }
        if rows.is_empty() && self.origin.is_some() {
            rows.push(match self.want == Want::No && self.problem.is_none() {
                true => row(None, VersionState::Idle, None),
                false if self.is_waiting() => row(None, VersionState::Loading, Some(self.why_unserved())),
                false => row(None, VersionState::Failed, Some(self.why_unserved())),
            });
        }
        rows
    }

    /// The unresolved failures, including those of versions whose earlier load still serves.
    pub(super) fn faults(&self, name: &Name) -> impl Iterator<Item = VersionStatus> {
        let blocked = self.versions.iter().filter(|(_, version)| version.blocked.is_some());
        let versions = blocked.filter_map(|(number, version)| Some((Some(*number), version.error.as_ref()?)));
        let problems = self.problem.iter().chain(self.assigned_problem());
        problems.map(|error| (None, error)).chain(versions).map(|(version, error)| VersionStatus {
            name: name.clone(),
            version,
            state: VersionState::Failed,
            error: Some(error.redacted()),
        })
    }

    /// Why a model that should serve does not.
    pub(super) fn why_unserved(&self) -> Error {
        self.failure().cloned().unwrap_or_else(|| match self.want {
            Want::No => Error::new(Code::Aborted, "it was unloaded meanwhile"),
            _ => Error::invalid("its version policy selects none of the versions that exist"),
        })
    }

    /// Why the model, or one of its wanted versions, did not load from its present files.
    pub(super) fn failure(&self) -> Option<&Error> {
        let blocked = self.versions.values().rev().filter(|version| version.blocked.is_some());
        let problem = self.problem.as_ref().or(self.assigned_problem());
        problem.or_else(|| blocked.filter_map(|version| version.error.as_ref()).next())
    }
}

impl State {
    pub(super) fn every_model_serves(&self, options: &ServerOptions) -> bool {
        let mut wanted = self.models.values().filter(|model| model.want != Want::No);
        wanted.all(|model| (model.is_serving() && model.failure().is_none()) || model.is_skipped(options))
    }
}
