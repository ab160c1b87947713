//! Batches the requests of a stateless model: Triton's rules where they are configured, measured
//! costs where they are not.
//!
//! A batch is formed as late as possible, when an instance can start it. With no queue delay configured, an
//! idle instance never waits for more requests, since the wait is certain and the gain is not.

use std::time::{Duration, Instant};

use super::costs::{CostCurve, Costs};
use super::instances::Instances;
use super::queues::{Position, ShapeQueues, Waiting};
use super::{BatchRules, Grant, Measure, Refusal, Step, Ticket, after, size};

#[derive(Debug)]
pub(crate) struct Batcher<T> {
    rules: BatchRules,
    instances: Instances,
    queues: ShapeQueues<T>,
    costs: Costs,
    /// The expected time of the batches that are running.
    running: Duration,
    /// When the running batches are expected to end, if all instances shared the work.
    busy_until: Option<Instant>,
    serial: u64,
    /// The shape of the latest request, and the serial of the first in its unbroken run.
    latest_shape: (u64, u64),
}

/// The expected time of the batch that a new request would be in.
struct Joining {
    before: Duration,
    after: Duration,
    /// Behind a full batch, this one is assumed to fill too.
    rows_when_run: usize,
}

impl<T> Batcher<T> {
    pub fn new(rules: BatchRules, instances: Instances) -> Self {
        let (queues, costs) = (ShapeQueues::new(), Costs::new(rules.size.max_rows));
        let running = Duration::ZERO;
        Self { rules, instances, queues, costs, running, busy_until: None, serial: 0, latest_shape: (0, 0) }
    }

    /// Starts from a cost that was measured while the model loaded.
    pub fn observe(&mut self, batch: &Measure, took: Duration) {
        self.costs.observe(batch, took);
    }

    pub fn waiting(&self) -> usize {
        self.queues.totals.requests
    }

    pub fn cost_curves(&self) -> Vec<CostCurve> {
        self.costs.curves()
    }

    /// Grants an instance to a request that would leave the queue as soon as it had entered.
    pub fn bypass_queue(
        &mut self,
        now: Instant,
        request: &Measure,
        is_ready: impl Fn(usize) -> bool,
    ) -> Option<Grant> {
        if self.waiting() > 0 || !self.rules.size.delay.is_zero() {
            return None;
        }
        let instance = self.instances.choose(is_ready)?;
        Some(self.grant(now, instance, *request))
    }

    /// Whether to let others like `request` in before it starts: to share its batch or, if it runs
    /// inline on the only instance, to run straight after it while the caches are warm. A limit or
    /// a delay rules that out, since it says what happens to each request that waits.
    pub fn may_coalesce(&self, request: &Measure, runs_inline: bool) -> bool {
        self.waiting() == 0
            && self.rules.waiting_is_free()
            && (self.row_limit(request) > request.rows || (runs_inline && self.instances.capacity() == 1))
    }

    /// Says why `ticket` cannot be queued, if it cannot.
    pub fn refusal(&self, ticket: &Ticket<T>) -> Option<Refusal> {
        let (priorities, totals) = (&self.rules.priorities, &self.queues.totals);
        let level = priorities.level(ticket.priority);
        if ticket.is_nested {
            return None;
        }
        if let Some(limit) = priorities.policy(level).max_size
            && self.queues.count_at(priorities.rank(level)) >= limit
        {
            return Some(Refusal::QueueFull(limit));
        }
        if self.rules.max_queued_rows.is_some_and(|limit| totals.rows + ticket.measure.rows > limit) {
            return Some(Refusal::BatchQueueFull);
        }
        // With priority levels, the queue's length does not predict the wait. A request that finds it
        // empty is always accepted, which keeps the instances busy and the estimates current.
        if totals.requests == 0 || priorities.levels > 1 {
            return None;
        }
        if ticket.deadline.is_none() && self.rules.latency_target.is_none() {
            return None;
        }
        let now = ticket.arrived;
        let joining = self.cost_of_joining(&ticket.measure);
        let ahead = totals.cost.saturating_sub(joining.before);
        let own = self.costs.predict(&ticket.measure, joining.rows_when_run);
        let expected = self.time_to_free(now) + ahead / self.slots() + own;
        let is_over = |allowed: Duration| expected > with_margin(allowed);
        if ticket.deadline.is_some_and(|deadline| is_over(deadline.saturating_duration_since(now))) {
            return Some(Refusal::WouldMissDeadline(expected));
        }
        self.rules.latency_target.is_some_and(is_over).then_some(Refusal::WouldMissTarget(expected))
    }

    fn cost_of_joining(&self, request: &Measure) -> Joining {
        let per_batch = (self.row_limit(request) / request.rows.max(1)).max(1);
        let alike = self.queues.count_of(request.shape);
        let cost = |requests| self.costs.predict(request, requests * request.rows);
        let (before, after) = (cost(alike % per_batch), cost(alike % per_batch + 1));
        Joining { before, after, rows_when_run: per_batch.min(alike + 1) * request.rows }
    }

    fn slots(&self) -> u32 {
        u32::try_from(self.instances.capacity()).unwrap_or(u32::MAX)
    }

    fn time_to_free(&self, now: Instant) -> Duration {
        let left = self.busy_until.map(|until| until.saturating_duration_since(now)).unwrap_or_default();
        left.min(self.running / self.slots())
    }

    pub fn push(&mut self, ticket: Ticket<T>) {
        let priorities = &self.rules.priorities;
        let level = priorities.level(ticket.priority);
        let timeout = priorities.policy(level).timeout_for(ticket.queue_timeout);
        let timeout = timeout.map(|timeout| after(ticket.arrived, timeout));
        self.serial += 1;
        if ticket.measure.shape != self.latest_shape.0 {
            self.latest_shape = (ticket.measure.shape, self.serial);
        }
        let Joining { before, after: with_it, .. } = self.cost_of_joining(&ticket.measure);
        self.queues.insert(Box::new(Waiting {
            place: Position { rank: priorities.rank(level), delayed: false, serial: self.serial },
            expires: timeout.into_iter().chain(ticket.deadline).min(),
            cost: with_it.saturating_sub(before),
            ticket,
        }));
    }

    pub fn step(&mut self, now: Instant, is_ready: impl Fn(usize) -> bool) -> Step<Vec<T>, T> {
        if self.waiting() == 0 {
            return Step::Idle;
        }
        if let Some((item, refusal)) = self.expire(now) {
            return Step::Refuse(item, refusal);
        }
        let Some(instance) = self.instances.choose(is_ready) else {
            return Step::wait([self.queues.next_expiry()]);
        };
        let (shape, count) = match self.choose_batch(now) {
            Ok(batch) => batch,
            Err(due) => return Step::wait([due, self.queues.next_expiry()]),
        };
        let mut batch = Measure { shape, rows: 0, bytes: 0 };
        let mut items = Vec::with_capacity(count);
        self.queues.pop_front(shape, count, |ticket| {
            batch.rows += ticket.measure.rows;
            batch.bytes += ticket.measure.bytes;
            items.push(ticket.item);
        });
        Step::Run(self.grant(now, instance, batch), items)
    }

    pub fn withdraw(&mut self, has_left: impl Fn(&T) -> bool) -> Vec<T> {
        self.queues.extract(has_left)
    }

    /// `took` is `None` if the batch did not run as granted, and so says nothing about cost.
    pub fn finish(&mut self, grant: &Grant, took: Option<Duration>) {
        self.instances.release(grant.instance);
        self.running -= grant.expected;
        if let Some(took) = took {
            self.costs.observe(&grant.measure, took);
        }
    }

    fn grant(&mut self, now: Instant, instance: usize, measure: Measure) -> Grant {
        let expected = self.costs.predict(&measure, measure.rows);
        self.busy_until = Some(now + self.time_to_free(now) + expected / self.slots());
        self.instances.occupy(instance);
        self.running += expected;
        Grant { instance, measure, expected }
    }

    fn expire(&mut self, now: Instant) -> Option<(T, Refusal)> {
        while let Some(mut waiting) = self.queues.pop_expired(now) {
            let priorities = &self.rules.priorities;
            if waiting.ticket.deadline.is_some_and(|deadline| deadline <= now) {
                return Some((waiting.ticket.item, Refusal::DeadlinePassed));
            }
            if !priorities.policy(priorities.level(waiting.ticket.priority)).delays {
                return Some((waiting.ticket.item, Refusal::QueueTimeout));
            }
            (waiting.place.delayed, waiting.expires) = (true, waiting.ticket.deadline);
            self.queues.insert(waiting);
        }
        None
    }

    /// The shape to run and how many of its requests, or else when a batch will be due.
    fn choose_batch(&self, now: Instant) -> Result<(u64, usize), Option<Instant>> {
        let mut earliest = None;
        for (shape, same_shape) in self.queues.in_order() {
            let Some((place, first)) = same_shape.first_key_value() else { continue };
            let may_wait = !self.rules.other_shape_ends_delay || place.serial >= self.latest_shape.1;
            let queue =
                same_shape.values().map(|waiting| (waiting.ticket.measure.rows, waiting.ticket.arrived));
            match size::cut(&self.rules.size, now, self.row_limit_by(now, &first.ticket), may_wait, queue) {
                Ok(count) => return Ok((shape, count)),
                Err(due) => earliest = Some(earliest.map_or(due, |other| due.min(other))),
            }
        }
        Err(earliest)
    }

    /// The most rows that a batch of requests like this one should hold; 0 runs each alone.
    fn row_limit(&self, request: &Measure) -> usize {
        let max_rows = self.rules.size.max_rows;
        if request.runs_alone() {
            return 0;
        }
        if !self.rules.learns {
            return max_rows;
        }
        let limit = if self.rules.larger_is_cheaper { max_rows } else { self.costs.limit(request) };
        // A request waits for the batch that is running, and then for its own.
        self.rules.latency_target.map_or(limit, |target| self.shrink(request, limit, with_margin(target) / 2))
    }

    /// The same, for a batch that should end by the deadline of its first request, if any can.
    fn row_limit_by(&self, now: Instant, first: &Ticket<T>) -> usize {
        let (request, limit) = (&first.measure, self.row_limit(&first.measure));
        let slack = first.deadline.map(|deadline| deadline.saturating_duration_since(now));
        slack
            .filter(|&slack| self.rules.learns && self.costs.predict(request, request.rows) <= slack)
            .map_or(limit, |slack| self.shrink(request, limit, slack))
    }

    fn shrink(&self, request: &Measure, mut rows: usize, time: Duration) -> usize {
        while rows > 1 && self.costs.predict(request, rows) > time {
            rows -= rows.div_ceil(8);
        }
        rows
    }
}

/// Leaves a margin, since estimates are averages and the limit applies to the slowest requests.
fn with_margin(limit: Duration) -> Duration {
    limit - limit / 5
}

#[cfg(test)]
#[path = "batcher_tests.rs"]
mod tests;
