//! Batches the requests of a stateless model: Triton's rules where they are configured, measured
//! costs where they are not.
//!
//! A batch is closed as late as is free, which is when an instance can start it. With no queue
//! delay configured, an idle instance never waits: the wait would be certain and the gain is not.

use std::time::{Duration, Instant};

use super::costs::{CostCurve, Costs};
use super::instances::Instances;
use super::lanes::{Lanes, Place, Waiting};
use super::{BatchRules, Grant, Refusal, Step, Ticket, after};
use crate::model::Measure;

#[derive(Debug)]
pub(super) struct Batcher<T> {
    rules: BatchRules,
    instances: Instances,
    lanes: Lanes<T>,
    costs: Costs,
    /// The expected time of the batches that are running.
    running: Duration,
    serial: u64,
}

impl<T> Batcher<T> {
    pub fn new(rules: BatchRules, instances: Instances) -> Self {
        let (lanes, costs) = (Lanes::new(), Costs::default());
        Self { rules, instances, lanes, costs, running: Duration::ZERO, serial: 0 }
    }

    pub fn waiting(&self) -> usize {
        self.lanes.totals.requests
    }

    pub fn cost_curves(&self) -> Vec<CostCurve> {
        self.costs.curves(self.rules.size.max_rows)
    }

    /// Grants an instance to a request that would leave the queue as soon as it had entered.
    pub fn pass_straight(&mut self, request: &Measure, is_ready: impl Fn(usize) -> bool) -> Option<Grant> {
        if self.waiting() > 0 || !self.rules.size.delay.is_zero() {
            return None;
        }
        let instance = self.instances.choose(is_ready)?;
        Some(self.grant(instance, *request))
    }

    /// Says why `ticket` cannot be queued, if it cannot.
    pub fn refusal(&self, ticket: &Ticket<T>) -> Option<Refusal> {
        let (priorities, totals) = (&self.rules.priorities, &self.lanes.totals);
        let level = priorities.level(ticket.priority);
        if ticket.inner {
            return None;
        }
        if let Some(limit) = priorities.policy(level).max_size
            && self.lanes.count_at(priorities.rank(level)) >= limit
        {
            return Some(Refusal::QueueFull(limit));
        }
        if self.rules.max_queued_rows.is_some_and(|limit| totals.rows + ticket.measure.rows > limit) {
            return Some(Refusal::BatchQueueFull);
        }
        // An urgent request overtakes the queue. One that finds it empty is always let in, which
        // keeps the instances fed and the estimates fresh.
        if totals.requests == 0 || priorities.levels > 1 {
            return None;
        }
        let slots = u32::try_from(self.instances.capacity()).unwrap_or(u32::MAX);
        let own = self.costs.predict(&ticket.measure, ticket.measure.rows);
        let at_best = totals.cost / slots + own;
        if ticket.deadline.is_some_and(|deadline| after(ticket.arrived, at_best) > deadline) {
            return Some(Refusal::WouldMissDeadline(at_best));
        }
        let at_worst = at_best + self.running / slots;
        let budget = self.rules.latency_target.map(with_margin);
        budget.is_some_and(|budget| at_worst > budget).then_some(Refusal::WouldMissTarget(at_worst))
    }

    pub fn push(&mut self, ticket: Ticket<T>) {
        let priorities = &self.rules.priorities;
        let level = priorities.level(ticket.priority);
        let timeout = priorities.policy(level).timeout_for(ticket.queue_timeout);
        let timeout = timeout.map(|timeout| after(ticket.arrived, timeout));
        self.serial += 1;
        self.lanes.insert(Waiting {
            place: Place { rank: priorities.rank(level), delayed: false, serial: self.serial },
            expires: timeout.into_iter().chain(ticket.deadline).min(),
            cost: self.costs.share(&ticket.measure, self.rules.size.max_rows),
            ticket,
        });
    }

    pub fn step(&mut self, now: Instant, is_ready: impl Fn(usize) -> bool) -> Step<Vec<T>, T> {
        if self.waiting() == 0 {
            return Step::Idle;
        }
        if let Some((item, refusal)) = self.expire(now) {
            return Step::Refuse(item, refusal);
        }
        let Some(instance) = self.instances.choose(is_ready) else {
            return Step::wait([self.lanes.next_expiry()]);
        };
        let (shape, count) = match self.choose_batch(now) {
            Ok(batch) => batch,
            Err(due) => return Step::wait([due, self.lanes.next_expiry()]),
        };
        let mut batch = Measure { shape, rows: 0, bytes: 0 };
        let items = std::iter::from_fn(|| self.lanes.pop_front(shape)).take(count).map(|waiting| {
            batch.rows += waiting.ticket.measure.rows;
            batch.bytes += waiting.ticket.measure.bytes;
            waiting.ticket.item
        });
        let items = items.collect();
        Step::Run(self.grant(instance, batch), items)
    }

    /// `took` is `None` if the batch did not run as granted, and so says nothing about cost.
    pub fn finish(&mut self, grant: &Grant, took: Option<Duration>) {
        self.instances.release(grant.instance);
        self.running -= grant.expected;
        if let Some(took) = took {
            self.costs.observe(&grant.measure, took);
        }
    }

    fn grant(&mut self, instance: usize, measure: Measure) -> Grant {
        let expected = match self.rules.latency_target {
            Some(_) => self.costs.predict(&measure, measure.rows),
            None => Duration::ZERO,
        };
        self.instances.occupy(instance);
        self.running += expected;
        Grant { instance, measure, expected }
    }

    fn expire(&mut self, now: Instant) -> Option<(T, Refusal)> {
        while let Some(mut waiting) = self.lanes.pop_expired(now) {
            let priorities = &self.rules.priorities;
            if waiting.ticket.deadline.is_some_and(|deadline| deadline <= now) {
                return Some((waiting.ticket.item, Refusal::DeadlinePassed));
            }
            if !priorities.policy(priorities.level(waiting.ticket.priority)).delays {
                return Some((waiting.ticket.item, Refusal::QueueTimeout));
            }
            (waiting.place.delayed, waiting.expires) = (true, waiting.ticket.deadline);
            self.lanes.insert(waiting);
        }
        None
    }

    /// The lane to run and how many of its requests, or else when one will be due.
    fn choose_batch(&self, now: Instant) -> Result<(u64, usize), Option<Instant>> {
        let mut earliest = None;
        for (shape, lane) in self.lanes.in_order() {
            let Some(first) = lane.values().next().map(|waiting| &waiting.ticket) else { continue };
            let queue = lane.values().map(|waiting| (waiting.ticket.measure.rows, waiting.ticket.arrived));
            match self.rules.size.cut(now, self.row_limit(now, first), queue) {
                Ok(count) => return Ok((shape, count)),
                Err(due) => earliest = Some(earliest.map_or(due, |other| due.min(other))),
            }
        }
        Err(earliest)
    }

    /// The most rows that a batch led by `first` should hold; 0 runs it alone.
    fn row_limit(&self, now: Instant, first: &Ticket<T>) -> usize {
        let max_rows = self.rules.size.max_rows;
        if first.measure.runs_alone() {
            return 0;
        }
        if !self.rules.learns {
            return max_rows;
        }
        let mut limit = self.costs.limit(&first.measure, max_rows);
        let fits = |rows, time| self.costs.predict(&first.measure, rows) <= time;
        // A request waits for the batch that is running and then for its own.
        while limit > 1
            && self.rules.latency_target.is_some_and(|target| !fits(limit, with_margin(target) / 2))
        {
            limit -= limit.div_ceil(8);
        }
        let slack = first.deadline.map(|deadline| deadline.saturating_duration_since(now));
        if let Some(slack) = slack.filter(|&slack| fits(first.measure.rows, slack)) {
            while limit > 1 && !fits(limit, slack) {
                limit -= limit.div_ceil(8);
            }
        }
        limit
    }
}

/// Estimates are averages, and a target is a bound on the slow requests.
fn with_margin(target: Duration) -> Duration {
    target.mul_f64(0.8)
}

#[cfg(test)]
#[path = "batcher_tests.rs"]
mod tests;
