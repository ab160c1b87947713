//! Admits requests up to the model's limit, and runs each until it is answered or its caller leaves.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use infermux_model::{
    ChatInfo, Code, Error, Job, ModelSource, Payload, Request, RequestExecutor, Responder, Response, Result,
    Signature, Slot,
};
use infermux_tensor::Name;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::engine::{Address, CHAT_PATH, COMPLETIONS_PATH, Engine};
use crate::metrics::{Meter, Metrics};
use crate::object::quoted;
use crate::{generate, relay};

const DEFAULT_MAX_REQUESTS: usize = 256;

/// The signatures after the first, with the engine's path for each.
const RELAYED: [(&str, &str); 2] = [(ChatInfo::CHAT, CHAT_PATH), (ChatInfo::COMPLETIONS, COMPLETIONS_PATH)];

pub fn signatures() -> Vec<Signature> {
    let relayed =
        RELAYED.map(|(name, _)| Signature { name: name.into(), streams: true, ..Signature::default() });
    [generate::signature()].into_iter().chain(relayed).collect()
}

pub struct Generator {
    engine: Engine,
    shared: Arc<Shared>,
    max_requests: usize,
    places: Arc<Semaphore>,
    runtime: Handle,
}

pub struct Shared {
    name: Name,
    /// The model's name as JSON.
    pub quoted_name: Vec<u8>,
    /// What the engine calls the model.
    pub engine_model: String,
    pub allows_media_urls: bool,
    metrics: Metrics,
}

/// One request on its way through the engine.
pub struct Exchange<'a> {
    pub shared: &'a Shared,
    pub address: &'a Arc<Address>,
    pub meter: Meter<'a>,
    responder: &'a Responder,
}

impl Exchange<'_> {
    /// Waits for a slow reader, and so in the end does the engine.
    pub async fn send(&self, part: Response) -> Result<()> {
        if self.responder.send(Ok(part)).await { Ok(()) } else { Err(Error::cancelled()) }
    }
}

impl Generator {
    pub fn new(source: &ModelSource, engine: Engine, metrics: Metrics) -> Self {
        let settings = &source.options.engine;
        let max_requests =
            settings.max_requests.map_or(DEFAULT_MAX_REQUESTS, usize::from).min(Semaphore::MAX_PERMITS);
        let shared = Shared {
            name: source.name.clone(),
            quoted_name: quoted(&source.name),
            engine_model: engine.program().served_name.clone(),
            allows_media_urls: settings.allow_media_urls,
            metrics,
        };
        let places = Arc::new(Semaphore::new(max_requests));
        Self { engine, shared: Arc::new(shared), max_requests, places, runtime: Handle::current() }
    }

    fn start(&self, Job { request, responder }: Job) {
        let name = &self.shared.name;
        let Some(address) = self.engine.address() else {
            let message = format!("the engine of model '{name}' has stopped, and is being replaced");
            return responder.finish(Err(Error::new(Code::Unavailable, message).with_hint("retry later")));
        };
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            let limit = self.max_requests;
            let message =
                format!("Exceeds maximum queue size: model '{name}' has {limit} unanswered requests");
            let hint = "retry later, add replicas, or raise `engine.max_requests`";
            return responder.finish(Err(Error::new(Code::Overloaded, message).with_hint(hint)));
        };
        let shared = self.shared.clone();
        self.runtime.spawn(async move {
            let last = shared.run(request, &responder, &address).await;
            if last.as_ref().is_err_and(|error| {
                matches!(error.code(), Code::Internal | Code::Unavailable | Code::Overloaded)
            }) {
                address.suspicion.notify_one();
            }
            drop((place, address));
            responder.finish(last);
        });
    }
}

impl Shared {
    /// When the caller leaves, the connection to the engine closes, which stops the generation.
    async fn run(&self, request: Request, responder: &Responder, address: &Arc<Address>) -> Result<Response> {
        let parts = responder.relay().ok_or_else(|| Error::internal("the request cannot be streamed"))?;
        let is_counted = responder.has_client() && !request.is_uncounted;
        let meter = self.metrics.meter(is_counted.then_some(&request.owner));
        let mut exchange = Exchange { shared: self, address, meter, responder };
        let open = address.activity.open();
        let work = async {
            match (request.signature.checked_sub(1).and_then(|index| RELAYED.get(index)), &request.payload) {
                (None, Payload::Tensors(inputs)) => {
                    generate::run(&mut exchange, inputs, &request.parameters).await
                }
                (Some((_, path)), Payload::Opaque(message)) => {
                    relay::run(&mut exchange, path, message.body.clone()).await
                }
                _ => Err(Error::invalid(format!("model '{}' takes tensors only in `generate`", self.name))),
            }
        };
        tokio::select! {
            last = work => last,
            () = parts.closed() => {
                open.abandon();
                Err(Error::cancelled())
            }
        }
    }
}

impl RequestExecutor for Generator {
    /// The slot is free again at once: the engine has a queue of its own, which `places` bounds.
    fn execute(&self, _slot: Slot, jobs: Vec<Job>) {
        jobs.into_iter().for_each(|job| self.start(job));
    }

    fn is_ready(&self, _instance: usize) -> bool {
        self.engine.address().is_some()
    }

    fn process_ids(&self) -> Vec<u32> {
        vec![self.engine.process_id()]
    }

    fn metrics(&self) -> BoxFuture<'_, String> {
        Box::pin(async { self.shared.metrics.page(self.max_requests - self.places.available_permits()) })
    }
}
