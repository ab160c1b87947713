//! Schedules the steps of stateful sequences.
//!
//! A sequence holds one place on one instance from its start to its end, and its steps run in
//! order, one at a time. Sequences that find no place wait in a backlog. `S` is whatever the
//! caller keeps for a live sequence; it is dropped when the sequence is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use hashlink::LinkedHashMap;
use infermux_model::{SequenceId, SequenceKey, SequenceStep};

use super::instances::Instances;
use super::{Grant, Measure, Refusal, SequenceRules, Step, Ticket, after, size};

/// The rows of a batch, with `None` for each filler that keeps a later row in its position.
pub(crate) type Rows<T> = Vec<Option<T>>;

#[derive(Debug)]
pub(crate) struct Sequencer<T, S> {
    rules: SequenceRules,
    instances: Instances,
    sequences: HashMap<SequenceKey, Sequence<T, S>>,
    /// The ids by which the model knows them.
    model_ids: HashSet<SequenceId>,
    by_instance: Vec<InstanceState>,
    /// The sequences that wait for a place, oldest first, each with the time at which its first step times
    /// out.
    backlog: LinkedHashMap<SequenceKey, Option<(Instant, u64)>>,
    backlog_timeouts: BTreeMap<(Instant, u64), SequenceKey>,
    /// Placed sequences with nothing to do, and when each times out: earliest first.
    idle: LinkedHashMap<SequenceKey, Instant>,
    refused: VecDeque<(T, Refusal)>,
    waiting: usize,
    serial: u64,
}

#[derive(Debug)]
struct Sequence<T, S> {
    model_id: SequenceId,
    /// Instance and row.
    place: Option<(usize, usize)>,
    steps: VecDeque<Queued<T>>,
    running: bool,
    /// Whether the step that ran last, or is running, is a start.
    is_starting: bool,
    /// Its last step so far ends it, so only a start may follow.
    ended: bool,
    /// Stands for the shapes of its state, which must agree within a batch as its inputs' do.
    state_shape: u64,
    data: S,
}

#[derive(Debug)]
struct Queued<T> {
    ticket: Ticket<T>,
    serial: u64,
    start: bool,
}

/// The sequences on one instance.
#[derive(Debug, Default)]
struct InstanceState {
    used: usize,
    /// Rows that were used and are free again. The lowest is reused first, for fewer fillers.
    vacated: BTreeSet<usize>,
    /// Those whose next step can run, by that step's serial.
    ready: BTreeMap<u64, SequenceKey>,
}

impl<T, S> Sequence<T, S> {
    fn next_shape(&self) -> Option<(u64, &Ticket<T>)> {
        let next = self.steps.front()?;
        if next.ticket.measure.runs_alone() {
            return Some((Measure::ALONE, &next.ticket));
        }
        Some((next.ticket.measure.shape ^ if next.start { 0 } else { self.state_shape }, &next.ticket))
    }
}

impl<T, S> Sequencer<T, S> {
    pub fn new(rules: SequenceRules, instances: Instances) -> Self {
        Self {
            rules,
            by_instance: (0..instances.count()).map(|_| InstanceState::default()).collect(),
            instances,
            sequences: HashMap::default(),
            model_ids: HashSet::default(),
            backlog: LinkedHashMap::new(),
            backlog_timeouts: BTreeMap::new(),
            idle: LinkedHashMap::new(),
            refused: VecDeque::new(),
            waiting: 0,
            serial: 0,
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn may_coalesce(&self) -> bool {
        self.rules.size.max_rows > 1
    }

    pub fn data(&mut self, key: &SequenceKey) -> Option<&mut S> {
        self.sequences.get_mut(key).map(|sequence| &mut sequence.data)
    }

    /// The id to tell the model.
    pub fn model_id(&self, key: &SequenceKey) -> Option<&SequenceId> {
        self.sequences.get(key).map(|sequence| &sequence.model_id)
    }

    /// A model may keep state by id, so a sequence whose id another owner is using gets a substitute.
    fn claim_id(&mut self, wanted: &SequenceId) -> SequenceId {
        let mut id = wanted.clone();
        while !self.model_ids.insert(id.clone()) {
            // This range fits every type that a correlation control may have.
            let number = fastrand::u64(1 << 30..1 << 31);
            id = match wanted {
                SequenceId::Number(_) => SequenceId::Number(number),
                SequenceId::Text(_) => SequenceId::Text(number.to_string().into()),
            };
        }
        id
    }

    pub fn push(
        &mut self,
        key: &SequenceKey,
        step: &SequenceStep,
        ticket: Ticket<T>,
        keep: impl FnOnce() -> S,
    ) {
        let now = ticket.arrived;
        self.release_idle(now);
        if !step.start && self.sequences.get(key).is_none_or(|sequence| sequence.ended) {
            return self.refused.push_back((ticket.item, Refusal::SequenceNotStarted));
        }
        self.serial += 1;
        self.waiting += 1;
        let timeout = ticket.queue_timeout.filter(|timeout| !timeout.is_zero());
        let queued = Queued { ticket, serial: self.serial, start: step.start };
        if let Some(sequence) = self.sequences.get_mut(key) {
            sequence.ended = step.end;
            sequence.steps.push_back(queued);
            return self.classify(now, key);
        }
        let (steps, data) = ([queued].into(), keep());
        let sequence = Sequence {
            model_id: self.claim_id(&key.id),
            place: None,
            steps,
            running: false,
            is_starting: false,
            ended: step.end,
            state_shape: 0,
            data,
        };
        self.sequences.insert(key.clone(), sequence);
        let expiry = timeout.map(|timeout| (after(now, timeout), self.serial));
        self.backlog_timeouts.extend(expiry.map(|moment| (moment, key.clone())));
        self.backlog.insert(key.clone(), expiry);
        self.place_backlog(now);
    }

    pub fn step(&mut self, now: Instant) -> Step<Rows<T>, T> {
        self.release_idle(now);
        while let Some(entry) = self.backlog_timeouts.first_entry().filter(|entry| entry.key().0 <= now) {
            let key = entry.remove();
            let steps = self.sequences.get_mut(&key).map(|sequence| std::mem::take(&mut sequence.steps));
            for queued in steps.into_iter().flatten() {
                self.waiting -= 1;
                self.refused.push_back((queued.ticket.item, Refusal::SequenceTimeout));
            }
            self.remove_sequence(now, &key);
        }
        if let Some((item, refusal)) = self.refused.pop_front() {
            return Step::Refuse(item, refusal);
        }
        let mut earliest = None;
        for instance in (0..self.by_instance.len()).filter(|&instance| self.instances.has_room(instance)) {
            match self.choose_batch(now, instance) {
                Ok((shape, serials)) => return self.take(instance, shape, &serials),
                Err(due) => earliest = earliest.into_iter().chain(due).min(),
            }
        }
        let idle = self.idle.front().map(|(_, &moment)| moment);
        Step::wait([earliest, idle, self.backlog_timeouts.keys().next().map(|&(moment, _)| moment)])
    }

    pub fn finish(&mut self, grant: &Grant) {
        self.instances.release(grant.instance);
    }

    /// The running step of `key` has been answered.
    pub fn end_step(&mut self, now: Instant, key: &SequenceKey, state_shape: u64) {
        if let Some(sequence) = self.sequences.get_mut(key) {
            (sequence.running, sequence.state_shape) = (false, state_shape);
            self.classify(now, key);
        }
    }

    pub fn is_starting(&self, key: &SequenceKey) -> bool {
        self.sequences.get(key).is_some_and(|sequence| sequence.is_starting)
    }

    /// Ends `key` where it stands. Its queued steps are refused, up to one that starts it again.
    pub fn abort(&mut self, now: Instant, key: &SequenceKey) {
        self.refuse_steps(now, key, true, |_| false);
    }

    /// Takes out the steps whose callers have left, and ends their sequences there.
    pub fn withdraw(&mut self, now: Instant, has_left: impl Fn(&T) -> bool) {
        let is_hit = |sequence: &Sequence<T, S>| sequence.steps.iter().any(|it| has_left(&it.ticket.item));
        let hit = self.sequences.iter().filter(|(_, sequence)| is_hit(sequence)).map(|(key, _)| key.clone());
        for key in Vec::from_iter(hit) {
            self.refuse_steps(now, &key, false, &has_left);
        }
    }

    /// Refuses the steps whose callers have left, and those that would follow a missing one.
    fn refuse_steps(
        &mut self,
        now: Instant,
        key: &SequenceKey,
        mut has_gap: bool,
        has_left: impl Fn(&T) -> bool,
    ) {
        let Some(sequence) = self.sequences.get_mut(key) else { return };
        if let (Some((instance, _)), Some(next)) = (sequence.place, sequence.steps.front()) {
            self.by_instance[instance].ready.remove(&next.serial);
        }
        for queued in std::mem::take(&mut sequence.steps) {
            let left = has_left(&queued.ticket.item);
            has_gap = left || (has_gap && !queued.start);
            if has_gap {
                self.waiting -= 1;
                let refusal = if left { Refusal::CallerLeft } else { Refusal::SequenceBroken };
                self.refused.push_back((queued.ticket.item, refusal));
            } else {
                sequence.steps.push_back(queued);
            }
        }
        sequence.ended |= has_gap;
        if sequence.place.is_none() && sequence.steps.is_empty() {
            self.remove_sequence(now, key);
        }
        self.classify(now, key);
    }

    /// Puts the running step of `key` back, to run again before any other of its steps.
    pub fn repeat(&mut self, key: &SequenceKey, ticket: Ticket<T>, start: bool) {
        let Some(sequence) = self.sequences.get_mut(key) else {
            return self.refused.push_back((ticket.item, Refusal::SequenceBroken));
        };
        self.serial += 1;
        self.waiting += 1;
        let now = ticket.arrived;
        sequence.steps.push_front(Queued { ticket, serial: self.serial, start });
        sequence.running = false;
        self.classify(now, key);
    }

    /// Marks a placed sequence that is not running as ready, idle or ended.
    fn classify(&mut self, now: Instant, key: &SequenceKey) {
        let Some(sequence) = self.sequences.get(key).filter(|sequence| !sequence.running) else { return };
        let Some((instance, _)) = sequence.place else { return };
        match sequence.steps.front() {
            Some(next) => {
                self.idle.remove(key);
                self.by_instance[instance].ready.insert(next.serial, key.clone());
            }
            None if sequence.ended => self.remove_sequence(now, key),
            None => drop(self.idle.insert(key.clone(), after(now, self.rules.idle_timeout))),
        }
    }

    fn release_idle(&mut self, now: Instant) {
        while self.idle.front().is_some_and(|(_, &moment)| moment <= now)
            && let Some((key, _)) = self.idle.pop_front()
        {
            self.remove_sequence(now, &key);
        }
    }

    /// Forgets a sequence that has no steps left.
    fn remove_sequence(&mut self, now: Instant, key: &SequenceKey) {
        self.idle.remove(key);
        self.backlog.remove(key).flatten().map(|moment| self.backlog_timeouts.remove(&moment));
        let Some(sequence) = self.sequences.remove(key) else { return };
        self.model_ids.remove(&sequence.model_id);
        if let Some((instance, row)) = sequence.place {
            self.by_instance[instance].used -= 1;
            self.by_instance[instance].vacated.insert(row);
            self.place_backlog(now);
        }
    }

    fn place_backlog(&mut self, now: Instant) {
        while let Some((instance, state)) =
            self.by_instance.iter_mut().enumerate().min_by_key(|(_, state)| state.used)
            && state.used < self.rules.places
            && let Some((key, expiry)) = self.backlog.pop_front()
        {
            let row = state.vacated.pop_first().unwrap_or(state.used);
            state.used += 1;
            expiry.map(|moment| self.backlog_timeouts.remove(&moment));
            self.sequences.entry(key.clone()).and_modify(|sequence| sequence.place = Some((instance, row)));
            self.classify(now, &key);
        }
    }

    /// The oldest ready step of an instance, and those of its shape that join it.
    fn choose_batch(&self, now: Instant, instance: usize) -> Result<(u64, Vec<u64>), Option<Instant>> {
        let ready = (self.by_instance[instance].ready.iter())
            .filter_map(|(&serial, key)| Some((serial, self.sequences.get(key)?.next_shape()?)));
        let (oldest, (shape, _)) = ready.clone().next().ok_or(None)?;
        if shape == Measure::ALONE {
            return Ok((shape, vec![oldest]));
        }
        let may_wait = self.rules.keeps_row || ready.clone().all(|(_, (other, _))| other == shape);
        let alike = ready.filter(|(_, (other, _))| *other == shape);
        let arrivals = alike.clone().map(|(_, (_, ticket))| (1, ticket.arrived));
        let count =
            size::cut(&self.rules.size, now, self.rules.size.max_rows, may_wait, arrivals).map_err(Some)?;
        Ok((shape, alike.take(count).map(|(serial, _)| serial).collect()))
    }

    fn take(&mut self, instance: usize, shape: u64, serials: &[u64]) -> Step<Rows<T>, T> {
        let (mut rows, mut row_bytes) = (Rows::new(), 0);
        for serial in serials {
            let Some(key) = self.by_instance[instance].ready.remove(serial) else { continue };
            let Some(sequence) = self.sequences.get_mut(&key) else { continue };
            let Some(queued) = sequence.steps.pop_front() else { continue };
            (sequence.running, sequence.is_starting) = (true, queued.start);
            self.waiting -= 1;
            row_bytes = row_bytes.max(queued.ticket.measure.bytes);
            let row = sequence.place.filter(|_| self.rules.keeps_row).map_or(rows.len(), |(_, row)| row);
            if rows.len() <= row {
                rows.resize_with(row + 1, || None);
            }
            rows[row] = Some(queued.ticket.item);
        }
        self.instances.occupy(instance);
        let measure = Measure { shape, rows: rows.len(), bytes: row_bytes * rows.len() };
        Step::Run(Grant { instance, measure, expected: Duration::ZERO }, rows)
    }
}

#[cfg(test)]
#[path = "sequencer_tests.rs"]
mod tests;
