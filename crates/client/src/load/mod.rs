//! Puts a model under load and measures what comes back.
//!
//! Requests are encoded before the clock starts and answers are not decoded, so the generator
//! costs little more than its socket calls. In an open loop, latency runs from the moment that a
//! request was due: a stall, in the server or here, shows in every request that it held up.

mod arrivals;
mod plot;
mod random;
mod report;
mod run;
mod tally;

use std::time::Duration;

pub use arrivals::Arrivals;
pub use plot::plot;
pub use random::{Random, Span};
pub use report::Report;
pub use run::{Progress, run};

#[derive(Debug, Clone)]
pub struct Plan {
    /// Absent for a closed loop, where each connection sends again as soon as it is answered.
    pub arrivals: Option<Arrivals>,
    /// In an open loop, the most that are opened.
    pub connections: usize,
    pub warm_up: Duration,
    pub duration: Duration,
    pub max_requests: u64,
    /// Answers within it are on time.
    pub latency_target: Option<Duration>,
    pub seed: u64,
}
