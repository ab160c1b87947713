//! Checks a request, and answers it from the cache or hands it to a scheduler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_model::scheduling::Scheduling;
use infermux_model::{
    Calls, ClientContext, Code, Error, ModelSpan, Outcome, Owner, Reply, Request, Result, Trace,
};
use infermux_system::files::hash_of;

use super::{Callees, Job, Model, Pending};
use crate::columns;
use crate::statistics::ApiKind;

impl Model {
    /// Checks a request, and answers it from the cache, runs it or queues it.
    pub(crate) fn submit(self: &Arc<Self>, mut request: Request) -> Reply {
        let is_internal = !request.callers.is_empty();
        // Another client's ensemble may get to run on this thread, and its steps are not part of our trace.
        if !is_internal && request.trace.is_none() {
            request.trace = Trace::current();
        }
        if !is_internal && self.callees.is_some() && request.client.is_none() {
            request.client = ClientContext::current().map(Arc::new);
        }
        if let Some(preprocessor) = &self.preprocessor
            && self.spec.preprocessed == Some(request.signature)
        {
            return preprocessor.submit(self, request);
        }
        let mut span = ModelSpan::begin(&self.spec, &mut request.trace, &request.id, request.signature);
        let admitted = self.admit(request, &mut span);
        if is_internal && let Err(error) = &admitted {
            self.recorder.requests.add(ApiKind::INTERNAL, error.code().http_status());
        }
        if let Some(span) = span {
            span.end(&self.spec, admitted.as_ref().map_or_else(Outcome::Refused, |_| Outcome::Cached));
        }
        admitted.unwrap_or_else(|error| Reply::ready(Err(error)))
    }

    /// Whether to take a request that this model is itself waiting for, and leave a deadlock to the
    /// request's `waiter`. That tracks only instances: a sequence, the order of answers or the rate limiter
    /// could keep the request waiting with an instance free.
    #[cold]
    fn may_reenter(&self, request: &Request) -> bool {
        match self.spec.calls {
            Calls::Never => false,
            // A call from code lists each caller once, so a second visit means a cycle of ensembles alone.
            Calls::Members { .. } => {
                let visits = request.callers.iter().filter(|name| **name == self.spec.name).count();
                visits == 1 && request.sequence.is_none()
            }
            Calls::FromCode { is_reentrant } => {
                let scheduling = &self.spec.schedules[0].scheduling;
                let is_unordered =
                    matches!(scheduling, Scheduling::Batches(rules) if !rules.preserve_ordering);
                is_reentrant && is_unordered && self.claims.is_empty()
            }
        }
    }

    /// Takes `span` if the request goes on to a scheduler.
    fn admit(self: &Arc<Self>, mut request: Request, span: &mut Option<Box<ModelSpan>>) -> Result<Reply> {
        let (Some(entry), Some(signature)) =
            (self.entries.get(request.signature), self.spec.signatures.get(request.signature))
        else {
            return Err(Error::invalid(format!(
                "model '{}' has no signature {}",
                self.spec.name, request.signature
            )));
        };
        if request.callers.contains(&self.spec.name) && !self.may_reenter(&request) {
            let path = request.callers.join(" -> ");
            return Err(Error::invalid(format!(
                "model '{0}' would wait for itself: {path} -> {0}",
                self.spec.name
            ))
            .with_hint(
                "a request cannot call back into a service, or into a model with sequences, \
                 `preserve_ordering` or rate-limiter resources",
            ));
        }
        if !self.spec.takes_device_tensors {
            request.move_to_host()?;
        }
        if !self.spec.gives_device_tensors {
            request.device_outputs = Default::default();
        }
        let schema = self.spec.interface.table();
        if let Some(schema) = schema {
            columns::complete(schema, signature, &mut request.payload)?;
        }
        let mut measure = entry.contract.check(&self.spec.name, signature, &request)?;
        if let Some(schema) = schema.filter(|_| !(request.is_uncounted || self.is_warming_up())) {
            schema.count_unknown_categories(request.payload.tensors());
        }
        if let Some(controls) = &self.controls {
            if request.owner == Owner::Several && request.sequence.is_some() {
                return Err(ownerless_step(&self.spec.name));
            }
            controls.check(&self.spec.name, &mut request, &measure)?;
        }
        // A nested call inherits the API key of its batch, if the batch had only one.
        if request.owner != Owner::Nobody
            && self.callees().is_some_and(Callees::reach_sequences)
            && !measure.runs_alone()
        {
            measure.shape = hash_of(&(measure.shape, &request.owner));
        }

        let now = Instant::now();
        let mut cache_key = None;
        // It may pass a sequence on to other models, whose state the cache knows nothing of.
        let is_stateful = || request.sequence.is_some() && self.callees().is_some();
        if let Some(cache) = self.serving.cache.as_ref().filter(|_| self.spec.is_cached && !is_stateful()) {
            cache_key = cache.key(self.generation, self.callees().map_or(0, Callees::stamp), &request);
            if let Some(response) = cache_key.as_ref().and_then(|key| cache.get(key)) {
                self.recorder.cache_hit(now, Instant::now());
                if !request.callers.is_empty() {
                    self.recorder.requests.add(ApiKind::INTERNAL, 200);
                }
                return Ok(Reply::ready(Ok(response)));
            }
            self.recorder.cache_miss(now.elapsed());
        }
        if request.callers.is_empty() {
            request.sequence.as_ref().map_or(Ok(()), |step| self.serving.sequences.admit(step))?;
            let admitted = self.backlog.check(&self.spec.name, measure.bytes);
            admitted.inspect_err(|error| self.recorder.fail(error.code(), false, Duration::ZERO))?;
        }

        entry.contract.reshape_inputs(&mut request.payload)?;
        if let Some(waiter) = &mut request.waiter
            && let Some(callees) = self.callees().filter(|_| !self.spec.is_ensemble())
        {
            *waiter = waiter.queued(callees.id(), self.spec.instances);
        }
        let (mut pending, mut reply) = Pending::new(self, &request, measure, now);
        (pending.cache_key, pending.span) = (cache_key, span.take());
        let signature = request.signature;
        if entry.scheduler.submit(self, Job::new(request, Some(pending)), measure, now) {
            reply.waits_in(Arc::<Self>::downgrade(self), signature);
        }
        Ok(reply)
    }
}

#[cold]
fn ownerless_step(model: &str) -> Error {
    let message = format!(
        "a step of a sequence of model '{model}' was sent on behalf of several API keys at once, and a \
         sequence belongs to one"
    );
    Error::new(Code::Unavailable, message)
        .with_hint("try again; the calling model avoids this by passing `trace=request.trace()`")
}
