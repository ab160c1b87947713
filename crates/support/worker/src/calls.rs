//! What a worker's code asks of the server: inference on any model, and model control.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use infermux_model::{
    Callee, Code, Error, ModelCaller, Overrides, Owner, Payload, Request, Response, Result, VersionChoice,
};
use infermux_tensor::Name;
use infermux_triton_config as config;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::deadlock::{OpenCall, ReturnAddress};
use crate::description;
use crate::frame::{self, Frame, Header, Outbox, WINDOW, flag, kind};
use crate::in_flight::InFlightJobs;
use crate::payload::{self, RequestMeta};
use crate::pool::Shared;
use crate::wait_graph::InstanceId;
use crate::worker::Event;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Operation {
    Infer(Box<Inference>),
    IsReady {
        model: String,
        version: Value,
    },
    /// `files` gives the name and size of each file in the frame's body.
    Load {
        model: String,
        config: Option<String>,
        files: Vec<(String, usize)>,
    },
    Unload {
        model: String,
        dependents: bool,
    },
    /// Gives a configuration with its defaults filled in.
    CompleteConfig {
        config: Value,
    },
}

#[derive(Deserialize)]
struct Inference {
    model: String,
    version: Value,
    signature: Option<String>,
    stream: bool,
    jobs: Vec<u64>,
    /// The job whose trace the call belongs to, and the span in it, if not the job's own.
    part_of: Option<u64>,
    span: Option<u64>,
    request: RequestMeta,
}

pub enum Answer {
    Part(Result<Response>),
    Last(Result<Response>),
    Value(Value),
}

/// Dropping it cancels the call.
struct Running {
    task: AbortHandle,
    acknowledged: watch::Sender<usize>,
    parts_sent: u64,
    /// Set if the call is an inference.
    open: Option<OpenCall>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Calls {
    model: Name,
    instances: usize,
    server: Arc<dyn ModelCaller>,
    caller: InstanceId,
    events: UnboundedSender<Event>,
    running: HashMap<u64, Running>,
}

impl Calls {
    pub fn new(pool: &Shared, instance: usize, events: UnboundedSender<Event>) -> Self {
        Self {
            model: pool.options.name.clone(),
            instances: pool.options.default_instances,
            server: pool.options.caller.clone(),
            caller: InstanceId { model: pool.options.caller.id(), index: instance },
            events,
            running: HashMap::new(),
        }
    }

    pub fn start(&mut self, frame: Frame, in_flight: &InFlightJobs) {
        let mut operation = description::parse::<Operation>(&frame.meta);
        let (id, events) = (frame.header.id, self.events.clone());
        let (mut request, mut open) = (Request::default(), None);
        if let Ok(Operation::Infer(inference)) = &mut operation {
            request = std::mem::take(&mut inference.request).into_request(Payload::Empty);
            let callers = &mut request.callers;
            *callers = in_flight.callers_of(&inference.jobs);
            callers.retain(|name| *name != self.model);
            callers.push(self.model.clone());
            let parent = inference.part_of.and_then(|job| in_flight.trace_of(job));
            request.trace =
                parent.map(|parent| inference.span.map_or_else(|| parent.clone(), |span| parent.under(span)));
            let jobs =
                if inference.part_of.is_some() { inference.part_of.as_slice() } else { &inference.jobs };
            // A call for several requests at once has no one client.
            request.client =
                in_flight.requests(jobs).next().filter(|_| jobs.len() == 1).and_then(|it| it.client.clone());
            request.owner = in_flight.owner_of(jobs, request.sequence.as_ref().map(|step| &step.id));
            let address = ReturnAddress { model: self.model.clone(), call: id, events: events.clone() };
            match OpenCall::begin(&mut request, in_flight.requests(&inference.jobs), self.caller, address) {
                Ok(call) => open = Some(call),
                Err(error) => operation = Err(error),
            }
        }
        let (acknowledged, credit) = watch::channel(0);
        let (server, own_name, instances) = (self.server.clone(), self.model.clone(), self.instances);

        let call = Call { id, server, own_name, instances, events: events.clone(), credit, request };
        let task = tokio::spawn(async move {
            let answer = async { call.run(operation?, frame).await }.await;
            events.send(Event::Answer(id, answer.unwrap_or_else(|error| Answer::Last(Err(error))))).ok();
        });
        self.running.insert(id, Running { task: task.abort_handle(), acknowledged, parts_sent: 0, open });
    }

    /// Records that the worker is blocked on a call. Ignored if a part of the answer is still on its way.
    pub fn hold(&mut self, id: u64, (parts_taken, first_job): (u64, Option<u64>)) {
        if let Some(Running { open: Some(open), parts_sent, .. }) = self.running.get_mut(&id)
            && *parts_sent == parts_taken
        {
            open.hold(first_job);
        }
    }

    pub fn credit(&mut self, id: u64, cost: usize) {
        if let Some(call) = self.running.get(&id) {
            call.acknowledged.send_modify(|total| *total = total.saturating_add(cost));
        }
    }

    pub fn cancel(&mut self, id: u64, control: &mut Outbox) {
        self.answer(id, Answer::Last(Err(Error::new(Code::Cancelled, "the call was cancelled"))), control);
    }

    pub fn answer(&mut self, id: u64, answer: Answer, control: &mut Outbox) {
        let Some(call) = self.running.get_mut(&id) else { return };
        let header = Header::new(kind::REPLY, id);
        match answer {
            Answer::Part(response) => {
                call.parts_sent += 1;
                call.open.iter_mut().for_each(|open| open.hold(None));
                return payload::write_response(control, header, &response);
            }
            Answer::Last(response) => payload::write_response(control, header.with(flag::LAST), &response),
            Answer::Value(value) => control.json(header.with(flag::LAST), &json!({ "value": value })),
        }
        self.running.remove(&id);
    }
}

struct Call {
    id: u64,
    server: Arc<dyn ModelCaller>,
    own_name: Name,
    instances: usize,
    events: UnboundedSender<Event>,
    credit: watch::Receiver<usize>,
    /// An inference's request, without its payload.
    request: Request,
}

impl Call {
    async fn run(self, operation: Operation, frame: Frame) -> Result<Answer> {
        let value = match operation {
            Operation::Infer(inference) => {
                return self.infer(*inference, payload::read_payload(frame)?).await;
            }
            Operation::IsReady { model, version } => {
                json!(
                    self.server.ready(&model, &version_choice(&version)).is_ok_and(|model| model.is_ready())
                )
            }
            Operation::Load { model, config, files } => {
                self.may_control(&model)?;
                json!(self.server.load(&model, overrides(config, files, frame.body)?).await?)
            }
            Operation::Unload { model, dependents } => {
                self.may_control(&model)?;
                json!(self.server.unload(&model, dependents).await?)
            }
            Operation::CompleteConfig { config } => {
                let mut config = config::from_json(&config.to_string())?;
                config::normalise(&mut config, self.instances);
                config::to_json(&config)
            }
        };
        Ok(Answer::Value(value))
    }

    fn may_control(&self, model: &str) -> Result<()> {
        if self.own_name == model {
            return Err(Error::invalid(format!("model '{model}' cannot load or unload itself")));
        }
        Ok(())
    }

    /// A step that continues no sequence of its owner's may continue one of the model's own, which it
    /// began outside any request.
    async fn find(
        &self,
        name: &str,
        version: &VersionChoice,
        request: &mut Request,
    ) -> Result<Box<dyn Callee>> {
        let found = self.server.resolve(name, version, request).await;
        let is_further_step = request.sequence.as_ref().is_some_and(|step| !step.start);
        if is_further_step && !found.as_ref().is_ok_and(|model| model.continues(request)) {
            let own = Request { sequence: request.sequence.clone(), ..Request::default() };
            if let Ok(model) = self.server.resolve(name, version, &own).await
                && model.continues(&own)
            {
                request.owner = Owner::Nobody;
                return Ok(model);
            }
        }
        found
    }

    async fn infer(mut self, inference: Inference, payload: Payload) -> Result<Answer> {
        let mut request = Request { payload, ..std::mem::take(&mut self.request) };
        let name = inference.model;
        let version = version_choice(&inference.version);
        let model = self.find(&name, &version, &mut request).await?;
        request.signature = model.spec().signature_for_tensors(request.payload.tensors());
        if let Some(wanted) = inference.signature {
            request.signature = model.spec().signature_named(&wanted).ok_or_else(|| {
                Error::new(Code::NotFound, format!("model '{name}' has no signature '{wanted}'"))
            })?;
        }
        if !inference.stream {
            if model.spec().signatures.get(request.signature).is_some_and(|signature| signature.streams) {
                let message = format!("model '{name}' is using the decoupled transaction policy");
                return Err(
                    Error::invalid(message).with_hint("call it as a stream, with exec(decoupled=True)")
                );
            }
            return Ok(Answer::Last(model.infer(request).single().await));
        }
        let (mut reply, mut sent) = (model.infer(request), 0usize);
        while let Some(response) = reply.next().await {
            if reply.is_finished() {
                return Ok(Answer::Last(response));
            }
            sent +=
                frame::cost(response.as_ref().map_or(0, |response| payload::body_size(&response.payload)));
            self.events.send(Event::Answer(self.id, Answer::Part(response))).ok();
            self.credit.wait_for(|&acknowledged| sent.saturating_sub(acknowledged) < WINDOW).await.ok();
        }
        Ok(Answer::Last(Ok(Response::default())))
    }
}

/// A number, its digits, or a label. Triton spells "the latest" as -1 or as an empty text.
fn version_choice(version: &Value) -> VersionChoice {
    let text = version.as_str().unwrap_or_default();
    match version.as_i64().or_else(|| text.parse().ok()) {
        Some(number @ 0..) => VersionChoice::Number(number),
        None if !text.is_empty() => VersionChoice::Label(text.into()),
        _ => VersionChoice::Latest,
    }
}

fn overrides(config: Option<String>, sizes: Vec<(String, usize)>, mut body: Bytes) -> Result<Overrides> {
    let files = sizes.into_iter().map(|(name, size)| (name, body.split_to(size.min(body.len())))).collect();
    Ok(Overrides { config, files })
}
