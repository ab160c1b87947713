//! Counts outcomes as they come, in memory that does not grow with their number.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::Result;
use crate::connection::Failure;
use crate::error::Context;
use crate::protocol::chat;

const MAX_MESSAGES: usize = 10;
const MAX_SLICES: usize = 60;
const FIRST_SLICE: Duration = Duration::from_millis(125);

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub answered: u64,
    /// Of those answered.
    #[serde(skip)]
    pub on_time: u64,
    pub refused: u64,
    pub errors: u64,
}

impl Counts {
    pub fn total(&self) -> u64 {
        self.answered + self.refused + self.errors
    }

    fn add(&mut self, other: &Self) {
        self.answered += other.answered;
        self.on_time += other.on_time;
        self.refused += other.refused;
        self.errors += other.errors;
    }
}

/// Histograms are in nanoseconds, to three figures.
pub(super) struct Tally {
    target: Option<Duration>,
    pub counts: Counts,
    pub answers: Histogram<u64>,
    pub refusals: Histogram<u64>,
    /// How long after their due time requests were sent.
    pub lag: Histogram<u64>,
    /// The next three are of chats that were answered.
    pub first_token: Histogram<u64>,
    pub between_tokens: Histogram<u64>,
    pub tokens: u64,
    pub messages: BTreeMap<String, u64>,
    /// What ended in each stretch of `slice`, which doubles as the run goes on.
    pub slices: Vec<Counts>,
    pub slice: Duration,
}

impl Tally {
    pub fn new(target: Option<Duration>) -> Result<Self> {
        let empty = Histogram::new(3).context("a histogram")?;
        Ok(Self {
            target,
            counts: Counts::default(),
            answers: empty.clone(),
            refusals: empty.clone(),
            first_token: empty.clone(),
            between_tokens: empty.clone(),
            tokens: 0,
            lag: empty,
            messages: BTreeMap::new(),
            slices: Vec::new(),
            slice: FIRST_SLICE,
        })
    }

    /// The times are since the start of the run.
    pub fn record(&mut self, due: Duration, sent: Duration, ended: Duration, failure: Option<Failure>) {
        let (latency, mut one) = (ended.saturating_sub(due), Counts::default());
        note(&mut self.lag, sent.saturating_sub(due));
        match failure {
            None => {
                one.answered = 1;
                one.on_time = self.target.is_none_or(|target| latency <= target).into();
                note(&mut self.answers, latency);
            }
            Some(Failure::Refused(_)) => {
                one.refused = 1;
                note(&mut self.refusals, latency);
            }
            Some(Failure::Failed(error)) => {
                one.errors = 1;
                let has_room = self.messages.len() < MAX_MESSAGES || self.messages.contains_key(&error.0);
                *self.messages.entry(if has_room { error.0 } else { "others".into() }).or_default() += 1;
            }
        }
        self.counts.add(&one);
        self.slice_at(ended).add(&one);
    }

    pub fn record_tokens(&mut self, due: Instant, stream: &chat::Stream) {
        if let Some((first, _)) = stream.times {
            note(&mut self.first_token, first.saturating_duration_since(due));
        }
        stream.gaps.iter().for_each(|gap| note(&mut self.between_tokens, *gap));
        self.tokens = self.tokens.saturating_add(stream.tokens());
    }

    fn slice_at(&mut self, time: Duration) -> &mut Counts {
        while time >= self.slice * MAX_SLICES as u32 {
            let join = |pair: &[Counts]| {
                let mut sum = Counts::default();
                pair.iter().for_each(|counts| sum.add(counts));
                sum
            };
            self.slices = self.slices.chunks(2).map(join).collect();
            self.slice *= 2;
        }
        let index = (time.as_nanos() / self.slice.as_nanos()) as usize;
        self.slices.resize(self.slices.len().max(index + 1), Counts::default());
        &mut self.slices[index]
    }
}

fn note(histogram: &mut Histogram<u64>, time: Duration) {
    // It grows to fit, and fails only past a century.
    let _ = histogram.record(time.as_nanos() as u64);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn latency_runs_from_the_time_due_and_refusals_stay_out_of_it() {
        let ms = Duration::from_millis;
        let mut tally = Tally::new(Some(ms(50))).unwrap();
        tally.record(ms(0), ms(90), ms(100), None);
        tally.record(ms(100), ms(100), ms(110), None);
        tally.record(ms(100), ms(100), ms(101), Some(Failure::Refused(Error("busy".into()))));
        assert_eq!((tally.counts.answered, tally.counts.on_time, tally.counts.refused), (2, 1, 1));
        assert_eq!((tally.answers.min().div_ceil(1_000_000), tally.answers.max() / 1_000_000), (10, 100));
    }

    #[test]
    fn a_long_run_keeps_every_count_in_few_slices_and_messages() {
        let mut tally = Tally::new(None).unwrap();
        for time in (0..5000).map(Duration::from_secs) {
            tally.record(time, time, time, Some(Failure::Failed(Error(format!("{time:?}")))));
        }
        assert!(tally.slices.len() <= MAX_SLICES && tally.messages.len() == MAX_MESSAGES + 1);
        assert_eq!(tally.slices.iter().map(Counts::total).sum::<u64>(), 5000);
        assert_eq!(tally.messages.values().sum::<u64>(), 5000);
    }
}
