//! What runs a loaded model. The two kinds differ in how they are given a batch, not in where they run.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use infermux_tensor::{Name, NamedTensor, Tensor};

use crate::{Calls, Error, Job, Result};

/// Dropping it unloads the model. That happens on a loader thread, after the last request.
pub enum Executor {
    Batch(Box<dyn BatchExecutor>),
    Requests(Arc<dyn RequestExecutor>),
    /// One for the default signature, and one for all the others.
    Both {
        first: Arc<dyn BatchExecutor>,
        others: Arc<dyn RequestExecutor>,
    },
}

/// Gets a batch as one set of tensors: the engine joins the requests' rows, and splits the outputs.
pub trait BatchExecutor: Send + Sync {
    /// Blocks until done. It is called from as many threads at once as there are instances, and returns at
    /// least the outputs that the call names. [`RunContext`] tells it when to stop.
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>>;

    /// Whether the inputs' shapes alone decide how long a run takes: no loops, no shapes computed
    /// from values. Only then may a run that measures cheap happen on an I/O thread.
    fn has_fixed_cost(&self, signature: usize) -> bool;

    /// Whether running a signature leaves the model as it was, so that it may be probed and run again.
    fn is_stateless(&self, _signature: usize) -> bool {
        true
    }

    /// Whether it loads its weights at its first run, and so must not be tried out.
    fn is_deferred(&self) -> bool {
        false
    }

    /// An operator through which rows can affect each other, if it is known to have one.
    fn couples_rows_by(&self) -> Option<&str> {
        None
    }

    /// Whether a change of batch size is so costly that it prefers to pad and split batches itself.
    fn wants_to_regroup_rows(&self) -> bool {
        false
    }

    /// Called once the probe has shown that its rows do not affect each other.
    fn may_regroup_rows(&self) {}

    /// Whether pieces of one batch may run at once, as calls for the same instance from several threads.
    fn takes_pieces(&self) -> bool {
        false
    }

    /// Whether `error`, met on made-up input, shows that no input could work.
    fn is_fatal(&self, _error: &Error) -> bool {
        false
    }

    /// How many instances it has if any is on a GPU, and otherwise 0.
    fn gpu_instances(&self) -> usize {
        0
    }

    /// Whether inputs may be on a GPU, and outputs be left there.
    fn takes_device_tensors(&self) -> bool {
        false
    }

    /// Joins one input's rows where `instance` will read them. Asked only if it takes device tensors.
    fn gather(&self, _instance: usize, _parts: &[&Tensor]) -> Result<Tensor> {
        Err(Error::internal("the model takes no tensors on a GPU"))
    }
}

#[derive(Default, Clone, Copy)]
pub struct Call<'a> {
    pub instance: usize,
    pub signature: usize,
    /// Of the right names and datatypes, in no particular order. Buffers may be unaligned.
    pub inputs: &'a [NamedTensor],
    /// Never empty.
    pub outputs: &'a [Name],
    /// Those of the outputs that may be left on a GPU.
    pub device_outputs: &'a [Name],
    /// When its last caller gives up, or it passes its time limit.
    pub deadline: Option<Instant>,
    pub context: RunContext<'a>,
}

/// How a run learns that it should stop. Its memory is metered on the thread that calls
/// [`BatchExecutor::run`], through `infermux_system::memory`.
///
/// Once a run has been stopped or refused memory, the engine replaces whatever error it ends with.
#[derive(Default, Clone, Copy)]
pub struct RunContext<'a>(pub Option<&'a dyn StopSignal>);

pub trait StopSignal: Sync {
    /// Replaces any earlier `interrupt`. It is called at once if the run has been stopped already.
    fn on_stop(&self, interrupt: Box<dyn FnOnce() + Send>);
}

impl RunContext<'_> {
    /// False for a run so brief that nothing watches it.
    pub fn can_be_stopped(&self) -> bool {
        self.0.is_some()
    }

    /// Has another thread call `interrupt` if the run should stop. That may be just after it has ended.
    pub fn on_stop(&self, interrupt: impl FnOnce() + Send + 'static) {
        if let Some(signal) = self.0 {
            signal.on_stop(Box::new(interrupt));
        }
    }
}

/// Gets a batch as separate requests, and answers each when it likes, once or as a stream.
pub trait RequestExecutor: Send + Sync {
    /// Starts `jobs`, all for one signature, on `slot.instance()`, and returns without blocking.
    /// Dropping the slot lets the scheduler send the next batch; responders may outlive it.
    fn execute(&self, slot: Slot, jobs: Vec<Job>);

    /// Ready instances get the work. If none is, the model is reported unready, and batches still
    /// go to `execute`, which holds or fails them. Called under a lock, so it must be quick.
    fn is_ready(&self, _instance: usize) -> bool {
        true
    }

    /// Whether inputs may be on a GPU.
    fn takes_device_tensors(&self) -> bool {
        false
    }

    /// Whether it can leave on a GPU the outputs that a request allows there.
    fn gives_device_tensors(&self) -> bool {
        false
    }

    /// How many requests wait in a queue of its own. It calls [`crate::Responder::start`] as each leaves it.
    fn waiting(&self) -> usize {
        0
    }

    /// The latest process of each instance, whose memory counts as the model's.
    fn process_ids(&self) -> Vec<u32> {
        Vec::new()
    }

    fn calls(&self) -> Calls {
        Calls::Never
    }

    /// Metrics that the model's own code keeps, as Prometheus text.
    fn metrics(&self) -> BoxFuture<'_, String> {
        Box::pin(std::future::ready(String::new()))
    }
}

/// The right to run one batch on one instance. Dropping it frees the instance for the next.
pub struct Slot {
    instance: usize,
    _guard: Box<dyn Send + Sync>,
}

impl Slot {
    /// `guard` is dropped with the slot.
    pub fn new(instance: usize, guard: impl Send + Sync + 'static) -> Self {
        Self { instance, _guard: Box::new(guard) }
    }

    pub fn instance(&self) -> usize {
        self.instance
    }
}
