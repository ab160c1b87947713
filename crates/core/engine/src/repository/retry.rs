//! Retries a load that failed for a transient cause, with exponential backoff.
//!
//! A fault in the files is retried only when they change, or as often as the operator asked.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use infermux_model::{Code, Error, Result};
use infermux_system::files::Fingerprint;
use infermux_system::transient::names_transient_cause;
use infermux_tensor::Name;

use super::Repository;
use super::state::{State, Want};

/// Long, because each load that runs out of memory disturbs the other models.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// For a store that is unreachable, or a disk that is full.
const LONGEST_PAUSE_FOR_DOWNLOADS: Duration = Duration::from_secs(15);
/// For corrupt objects, since each try pays for their download again.
const LONGEST_PAUSE_FOR_DAMAGE: Duration = Duration::from_secs(3600);
/// Further tries before a first load counts as failed, which may end the server.
pub(super) const RETRIES_AT_START: u32 = 2;
/// Fewer free descriptors than this are a shortage.
const SPARE_DESCRIPTORS: usize = 8;

/// Our own errors are marked as transient. Those of the system and of libraries are known only by their
/// messages.
pub(super) fn may_pass(error: &Error) -> bool {
    error.is_transient() || names_transient_cause(error.message())
}

/// Fails while the server is short of file descriptors. A load would then take a file or a library
/// that it cannot open for one that is absent.
pub(super) fn check_descriptors() -> Result<()> {
    let spare: std::io::Result<Vec<_>> = (0..SPARE_DESCRIPTORS).map(|_| File::open("/dev/null")).collect();
    match spare {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            Err(Error::new(Code::Unavailable, format!("the server is short of file descriptors: {cause}"))
                .with_hint("raise the limit on open files, or lower --max-connections")
                .transient())
        }
        _ => Ok(()),
    }
}

/// After `failures` in a row, this one included.
pub(super) fn pause(failures: u32, longest: Duration) -> Duration {
    Duration::from_secs(2u64.saturating_pow(failures.saturating_sub(1))).min(longest)
}

/// A failed download says nothing about the files, so it is always retried.
pub(super) fn pause_for_download(failures: u32, error: &Error) -> Duration {
    let is_damaged = error.code() == Code::DataLoss;
    pause(failures, if is_damaged { LONGEST_PAUSE_FOR_DAMAGE } else { LONGEST_PAUSE_FOR_DOWNLOADS })
}

/// One failure of a version, which a later one supersedes.
pub(super) struct Failure {
    pub name: Name,
    pub number: i64,
    pub fingerprint: Fingerprint,
    pub failures: u32,
}

impl Repository {
    pub(super) async fn retry(self: Arc<Self>, failure: Failure, pause: Duration) {
        tokio::time::sleep(pause).await;
        let Failure { name, number, fingerprint, failures } = failure;
        self.update(|state| {
            let Some(version) = state.edit(&name).versions.get_mut(&number) else { return };
            let is_latest = version.failures == failures;
            let unblocked =
                version.blocked.take_if(|blocked| is_latest && blocked.fingerprint == fingerprint);
            // Under on-demand loading the next request retries. A load that nobody asked for could evict a
            // model in use.
            if unblocked.is_some() && self.budget().is_some() && state.is_unused(&name) {
                state.edit(&name).want = Want::No;
            }
        });
    }
}

impl State {
    fn is_unused(&self, name: &Name) -> bool {
        self.models.get(name).is_some_and(|it| !it.is_serving() && !it.is_loading() && it.waiters == 0)
            && self.callers(name).all(|(_, caller)| caller.want == Want::No)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest() {
        let seconds = [1, 2, 3, 6, 7, u32::MAX].map(|failures| pause(failures, LONGEST_PAUSE).as_secs());
        assert_eq!(seconds, [1, 2, 4, 32, 60, 60]);
    }

    #[test]
    fn shortages_pass_and_faults_in_the_files_do_not() {
        let of_system = |number| Error::internal(std::io::Error::from_raw_os_error(number).to_string());
        let shortages = [libc::EMFILE, libc::ENFILE, libc::ENOMEM, libc::EAGAIN, libc::ENOSPC, libc::EIO];
        assert!(shortages.map(of_system).iter().all(may_pass));
        assert!(![libc::ENOENT, libc::EACCES].map(of_system).iter().any(may_pass));
        assert!(may_pass(&Error::internal("busy").transient().prefixed("it is ").redacted()));
        assert!(!may_pass(&Error::invalid("SyntaxError: invalid syntax")));
    }
}
