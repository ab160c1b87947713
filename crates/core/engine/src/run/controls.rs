//! The tensors that the server adds to each step of a sequence: its controls and its state.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use infermux_tensor::{DataType, Name, NamedTensor, Tensor};
use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::inference::model_sequence_batching::control::Kind;
use infermux_wire::inference::model_sequence_batching::initial_state::StateData;
use infermux_wire::inference::model_sequence_batching::{Control, State, StrategyChoice};
use infermux_wire::inference::{ModelConfig, ModelSequenceBatching};

use crate::config::datatype;
use crate::model::{Measure, check_size, read_model_file};
use crate::{Error, Job, Payload, Request, Responder, Result, SequenceId, SequenceStep};

/// Ids that the server gives to iterative requests start high, clear of clients' own, and stay
/// within every integer type that a correlation control may have.
const GENERATED_IDS: u64 = 1 << 30;

pub(crate) fn sequence_config(config: &ModelConfig) -> Option<&ModelSequenceBatching> {
    match &config.scheduling_choice {
        Some(SchedulingChoice::SequenceBatching(sequence)) => Some(sequence),
        _ => None,
    }
}

pub(crate) struct Controls {
    pub is_iterative: bool,
    pub keeps_rows: bool,
    /// Each with its tensors for false and true.
    flags: Vec<(Name, Kind, [Tensor; 2])>,
    correlation: Option<(Name, DataType)>,
    /// The shape of one control value.
    shape: Vec<usize>,
    /// Each state's input with its initial value, and the output that replaces it.
    states: Vec<(NamedTensor, Name)>,
    generated: AtomicU64,
}

impl Controls {
    pub fn new(config: &ModelConfig, model_dir: &Path) -> Result<Option<Self>> {
        let Some(sequence) = sequence_config(config) else { return Ok(None) };
        let batch = &[1][..usize::from(config.max_batch_size > 0)];
        let shape = [batch, &[1]].concat();
        let (mut flags, mut correlation) = (Vec::new(), None);
        for input in &sequence.control_input {
            let name = Name::from(&input.name);
            for control in &input.control {
                if control.kind() == Kind::ControlSequenceCorrid {
                    correlation = Some((name.clone(), datatype(control.data_type).unwrap_or(DataType::U64)));
                } else {
                    let missing =
                        || Error::invalid(format!("control '{name}' needs values for false and true"));
                    flags.push((
                        name.clone(),
                        control.kind(),
                        flag_tensors(control, &shape).ok_or_else(missing)?,
                    ));
                }
            }
        }
        let states = sequence.state.iter().map(|state| {
            let initial = initial_state(state, batch, model_dir).map_err(|error| {
                error.prefixed(format!("the initial value of state '{}': ", state.input_name))
            })?;
            Ok((NamedTensor::new(&state.input_name, initial), Name::from(&state.output_name)))
        });
        Ok(Some(Self {
            is_iterative: sequence.iterative_sequence,
            keeps_rows: !matches!(sequence.strategy_choice, Some(StrategyChoice::Oldest(_))),
            states: states.collect::<Result<_>>()?,
            generated: AtomicU64::new(0),
            flags,
            correlation,
            shape,
        }))
    }

    pub fn supplies(&self, input: &str) -> bool {
        self.flags.iter().any(|(name, ..)| name == input)
            || self.correlation.iter().any(|(name, _)| name == input)
            || self.states.iter().any(|(state, _)| state.name == input)
    }

    pub fn check(&self, model: &str, request: &mut Request, measure: &Measure) -> Result<()> {
        let is_unset =
            |id: &SequenceId| *id == SequenceId::Number(0) || *id == SequenceId::Text(Name::default());
        request.sequence.take_if(|step| is_unset(&step.id));
        if self.is_iterative && request.sequence.is_none() {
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
        match &self.correlation {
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
    pub fn prepare(&self, job: &mut Job, state: &mut Vec<NamedTensor>) {
        let Some(step) = &mut job.request.sequence else { return };
        // An iterative request ends when the model stops putting it back, and not before.
        step.end &= !self.is_iterative;
        if step.start {
            state.clear();
        }
        let step = step.clone();
        self.add_tensors(&mut job.request, Some(&step), state);
        if !job.request.outputs.is_empty() {
            job.request.outputs.extend(self.states.iter().map(|(_, output)| output.clone()));
        }
    }

    /// Makes a step that has run ready to be prepared again, as `step`.
    pub fn prepare_repeat(&self, request: &mut Request, step: SequenceStep) {
        request.sequence = Some(step);
        request.outputs.retain(|name| self.states.iter().all(|(_, output)| output != name));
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
            state.extend(self.states.iter().map(|(initial, _)| initial.clone()));
        }
        let (mut hasher, mut is_initial) = (DefaultHasher::new(), true);
        for (kept, (initial, output)) in state.iter_mut().zip(&self.states) {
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
        let filler = std::cell::LazyCell::new(|| self.filler(&last.request).request);
        let fill = || Job { request: Request::clone(&filler), responder: Responder::nobody() };
        let mut jobs: Vec<Job> = rows.into_iter().map(|row| row.unwrap_or_else(fill)).collect();
        jobs.push(last);
        jobs
    }

    /// A row of zeros shaped like a prepared step, with READY false.
    pub fn filler(&self, like: &Request) -> Job {
        let zeros = like.payload.tensors().iter().map(|NamedTensor { name, tensor }| {
            let zeros = Tensor::zeros(tensor.datatype(), tensor.shape());
            NamedTensor::new(name.clone(), zeros.unwrap_or_else(|_| tensor.clone()))
        });
        let zeros: Vec<NamedTensor> = zeros.collect();
        let payload = Payload::Tensors(zeros.clone());
        let mut request = Request { payload, outputs: like.outputs.clone(), ..Request::default() };
        self.add_tensors(&mut request, None, &zeros);
        Job { request, responder: Responder::nobody() }
    }

    fn add_tensors(&self, request: &mut Request, step: Option<&SequenceStep>, state: &[NamedTensor]) {
        let Payload::Tensors(inputs) = &mut request.payload else { return };
        inputs.retain(|input| !self.supplies(&input.name));
        for (name, kind, tensors) in &self.flags {
            let is_set = step.is_some_and(|step| match kind {
                Kind::ControlSequenceStart => step.start,
                Kind::ControlSequenceEnd => step.end,
                _ => true,
            });
            inputs.push(NamedTensor::new(name.clone(), tensors[usize::from(is_set)].clone()));
        }
        if let Some((name, datatype)) = &self.correlation {
            let id = step.and_then(|step| self.id_tensor(*datatype, &step.id));
            let tensor = id.or_else(|| Tensor::zeros(*datatype, &self.shape).ok());
            inputs.extend(tensor.map(|tensor| NamedTensor::new(name.clone(), tensor)));
        }
        for (initial, _) in &self.states {
            inputs.push(state.iter().find(|kept| kept.name == initial.name).unwrap_or(initial).clone());
        }
    }

    pub fn own_id(&self, number: u64) -> SequenceId {
        match self.correlation {
            Some((_, DataType::Bytes)) => SequenceId::Text(number.to_string().into()),
            _ => SequenceId::Number(number),
        }
    }

    fn id_tensor(&self, datatype: DataType, id: &SequenceId) -> Option<Tensor> {
        let shape = &self.shape;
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

fn flag_tensors(control: &Control, shape: &[usize]) -> Option<[Tensor; 2]> {
    let spell = |index: usize| match (&control.int32_false_true[..], &control.fp32_false_true[..]) {
        (values @ [_, _], _) => Tensor::from_slice(shape, &[values[index]]).ok(),
        (_, values @ [_, _]) => Tensor::from_slice(shape, &[values[index]]).ok(),
        _ => Tensor::new(DataType::Bool, shape, vec![u8::from(*control.bool_false_true.get(index)?)]).ok(),
    };
    Some([spell(0)?, spell(1)?])
}

fn initial_state(state: &State, batch: &[usize], model_dir: &Path) -> Result<Tensor> {
    let datatype = datatype(state.data_type).ok_or_else(|| Error::invalid("the state has no `data_type`"))?;
    let initial = state.initial_state.first();
    let dims = initial.map_or(&state.dims, |initial| &initial.dims);
    let lengths = dims.iter().map(|&dim| usize::try_from(dim).unwrap_or(1));
    let shape: Vec<usize> = batch.iter().copied().chain(lengths).collect();
    check_size(datatype, &shape)?;
    let tensor = match initial.and_then(|initial| initial.state_data.as_ref()) {
        Some(StateData::DataFile(file)) => {
            Tensor::new(datatype, &shape, read_model_file(model_dir, "initial_state", file)?)
        }
        _ => Tensor::zeros(datatype, &shape),
    };
    tensor.map_err(|error| Error::invalid(error.to_string()))
}
