//! Waiting requests, in one queue for each shape, so that requests of one shape can batch past those of
//! another.
//!
//! Every operation but `extract` is logarithmic in the number of requests and shapes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Ticket;

/// A request's position among all that wait: the smallest goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub rank: u64,
    pub delayed: bool,
    pub serial: u64,
}

#[derive(Debug)]
pub(crate) struct Waiting<T> {
    pub ticket: Ticket<T>,
    pub place: Position,
    pub expires: Option<Instant>,
    /// Its expected share of an instance's time.
    pub cost: Duration,
}

/// What is waiting, summed.
#[derive(Debug, Default)]
pub(crate) struct Totals {
    pub requests: usize,
    pub rows: usize,
    pub cost: Duration,
}

/// Boxed, because a tree moves its entries about, and a request is hundreds of bytes.
pub(crate) type Queue<T> = BTreeMap<Position, Box<Waiting<T>>>;

#[derive(Debug)]
pub(crate) struct ShapeQueues<T> {
    queues: HashMap<u64, Queue<T>>,
    /// The first position in each shape's queue.
    heads: BTreeMap<Position, u64>,
    expiries: BTreeSet<(Instant, Position, u64)>,
    by_rank: HashMap<u64, usize>,
    pub totals: Totals,
}

impl<T> ShapeQueues<T> {
    pub fn new() -> Self {
        Self {
            queues: HashMap::default(),
            heads: BTreeMap::new(),
            expiries: BTreeSet::new(),
            by_rank: HashMap::default(),
            totals: Totals::default(),
        }
    }

    pub fn count_at(&self, rank: u64) -> usize {
        self.by_rank.get(&rank).copied().unwrap_or(0)
    }

    pub fn count_of(&self, shape: u64) -> usize {
        self.queues.get(&shape).map_or(0, BTreeMap::len)
    }

    /// Each shape and its requests, the shape with the most urgent request first.
    pub fn in_order(&self) -> impl Iterator<Item = (u64, &Queue<T>)> {
        self.heads.values().filter_map(|shape| Some((*shape, self.queues.get(shape)?)))
    }

    pub fn insert(&mut self, waiting: Box<Waiting<T>>) {
        let (shape, place) = (waiting.ticket.measure.shape, waiting.place);
        self.expiries.extend(waiting.expires.map(|expires| (expires, place, shape)));
        *self.by_rank.entry(place.rank).or_default() += 1;
        self.totals.requests += 1;
        self.totals.rows += waiting.ticket.measure.rows;
        self.totals.cost += waiting.cost;
        let same_shape = self.queues.entry(shape).or_default();
        let head = same_shape.keys().next().copied();
        if head.is_none_or(|head| place < head) {
            head.map(|head| self.heads.remove(&head));
            self.heads.insert(place, shape);
        }
        same_shape.insert(place, waiting);
    }

    /// Hands the first `count` requests of a shape to `take`.
    pub fn pop_front(&mut self, shape: u64, count: usize, mut take: impl FnMut(Ticket<T>)) {
        self.remove_from(shape, |same_shape, forget| {
            for (_, waiting) in std::iter::from_fn(|| same_shape.pop_first()).take(count) {
                forget(&waiting);
                take(waiting.ticket);
            }
        });
    }

    /// Takes out every request whose item is `chosen`.
    pub fn extract(&mut self, chosen: impl Fn(&T) -> bool) -> Vec<T> {
        let mut items = Vec::new();
        for shape in Vec::from_iter(self.queues.keys().copied()) {
            self.remove_from(shape, |same_shape, forget| {
                for (_, waiting) in same_shape.extract_if(.., |_, waiting| chosen(&waiting.ticket.item)) {
                    forget(&waiting);
                    items.push(waiting.ticket.item);
                }
            });
        }
        items
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiries.first().map(|&(expires, ..)| expires)
    }

    pub fn pop_expired(&mut self, now: Instant) -> Option<Box<Waiting<T>>> {
        let &(_, place, shape) = self.expiries.first().filter(|(expires, ..)| *expires <= now)?;
        self.remove_from(shape, |same_shape, forget| {
            same_shape.remove(&place).inspect(|waiting| forget(waiting))
        })?
    }

    /// Lets `remove` take requests out of a shape's queue. It must pass each to the function that it is
    /// given.
    fn remove_from<R>(
        &mut self,
        shape: u64,
        remove: impl FnOnce(&mut Queue<T>, &mut dyn FnMut(&Waiting<T>)) -> R,
    ) -> Option<R> {
        let same_shape = self.queues.get_mut(&shape)?;
        self.heads.remove(same_shape.keys().next()?);
        let removed = remove(same_shape, &mut |waiting| {
            if let Some(expires) = waiting.expires {
                self.expiries.remove(&(expires, waiting.place, shape));
            }
            match self.by_rank.get_mut(&waiting.place.rank) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.by_rank.remove(&waiting.place.rank)),
            }
            self.totals.requests -= 1;
            self.totals.rows -= waiting.ticket.measure.rows;
            self.totals.cost -= waiting.cost;
        });
        match same_shape.keys().next() {
            Some(&head) => drop(self.heads.insert(head, shape)),
            None => drop(self.queues.remove(&shape)),
        }
        Some(removed)
    }
}
