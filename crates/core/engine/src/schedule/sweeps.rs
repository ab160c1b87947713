//! Decides when to look through a queue for requests whose callers have left.
//!
//! A sweep reads every waiting request. Spacing sweeps by the queue's length keeps them to a small
//! share of the time, however many callers leave, and a short queue is swept at once.

use std::time::{Duration, Instant};

const PAUSE_PER_REQUEST: Duration = Duration::from_micros(1);

#[derive(Debug, Default)]
pub(crate) struct Sweeps {
    is_wanted: bool,
    not_before: Option<Instant>,
}

impl Sweeps {
    pub fn request(&mut self) {
        self.is_wanted = true;
    }

    /// Whether to sweep now.
    pub fn begin(&mut self, now: Instant, waiting: usize) -> bool {
        if !self.is_wanted || self.not_before.is_some_and(|moment| now < moment) {
            return false;
        }
        let pause = PAUSE_PER_REQUEST * u32::try_from(waiting).unwrap_or(u32::MAX);
        *self = Self { is_wanted: false, not_before: Some(now + pause) };
        true
    }

    /// When one that was put off is due.
    pub fn due(&self) -> Option<Instant> {
        self.not_before.filter(|_| self.is_wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_queue_is_swept_seldom_and_no_departure_is_forgotten() {
        let (mut sweeps, now) = (Sweeps::default(), Instant::now());
        assert!(!sweeps.begin(now, 1000));
        sweeps.request();
        assert!(sweeps.begin(now, 1000) && sweeps.due().is_none());
        sweeps.request();
        let later = now + 1000 * PAUSE_PER_REQUEST;
        assert!(!sweeps.begin(now, 1000) && sweeps.due() == Some(later));
        assert!(sweeps.begin(later, 1000));
    }
}
