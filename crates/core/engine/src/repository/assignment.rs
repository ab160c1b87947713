//! Carries out what the [`TrafficPolicy`](crate::TrafficPolicy) assigns to a model.
//!
//! The policy knows versions by their content. So a version that it wants is first identified, as a load of
//! its own, and the policy is asked again before any of the version's code runs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use infermux_model::{Code, Error, VersionPolicy};
use infermux_system::files::Fingerprint;
use infermux_tensor::Name;

use super::catalog::Location;
use super::loader::LoadJob;
use super::outcome::Outcome;
use super::policy::{Plan, VersionFacts, pick};
use super::state::ModelState;
use super::{Repository, ServerOptions};
use crate::traffic::{ModelView, VersionView};

/// The digest of a version's files, which holds while they have this fingerprint.
#[derive(Clone)]
pub(super) struct Content {
    pub files: Fingerprint,
    pub digest: Arc<str>,
}

impl ModelState {
    /// Whether the traffic policy chooses its versions.
    pub fn is_assigned(&self) -> bool {
        self.assignment.versions.is_some()
    }

    pub fn assigned_problem(&self) -> Option<&Error> {
        self.assignment.versions.as_ref()?.problem.as_ref()
    }

    pub fn is_waiting(&self) -> bool {
        self.assignment.versions.as_ref().is_some_and(|versions| versions.is_waiting)
    }

    /// Asks the traffic policy. `None` if that leaves the versions to the version policy.
    pub fn assign(&mut self, name: &Name, options: &ServerOptions) -> Option<Plan> {
        let (policy, facts) = (options.traffic.as_ref()?, self.facts(options));
        let (view, loaded) = (self.view(&facts), Vec::from_iter(self.live().map(|live| &live.model)));
        let assignment = policy.assign(name, &view, &loaded);
        loaded.iter().for_each(|model| model.is_tapped.store(assignment.tap.is_some(), Ordering::Relaxed));

        let plan = assignment.versions.as_ref().map(|assigned| {
            let mut plan = Plan::default();
            for (facts, view) in facts.iter().zip(&view.versions) {
                let is_wanted = facts.on_disk && assigned.load.contains(&facts.number);
                let is_current =
                    !facts.stale && view.content.is_some() && view.content == view.loaded_content;
                if is_wanted && !is_current && !facts.loading && !facts.failed {
                    plan.load.push(facts.number);
                }
                if facts.serving && !assigned.keep.contains(&facts.number) {
                    plan.retire.push(facts.number);
                }
                if facts.failed && !is_wanted {
                    plan.superseded.push(facts.number);
                }
            }
            plan
        });
        if let Some(assigned) = &assignment.versions {
            if let Some(error) = assigned.problem.as_ref().filter(|it| Some(*it) != self.assigned_problem()) {
                tracing::error!(model = %name, %error, "cannot load");
            }
            self.default_version = assigned.default;
        }
        self.assignment = assignment;
        plan
    }

    fn view(&self, facts: &[VersionFacts]) -> ModelView<'_> {
        let on_disk = facts.iter().filter(|version| version.on_disk);
        let unlabelled: Vec<_> = on_disk.map(|version| VersionFacts { pinned: false, ..*version }).collect();
        let (policy, location) = (self.policy(), self.origin.as_ref().map(|origin| &origin.location));
        let picked = pick(&policy, unlabelled.iter());
        let view = |facts: &VersionFacts| {
            let version = self.versions.get(&facts.number);
            VersionView {
                number: facts.number,
                on_disk: facts.on_disk,
                is_picked: picked.contains(&facts.number),
                is_labelled: facts.pinned,
                failed: facts.failed,
                content: version.and_then(|version| Some(&*version.content.as_ref()?.digest)),
                is_loaded: facts.serving,
                loaded_content: version.and_then(|version| version.live.as_ref()?.content.as_deref()),
            }
        };
        ModelView {
            versions: facts.iter().map(view).collect(),
            default: self.default_version,
            has_version_folders: !matches!(location, Some(Location::Lone { .. } | Location::Service { .. })),
            is_pinned: matches!(policy, VersionPolicy::Specific(_)),
        }
    }
}

impl Repository {
    pub fn reassign(self: &Arc<Self>, name: &Name) {
        self.update(|state| {
            if state.models.contains_key(name) {
                state.edit(name);
            }
        });
    }

    /// `None` if the load may go on: these files are already identified, or need not be.
    pub(super) fn identify(&self, job: &mut LoadJob, files: Fingerprint) -> Option<Outcome> {
        let is_known = job.content.as_ref().is_some_and(|content| content.files == files);
        let policy = self.options.traffic.as_ref().filter(|_| job.is_assigned && !is_known)?;
        let copy = match job.listing.fetch(job.number, self.quiet_period(job, files)) {
            Ok(copy) => copy,
            Err(error) if error.code() == Code::Aborted => return Some(job.retry_changed()),
            Err(error) => return Some(Outcome::Unfetched(error, files)),
        };
        let digest = policy.identify(copy.as_ref().unwrap_or(&*job.listing).versions.get(&job.number)?);
        Some(match digest {
            _ if job.listing.fingerprint(job.number).unwrap_or_default() != files => job.retry_changed(),
            Ok(digest) => Outcome::Identified(Content { files, digest: digest.into() }),
            Err(cause) => {
                let message = format!("cannot read version {} of '{}': {cause}", job.number, job.name);
                job.fail(Error::invalid(message), files)
            }
        })
    }

    /// Tells the traffic policy of a version that has loaded.
    pub(super) fn announce(self: &Arc<Self>, job: &mut LoadJob, outcome: Outcome) -> Outcome {
        let Outcome::Loaded(live) = outcome else { return outcome };
        let policy = self.options.traffic.as_ref().zip(live.content.clone());
        match policy.map_or(Ok(()), |(policy, content)| policy.loaded(&job.name, job.number, &content)) {
            Ok(()) => Outcome::Loaded(live),
            Err(error) => {
                let files = live.fingerprint;
                self.abandon(live);
                job.fail(error, files)
            }
        }
    }
}
