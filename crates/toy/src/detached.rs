//! Stands in for the engine, for tests of an executor by itself.

use futures_util::future::{BoxFuture, ready};
use infermux_model::{
    Callee, Code, Error, Job, ModelCaller, Overrides, Reply, Request, Requeue, Respond, Response, Result,
    Senders, SequenceKey, VersionChoice,
};

/// A job that may stream, and its caller's end. Putting it back in the queue ends it with `Code::Aborted`.
pub fn job(request: Request) -> (Job, Reply) {
    let (senders, reply) = Reply::channel(true, request.deadline);
    let pending: Box<dyn Respond> = Box::new(Detached { senders, is_step: request.sequence.is_some() });
    (Job::new(request, Some(pending)), reply)
}

struct Detached {
    senders: Senders,
    is_step: bool,
}

impl Respond for Detached {
    fn senders(&self) -> &Senders {
        &self.senders
    }

    fn senders_mut(&mut self) -> &mut Senders {
        &mut self.senders
    }

    fn prepare_part(&self, _part: &mut Result<Response>) {}

    fn finish(self: Box<Self>, last: Result<Response>) {
        self.senders.last.send(last).ok();
    }

    fn requeue(self: Box<Self>, _request: Request, purpose: Requeue) {
        self.finish(Err(Error::new(Code::Aborted, format!("requeued: {purpose:?}"))));
    }

    fn filler(&self, _request: &Request) -> Option<Request> {
        None
    }

    fn has_client(&self) -> bool {
        true
    }

    fn is_step(&self) -> bool {
        self.is_step
    }
}

/// A server that has no models to call.
pub struct NoModels;

fn not_found<T>(name: &str) -> Result<T> {
    Err(Error::new(Code::NotFound, format!("there is no model '{name}'")))
}

impl ModelCaller for NoModels {
    fn id(&self) -> u64 {
        0
    }

    fn ready(&self, name: &str, _: &VersionChoice) -> Result<Box<dyn Callee>> {
        not_found(name)
    }

    fn resolve<'a>(
        &'a self,
        name: &'a str,
        _: &'a VersionChoice,
        _: &'a Request,
    ) -> BoxFuture<'a, Result<Box<dyn Callee>>> {
        Box::pin(ready(not_found(name)))
    }

    fn expect_steps(&self, _: &str, _: &VersionChoice) {}

    fn end_sequence(&self, _: &SequenceKey) {}

    fn load<'a>(&'a self, name: &'a str, _: Overrides) -> BoxFuture<'a, Result<()>> {
        Box::pin(ready(not_found(name)))
    }

    fn unload<'a>(&'a self, name: &'a str, _: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(ready(not_found(name)))
    }

    fn reload<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(ready(not_found(name)))
    }
}
