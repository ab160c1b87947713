//! How busy each instance of a model is.

#[derive(Debug)]
pub(crate) struct Instances {
    /// Batches running on each.
    running: Vec<usize>,
    /// How many batches one instance takes at a time.
    concurrency: usize,
}

impl Instances {
    pub fn new(count: usize, concurrency: usize) -> Self {
        Self { running: vec![0; count.max(1)], concurrency: concurrency.max(1) }
    }

    pub fn count(&self) -> usize {
        self.running.len()
    }

    /// How many batches can run at once.
    pub fn capacity(&self) -> usize {
        self.running.len().saturating_mul(self.concurrency)
    }

    pub fn has_room(&self, instance: usize) -> bool {
        self.running[instance] < self.concurrency
    }

    /// The least busy instance with room. One that is not ready is chosen only if none is, so that
    /// its runtime can hold or fail the work.
    pub fn choose(&self, is_ready: impl Fn(usize) -> bool) -> Option<usize> {
        let all = 0..self.running.len();
        let none_ready = !all.clone().any(&is_ready);
        all.filter(|&instance| self.has_room(instance) && (none_ready || is_ready(instance)))
            .min_by_key(|&instance| self.running[instance])
    }

    pub fn occupy(&mut self, instance: usize) {
        self.running[instance] += 1;
    }

    pub fn release(&mut self, instance: usize) {
        self.running[instance] -= 1;
    }
}
