//! Tries a new version on real traffic before it replaces the old one, and captures requests for replay.
//!
//! Three pure modules decide: `versions` which versions to load, `judge` what a stage's `evidence` shows, and
//! `record` how a model's lasting state changes. The others act. The engine asks `policy`, which gives it a
//! `tap`. That feeds a `trial`, sends `copies` and fills the `capture`. For each model, `rollout` merges the
//! trial into the record that `records` keeps for all replicas.

mod capture;
mod compare;
mod content;
mod copies;
mod evidence;
mod fitness;
mod judge;
mod metrics;
mod place;
mod policy;
mod record;
mod records;
mod replay;
mod rollout;
mod settings;
#[cfg(test)]
mod simulation;
mod status;
mod tap;
mod trial;
mod versions;

pub use capture::{Sample, read_samples};
pub use compare::{Comparer, Method};
pub use policy::{Options, Requests, Rollouts};
pub use record::Outcome;
pub use replay::Replay;
pub use settings::{CaptureEntry, RolloutEntry, Settings, percentage};
