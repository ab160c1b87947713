//! Decides which texts run together. Nothing here touches a thread or a clock.
//!
//! A batch is budgeted in tokens, and takes texts from as many requests as fit. Requests that fit one
//! batch and those that do not wait in two lanes, which take turns. So a query waits behind at most
//! one batch of bulk work, however much there is, and queries cannot starve that work either.

use std::collections::VecDeque;

/// Smaller batches use a core poorly, since each reads all the weights.
const MIN_SHARE: usize = 64;

pub struct Queue<T> {
    /// In order of arrival.
    small: Lane<T>,
    /// These take turns, a batch at a time.
    large: Lane<T>,
    is_larges_turn: bool,
    budget: usize,
}

struct Lane<T> {
    entries: VecDeque<Entry<T>>,
    tokens: usize,
}

struct Entry<T> {
    request: T,
    /// The length and the index of each text that has not run, with the longest last. Texts of like
    /// length thus run together, and a request ends with short ones, which share out evenly.
    texts: Vec<(usize, usize)>,
}

impl<T: Clone> Queue<T> {
    pub fn new(budget: usize) -> Self {
        let lane = || Lane { entries: VecDeque::new(), tokens: 0 };
        Self { small: lane(), large: lane(), is_larges_turn: false, budget }
    }

    pub fn tokens(&self) -> usize {
        self.small.tokens + self.large.tokens
    }

    pub fn push(&mut self, request: T, lengths: impl Iterator<Item = usize>) {
        let mut texts: Vec<_> = lengths.zip(0..).collect();
        texts.sort_unstable();
        let tokens: usize = texts.iter().map(|(length, _)| length).sum();
        let lane = if tokens <= self.budget { &mut self.small } else { &mut self.large };
        lane.tokens += tokens;
        lane.entries.push_back(Entry { request, texts });
    }

    /// The next batch for one of `instances`, as requests and indexes of their texts. It is empty only
    /// if the queue is. A request that is not wanted any more is dropped.
    pub fn next_batch(&mut self, instances: usize, mut is_wanted: impl FnMut(&T) -> bool) -> Vec<(T, usize)> {
        for is_large in [self.is_larges_turn, !self.is_larges_turn] {
            let lane = if is_large { &mut self.large } else { &mut self.small };
            // A share of what is left, so that all instances end together.
            let limit = lane.tokens.div_ceil(instances).max(MIN_SHARE).min(self.budget);
            let batch = lane.take(limit, &mut is_wanted);
            if !batch.is_empty() {
                if is_large && !lane.entries.is_empty() {
                    lane.entries.rotate_left(1);
                }
                self.is_larges_turn = !is_large;
                return batch;
            }
        }
        Vec::new()
    }
}

impl<T: Clone> Lane<T> {
    /// A text longer than `limit` runs alone.
    fn take(&mut self, limit: usize, is_wanted: &mut impl FnMut(&T) -> bool) -> Vec<(T, usize)> {
        let (mut batch, mut tokens) = (Vec::new(), 0);
        while let Some(entry) = self.entries.front_mut() {
            let is_wanted = is_wanted(&entry.request);
            while let Some(&(length, index)) = entry.texts.last() {
                if is_wanted {
                    if tokens > 0 && tokens + length > limit {
                        return batch;
                    }
                    tokens += length;
                    batch.push((entry.request.clone(), index));
                }
                self.tokens -= length;
                entry.texts.pop();
            }
            self.entries.pop_front();
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(batch: &[(usize, usize)]) -> Vec<usize> {
        let mut requests: Vec<_> = batch.iter().map(|(request, _)| *request).collect();
        requests.dedup();
        requests
    }

    #[test]
    fn a_query_runs_next_however_much_bulk_work_waits() {
        let mut queue = Queue::new(256);
        (0..5).for_each(|request| queue.push(request, [100; 40].into_iter()));
        assert_eq!(requests(&queue.next_batch(1, |_| true)), [0]);
        (5..8).for_each(|request| queue.push(request, [14].into_iter()));
        assert_eq!(requests(&queue.next_batch(1, |_| true)), [5, 6, 7]);
        queue.push(8, [14].into_iter());
        let next: Vec<_> = (0..3).map(|_| requests(&queue.next_batch(1, |_| true))).collect();
        assert_eq!(next, [[1], [8], [2]]);
    }

    #[test]
    fn one_request_is_shared_among_the_instances() {
        let mut queue = Queue::new(256);
        queue.push(0, [32; 8].into_iter());
        assert_eq!([0; 4].map(|_| queue.next_batch(2, |_| true).len()), [4, 2, 2, 0]);
    }

    #[test]
    fn every_wanted_text_runs_once_and_within_the_budget() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let (budget, instances) = (random.usize(1..400), random.usize(1..5));
            let (mut queue, mut lengths, mut ran) =
                (Queue::new(budget), Vec::<Vec<usize>>::new(), Vec::new());
            let is_wanted = |request: &usize| request % 5 != 4;
            while lengths.len() < 20 || queue.tokens() > 0 {
                if lengths.len() < 20 && random.bool() {
                    lengths.push((0..random.usize(1..12)).map(|_| random.usize(1..150)).collect());
                    queue.push(lengths.len() - 1, lengths[lengths.len() - 1].iter().copied());
                    continue;
                }
                let batch = queue.next_batch(instances, is_wanted);
                let tokens: usize = batch.iter().map(|&(request, text)| lengths[request][text]).sum();
                assert!(tokens <= budget || batch.len() == 1);
                assert!(!batch.is_empty() || queue.tokens() == 0);
                ran.extend(batch);
            }
            ran.sort_unstable();
            let texts = |request: usize| (0..lengths[request].len()).map(move |text| (request, text));
            assert_eq!(ran, (0..20).filter(is_wanted).flat_map(texts).collect::<Vec<_>>());
        }
    }
}
