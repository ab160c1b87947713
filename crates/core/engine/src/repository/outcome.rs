//! Records how a try at a load ended, and arranges the next one.

use std::sync::Arc;
use std::time::Duration;

use infermux_model::{Code, Error};
use infermux_system::files::Fingerprint;

use super::Repository;
use super::assignment::Content;
use super::loader::{LoadJob, Progress};
use super::retry::{self, Failure};
use super::settle::RECHECK_INTERVAL;
use super::state::{Blocked, LiveVersion, Requester, State};
use super::swap::InsufficientMemory;

pub(super) enum Outcome {
    Loaded(LiveVersion),
    /// Nothing was loaded yet: the traffic policy must first see what the files are.
    Identified(Content),
    Failed(Error, Fingerprint),
    Refused(InsufficientMemory, Fingerprint),
    /// Its files could not be brought from their store.
    Unfetched(Error, Fingerprint),
    /// The files keep changing, so neither success nor failure would mean anything.
    Changing,
    /// The load goes on after this pause, for which it needs no thread.
    Paused(Duration),
}

impl Repository {
    pub(super) fn finish(self: &Arc<Self>, state: &mut State, job: LoadJob, outcome: Outcome) {
        let LoadJob { name, number, epoch, .. } = job.clone();
        if let Outcome::Paused(pause) = outcome {
            self.tokio.spawn(self.clone().resume(job, pause));
            return;
        }
        state.running_loads -= 1;
        if let Outcome::Loaded(new) = &outcome {
            if let Some(old) = state.edit(&name).live().find(|old| old.model.version() == number) {
                new.model.replaces(&old.model);
            }
            let history = &mut state.edit(&name).history;
            *history = history.followed_by(&new.model.counts);
            state.retire(&name, number);
            state.outdate_callers(&name);
        }
        let model = state.edit(&name);
        let is_outdated = model.epoch != epoch;
        // A client that asked for the load is told that it failed, and must not find it loaded later.
        let is_final = model.requester == Some(Requester::Client);
        let unless_final = |pause| (!is_final).then_some(pause);
        let version = model.versions.entry(number).or_default();
        (version.loading, version.lacked_bytes, version.progress) = (false, None, Progress::default());
        let (error, fingerprint, will_retry, pause) = match outcome {
            Outcome::Loaded(live) => {
                let (engine, ms) = (live.model.engine(), live.model.load_time().as_millis() as u64);
                tracing::info!(model = %name, version = number, engine, ms, "loaded");
                version.live = Some(LiveVersion { is_stale: is_outdated, ..live });
                version.has_served = true;
                (version.error, version.blocked, version.failures) = (None, None, 0);
                return;
            }
            Outcome::Identified(content) => {
                (version.content, version.progress) = (Some(content), job.progress);
                return;
            }
            _ if is_outdated => return,
            Outcome::Changing | Outcome::Paused(_) => {
                let error = Error::new(Code::Unavailable, "its files are still being written");
                (error, Fingerprint::default(), !is_final, unless_final(RECHECK_INTERVAL * 2))
            }
            Outcome::Refused(InsufficientMemory { error, needed }, fingerprint) => {
                tracing::error!(model = %name, version = number, %error, "refused a swap");
                version.lacked_bytes = Some(needed);
                (error, fingerprint, false, None)
            }
            Outcome::Unfetched(error, fingerprint) => {
                if version.error.as_ref() != Some(&error) {
                    tracing::error!(model = %name, version = number, %error, "failed to load");
                }
                version.failures += 1;
                let pause = retry::pause_for_download(version.failures, &error);
                (error, fingerprint, false, unless_final(pause))
            }
            Outcome::Failed(error, fingerprint) => {
                version.failures += 1;
                let asked = (version.failures <= self.options.retries).then_some(self.options.retry_interval);
                let backoff = unless_final(retry::pause(version.failures, retry::LONGEST_PAUSE));
                let pause = asked.into_iter().chain(backoff.filter(|_| retry::may_pass(&error))).min();
                let retry_secs = pause.map(|pause| pause.as_secs_f64());
                tracing::error!(model = %name, version = number, %error, retry_secs, "failed to load");
                (error, fingerprint, asked.is_some(), pause)
            }
        };
        version.error = Some(error);
        if pause != Some(Duration::ZERO) {
            version.blocked = Some(Blocked { fingerprint, will_retry });
            if let Some(pause) = pause {
                let failure = Failure { name, number, fingerprint, failures: version.failures };
                self.tokio.spawn(self.clone().retry(failure, pause));
            }
        }
    }

    /// The load counts as running during the pause, so that whatever waits for it goes on waiting.
    async fn resume(self: Arc<Self>, job: LoadJob, pause: Duration) {
        tokio::time::sleep(pause).await;
        self.update(|state| {
            state.running_loads -= 1;
            if let Some(version) =
                state.models.get_mut(&job.name).and_then(|it| it.versions.get_mut(&job.number))
            {
                version.progress = job.progress;
            }
            state.queue.push_back((job.name, job.number));
        });
    }
}
