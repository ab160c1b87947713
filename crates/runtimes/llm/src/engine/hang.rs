//! Finds an engine that has stopped generating, though it still answers `/health`.
//!
//! Silence proves nothing: a long prompt, or an answer that is not streamed, may take any time. So a silent
//! engine is asked for one token, which may in turn wait behind earlier requests. It has hung if nothing comes
//! of any request for its whole timeout, while that trial is first in line or the engine computes nothing.

use std::sync::Arc;
use std::time::Duration;

use infermux_model::{Error, Result};
use tokio::time::sleep;

use super::address::Address;

/// How many times within its timeout a silent engine is looked at.
const LOOKS: u32 = 10;
/// An engine that only polls and answers `/health` computes for less than one part of the time in this many.
const IDLE_PARTS: u32 = 50;

/// A request for one token.
pub struct Trial {
    pub path: &'static str,
    pub body: String,
}

impl Trial {
    pub async fn send(&self, address: &Arc<Address>) -> Result<Vec<u8>> {
        address.post(self.path, self.body.clone().into_bytes()).await?.whole().await
    }
}

/// Returns when the engine has hung. `group` is its process group, if it computes there.
pub async fn watch(address: &Arc<Address>, trial: &Trial, limit: Duration, group: Option<u32>) -> Error {
    let (activity, pause) = (&address.activity, limit / LOOKS);
    loop {
        let (outputs, was_owing) = (activity.outputs(), activity.owes_output());
        sleep(pause).await;
        if !(was_owing && activity.owes_output()) || activity.outputs() != outputs {
            continue;
        }
        let (first_behind, mut silence) = (activity.next_number(), Silence::default());
        let has_hung = async {
            loop {
                let computed = tokio::task::spawn_blocking(move || processor_time(group?)).await;
                if activity.outputs() != outputs {
                    break false;
                }
                if silence.is_hang(activity.has_open_before(first_behind), computed.ok().flatten(), limit) {
                    break true;
                }
                sleep(pause).await;
            }
        };
        tokio::select! {
            // Even a refusal is no hang.
            _ = trial.send(address) => {}
            has_hung = has_hung => if has_hung {
                return Error::internal(format!("generated nothing for {limit:?}, not even a trial token"));
            }
        }
    }
}

/// What has been seen of an engine since its trial was sent.
#[derive(Default)]
struct Silence {
    /// Looks in a row at which the trial was first in line.
    first_looks: u32,
    /// Looks in a row over which it computed next to nothing, and its processor time at the first of them.
    idle_looks: u32,
    idle_from: Option<Duration>,
}

impl Silence {
    /// For each look. `computed` is the engine's processor time, if that is known.
    fn is_hang(&mut self, is_queued: bool, computed: Option<Duration>, limit: Duration) -> bool {
        self.first_looks = if is_queued { 0 } else { self.first_looks + 1 };
        match computed.zip(self.idle_from) {
            Some((now, from)) if now.abs_diff(from) < limit / IDLE_PARTS => self.idle_looks += 1,
            _ => (self.idle_looks, self.idle_from) = (1, computed),
        }
        self.first_looks.max(self.idle_looks) > LOOKS
    }
}

/// Of all the processes in `group`. `None` where there is no `/proc`.
fn processor_time(group: u32) -> Option<Duration> {
    let ticks_of = |entry: std::fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        // After the name, which may hold spaces, the group is the 3rd field, and the times the 12th to 15th.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        (fields.nth(2)?.parse() == Ok(group))
            .then(|| fields.skip(8).take(4).flat_map(str::parse::<u64>).sum())
    };
    let ticks =
        std::fs::read_dir("/proc").ok()?.flatten().filter_map(ticks_of).reduce(u64::saturating_add)?;
    Some(Duration::from_millis(ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the look that finds a hang. At each, `look` says whether the trial is queued, and how many
    /// seconds the engine has computed.
    fn found_at(look: impl Fn(u64) -> (bool, Option<u64>)) -> Option<u64> {
        let mut silence = Silence::default();
        (0..1000).find(|&number| {
            let (is_queued, seconds) = look(number);
            silence.is_hang(is_queued, seconds.map(Duration::from_secs), Duration::from_secs(600))
        })
    }

    #[test]
    fn work_on_earlier_requests_may_take_any_time() {
        assert_eq!(found_at(|look| (true, Some(3 * look))), None);
        assert_eq!(found_at(|_| (true, None)), None);
    }

    #[test]
    fn an_engine_that_computes_nothing_or_has_only_the_trial_gets_one_timeout() {
        assert_eq!(found_at(|look| (true, Some(500 + look / 2))), Some(10));
        assert_eq!(found_at(|look| (true, Some(60 * look.min(30)))), Some(40));
        assert_eq!(found_at(|look| (look < 30, Some(60 * look))), Some(40));
    }
}
