//! Runs one request through an ensemble's graph.
//!
//! Steps start as soon as those that feed them have ended, and tensors pass by reference. What lies
//! downstream of a streaming step is that step's scope: it runs once for each response, in order,
//! so a slow reader slows the stream and nothing piles up.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::{BoxFuture, Either, FutureExt, select, try_join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use infermux_model::{
    Error, Job, Parameter, Parameters, Payload, Reply, Request, Response, Result, SequenceId, SequenceStep,
};
use infermux_tensor::{NamedTensor, Tensor};
use smallvec::{SmallVec, smallvec};
use tokio::sync::mpsc;

use super::graph::{Graph, Input, Step};
use super::order::Turn;

type Values = Vec<Option<Tensor>>;
type Flags = SmallVec<[bool; 32]>;

/// A step of a sequence waits for its `turn`, so that the sequence's requests keep their order.
pub(super) async fn run(graph: &Graph, mut job: Job, mut turn: Option<Turn>) {
    if let Some(turn) = &mut turn {
        let has_left =
            matches!(select(pin!(turn.wait()), pin!(job.responder.cancelled())).await, Either::Right(_));
        if has_left {
            drop(job);
            turn.wait().await;
            return graph.caller.end_sequence(&turn.key);
        }
    }
    let Job { mut request, mut responder } = job;
    let is_start = request.sequence.as_ref().is_some_and(|step| step.start);
    let mut values: Values = vec![None; graph.tensors.len()];
    for NamedTensor { name, tensor } in std::mem::take(&mut request.payload).into_tensors() {
        if let Some(index) = graph.tensor(&name) {
            values[index] = Some(tensor);
        }
    }
    let mut wanted: Vec<usize> = graph.outputs.iter().map(|&(tensor, _)| tensor).collect();
    if !request.outputs.is_empty() {
        wanted.retain(|&tensor| request.outputs.contains(&graph.tensors[tensor]));
    }
    request.callers.push(graph.name.clone());
    let parts = responder.relay();
    let (result, was_taken) = {
        let flow = Flow::new(graph, request, wanted, parts);
        let result = match select(pin!(flow.run(values)), pin!(responder.cancelled())).await {
            Either::Left((result, _)) => result,
            Either::Right(_) => Err(Error::cancelled()),
        };
        (result, flow.stateful_calls.load(Relaxed) > 0)
    };
    // A sequence survives a failed step only if no member ran it, and its client gets the error.
    if let (Err(error), Some(turn)) = (&result, &turn)
        && (is_start || was_taken || responder.is_cancelled() || error.ends_sequence())
    {
        graph.caller.end_sequence(&turn.key);
    }
    responder.finish(result.map_err(|error| error.prefixed(format_args!("in ensemble '{}', ", graph.name))));
}

struct Flow<'a> {
    graph: &'a Graph,
    /// What every step's request inherits.
    template: Request,
    wanted: Vec<usize>,
    needed_tensors: Flags,
    needed_steps: Flags,
    parts: Option<mpsc::Sender<Result<Response>>>,
    /// The calls to stateful members that have changed their state, or may have.
    stateful_calls: AtomicUsize,
}

/// The outcome of a step whose producers have ended.
enum Outcome {
    Answered(Response),
    Streaming(Reply),
}

impl<'a> Flow<'a> {
    fn new(
        graph: &'a Graph,
        template: Request,
        wanted: Vec<usize>,
        parts: Option<mpsc::Sender<Result<Response>>>,
    ) -> Self {
        let mut needed_tensors: Flags = smallvec![false; graph.tensors.len()];
        let mut needed_steps: Flags = smallvec![false; graph.steps.len()];
        wanted.iter().for_each(|&tensor| needed_tensors[tensor] = true);
        for (index, step) in graph.steps.iter().enumerate().rev() {
            // A stateful member needs every step of a sequence, whichever outputs are asked for.
            let keeps_state = step.is_stateful && template.sequence.is_some();
            if keeps_state || step.outputs.iter().any(|&(_, tensor)| needed_tensors[tensor]) {
                needed_steps[index] = true;
                step.inputs.iter().for_each(|input| needed_tensors[input.tensor] = true);
            }
        }
        Self {
            graph,
            template,
            wanted,
            needed_tensors,
            needed_steps,
            parts,
            stateful_calls: AtomicUsize::new(0),
        }
    }

    async fn run(&self, mut values: Values) -> Result<Response> {
        let streams = self.run_steps(None, &mut values).await?;
        if !streams.is_empty() {
            return self.forward_streams(streams, &values, true).await.map(Option::unwrap_or_default);
        }
        if self.parts.is_none() {
            for &tensor in self.wanted.iter().filter(|&&tensor| values[tensor].is_none()) {
                self.check_omission(tensor, &values)?;
            }
        }
        Ok(self.outputs(&values))
    }

    /// Fails for an output whose step could not run. A step that ran may omit an output.
    #[cold]
    fn check_omission(&self, output: usize, values: &Values) -> Result<()> {
        let Graph { name, steps, tensors, .. } = self.graph;
        let producers = steps.iter().filter(|step| step.outputs.iter().any(|&(_, tensor)| tensor == output));
        for step in producers {
            let is_lacking = |input: &&Input| !input.is_optional && values[input.tensor].is_none();
            if let Some(input) = step.inputs.iter().find(is_lacking) {
                return Err(Error::invalid(format!(
                    "unexpected deadlock: output '{}' was never made, since model '{}' needs '{}'",
                    tensors[output], step.model, tensors[input.tensor]
                ))
                .with_hint("an earlier step left that tensor out, or the request did not send it"));
            }
        }
        tracing::debug!("Composing models did not output tensor {} of ensemble '{name}'", tensors[output]);
        Ok(())
    }

    /// Runs the steps of one scope, and gives the replies of those that stream.
    async fn run_steps(&self, scope: Option<usize>, values: &mut Values) -> Result<Vec<(usize, Reply)>> {
        let steps = &self.graph.steps;
        let is_ours = |(index, step): (usize, &Step)| self.needed_steps[index] && step.scope == scope;
        let mut unfinished: Flags = steps.iter().enumerate().map(is_ours).collect();
        let mut unstarted = unfinished.clone();
        let (mut running, mut streams) = (FuturesUnordered::new(), Vec::new());
        loop {
            for (index, step) in steps.iter().enumerate() {
                if unstarted[index] && step.producers.iter().all(|&producer| !unfinished[producer]) {
                    unstarted[index] = false;
                    match self.request(step, values) {
                        Some(request) => running.push(async move { (index, self.call(step, request).await) }),
                        None => unfinished[index] = false,
                    }
                }
            }
            let Some((index, outcome)) = running.next().await else { return Ok(streams) };
            unfinished[index] = false;
            match outcome? {
                Outcome::Answered(response) => store(&steps[index], response, values),
                Outcome::Streaming(reply) => streams.push((index, reply)),
            }
        }
    }

    /// `None` if an input that the step needs was never made.
    fn request(&self, step: &Step, values: &Values) -> Option<Request> {
        let mut inputs = Vec::with_capacity(step.inputs.len());
        for Input { name, tensor, is_optional, rows } in &step.inputs {
            match &values[*tensor] {
                Some(value) => inputs.push(NamedTensor::new(name.clone(), rows.apply(value))),
                None if *is_optional => {}
                None => return None,
            }
        }
        let outputs = step.outputs.iter().filter(|(_, tensor)| self.needed_tensors[*tensor]);
        let may_stay =
            |&(_, tensor): &(_, usize)| step.gives_device_tensors && self.may_stay_on_device(tensor);
        let device_outputs = outputs.clone().map(may_stay).collect();
        let outputs = outputs.map(|(name, _)| name.clone()).collect();
        Some(Request { payload: Payload::Tensors(inputs), outputs, device_outputs, ..self.template.clone() })
    }

    /// Whether all that read `tensor`, the caller included, can do so on a GPU.
    fn may_stay_on_device(&self, tensor: usize) -> bool {
        let reads = |step: &Step| step.inputs.iter().any(|input| input.tensor == tensor);
        let mut steps = self.graph.steps.iter().zip(&self.needed_steps);
        (!self.wanted.contains(&tensor) || self.template.may_stay_on_device(&self.graph.tensors[tensor]))
            && steps.all(|(step, &is_needed)| step.takes_device_tensors || !(is_needed && reads(step)))
    }

    async fn call(&self, step: &Step, mut request: Request) -> Result<Outcome> {
        let member = self.graph.caller.resolve(&step.model, &step.version, &request).await?;
        request.signature = member.spec().signature_for_tensors(request.payload.tensors());
        let passes_on = step.is_stateful && request.sequence_key().is_some_and(|key| member.passes_on(&key));
        let is_stateful = passes_on || member.spec().controls.is_some();
        let reply = member.infer(request);
        if is_stateful {
            self.stateful_calls.fetch_add(1, Relaxed);
        }
        if step.streams {
            return Ok(Outcome::Streaming(reply));
        }
        let answer = reply.single().await;
        // A model's own code may have failed after it passed the step on. An ensemble ends the sequence itself.
        if is_stateful && answer.is_err() && (!passes_on || member.spec().is_ensemble()) {
            self.stateful_calls.fetch_sub(1, Relaxed);
        }
        answer.map(Outcome::Answered)
    }

    /// If nothing can come after these streams (`ends_request`), their last answer may be returned
    /// and not sent. It then ends the request, and a client that waits for the final flag on an
    /// answer with data gets it, as from Triton.
    fn forward_streams<'f>(
        &'f self,
        streams: Vec<(usize, Reply)>,
        values: &'f Values,
        ends_request: bool,
    ) -> BoxFuture<'f, Result<Option<Response>>> {
        let ends_request = ends_request && streams.len() == 1;
        let forwarded = streams.into_iter().map(move |(index, mut reply)| async move {
            let mut next = next_with_data(&mut reply).await;
            while let Some(response) = next.transpose()? {
                let mut values = values.clone();
                store(&self.graph.steps[index], response, &mut values);
                let inner = self.run_steps(Some(index), &mut values).await?;
                let already_sent = tokio::task::unconstrained(next_with_data(&mut reply)).now_or_never();
                let is_last = ends_request && matches!(already_sent, Some(None));
                let answer = match inner.is_empty() {
                    true => Some(self.outputs(&values)),
                    false => self.forward_streams(inner, &values, is_last).await?,
                };
                if is_last {
                    return Ok(answer);
                }
                if let Some((parts, answer)) = self.parts.as_ref().zip(answer) {
                    parts.send(Ok(answer)).await.map_err(|_| Error::cancelled())?;
                }
                next = match already_sent {
                    Some(next) => next,
                    None => next_with_data(&mut reply).await,
                };
            }
            Ok(None)
        });
        Box::pin(async { try_join_all(forwarded).await.map(|mut answers| answers.pop().flatten()) })
    }

    fn outputs(&self, values: &Values) -> Response {
        let wanted = self.graph.outputs.iter().filter(|(tensor, _)| self.wanted.contains(tensor));
        let made = wanted.filter_map(|&(tensor, rows)| {
            Some(NamedTensor::new(self.graph.tensors[tensor].clone(), rows.apply(values[tensor].as_ref()?)))
        });
        let parameters = self.template.sequence.as_ref().map(sequence_parameters).unwrap_or_default();
        Response { parameters, ..Payload::Tensors(made.collect()).into() }
    }
}

async fn next_with_data(reply: &mut Reply) -> Option<Result<Response>> {
    loop {
        match reply.next().await {
            Some(Ok(response)) if response.payload.tensors().is_empty() => {}
            other => return other,
        }
    }
}

/// Tells a client that streams many sequences which step an answer is for.
fn sequence_parameters(step: &SequenceStep) -> Parameters {
    let id = match &step.id {
        SequenceId::Number(id) => i64::try_from(*id).map_or(Parameter::Uint(*id), Parameter::Int),
        SequenceId::Text(id) => Parameter::Text(id.to_string()),
    };
    vec![
        ("sequence_id".into(), id),
        ("sequence_start".into(), Parameter::Bool(step.start)),
        ("sequence_end".into(), Parameter::Bool(step.end)),
    ]
}

fn store(step: &Step, response: Response, values: &mut Values) {
    for NamedTensor { name, tensor } in response.payload.into_tensors() {
        if let Some((_, index)) = step.outputs.iter().find(|(output, _)| *output == name) {
            values[*index] = Some(tensor);
        }
    }
}
