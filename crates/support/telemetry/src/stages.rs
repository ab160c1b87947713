//! How long a request has spent in queues and in runs.
//!
//! A request that times out is logged while it still waits or runs, so open intervals count too.

use std::time::Duration;

/// Times are since the request began. A gRPC stream's are summed over its requests.
#[derive(Debug, Default, Clone, Copy)]
pub struct Stages {
    pub queue: Intervals,
    pub run: Intervals,
    /// Time in the queues of the models that the requested model calls. It is part of `run`.
    pub inner_queue: Intervals,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Intervals {
    starts: Duration,
    ends: Duration,
    open: u32,
    has_any: bool,
}

impl Intervals {
    pub fn start(&mut self, at: Duration) {
        (self.starts, self.open, self.has_any) = (self.starts + at, self.open + 1, true);
    }

    pub fn end(&mut self, at: Duration) {
        (self.ends, self.open) = (self.ends + at, self.open.saturating_sub(1));
    }

    /// `None` if none has started.
    pub fn total(self, now: Duration) -> Option<Duration> {
        self.has_any.then(|| (self.ends + now.saturating_mul(self.open)).saturating_sub(self.starts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_interval_counts_until_now() {
        let (mut intervals, at) = (Intervals::default(), Duration::from_secs);
        assert_eq!(intervals.total(at(1)), None);
        intervals.start(at(1));
        intervals.start(at(2));
        intervals.end(at(4));
        assert_eq!(intervals.total(at(10)), Some(at(11)));
    }
}
