//! Ensembles: models whose work is to call other models, as a graph of steps.
//!
//! To the engine this is one more runtime, so an ensemble is checked, counted, cached
//! and nested like any model. It holds no thread and no member's instance while it waits.

mod flow;
mod graph;
mod order;
mod rows;

use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Waker};

use infermux_model::{
    Calls, Executor, Format, Job, Loaded, MemoryEstimate, ModelSource, RequestExecutor, Result, Role,
    Runtime, Signature, Slot,
};
use infermux_wire::inference::ModelTransactionPolicy;
use tokio::runtime::Handle;

use self::graph::Graph;
use self::order::SequenceOrder;

/// Members must be ready when an ensemble loads.
pub struct Ensembles;

impl Runtime for Ensembles {
    fn formats(&self) -> &'static [Format] {
        &[Format { platform: "ensemble", role: Role::Pipeline, ..Format::DEFAULT }]
    }

    fn memory(&self, _format: &Format, _path: &Path) -> MemoryEstimate {
        MemoryEstimate::Nothing
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        let graph = Arc::new(Graph::new(source)?);
        let mut config = source.config.clone();
        if graph.streams() {
            config.model_transaction_policy = Some(ModelTransactionPolicy { decoupled: true });
        }
        let signature = Signature { outputs: graph.labelled_outputs.clone(), ..Signature::default() };
        let ensemble = Ensemble { graph, order: Arc::default(), runtime: Handle::current() };
        Ok(Loaded {
            // Unlimited, since the backlog bounds it and requests wait in the members' queues.
            signatures: vec![Signature { concurrency: usize::MAX, ..signature }],
            config: Some(config),
            ..Loaded::new("ensemble", Executor::Requests(Arc::new(ensemble)))
        })
    }
}

struct Ensemble {
    graph: Arc<Graph>,
    order: Arc<SequenceOrder>,
    runtime: Handle,
}

impl RequestExecutor for Ensemble {
    fn execute(&self, slot: Slot, jobs: Vec<Job>) {
        drop(slot);
        let _context = self.runtime.enter();
        for job in jobs {
            let graph = Arc::clone(&self.graph);
            let key = job.request.sequence_key().filter(|_| graph.has_sequences);
            let turn = key.map(|key| self.order.join(key));
            let mut work = Box::pin(async move { flow::run(&graph, job, turn).await });
            // Steps that are cheap enough to run inline finish here, with no task at all.
            if work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                self.runtime.spawn(work);
            }
        }
    }

    fn calls(&self) -> Calls {
        Calls::Members { has_sequences: self.graph.has_sequences }
    }

    fn takes_device_tensors(&self) -> bool {
        true
    }

    fn gives_device_tensors(&self) -> bool {
        true
    }
}
