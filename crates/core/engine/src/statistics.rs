//! What a model version has done so far.

mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use infermux_model::{Code, Timing};
use infermux_tensor::Name;
use parking_lot::Mutex;

use self::requests::Counters;
pub use self::requests::{ApiKind, RequestCounts};

/// Upper bounds of the latency histogram, in microseconds.
pub const LATENCY_BOUNDS_US: [u64; 20] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

/// A count of events and their total time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub ns: u64,
}

impl Tally {
    fn add(&mut self, time: Duration) {
        self.count += 1;
        self.ns = self.ns.wrapping_add(time.as_nanos() as u64);
    }

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.ns = self.ns.wrapping_add(other.ns);
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ComputeTallies {
    pub input: Tally,
    pub infer: Tally,
    pub output: Tally,
}

impl ComputeTallies {
    fn add(&mut self, timing: &Timing) {
        self.input.add(timing.inputs_joined - timing.dispatched);
        self.infer.add(timing.computed - timing.inputs_joined);
        self.output.add(timing.finished - timing.computed);
    }

    fn merge(&mut self, other: Self) {
        self.input.merge(other.input);
        self.infer.merge(other.infer);
        self.output.merge(other.output);
    }
}

/// Failed requests, by Triton's reasons.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Failures {
    pub rejected: u64,
    pub cancelled: u64,
    pub backend: u64,
    pub other: u64,
}

/// A snapshot. As in Triton, a request that fails validation is no failure of the model's, so only
/// `requests` has it.
#[derive(Debug, Clone, Default)]
pub struct Statistics {
    pub requests: RequestCounts,
    pub last_inference: Option<SystemTime>,
    /// Rows run, cache hits excluded.
    pub inference_count: u64,
    /// Batches run.
    pub execution_count: u64,
    /// Requests waiting in a queue now.
    pub pending: u64,
    pub success: Tally,
    pub fail: Tally,
    pub failures: Failures,
    pub decode: Tally,
    pub encode: Tally,
    pub queue: Tally,
    /// By request.
    pub compute: ComputeTallies,
    pub cache_hit: Tally,
    pub cache_miss: Tally,
    /// By batch, for each size seen.
    pub batches: BTreeMap<usize, ComputeTallies>,
    /// Successes in each bucket of [`LATENCY_BOUNDS_US`], not cumulative; the last is the rest.
    pub latency: [u64; LATENCY_BOUNDS_US.len() + 1],
}

impl Statistics {
    /// Adds `other`'s counters.
    pub fn merge(&mut self, other: &Self) {
        other.requests.iter().for_each(|(&key, count)| *self.requests.entry(key).or_default() += count);
        self.inference_count += other.inference_count;
        self.execution_count += other.execution_count;
        self.pending += other.pending;
        self.success.merge(other.success);
        self.fail.merge(other.fail);
        self.failures.rejected += other.failures.rejected;
        self.failures.cancelled += other.failures.cancelled;
        self.failures.backend += other.failures.backend;
        self.failures.other += other.failures.other;
        self.decode.merge(other.decode);
        self.encode.merge(other.encode);
        self.queue.merge(other.queue);
        self.compute.merge(other.compute);
        self.cache_hit.merge(other.cache_hit);
        self.cache_miss.merge(other.cache_miss);
        other.batches.iter().for_each(|(&rows, &tallies)| self.batches_of(rows).merge(tallies));
        self.latency.iter_mut().zip(other.latency).for_each(|(count, more)| *count += more);
    }

    fn batches_of(&mut self, rows: usize) -> &mut ComputeTallies {
        let exact = self.batches.len() < MAX_BATCH_SIZES || self.batches.contains_key(&rows);
        let size = if exact { rows } else { rows.checked_next_power_of_two().unwrap_or(rows) };
        self.batches.entry(size).or_default()
    }
}

/// A load's recorder, for histories to share. Together they then hold it once, however many they are, so
/// that its count of references shows when nothing can record any more.
pub(crate) struct LoadCounts(pub Arc<Recorder>);

/// The counts of a series of loads.
#[derive(Clone, Default)]
pub(crate) struct History {
    ended: Statistics,
    /// Of loads that may still be finishing requests.
    open: Vec<Arc<LoadCounts>>,
}

impl History {
    /// This history with `last` added as its latest load.
    pub fn followed_by(&self, last: &Arc<LoadCounts>) -> Self {
        let mut next = Self { ended: self.ended.clone(), open: vec![last.clone()] };
        for load in &self.open {
            match Arc::strong_count(&load.0) {
                1 => next.ended.merge(&load.0.snapshot()),
                _ => next.open.push(load.clone()),
            }
        }
        next
    }

    pub fn add_to(&self, statistics: &mut Statistics) {
        statistics.merge(&self.ended);
        self.open.iter().for_each(|load| statistics.merge(&load.0.snapshot()));
    }
}

/// Counts since the server started, which carry on through reloads, swaps and unloads.
#[derive(Debug)]
pub struct Totals {
    /// Over all versions of each model.
    pub by_model: Vec<(Name, Statistics)>,
    /// Of the models that have been deleted. Empty if some models are left out.
    pub deleted: Statistics,
    /// Changes whenever other requests are counted than before, so that a difference would be no rate.
    pub coverage: u64,
}

/// The parts of a request's time that a front end spends.
#[derive(Debug, Clone, Copy)]
pub enum Stage {
    Decode,
    /// More time for a request whose decoding has been counted.
    Preprocess,
    Encode,
}

/// Clients choose batch sizes, so only this many distinct ones are kept exactly.
const MAX_BATCH_SIZES: usize = 1024;

pub(crate) struct Recorder {
    pub load_id: u64,
    pub requests: Counters,
    /// With the time of the last use.
    runs: Mutex<(Statistics, Option<Instant>)>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { load_id: fastrand::u64(..), requests: Counters::default(), runs: Mutex::default() }
    }
}

impl Recorder {
    pub fn snapshot(&self) -> Statistics {
        let (mut statistics, last) = self.runs.lock().clone();
        statistics.requests = self.requests.snapshot();
        statistics.last_inference = last.and_then(|last| SystemTime::now().checked_sub(last.elapsed()));
        statistics
    }

    pub fn last_used(&self) -> Option<Instant> {
        self.runs.lock().1
    }

    pub fn success(&self, rows: usize, timing: &Timing) {
        self.succeed(timing.queued, timing.finished, |statistics| {
            statistics.inference_count += rows as u64;
            statistics.queue.add(timing.dispatched - timing.queued);
            statistics.compute.add(timing);
        });
    }

    pub fn cache_hit(&self, started: Instant, finished: Instant) {
        self.succeed(started, finished, |statistics| {
            statistics.queue.add(Duration::ZERO);
            statistics.cache_hit.add(finished - started);
        });
    }

    pub fn stage(&self, stage: Stage, time: Duration) {
        let statistics = &mut self.runs.lock().0;
        match stage {
            Stage::Decode => statistics.decode.add(time),
            Stage::Preprocess => statistics.decode.merge(Tally { count: 0, ns: time.as_nanos() as u64 }),
            Stage::Encode => statistics.encode.add(time),
        }
    }

    pub fn cache_miss(&self, lookup: Duration) {
        self.runs.lock().0.cache_miss.add(lookup);
    }

    fn succeed(&self, started: Instant, finished: Instant, rest: impl FnOnce(&mut Statistics)) {
        let latency = finished - started;
        let micros = latency.as_micros() as u64;
        let (statistics, last) = &mut *self.runs.lock();
        *last = Some(finished);
        statistics.success.add(latency);
        statistics.latency[LATENCY_BOUNDS_US.partition_point(|&bound| bound < micros)] += 1;
        rest(statistics);
    }

    pub fn fail(&self, code: Code, ran: bool, latency: Duration) {
        let (statistics, last) = &mut *self.runs.lock();
        if ran {
            *last = Some(Instant::now());
        }
        statistics.fail.add(latency);
        let failures = &mut statistics.failures;
        *match code {
            Code::Cancelled => &mut failures.cancelled,
            _ if ran => &mut failures.backend,
            Code::Overloaded | Code::DeadlineExceeded => &mut failures.rejected,
            _ => &mut failures.other,
        } += 1;
    }

    pub fn batch(&self, rows: usize, timing: &Timing) {
        let statistics = &mut self.runs.lock().0;
        statistics.execution_count += 1;
        statistics.batches_of(rows).add(timing);
    }
}

/// The counts of requests for which no version was ready.
#[derive(Default)]
pub(crate) struct Unserved {
    pub by_name: ArcSwap<BTreeMap<Name, Arc<Recorder>>>,
    pub nameless: Arc<Recorder>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn histories_of_the_same_loads_count_late_answers_and_do_not_grow() {
        let mut histories = [History::default(), History::default()];
        let mut load = || {
            let recorder = Arc::<Recorder>::default();
            let counts = Arc::new(LoadCounts(recorder.clone()));
            histories.iter_mut().for_each(|history| *history = history.followed_by(&counts));
            recorder
        };
        let slow = load();
        (0..10).for_each(|_| load().cache_miss(Duration::ZERO));
        slow.cache_miss(Duration::ZERO);
        for history in histories {
            let mut total = Statistics::default();
            history.add_to(&mut total);
            assert_eq!((total.cache_miss.count, history.open.len()), (11, 2));
        }
    }
}
