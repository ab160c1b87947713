//! Runs a batch executor on made-up input before it serves, to learn whether it runs at all, and whether rows
//! get the same answers together as alone.
//!
//! A free first dimension does not prove rows independent: the model may take a softmax over it, read it as
//! time, or quantise by the batch's range. So the rows are distinct, non-zero and of different magnitudes,
//! and any doubt leaves batching off.

use std::cell::RefCell;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use infermux_model::samples::{floats, generate, is_float};
use infermux_model::{BatchExecutor, Call, Code, Error, ModelSource, Result, Signature, TensorSpec};
use infermux_system::watchdog::{GPU_START_LIMIT, RunPolicy, Watched, call_guarded};
use infermux_tensor::{Name, NamedTensor, Tensor, element_count, rows};

use crate::padding::Padder;
use crate::schedule::Measure;

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// A GPU multiplies FP32 with ten bits of mantissa, in an order that depends on the batch's size.
const GPU_TOLERANCE: f64 = 5e-3;

/// The magnitude of each row's floats.
const SCALES: [f64; 3] = [1.0, 0.21, 3.7];

/// Models refuse values and lengths that they cannot use, so several are tried: the length of free
/// dimensions, and the range of integers. Masks and segment ids take only 0 and 1.
const PATTERNS: [InputPattern; 3] = [InputPattern(8, 1..10), InputPattern(8, 0..2), InputPattern(64, 0..2)];
/// GPU kernels may not check indexes, and a fault in one breaks CUDA for the whole process.
const GPU_PATTERNS: [InputPattern; 2] = [InputPattern(8, 0..2), InputPattern(64, 0..2)];

struct InputPattern(usize, std::ops::Range<i32>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Verdict {
    /// With the size and time of each run, from which the batcher starts to learn.
    Independent(Vec<(Measure, Duration)>),
    /// Its outputs do not have one row for each row of input.
    OtherRows,
    /// Why not, as the end of a sentence.
    Unproven(String),
}

impl Verdict {
    /// The probe's runs, or why rows may not be batched.
    pub fn into_runs(self) -> Result<Vec<(Measure, Duration)>, String> {
        match self {
            Self::Independent(runs) => Ok(runs),
            Self::OtherRows => Err("its outputs do not have one row for each row of input".into()),
            Self::Unproven(why) => Err(why),
        }
    }
}

pub(super) enum ProbeKind {
    Runs,
    /// Whether each output has as many rows as the input, whatever they hold. A no is [`Verdict::OtherRows`].
    KeepsRows,
    /// Whether rows joined in this way get the answers that they get alone.
    Batches(Padder),
}

/// An error means that no input could work.
pub(super) fn probe(
    source: &ModelSource,
    model: &Arc<dyn BatchExecutor>,
    index: usize,
    signature: &Signature,
    kind: ProbeKind,
) -> Result<Verdict> {
    let limit = if model.gpu_instances() > 0 { GPU_START_LIMIT } else { TIME_LIMIT };
    let policy = RunPolicy { limit: Some(limit), ..RunPolicy::default() };
    let watched = Watched::new(&source.name, source.version, Instant::now(), policy);
    let (model, signature) = (Arc::clone(model), signature.clone());
    let probe = Probe { model, index, signature, watched, runs: RefCell::default() };
    let (sender, receiver) = mpsc::channel();
    // A run that will not stop is left to finish on its thread.
    crate::threads::spawn(tokio::runtime::Handle::current(), move || drop(sender.send(probe.verdict(&kind))));
    let late = |_| Ok(Verdict::Unproven(format!("the probe took over {limit:?}")));
    receiver.recv_timeout(limit).unwrap_or_else(late)
}

struct Probe {
    model: Arc<dyn BatchExecutor>,
    index: usize,
    signature: Signature,
    watched: Watched,
    runs: RefCell<Vec<(Measure, Duration)>>,
}

impl Probe {
    fn verdict(self, kind: &ProbeKind) -> Result<Verdict> {
        let mut refusal = String::new();
        for pattern in if self.is_on_gpu() { &GPU_PATTERNS[..] } else { &PATTERNS } {
            let attempt = match kind {
                ProbeKind::Batches(padder) => self.compare(pattern, padder),
                ProbeKind::KeepsRows => self.count_rows(pattern),
                ProbeKind::Runs => self
                    .row(pattern, 0, &Padder::None)
                    .and_then(|row| self.run(row))
                    .map(|_| Verdict::Independent(Vec::new())),
            };
            match attempt {
                Ok(verdict) => return self.try_other_gpus(pattern).map(|()| verdict),
                Err(error) if self.is_fatal(&error) => {
                    return Err(error.prefixed("the model cannot run: "));
                }
                Err(error) => {
                    refusal = error.message().lines().next().unwrap_or("").chars().take(160).collect()
                }
            }
        }
        Ok(Verdict::Unproven(format!("it refused the probe's input ({refusal})")))
    }

    fn is_on_gpu(&self) -> bool {
        self.model.gpu_instances() > 0
    }

    /// A model that has no room to run one row has not fitted on its GPU.
    fn is_fatal(&self, error: &Error) -> bool {
        self.model.is_fatal(error) || (self.is_on_gpu() && error.code() == Code::ResourceExhausted)
    }

    /// Each GPU instance starts its own kernels, which no client should wait for.
    fn try_other_gpus(&self, pattern: &InputPattern) -> Result<()> {
        let run = |instance| self.run_on(instance, self.row(pattern, 0, &Padder::None)?);
        let mut errors = (1..self.model.gpu_instances()).filter_map(|instance| run(instance).err());
        errors.find(|error| self.is_fatal(error)).map_or(Ok(()), Err)
    }

    fn count_rows(&self, pattern: &InputPattern) -> Result<Verdict> {
        let inputs = (0..SCALES.len()).map(|row| self.row(pattern, row, &Padder::None));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let differs = |outputs: Vec<NamedTensor>, count: usize| {
            outputs.iter().any(|output| output.tensor.shape().first() != Some(&count))
        };
        // A count that depends on the values may be right once by chance.
        let others = || join(&inputs[1..], &Padder::None).and_then(|joined| self.run(joined).ok());
        if differs(self.run(inputs[0].clone())?, 1)
            || others().is_some_and(|it| differs(it, inputs.len() - 1))
        {
            return Ok(Verdict::OtherRows);
        }
        Ok(Verdict::Independent(Vec::new()))
    }

    fn compare(&self, pattern: &InputPattern, padder: &Padder) -> Result<Verdict> {
        let inputs =
            (0..SCALES.len()).map(|row| self.row(pattern, row, padder)).collect::<Result<Vec<_>>>()?;
        let alone = inputs.iter().map(|row| self.run(row.clone())).collect::<Result<Vec<_>>>()?;
        let unproven = |reason: &str| Ok(Verdict::Unproven(reason.into()));
        let Some(together) = join(&inputs, padder).and_then(|joined| self.run(joined).ok()) else {
            return unproven("it runs single rows but not a batch of them");
        };
        let least = if self.is_on_gpu() { GPU_TOLERANCE } else { 0.0 };
        let agree = |a: &Tensor, b: &Tensor| agree(a, b, least);
        for (row, expected) in alone.iter().enumerate() {
            let Some(mut answer) = take_row(&together, row) else {
                return Ok(Verdict::OtherRows);
            };
            if let Padder::AlongAxes(axes) = padder {
                axes.trim(&mut answer, axes.length(&inputs[row]).unwrap_or(0))?;
            }
            if let Some((wrong, _)) = answer.iter().zip(expected).find(|(a, b)| !agree(&a.tensor, &b.tensor))
            {
                let cause = if matches!(padder, Padder::None) {
                    "its rows affect each other in"
                } else {
                    "it changes"
                };
                return unproven(&format!("{cause} output '{}'", wrong.name));
            }
        }
        let is_same =
            |row: &Vec<NamedTensor>| row.iter().zip(&alone[0]).all(|(a, b)| agree(&a.tensor, &b.tensor));
        if alone.iter().all(is_same) {
            return unproven("the probe's rows all got the same answer, which proves nothing");
        }
        Ok(Verdict::Independent(self.runs.take()))
    }

    fn row(
        &self,
        InputPattern(free_length, integers): &InputPattern,
        row: usize,
        padder: &Padder,
    ) -> Result<Vec<NamedTensor>> {
        let mut random = fastrand::Rng::with_seed(row as u64 + 1);
        let make = |spec: &TensorSpec| {
            let padded = if let Padder::AlongAxes(axes) = padder { axes.axis_of(&spec.name) } else { None };
            let free =
                |axis| if axis == 0 { 1 } else { free_length + 3 * row * usize::from(Some(axis) == padded) };
            let length = |(axis, &dim)| usize::try_from(dim).unwrap_or(free(axis));
            let shape: Vec<usize> =
                spec.dims.as_deref().unwrap_or(&[-1]).iter().enumerate().map(length).collect();
            let (mut places, count) = (1.., element_count(&shape).ok());
            let tensor = generate(spec.datatype, &shape, || match places.next() {
                _ if is_float(spec.datatype) => SCALES[row] * (0.1 + 0.9 * random.f64()),
                // Keeps rows of 0s and 1s distinct, however short they are.
                place if place == count && self.is_on_gpu() => f64::from(row != 1),
                // No row is all zeros, which is no valid mask, and rows of one value still differ.
                Some(1) => (1 + row as i32 % (integers.end - 1)).into(),
                _ => random.i32(integers.clone()).into(),
            });
            tensor.map(|tensor| NamedTensor::new(spec.name.clone(), tensor))
        };
        self.signature.inputs.iter().filter(|spec| !spec.optional).map(make).collect()
    }

    fn run(&self, inputs: Vec<NamedTensor>) -> Result<Vec<NamedTensor>> {
        self.run_on(0, inputs)
    }

    fn run_on(&self, instance: usize, inputs: Vec<NamedTensor>) -> Result<Vec<NamedTensor>> {
        let outputs: Vec<Name> = self.signature.outputs.iter().map(|spec| spec.name.clone()).collect();
        let rows = inputs.first().and_then(|input| input.tensor.shape().first()).copied().unwrap_or(1);
        let bytes = inputs.iter().map(|input| input.tensor.data().len()).sum();
        let started = Instant::now();
        let call = Call {
            instance,
            signature: self.index,
            inputs: &inputs,
            outputs: &outputs,
            deadline: self.watched.deadline,

            ..Call::default()
        };
        let mut outputs = call_guarded(&*self.model, call, Some(&self.watched))?;
        self.runs.borrow_mut().push((Measure { shape: 0, rows, bytes }, started.elapsed()));
        outputs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(outputs)
    }
}

fn join(parts: &[Vec<NamedTensor>], padder: &Padder) -> Option<Vec<NamedTensor>> {
    let join_column = |(column, first): (usize, &NamedTensor)| {
        let tensors: Vec<_> = parts.iter().map(|part| &part[column].tensor).collect();
        Some(NamedTensor::new(first.name.clone(), padder.join(&first.name, &tensors).ok()?))
    };
    parts.first()?.iter().enumerate().map(join_column).collect()
}

fn take_row(outputs: &[NamedTensor], row: usize) -> Option<Vec<NamedTensor>> {
    let take = |NamedTensor { name, tensor }: &NamedTensor| {
        Some(NamedTensor::new(name.clone(), rows::split(tensor, &[1; SCALES.len()]).ok()?.swap_remove(row)))
    };
    outputs.iter().map(take).collect()
}

/// Floats may differ by the rounding that a kernel for another batch size brings.
fn agree(a: &Tensor, b: &Tensor, least_tolerance: f64) -> bool {
    let (Some((left, tolerance)), Some((right, _))) = (floats(a), floats(b)) else { return a == b };
    let tolerance = tolerance.max(least_tolerance);
    let scale = left.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most));
    let is_close =
        |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * scale;
    a.shape() == b.shape() && left.iter().zip(&right).all(is_close)
}
