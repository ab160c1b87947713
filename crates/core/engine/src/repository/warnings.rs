//! Finds the settings that have no effect, such as a rollback that misspells its model.

use std::collections::{BTreeMap, BTreeSet};

use infermux_model::{Batching, Code, Error, Reason, VersionPolicy};
use infermux_tensor::Name;
use infermux_triton_config::Scheduler;

use super::catalog::Catalog;
use super::default_version::STABLE;
use super::state::{LiveVersion, ModelState};
use super::table::nearest;
use super::{ModelSettings, Repository, ServerOptions};

/// How many of a model's versions a hint lists.
const MAX_LISTED: usize = 10;

/// Logs those of `now` that are not `known`, which they then replace.
pub(super) fn log_new(name: &Name, known: &mut Vec<Error>, now: Vec<Error>) {
    for warning in now.iter().filter(|warning| !known.contains(warning)) {
        tracing::warn!(model = %name, "{warning}");
    }
    *known = now;
}

impl Repository {
    /// Notes the settings that match no model of the last search.
    pub(super) fn review_names(&self, catalog: &Catalog) {
        let found: BTreeSet<_> = catalog.names().collect();
        let mut unmatched = BTreeMap::new();
        for name in catalog.settings.keys().filter(|name| !found.contains(name)) {
            let message =
                format!("the settings for '{name:.256}' have no effect: no model of that name was found");
            let hint =
                nearest(name, found.iter().copied(), 0.0).map(|near| format!("did you mean '{near}'?"));
            unmatched.insert(name.clone(), vec![Error::new(Code::NotFound, message).with_any_hint(hint)]);
        }
        let mut known = std::mem::replace(&mut self.state.lock().unmatched_settings, unmatched.clone());
        for (name, now) in unmatched {
            log_new(&name, known.entry(name.clone()).or_default(), now);
        }
    }

    /// By model.
    pub fn warnings(&self) -> BTreeMap<Name, Vec<Error>> {
        let state = self.state.lock();
        let warned = state.models.iter().filter(|(_, model)| !model.warnings.is_empty());
        let mut all = state.unmatched_settings.clone();
        all.extend(warned.map(|(name, model)| (name.clone(), model.warnings.clone())));
        all
    }
}

impl ModelState {
    pub(super) fn review_settings(&self, name: &Name, options: &ServerOptions) -> Vec<Error> {
        let (Some(origin), Some(listing)) = (&self.origin, &self.listing) else { return Vec::new() };
        let settings = &origin.settings;
        let present: Vec<i64> = listing.versions.keys().copied().collect();
        let absent = |what: String, number: i64| {
            let message = format!("{what} has no effect: model '{name}' has no version {number}");
            Error::invalid(message).with_hint(versions_hint(number, &present))
        };

        let mut warnings = self.assignment.warnings.clone();
        if let VersionPolicy::Specific(numbers) = self.policy() {
            let key = if settings.versions.is_some() { "`versions.specific`" } else { "`version_policy`" };
            if numbers.is_empty() {
                let error = Error::invalid(format!("{key} of model '{name}' names no version"));
                warnings.push(error.with_hint("name one, or leave the setting out"));
            }
            let missing = numbers.into_iter().filter(|number| !present.contains(number));
            warnings
                .extend(missing.take(MAX_LISTED).map(|number| absent(format!("{number} in {key}"), number)));
        }
        let missing = settings.labels.iter().filter(|(_, number)| !present.contains(number));
        warnings.extend(missing.map(|(label, number)| absent(format!("the label '{label}'"), *number)));
        if options.load_labelled {
            warnings.extend(misspelt_stable(&settings.labels));
            warnings
                .extend(self.live().next_back().into_iter().flat_map(|it| unused_by(it, settings, options)));
        }
        warnings
    }
}

fn versions_hint(wanted: i64, present: &[i64]) -> String {
    let Some(near) = present.iter().rev().min_by_key(|number| number.abs_diff(wanted)) else {
        return "it has no versions".into();
    };
    let highest: Vec<_> = present.iter().rev().take(MAX_LISTED).map(i64::to_string).collect();
    let more = if present.len() > MAX_LISTED { ", …" } else { "" };
    format!("the nearest is {near}; it has {}{more}", highest.join(", "))
}

fn misspelt_stable(labels: &[(Name, i64)]) -> Option<Error> {
    let distance = |label: &Name| strsim::osa_distance(&label.to_ascii_lowercase(), STABLE);
    let (label, _) = labels.iter().min_by_key(|(label, _)| distance(label))?;
    (distance(label) == 1).then(|| {
        Error::invalid(format!("the label '{label}' does not take the requests that name no version"))
            .with_hint(format!("did you mean '{STABLE}'?"))
    })
}

/// The settings that have no effect on this kind of model, or that its own configuration overrides.
fn unused_by(live: &LiveVersion, settings: &ModelSettings, options: &ServerOptions) -> Vec<Error> {
    let (declared, spec, is_batch_executor) =
        (&live.listing.declared, live.model.spec(), live.model.has_batch_executor());
    let (scheduler, has_scheduler) = (declared.scheduler(), declared.scheduler() != Scheduler::Unset);
    let batching_is_unused = match &settings.options.batching {
        same if *same == options.model_options.batching => false,
        Batching::Fixed(_) => !is_batch_executor || has_scheduler || declared.decides_rows(),
        Batching::Off if is_batch_executor => has_scheduler && scheduler != Scheduler::Ensemble,
        Batching::Off => !matches!(spec.reason, Reason::Off(_)),
        Batching::Automatic | Batching::Triton { .. } => !is_batch_executor || has_scheduler,
    };
    let batching = batching_is_unused.then(|| {
        Error::invalid(
            "`batching` has no effect: the model's own configuration or code decides how it batches",
        )
        .with_hint("change `max_batch_size` and `dynamic_batching` in its config.pbtxt, or its code")
    });
    let run_limit = (settings.run_limit.is_some() && !is_batch_executor).then(|| {
        Error::invalid("`stuck_run_secs` has no effect: the model does not run in the server's process")
            .with_hint("set --worker-timeout for Python code, or `stuck_run_secs` on an ensemble's members")
    });
    let has_own_target = settings.options.latency_target != options.model_options.latency_target;
    let target =
        (has_own_target && matches!(scheduler, Scheduler::Ensemble | Scheduler::Sequences)).then(|| {
            Error::invalid("`latency_target` has no effect: sequences and ensembles are never shed")
                .with_hint("leave it out")
        });
    let is_unpadded = settings.options.padding.is_some() && spec.is_padded == Some(false);
    let padding = is_unpadded.then(|| {
        Error::invalid("`padding` has no effect: it could not be shown to leave the answers the same")
            .with_hint("the log of the model's load says why")
    });
    [batching, run_limit, target, padding].into_iter().flatten().collect()
}
