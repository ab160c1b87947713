//! Refuses a call between models that would never be answered. `wait_graph` decides; each type here
//! removes its own node from the graph when it is dropped.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use infermux_model::{Code, Error, Request, Result, Waiter};
use infermux_tensor::Name;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use crate::calls::Answer;
use crate::wait_graph::{Id, InstanceId, WaitGraph};
use crate::worker::Event;

/// A model that holds no instance while it waits could otherwise call itself without end.
const MAX_DEPTH: usize = 100;

/// One for all models, since a cycle may pass through any.
static GRAPH: LazyLock<Mutex<WaitGraph<ReturnAddress>>> = LazyLock::new(Mutex::default);

/// Where a call's answer goes.
pub struct ReturnAddress {
    pub model: Name,
    pub call: u64,
    pub events: UnboundedSender<Event>,
}

pub struct OpenCall {
    id: Id,
    is_holding: bool,
}

impl OpenCall {
    /// Notes that `request` is made on behalf of `parents`.
    pub fn begin<'a>(
        request: &mut Request,
        parents: impl Iterator<Item = &'a Request>,
        caller: InstanceId,
        address: ReturnAddress,
    ) -> Result<Self> {
        let parents = parents.filter_map(id_of).collect();
        let (id, depth) = GRAPH.lock().begin_call(caller, parents, address);
        let call = Self { id, is_holding: false };
        if depth > MAX_DEPTH {
            return Err(Error::invalid(format!(
                "calls between models are nested more than {MAX_DEPTH} deep"
            ))
            .with_hint("end the recursion sooner, or make it a loop"));
        }
        request.waiter = Some(Arc::new(WaitingCall { call: id, request: None }));
        Ok(call)
    }

    /// Says which of its worker's jobs is the first that waits for this call, if any does.
    pub fn hold(&mut self, first_job: Option<u64>) {
        let was_holding = std::mem::replace(&mut self.is_holding, first_job.is_some());
        if let Some(first_job) = first_job {
            let refused = GRAPH.lock().hold(self.id, first_job);
            refuse(refused);
        } else if was_holding {
            GRAPH.lock().release(self.id);
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let address = GRAPH.lock().end_call(self.id);
        // Outside the lock, since it may be the last sender of a channel that holds requests.
        drop(address);
    }
}

#[derive(Debug)]
struct WaitingCall {
    call: Id,
    /// Set once the request has come to a model that runs in workers.
    request: Option<Id>,
}

impl Waiter for WaitingCall {
    fn queued(&self, model: u64, instances: usize) -> Arc<dyn Waiter> {
        let (id, refused) = GRAPH.lock().queue_request(self.call, model, instances);
        refuse(refused);
        Arc::new(Self { call: self.call, request: Some(id) })
    }
}

impl Drop for WaitingCall {
    fn drop(&mut self) {
        if let Some(id) = self.request {
            GRAPH.lock().end_request(id);
        }
    }
}

pub fn note_sent(request: &Request, instance: usize, job: u64) {
    if let Some(id) = id_of(request) {
        let refused = GRAPH.lock().send_request(id, instance, job);
        refuse(refused);
    }
}

fn id_of(request: &Request) -> Option<Id> {
    let waiter: &dyn Waiter = request.waiter.as_deref()?;
    let waiter: &dyn Any = waiter;
    waiter.downcast_ref::<WaitingCall>()?.request
}

fn refuse(calls: Vec<ReturnAddress>) {
    for ReturnAddress { model, call, events } in calls {
        let message = format!(
            "model '{model}' would wait for itself: every instance that could answer its call is waiting for it"
        );
        let error = Error::new(Code::Unavailable, message)
            .with_hint("give the model more instances, and await calls in an async `execute`");
        events.send(Event::Answer(call, Answer::Last(Err(error)))).ok();
    }
}
