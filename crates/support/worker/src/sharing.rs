//! Tensors that reach a worker, or leave it, without leaving its GPU.
//! `python/infermux/_worker/sharing.py` is the other end, and describes the messages.

use std::collections::HashMap;
use std::future::pending;
use std::sync::{Arc, Once};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use infermux_gpu::{Block, Exchange, Place, SharedBuffer};
use infermux_model::{Error, Payload, Request, Response, Result};
use infermux_tensor::{NamedTensor, Tensor};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Interval;

use crate::description::parse;
use crate::payload::datatype_named;
use crate::worker::{Event, ticker};

const RETIREMENT_CHECK: Duration = Duration::from_millis(500);

/// One worker's use of its instance's exchange.
pub struct Sharing {
    exchange: Arc<Exchange>,
    /// By their handles, the blocks that the worker may have open.
    opened: HashMap<String, Arc<Block>>,
    retirement_check: Interval,
    events: UnboundedSender<Event>,
}

/// A worker's request for GPU memory for these jobs' outputs.
#[derive(Deserialize)]
pub struct OutputAllocation {
    jobs: Vec<u64>,
    size: usize,
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    gpu: Vec<Output>,
}

#[derive(Deserialize)]
struct Output {
    name: String,
    position: usize,
    datatype: String,
    shape: Vec<usize>,
    offset: usize,
}

impl Sharing {
    pub fn new(exchange: Arc<Exchange>, events: UnboundedSender<Event>) -> Self {
        // This worker may be able to open blocks although the previous one could not.
        exchange.set_usable(true);
        Self { exchange, opened: HashMap::new(), retirement_check: ticker(RETIREMENT_CHECK), events }
    }

    pub fn allocate(&self, call: u64, OutputAllocation { jobs, size }: OutputAllocation) {
        let (exchange, events) = (Arc::clone(&self.exchange), self.events.clone());
        tokio::task::spawn_blocking(move || {
            events.send(Event::Allocated { call, jobs, buffer: exchange.lend(size) }).ok();
        });
    }

    /// Sends a job's inputs through the host, to a worker that cannot open their blocks. Later jobs' inputs
    /// go that way from the start.
    pub fn fetch(&self, call: u64, mut inputs: Vec<NamedTensor>) {
        self.exchange.set_usable(false);
        let events = self.events.clone();
        tokio::task::spawn_blocking(move || {
            let moved = inputs.iter_mut().try_for_each(|input| input_to_host(&mut input.tensor));
            let inputs = moved.map(|()| Payload::Tensors(inputs).into());
            events.send(Event::Fetched { call, inputs }).ok();
        });
    }

    /// The inputs that are on the GPU, and the outputs that may stay there. Null if there are none.
    pub fn describe(&mut self, request: &Request) -> Value {
        let mut inputs = Vec::new();
        for (position, NamedTensor { name, tensor }) in request.payload.tensors().iter().enumerate() {
            let Some(place) = self.exchange.place(tensor) else { continue };
            inputs.push(json!({
                "name": name.as_str(),
                "position": position,
                "datatype": tensor.datatype().name(),
                "shape": tensor.shape(),
                "handle": self.export_handle(&place),
                "offset": place.offset,
            }));
        }
        let outputs = request.outputs.iter().map(|name| name.as_str());
        let outputs: Vec<_> = outputs.filter(|name| request.may_stay_on_device(name)).collect();
        match inputs.is_empty() && outputs.is_empty() {
            true => Value::Null,
            false => json!({ "inputs": inputs, "outputs": outputs }),
        }
    }

    /// Returns the IPC handle of `place`'s block, and keeps the block until the worker closes it.
    pub fn export_handle(&mut self, place: &Place<'_>) -> String {
        let handle = STANDARD.encode(place.handle);
        self.opened.entry(handle.clone()).or_insert_with(|| Arc::clone(place.block));
        handle
    }
}

/// Waits for blocks that the worker should close, which must be held until it has.
pub async fn retired(sharing: &mut Option<Sharing>) -> (Vec<String>, Vec<Arc<Block>>) {
    let Some(sharing) = sharing else { return pending().await };
    loop {
        sharing.retirement_check.tick().await;
        sharing.exchange.trim();
        if sharing.opened.values().any(|block| block.is_retired()) {
            return sharing.opened.extract_if(|_, block| block.is_retired()).unzip();
        }
    }
}

pub fn input_to_host(input: &mut Tensor) -> Result<()> {
    input.move_to_host().map_err(|error| Error::internal(format!("an input: {error}")))
}

pub fn warn_of_host_copy(cause: &Error) {
    static WARNING: Once = Once::new();
    WARNING
        .call_once(|| tracing::warn!("a worker's tensors pass through the host, which is slower: {cause}"));
}

/// Adds to `response` the outputs that its `meta` says are in `buffer`.
pub fn add_outputs(mut response: Response, meta: &[u8], buffer: &SharedBuffer) -> Result<Response> {
    let (Payload::Tensors(outputs), [_, ..]) = (&mut response.payload, meta) else { return Ok(response) };
    for Output { name, position, datatype, shape, offset } in parse::<Answer>(meta)?.gpu {
        let wrong = |cause| Error::internal(format!("the model's tensor '{name}' is wrong: {cause}"));
        let datatype = datatype_named(&datatype).ok_or_else(|| wrong(format!("it is of {datatype}")))?;
        let tensor = buffer.tensor(datatype, &shape, offset).map_err(|error| wrong(error.to_string()))?;
        outputs.insert(position.min(outputs.len()), NamedTensor::new(name, tensor));
    }
    Ok(response)
}
