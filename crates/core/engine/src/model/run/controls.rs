//! The tensors that the server adds to each step of a sequence: its controls and its state.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use infermux_model::{
    Error, Payload, Request, Result, SequenceControls, SequenceFlag, SequenceId, SequenceStep,
};
use infermux_tensor::{DataType, Name, NamedTensor, Tensor};

use crate::model::Job;
use crate::schedule::Measure;

/// Ids that the server gives to iterative requests start high, clear of clients' own, and stay
/// within every integer type that a correlation control may have.
const GENERATED_IDS: u64 = 1 << 30;

pub(in crate::model) struct Controls {
    pub spec: SequenceControls,
    generated: AtomicU64,
}

impl Controls {
    pub fn new(spec: SequenceControls) -> Self {
        Self { spec, generated: AtomicU64::new(0) }
    }

    pub fn supplies(&self, input: &str) -> bool {
        self.spec.flags.iter().any(|(name, ..)| name == input)
            || self.spec.correlation.iter().any(|(name, _)| name == input)
            || self.spec.states.iter().any(|(state, _)| state.name == input)
    }

    pub fn check(&self, model: &str, request: &mut Request, measure: &Measure) -> Result<()> {
        let is_unset =
            |id: &SequenceId| *id == SequenceId::Number(0) || *id == SequenceId::Text(Name::default());
        request.sequence.take_if(|step| is_unset(&step.id));
        if self.spec.is_iterative && request.sequence.is_none() {
            let id = self.own_id(GENERATED_IDS + self.generated.fetch_add(1, Relaxed) % GENERATED_IDS);
            request.sequence = Some(SequenceStep { id, start: true, end: true });
        }
        let Some(SequenceStep { id, .. }) = &request.sequence else {
            return Err(Error::invalid(format!(
                "inference request to model '{model}' must specify a non-zero or non-empty correlation ID"
            ))
            .with_hint("set the `sequence_id` parameter"));
        };
        if measure.rows != 1 {
            return Err(Error::invalid(format!(
                "inference request to model '{model}' must specify batch-size 1 due to requirements of sequence \
                 batcher, but it has {} rows",
                measure.rows
            )));
        }
        match &self.spec.correlation {
            Some((name, datatype)) if self.id_tensor(*datatype, id).is_none() => {
                let given = if matches!(id, SequenceId::Text(_)) { DataType::Bytes } else { DataType::U64 };
                Err(Error::invalid(format!(
                    "sequence batching control '{name}' data-type is '{given}', but model '{model}' expects \
                     '{datatype}': sequence id {id} does not fit"
                ))
                .with_hint("send a string for a BYTES control, and otherwise an integer in its range"))
            }
            _ => Ok(()),
        }
    }

    /// Adds controls and state to a step that is about to run. `state` is empty until a step sets it.
    pub fn prepare(&self, request: &mut Request, state: &mut Vec<NamedTensor>) {
        let Some(step) = &mut request.sequence else { return };
        // An iterative request ends when the model stops putting it back, and not before.
        step.end &= !self.spec.is_iterative;
        if step.start {
            state.clear();
        }
        let step = step.clone();
        self.add_tensors(request, Some(&step), state);
        if !request.outputs.is_empty() {
            request.outputs.extend(self.spec.states.iter().map(|(_, output)| output.clone()));
        }
    }

    /// Makes a step that has run ready to be prepared again, as `step`.
    pub fn prepare_repeat(&self, request: &mut Request, step: SequenceStep) {
        request.sequence = Some(step);
        request.outputs.retain(|name| self.spec.states.iter().all(|(_, output)| output != name));
    }

    /// Makes a warm-up sample a whole sequence of one step, unless `own` tensors say otherwise.
    pub fn prepare_sample(&self, request: &mut Request, own: Vec<NamedTensor>) {
        self.add_tensors(request, Some(&SequenceStep { id: self.own_id(1), start: true, end: true }), &[]);
        if let Payload::Tensors(inputs) = &mut request.payload {
            inputs.retain(|input| own.iter().all(|own| own.name != input.name));
            inputs.extend(own);
        }
    }

    /// Keeps a step's state outputs for the next step, and returns a number that stands for their
    /// shapes: 0 for the initial ones.
    pub fn carry_state(&self, state: &mut Vec<NamedTensor>, outputs: &[NamedTensor]) -> u64 {
        if state.is_empty() {
            state.extend(self.spec.states.iter().map(|(initial, _)| initial.clone()));
        }
        let (mut hasher, mut is_initial) = (DefaultHasher::new(), true);
        for (kept, (initial, output)) in state.iter_mut().zip(&self.spec.states) {
            if let Some(next) = outputs.iter().find(|next| next.name == *output) {
                kept.tensor = next.tensor.clone();
            }
            kept.tensor.shape().hash(&mut hasher);
            is_initial &= kept.tensor.shape() == initial.tensor.shape();
        }
        if is_initial { 0 } else { hasher.finish() }
    }

    pub fn fill_gaps(&self, mut rows: Vec<Option<Job>>) -> Vec<Job> {
        let Some(Some(last)) = rows.pop() else { return Vec::new() };
        let filler = std::cell::LazyCell::new(|| self.filler(&last.request));
        let fill = || Job::new(Request::clone(&filler), None);
        let mut jobs: Vec<Job> = rows.into_iter().map(|row| row.unwrap_or_else(fill)).collect();
        jobs.push(last);
        jobs
    }

    /// A row of zeros shaped like a prepared step, with READY false.
    pub fn filler(&self, like: &Request) -> Request {
        let zeros = like.payload.tensors().iter().map(|NamedTensor { name, tensor }| {
            let zeros = Tensor::zeros(tensor.datatype(), tensor.shape());
            NamedTensor::new(name.clone(), zeros.unwrap_or_else(|_| tensor.clone()))
        });
        let zeros: Vec<NamedTensor> = zeros.collect();
        let payload = Payload::Tensors(zeros.clone());
        let mut request = Request { payload, outputs: like.outputs.clone(), ..Request::default() };
        self.add_tensors(&mut request, None, &zeros);
        request
    }

    fn add_tensors(&self, request: &mut Request, step: Option<&SequenceStep>, state: &[NamedTensor]) {
        let Payload::Tensors(inputs) = &mut request.payload else { return };
        inputs.retain(|input| !self.supplies(&input.name));
        for (name, kind, tensors) in &self.spec.flags {
            let is_set = step.is_some_and(|step| match kind {
                SequenceFlag::Start => step.start,
                SequenceFlag::End => step.end,
                SequenceFlag::Ready => true,
            });
            inputs.push(NamedTensor::new(name.clone(), tensors[usize::from(is_set)].clone()));
        }
        if let Some((name, datatype)) = &self.spec.correlation {
            let id = step.and_then(|step| self.id_tensor(*datatype, &step.id));
            let tensor = id.or_else(|| Tensor::zeros(*datatype, &self.spec.shape).ok());
            inputs.extend(tensor.map(|tensor| NamedTensor::new(name.clone(), tensor)));
        }
        for (initial, _) in &self.spec.states {
            inputs.push(state.iter().find(|kept| kept.name == initial.name).unwrap_or(initial).clone());
        }
    }

    pub fn own_id(&self, number: u64) -> SequenceId {
        match self.spec.correlation {
            Some((_, DataType::Bytes)) => SequenceId::Text(number.to_string().into()),
            _ => SequenceId::Number(number),
        }
    }

    fn id_tensor(&self, datatype: DataType, id: &SequenceId) -> Option<Tensor> {
        let shape = &self.spec.shape;
        match (id, datatype) {
            (SequenceId::Text(text), DataType::Bytes) => Tensor::from_strings(shape, [text.as_bytes()]),
            (SequenceId::Number(id), DataType::U64) => Tensor::from_slice(shape, &[*id]),
            (SequenceId::Number(id), DataType::I64) => Tensor::from_slice(shape, &[i64::try_from(*id).ok()?]),
            (SequenceId::Number(id), DataType::U32) => Tensor::from_slice(shape, &[u32::try_from(*id).ok()?]),
            (SequenceId::Number(id), DataType::I32) => Tensor::from_slice(shape, &[i32::try_from(*id).ok()?]),
            _ => return None,
        }
        .ok()
    }
}
