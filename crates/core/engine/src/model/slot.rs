//! The right to run one batch on one instance.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Job, Model};
use crate::schedule::{Claim, Grant};

/// Dropping it frees the instance for the next batch.
pub(super) struct Slot {
    pub model: Arc<Model>,
    pub signature: usize,
    instance: usize,
    /// `None` once handed back, and for warm-up, which goes around the scheduler.
    grant: Option<Grant>,
    /// Set while the batch runs as granted, so that its time says something about its cost.
    pub started: Option<Instant>,
    pub claim: Option<Arc<Claim>>,
}

impl Slot {
    pub fn granted(model: &Arc<Model>, signature: usize, grant: Grant) -> Self {
        let mut slot = Self::unscheduled(model, signature, grant.instance);
        slot.grant = Some(grant);
        slot
    }

    pub fn unscheduled(model: &Arc<Model>, signature: usize, instance: usize) -> Self {
        Self { model: Arc::clone(model), signature, instance, grant: None, started: None, claim: None }
    }

    pub fn instance(&self) -> usize {
        self.instance
    }

    /// How long the batch should take; zero if that is not known.
    pub fn expected(&self) -> Duration {
        self.grant.map(|grant| grant.expected).unwrap_or_default()
    }

    /// Whether its rows are like those that were probed, and no rate limit counts what it uses.
    pub fn may_spread(&self) -> bool {
        self.claim.is_none() && self.grant.is_some_and(|grant| !grant.measure.runs_alone())
    }

    /// Frees the instance, and gives the calling pool thread a batch to go on with, if one is due.
    pub fn exchange(mut self) -> Option<(Slot, Vec<Job>)> {
        self.release(true)
    }

    fn release(&mut self, take_next: bool) -> Option<(Slot, Vec<Job>)> {
        let grant = self.grant.take()?;
        let took = self.started.map(|started| started.elapsed());
        let next =
            self.model.entries[self.signature].scheduler.end_batch(&self.model, &grant, took, take_next);
        // Released only after this instance's next batch is queued, so that the limiter's priorities apply to
        // it too.
        if let (Some(claim), Some(limiter)) = (self.claim.take(), &self.model.serving.limiter) {
            limiter.release(&claim);
        }
        next
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.release(false);
    }
}
