//! Cuts a batch of many rows into pieces, which run at once on the cores that are idle.
//!
//! It is done only for a signature whose rows the probe found independent. If any piece fails, the batch runs
//! whole, so that errors, retries and refusals of memory are those of the whole batch.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use infermux_model::{BatchExecutor, Call, ModelSpec, Result, RunContext, StopSignal};
use infermux_system::cores;
use infermux_system::memory::Reservation;
use infermux_system::watchdog::{Cause, Signal, Watched, call_guarded, call_metered};
use infermux_tensor::{NamedTensor, Tensor, rows};

use crate::model::slot::Slot;
use crate::plan::{LEAST_PIECE_ROWS, Plan};

/// Several times what it takes to wake a thread.
const LEAST_WORK: Duration = Duration::from_micros(250);

type Tensors = Vec<NamedTensor>;

#[derive(Default)]
pub(super) struct Cutter {
    /// Of input, summed over the pieces of the last batch; 0 before the first. The scheduler's own estimate
    /// would fall as pieces are added.
    picoseconds_per_byte: AtomicU64,
    /// The pieces' outputs once differed in shape.
    has_failed_to_join: AtomicBool,
}

impl Cutter {
    /// `None` if the signature's batches must run whole.
    pub fn new(
        spec: &ModelSpec,
        signature: usize,
        plan: &Plan,
        executor: &dyn BatchExecutor,
    ) -> Option<Self> {
        // The probe gives a model none of these.
        let has_other_tensors = spec.signatures[signature].inputs.iter().any(|input| input.optional)
            || !spec.layout.ragged.is_empty()
            || !spec.layout.shape_tensors.is_empty()
            || spec.layout.has_batch_tensors();
        (plan.has_independent_rows && !has_other_tensors && spec.instances > 1 && executor.takes_pieces())
            .then(Self::default)
    }

    /// In place of [`call_guarded`].
    pub fn call(
        &self,
        slot: &Slot,
        model: &Arc<dyn BatchExecutor>,
        call: Call<'_>,
        watched: &Watched,
    ) -> Result<Tensors> {
        let rows = call.inputs.first().and_then(|input| input.tensor.shape().first()).copied().unwrap_or(0);
        if rows < 2 * LEAST_PIECE_ROWS || !slot.may_spread() || self.has_failed_to_join.load(Relaxed) {
            return call_guarded(&**model, call, Some(watched));
        }
        let bytes = call.inputs.iter().map(|input| input.tensor.byte_size() as u64).sum::<u64>().max(1);
        let work = match self.picoseconds_per_byte.load(Relaxed) {
            0 => slot.expected(),
            each => Duration::from_nanos(each.saturating_mul(bytes) / 1000),
        };
        let sizes = sizes(rows, work, cores::idle().min(slot.model.spec.instances));
        let (outputs, took) = match self.in_pieces(slot, model, call, watched, &sizes) {
            Some(done) => done,
            None => {
                let started = Instant::now();
                (call_guarded(&**model, call, Some(watched))?, started.elapsed())
            }
        };
        self.picoseconds_per_byte.store((took.as_nanos() as u64).saturating_mul(1000) / bytes, Relaxed);
        Ok(outputs)
    }

    /// Also gives the sum of the pieces' times.
    fn in_pieces(
        &self,
        slot: &Slot,
        model: &Arc<dyn BatchExecutor>,
        call: Call<'_>,
        watched: &Watched,
        sizes: &[usize],
    ) -> Option<(Tensors, Duration)> {
        if sizes.len() < 2 {
            return None;
        }
        let pieces = cut(call.inputs, sizes)?;
        let signals: Arc<[Signal]> = sizes.iter().map(|_| Signal::default()).collect();
        let stop_all = |signals: &[Signal]| signals.iter().for_each(|it| it.stop(Cause::CallersLeft));
        let shared = Arc::clone(&signals);
        watched.signal.on_stop(Box::new(move || stop_all(&shared)));

        let (sender, receiver) = mpsc::channel();
        let Call { instance, signature, deadline, .. } = call;
        for (index, inputs) in pieces.into_iter().enumerate().rev() {
            let (model, signals, sender) = (Arc::clone(model), Arc::clone(&signals), sender.clone());
            let (outputs, core) = (call.outputs.to_vec(), cores::occupy());
            let run = move || {
                let (context, started) = (RunContext(Some(&signals[index])), Instant::now());
                let (inputs, outputs) = (&inputs[..], &outputs[..]);
                let call =
                    Call { instance, signature, inputs, outputs, deadline, context, ..Call::default() };
                let outputs = call_metered(&*model, call).0.inspect_err(|_| stop_all(&signals)).ok();
                // The batch may end, and its model be unloaded, as soon as this is sent.
                drop((core, model));
                drop(sender.send((index, outputs, started.elapsed())));
            };
            if index == 0 { run() } else { crate::threads::spawn(slot.model.serving.runtime.clone(), run) }
        }
        drop(sender);
        let mut ended: Vec<_> = receiver.iter().take(sizes.len()).collect();
        ended.sort_by_key(|(index, ..)| *index);
        let took = ended.iter().map(|(.., took)| *took).sum();
        let answers: Vec<Tensors> =
            ended.into_iter().map(|(_, outputs, _)| outputs).collect::<Option<_>>()?;

        let bytes = answers.iter().flatten().map(|output| output.tensor.byte_size()).sum();
        let _room = Reservation::new(bytes, answers.iter().flatten()).ok()?;
        let joined = join(&answers, sizes);
        self.has_failed_to_join.fetch_or(joined.is_none(), Relaxed);
        Some((joined?, took))
    }
}

/// The rows of each piece, for a batch that would take one core the time of `work`.
fn sizes(rows: usize, work: Duration, cores: usize) -> Vec<usize> {
    let worthwhile = usize::try_from(work.as_nanos() / LEAST_WORK.as_nanos()).unwrap_or(usize::MAX);
    let count = cores.min(rows / LEAST_PIECE_ROWS).min(worthwhile).max(1);
    (0..count).map(|index| rows / count + usize::from(index < rows % count)).collect()
}

fn cut(inputs: &[NamedTensor], sizes: &[usize]) -> Option<Vec<Tensors>> {
    let mut pieces = vec![Vec::new(); sizes.len()];
    for NamedTensor { name, tensor } in inputs {
        for (piece, part) in pieces.iter_mut().zip(rows::split(tensor, sizes).ok()?) {
            piece.push(NamedTensor::new(name.clone(), part));
        }
    }
    Some(pieces)
}

/// `None` unless every output has a row for each of its piece's, and all of those rows have one shape.
fn join(answers: &[Tensors], sizes: &[usize]) -> Option<Tensors> {
    let join_one = |NamedTensor { name, .. }: &NamedTensor| {
        let mut parts: Vec<&Tensor> = Vec::new();
        for (place, size) in sizes.iter().enumerate() {
            let output = answers.get(place)?.iter().find(|output| output.name == *name)?;
            parts.push(Some(&output.tensor).filter(|tensor| tensor.shape().first() == Some(size))?);
        }
        Some(NamedTensor::new(name.clone(), rows::join(&parts).ok()?))
    };
    answers.first()?.iter().map(join_one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_the_rows_and_each_is_worth_a_core() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (rows, cores) = (random.usize(1..500), random.usize(0..40));
            let work = Duration::from_micros(random.u64(0..20_000));
            let sizes = sizes(rows, work, cores);
            assert_eq!(sizes.iter().sum::<usize>(), rows);
            assert!(sizes[0] - sizes[sizes.len() - 1] <= 1);
            let is_worth_it = sizes.len() <= cores
                && work / sizes.len() as u32 >= LEAST_WORK
                && sizes.iter().all(|&size| size >= LEAST_PIECE_ROWS);
            assert!(sizes.len() == 1 || is_worth_it, "{rows} {work:?} {cores}");
        }
        assert_eq!(sizes(33, Duration::from_secs(1), 2), [17, 16]);
    }

    #[test]
    fn only_outputs_that_follow_their_rows_are_joined() {
        let named = |shape: &[usize]| {
            let values: Vec<u8> = (0..shape.iter().product::<usize>() as u8).collect();
            vec![NamedTensor::new("x", Tensor::from_slice(shape, &values).unwrap())]
        };
        let whole = named(&[5, 2]);
        assert_eq!(join(&cut(&whole, &[3, 2]).unwrap(), &[3, 2]), Some(whole));
        assert_eq!(join(&[named(&[2, 2]), named(&[3, 2])], &[3, 2]), None);
        assert_eq!(join(&[named(&[3, 2]), named(&[2, 1])], &[3, 2]), None);
        assert_eq!(cut(&[named(&[5]), named(&[4])].concat(), &[3, 2]), None);
    }
}
