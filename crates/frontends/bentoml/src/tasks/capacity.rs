//! Decides whether the workers could begin another task at once.
//!
//! A task that has been handed to them counts as cut off if the server dies. So it stays queued in
//! the database, and not in a worker's pipeline, until there is a thread for it.

/// What the workers together can run of one API.
#[derive(Debug, Clone, Copy)]
pub struct ApiCapacity {
    /// Calls at once.
    pub calls: usize,
    /// The tasks that one call takes, which is more than 1 if it batches.
    pub tasks_per_call: usize,
    /// Whether it is a plain function. All of those share the service's threads.
    pub is_plain: bool,
    pub running: usize,
}

pub struct Capacity {
    apis: Vec<ApiCapacity>,
    threads: usize,
    /// Once a task waits for a thread, later ones may not pass it by joining a batch.
    has_waiter: bool,
}

impl Capacity {
    pub fn new(apis: Vec<ApiCapacity>, threads: usize) -> Self {
        Self { apis, threads, has_waiter: false }
    }

    /// Counts one more task of `api` as running, if it could begin. Ask for the oldest task first.
    pub fn take(&mut self, api: usize) -> bool {
        let calls = |api: &ApiCapacity| api.running.div_ceil(api.tasks_per_call);
        let busy_threads: usize = self.apis.iter().filter(|api| api.is_plain).map(calls).sum();
        let Some(api) = self.apis.get_mut(api) else { return false };
        let needs_call = api.running.is_multiple_of(api.tasks_per_call);
        self.has_waiter |= api.is_plain && needs_call && busy_threads >= self.threads;
        let fits = !((api.is_plain && self.has_waiter) || (needs_call && calls(api) >= api.calls));
        api.running += usize::from(fits);
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: ApiCapacity = ApiCapacity { calls: 64, tasks_per_call: 1, is_plain: true, running: 0 };

    #[test]
    fn plain_functions_share_the_threads_and_async_ones_need_none() {
        let not_plain = ApiCapacity { calls: 2, is_plain: false, ..PLAIN };
        let mut capacity = Capacity::new(vec![ApiCapacity { running: 1, ..PLAIN }, PLAIN, not_plain], 2);
        assert_eq!([1, 0, 1, 2, 2, 2].map(|api| capacity.take(api)), [true, false, false, true, true, false]);
    }

    #[test]
    fn a_batch_takes_one_thread_and_does_not_pass_an_older_task() {
        let apis = vec![ApiCapacity { tasks_per_call: 3, ..PLAIN }, PLAIN];
        let mut capacity = Capacity::new(apis.clone(), 1);
        assert_eq!([0; 4].map(|api| capacity.take(api)), [true, true, true, false]);
        let mut capacity = Capacity::new(apis, 1);
        assert_eq!([0, 1, 0].map(|api| capacity.take(api)), [true, false, false]);
    }
}
