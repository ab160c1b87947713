//! One inference, from what either protocol decoded to what it will encode.

mod inputs;
mod outputs;

use std::mem::take;
use std::time::Instant;

use http::HeaderMap;
use infermux_engine::{
    Code, Error, Model, ModelHandle, Parameter, Payload, Reply, Request, Response, Result, Signature,
};
use infermux_tensor::{Name, NamedTensor};
use infermux_web::{offload, rows};
pub(crate) use inputs::{Input, datatype, dimension, fit_shape};
pub(crate) use outputs::{Delivery, Outputs};
use smallvec::SmallVec;

use crate::parameters::{RequestParameters, TensorParameters, check_count};
use crate::trace::Trace;
use crate::{ProtocolOptions, State, forwarding};

pub(crate) const SIGNATURE_NAME: &str = "signature_name";

/// A request as it is being decoded.
#[derive(Default)]
pub(crate) struct Inference {
    pub request: Request,
    pub parameters: RequestParameters,
    pub tensors: Vec<NamedTensor>,
    shared_inputs: Vec<inputs::SharedInput>,
    /// One for each output that asks for binary data, classification or shared memory.
    deliveries: Vec<Delivery>,
}

impl From<rows::Inputs> for Inference {
    fn from(rows::Inputs { signature, tensors }: rows::Inputs) -> Self {
        Self { request: Request { signature, ..Request::default() }, tensors, ..Self::default() }
    }
}

/// What is known of a request from outside its body.
pub(crate) struct RequestContext<'a> {
    pub headers: &'a HeaderMap,
    pub protocol: &'a ProtocolOptions,
    pub deadline: Option<Instant>,
    pub trace: Option<Box<Trace>>,
    /// Whether the route can carry more than one answer.
    pub streams: bool,
}

/// A request that the core has taken.
pub(crate) struct Running {
    pub reply: Reply,
    pub outputs: Outputs,
    pub trace: Option<Box<Trace>>,
}

impl Running {
    /// Waits for the one answer, and has `encode` write it, on another thread if it is large. The trace
    /// ends when it is dropped, so the caller keeps it until the answer is ready to send.
    pub async fn answer<T: Send + 'static>(
        self,
        as_json: bool,
        encode: impl FnOnce(&Outputs, Response) -> Result<T> + Send + 'static,
    ) -> Result<(T, Option<Box<Trace>>)> {
        let Self { reply, outputs, mut trace } = self;
        let encoded = {
            let response = reply.single().await?;
            if let Some(trace) = &mut trace {
                trace.answered(&response);
            }
            offload(outputs.cost(&response.payload, as_json), move || {
                outputs.timed(|| encode(&outputs, response))
            })
        };
        Ok((encoded.await?, trace))
    }
}

impl Inference {
    pub fn set_parameter(&mut self, key: &str, value: Parameter) -> Result<()> {
        self.parameters.set(&mut self.request, key, value)
    }

    pub fn add_output(&mut self, name: &str, mut parameters: TensorParameters) -> Result<()> {
        let name = Name::new(name);
        let place = parameters.take_range().map_err(|error| about("output", &name, error))?;
        let TensorParameters { binary, classes, .. } = parameters;
        if place.is_some() && (binary || classes > 0) {
            let message = "it cannot set 'shared_memory_region' with 'binary_data' or 'classification'";
            return Err(about("output", &name, Error::invalid(message)));
        }
        if binary || classes > 0 || place.is_some() {
            self.deliveries.push(Delivery { name: name.clone(), binary, classes, place, window: None });
        }
        self.request.outputs.push(name);
        check_count(self.request.outputs.len(), "outputs")
    }

    /// Gives the request an id if it came with none.
    pub fn identify(&mut self) {
        const SYMBOLS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
        if self.request.id.is_empty() {
            // 100 random bits, in few enough characters to need no allocation.
            let bits = fastrand::u128(..);
            let id: [u8; 20] = std::array::from_fn(|place| SYMBOLS[(bits >> (5 * place)) as usize % 32]);
            self.request.id = Name::new(str::from_utf8(&id).unwrap_or_default());
        }
    }

    /// Leaves `self` empty. It is borrowed because a future holds an argument that it owns twice.
    pub async fn submit(
        &mut self,
        state: &State,
        model: ModelHandle,
        context: RequestContext<'_>,
    ) -> Result<Running> {
        if !self.shared_inputs.is_empty() {
            let shared = take(&mut self.shared_inputs);
            let read = Box::pin(inputs::read_shared(&state.regions, shared, model.takes_device_tensors()));
            self.tensors.extend(read.await?);
        }
        for delivery in &mut self.deliveries {
            let window = delivery.place.as_ref().map(|place| state.regions.window(place)).transpose();
            delivery.window = window.map_err(|error| about("output", &delivery.name, error))?;
        }

        let mut request = take(&mut self.request);
        if model.gives_device_tensors() {
            request.device_outputs = outputs::bound_for_gpus(&request.outputs, &self.deliveries);
        }
        request.payload = Payload::Tensors(take(&mut self.tensors));
        request.sequence = self.parameters.take_sequence();
        request.owner = state.server.key_name().into();
        request.deadline = context.deadline;
        let model = model.for_request(&request)?;
        request.signature = take_signature(&model, &mut request)?;
        if model.signatures()[request.signature].streams && !context.streams {
            let message = "this route doesn't support models with decoupled transaction policy";
            return Err(Error::new(Code::Unimplemented, message)
                .with_hint(format!("call '{}' with ModelStreamInfer or generate_stream", model.name())));
        }
        if request.outputs.len() > 1 {
            refuse_repeats(&request.outputs)?;
        }
        if let Some(pattern) = &context.protocol.forwarded_headers {
            forwarding::forward(pattern, context.headers, &mut request)?;
        }

        let trace = context.trace.and_then(|trace| state.tracer.sample(trace, &model, &request));
        let (id, signature) = (request.id.clone(), request.signature);
        let binary_by_default = self.parameters.binary_outputs && request.outputs.is_empty();
        let reply = state.server.infer(&model, request);
        let model = model.into_model();
        let outputs =
            Outputs { model, signature, id, deliveries: take(&mut self.deliveries), binary_by_default };
        Ok(Running { reply, outputs, trace })
    }
}

/// Says which tensor an error is about.
pub(crate) fn about(side: &str, name: &str, error: Error) -> Error {
    error.prefixed(format_args!("{side} '{name:.256}': "))
}

/// A model whose only entry point has no name gets `signature_name` like any other parameter.
fn take_signature(model: &Model, request: &mut Request) -> Result<usize> {
    let Some(at) = request.parameters.iter().position(|(key, _)| key == SIGNATURE_NAME) else {
        // A table has already been read for one.
        let by_inputs = || model.spec().signature_for_tensors(request.payload.tensors());
        return Ok(if request.signature > 0 { request.signature } else { by_inputs() });
    };
    if !has_named_signatures(model) {
        return Ok(0);
    }
    match request.parameters.remove(at).1 {
        Parameter::Text(name) => find_signature(model, &name),
        _ => Err(Error::invalid("Unable to parse 'signature_name': expected a string")),
    }
}

pub(crate) fn has_named_signatures(model: &Model) -> bool {
    model.signatures().iter().any(|signature| !signature.name.is_empty())
}

/// No name means the default.
pub(crate) fn find_signature(model: &Model, name: &str) -> Result<usize> {
    let signatures = model.signatures();
    signatures.iter().position(|signature| name.is_empty() || signature.name == name).ok_or_else(|| {
        let known: Vec<&str> =
            model.tensor_signatures().map(|(_, Signature { name, .. })| name.as_str()).collect();
        Error::invalid(format!("model '{}' has no signature '{name:.256}'", model.name()))
            .with_hint(format!("its signatures are {known:?}"))
    })
}

fn refuse_repeats(outputs: &[Name]) -> Result<()> {
    let mut sorted: SmallVec<[&Name; 8]> = outputs.iter().collect();
    sorted.sort_unstable();
    match sorted.windows(2).find(|pair| pair[0] == pair[1]) {
        Some([name, _]) => Err(Error::invalid(format!("output '{name:.256}' already exists in request"))
            .with_hint("list it once")),
        _ => Ok(()),
    }
}
