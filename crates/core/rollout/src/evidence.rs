//! What was seen of two versions in one stage. Every part can be added to another, so replicas pool theirs.
//!
//! It is part of the stored record, and holds counts and distributions, never a request.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::compare::{Compared, Method, Scores, largest};

/// A bound on the record's size. Further outputs still count towards agreement.
const MAX_OUTPUTS: usize = 8;
const TIME_BUCKETS_PER_DOUBLING: f64 = 16.0;
/// Scores from -1 to 1 have buckets of equal width, and larger ones a bucket for each doubling, up to 2^32.
const BUCKETS_TO_ONE: i16 = 20;
const DOUBLINGS: f64 = 32.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Stable,
    Candidate,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Evidence {
    pub stable: Tally,
    pub candidate: Tally,
    pub comparison: Comparison,
    pub dropped_copies: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub answered: u64,
    pub failed: u64,
    /// Those that may be the client's fault or the version's: it left, or got a 400 that could not be tried
    /// on the other version.
    pub doubtful: u64,
    pub run_times: RunTimes,
    /// By output.
    pub scores: BTreeMap<String, Distribution>,
}

/// Counts by bucket.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunTimes(BTreeMap<u16, u64>);

/// Counts by bucket.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Distribution(BTreeMap<i16, u64>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Comparison {
    pub compared: u64,
    pub agreed: u64,
    pub outputs: BTreeMap<String, Differences>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Differences {
    pub method: Method,
    pub differing: u64,
    /// Of those that a number can say.
    pub largest: Option<f64>,
}

/// A record may have been edited, so no sum may overflow.
fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

fn add_buckets<K: Ord + Copy>(total: &mut BTreeMap<K, u64>, more: &BTreeMap<K, u64>) {
    more.iter().for_each(|(bucket, count)| add(total.entry(*bucket).or_default(), *count));
}

fn sum<'a>(counts: impl Iterator<Item = &'a u64>) -> u64 {
    counts.fold(0, |total, count| total.saturating_add(*count))
}

/// `None` for a new output, if there are too many.
fn of_output<'a, T: Default>(outputs: &'a mut BTreeMap<String, T>, name: &str) -> Option<&'a mut T> {
    if outputs.len() < MAX_OUTPUTS && !outputs.contains_key(name) {
        outputs.insert(name.into(), T::default());
    }
    outputs.get_mut(name)
}

impl Evidence {
    pub fn of(&mut self, side: Side) -> &mut Tally {
        if side == Side::Stable { &mut self.stable } else { &mut self.candidate }
    }

    pub fn merge(&mut self, other: &Self) {
        self.stable.merge(&other.stable);
        self.candidate.merge(&other.candidate);
        add(&mut self.comparison.compared, other.comparison.compared);
        add(&mut self.comparison.agreed, other.comparison.agreed);
        other.comparison.outputs.iter().for_each(|(name, more)| self.comparison.add_output(name, more));
        add(&mut self.dropped_copies, other.dropped_copies);
    }
}

impl Tally {
    /// Those that are not in doubt.
    pub fn requests(&self) -> u64 {
        self.answered.saturating_add(self.failed)
    }

    pub fn add_answer(&mut self, run_time: Option<Duration>, scores: &Scores) {
        add(&mut self.answered, 1);
        if let Some(time) = run_time {
            let bucket = (time.as_secs_f64() * 1e6).max(1.0).log2() * TIME_BUCKETS_PER_DOUBLING;
            add(self.run_times.0.entry(bucket as u16).or_default(), 1);
        }
        for (name, values) in scores {
            if let Some(distribution) = of_output(&mut self.scores, name) {
                values.iter().filter(|value| value.is_finite()).for_each(|value| distribution.add(*value));
            }
        }
    }

    pub fn add_failure(&mut self) {
        add(&mut self.failed, 1);
    }

    pub fn add_doubtful(&mut self) {
        add(&mut self.doubtful, 1);
    }

    pub fn merge(&mut self, other: &Self) {
        add(&mut self.answered, other.answered);
        add(&mut self.failed, other.failed);
        add(&mut self.doubtful, other.doubtful);
        add_buckets(&mut self.run_times.0, &other.run_times.0);
        for (name, more) in &other.scores {
            if let Some(distribution) = of_output(&mut self.scores, name) {
                add_buckets(&mut distribution.0, &more.0);
            }
        }
    }
}

impl RunTimes {
    pub fn count(&self) -> u64 {
        sum(self.0.values())
    }

    /// In seconds.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        let (wanted, mut seen) = (self.count() as f64 * quantile, 0.0);
        let found = self.0.iter().find(|(_, count)| {
            seen += **count as f64;
            seen >= wanted
        });
        found.map(|(bucket, _)| Self::seconds(*bucket))
    }

    pub fn longer_than(&self, seconds: f64) -> u64 {
        let longer = self.0.iter().rev().take_while(|(bucket, _)| Self::seconds(**bucket) > seconds);
        sum(longer.map(|(_, count)| count))
    }

    /// The middle of a bucket.
    fn seconds(bucket: u16) -> f64 {
        ((f64::from(bucket) + 0.5) / TIME_BUCKETS_PER_DOUBLING).exp2() / 1e6
    }
}

impl Distribution {
    fn add(&mut self, score: f64) {
        let (size, to_one) = (score.abs(), f64::from(BUCKETS_TO_ONE));
        let place = if size <= 1.0 { (size * to_one).min(to_one - 1.0) } else { to_one + size.log2() };
        let bucket = place.min(to_one + DOUBLINGS) as i16;
        add(self.0.entry(if score < 0.0 { -1 - bucket } else { bucket }).or_default(), 1);
    }

    /// Where each bucket that has any begins and ends, and its count.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, f64, u64)> {
        let edge = |bucket: f64| match bucket.abs() - f64::from(BUCKETS_TO_ONE) {
            doublings if doublings > 0.0 => doublings.exp2().copysign(bucket),
            _ => bucket / f64::from(BUCKETS_TO_ONE),
        };
        self.0.iter().map(move |(&at, &count)| (edge(f64::from(at)), edge(f64::from(at) + 1.0), count))
    }
}

impl Comparison {
    /// One request, which agrees if all its outputs do. With none to compare, it is not counted.
    pub fn add(&mut self, outputs: &[Compared]) {
        if outputs.is_empty() {
            return;
        }
        add(&mut self.compared, 1);
        add(&mut self.agreed, outputs.iter().all(|output| output.difference.is_none()).into());
        for Compared { output, method, difference } in outputs {
            let (differing, largest) = (difference.is_some().into(), difference.filter(|it| it.is_finite()));
            self.add_output(output, &Differences { method: *method, differing, largest });
        }
    }

    fn add_output(&mut self, name: &str, more: &Differences) {
        if let Some(total) = of_output(&mut self.outputs, name) {
            // The method that found a difference is the one to report.
            if total.differing == 0 {
                total.method = more.method;
            }
            add(&mut total.differing, more.differing);
            total.largest = largest(total.largest.into_iter().chain(more.largest));
        }
    }

    pub fn agreement(&self) -> Option<f64> {
        (self.compared > 0).then(|| self.agreed as f64 / self.compared as f64)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pooling_gives_what_one_replica_would_have_seen(
            answers in prop::collection::vec((1..10_000_000u64, -1e3..1e3f64, any::<bool>()), 0..40),
        ) {
            let (mut whole, mut parts) = (Tally::default(), [Tally::default(), Tally::default()]);
            for (micros, score, replica) in answers {
                for tally in [&mut whole, &mut parts[usize::from(replica)]] {
                    tally.add_answer(Some(Duration::from_micros(micros)), &vec![("y".into(), vec![score])]);
                }
            }
            let [mut pooled, other] = parts;
            pooled.merge(&other);
            prop_assert_eq!(pooled, whole);
        }

        #[test]
        fn a_value_is_found_where_it_was_put(score in prop_oneof![-1.0..=1.0f64, -1e9..1e9f64], micros in 1..1u64 << 32) {
            let mut tally = Tally::default();
            tally.add_answer(Some(Duration::from_micros(micros)), &vec![("y".into(), vec![score])]);
            let (from, to, _) = tally.scores["y"].buckets().next().unwrap();
            prop_assert!((from..=to).contains(&score), "{} {}", from, to);
            prop_assert!((tally.run_times.quantile(0.95).unwrap() * 1e6 / micros as f64 - 1.0).abs() < 0.03);
        }
    }
}
