//! Delays the load of a version whose files may still be being copied.
//!
//! A partial model file fails to load, but code may run without a file that it needs. So a version that holds
//! code must have been renamed into place, or be unchanged for several seconds.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_model::Result;
use infermux_system::files::Fingerprint;
use infermux_system::storage;
use infermux_tensor::Name;

use super::Repository;
use super::activity::Activity;
use super::catalog::{Location, Origin};
use super::listing::{ConfigSource, Listing};
use super::loader::LoadJob;
use super::scan::ScanResult;

/// How long any version that a poll found must be unchanged.
const SHORTEST_QUIET: Duration = Duration::from_millis(250);
pub(super) const RECHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long files may go on changing before those who wait for the load are told.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(30);

/// What has been seen of a version's files since its load was queued.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    activity: Activity,
    began: Instant,
    /// By our own clock, since a file server's may be ahead.
    unchanged_since: Instant,
    /// Whether the latest check found a change.
    has_changed: bool,
}

impl LoadJob {
    fn holds_code(&self, files: Fingerprint) -> bool {
        // The code may be among the files that have not been copied yet.
        files.code != 0 || self.expects_code
    }

    /// `None` if only the server writes the files: for a service, a client's upload or a store's download.
    fn local_path(&self) -> Option<&Path> {
        let is_own =
            self.listing.upload.is_some() || matches!(self.listing.location, Location::Service { .. });
        self.listing
            .versions
            .get(&self.number)
            .map(|path| &**path)
            .filter(|it| !is_own && !storage::is_url(it))
    }

    /// Whether files that still change should be reported, so that nothing waits for them any longer.
    pub(super) fn has_timed_out(&self) -> bool {
        let timeout = if self.has_fallback { Duration::ZERO } else { SETTLE_TIMEOUT };
        self.progress.observation.is_some_and(|seen| seen.has_changed && seen.began.elapsed() >= timeout)
    }
}

impl Repository {
    /// How long the version must be unchanged, unless it was renamed into place.
    pub(super) fn quiet_period(&self, job: &LoadJob, files: Fingerprint) -> Duration {
        let least = if job.is_awaited { Duration::ZERO } else { SHORTEST_QUIET };
        if job.holds_code(files) && !job.is_edit { least.max(self.options.settle) } else { least }
    }

    /// Checks the files, and returns how much longer they must stay unchanged.
    pub(super) fn time_to_settle(&self, job: &mut LoadJob, files: Fingerprint) -> Duration {
        let quiet = self.quiet_period(job, files);
        let Some(path) = job.local_path().filter(|_| !quiet.is_zero()) else { return Duration::ZERO };
        let mut activity = Activity::of(path);
        if job.holds_code(files) {
            activity = activity.with_shared_files(&job.listing);
        }
        let now = Instant::now();
        let seen = match job.progress.observation {
            Some(last) if last.activity == activity => Observation { has_changed: false, ..last },
            Some(last) => Observation { activity, unchanged_since: now, has_changed: true, ..last },
            None => Observation { activity, began: now, unchanged_since: now, has_changed: false },
        };
        let left = quiet.saturating_sub(activity.age().max(now - seen.unchanged_since));
        let is_settled = left.is_zero() || activity.arrived_whole(path, &self.renames);
        let is_first_check = job.progress.observation.replace(seen).is_none();
        if is_first_check && !is_settled && left > SHORTEST_QUIET {
            tracing::info!(
                model = %job.name,
                version = job.number,
                "it holds code and was just written in place, so it serves once it has been left alone for \
                 {quiet:?}; hint: rename a finished folder into place, or lower --settle-secs"
            );
        }
        if is_settled { Duration::ZERO } else { left }
    }

    /// For a version that loaded before its files had settled: blocks until they settle or change.
    pub(super) fn stays_unchanged(&self, job: &mut LoadJob, files: Fingerprint) -> bool {
        loop {
            let left = self.time_to_settle(job, files);
            if job.progress.observation.is_some_and(|seen| seen.has_changed) || self.state.lock().is_stopping
            {
                return false;
            }
            if left.is_zero() {
                return true;
            }
            std::thread::sleep(left.min(RECHECK_INTERVAL));
        }
    }

    /// Records a configuration that has come or changed since the job's listing, and says whether one has.
    pub(super) fn relist(self: &Arc<Self>, job: &LoadJob) -> Result<bool> {
        let old = &job.listing;
        if old.overridden.is_some() || !matches!(old.location, Location::Versions { .. }) {
            return Ok(false);
        }
        let source =
            ConfigSource::Files { config_name: self.options.config_name.as_deref(), previous: Some(old) };
        let new = Listing::read(&job.name, &old.location, source, &self.formats)?;
        if new.stamp == old.stamp {
            return Ok(false);
        }
        self.update(|state| {
            if let Some(model) = state.models.get(&job.name)
                && let (Some(origin), Some(listing)) = (model.origin.clone(), &model.listing)
                && Arc::ptr_eq(listing, old)
            {
                let (name, listing) = (job.name.clone(), Ok(Arc::new(new)));
                state.record(ScanResult { name, origin, listing, problem: None, changed: Vec::new() });
            }
        });
        Ok(true)
    }

    /// Watches the folders into which a version, a model or a whole target could be renamed.
    pub(super) fn watch_for_renames(&self, origins: &BTreeMap<Name, Origin>) {
        if self.options.settle.is_zero() {
            return;
        }
        let targets = self.target_paths().flat_map(|path| path.ancestors().take(2));
        let models = origins.values().filter_map(|origin| match &origin.location {
            Location::Versions { folder, .. } if !storage::is_url(folder) => Some(&**folder),
            _ => None,
        });
        self.renames.watch(targets.chain(models));
    }
}
