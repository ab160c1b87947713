//! Wraps every call of a batch executor with a stop signal, a memory meter and a catch for panics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use infermux_model::{BatchExecutor, Call, Code, Error, ModelSource, Result, RunContext};
use infermux_tensor::NamedTensor;
use parking_lot::Mutex;

use super::{Cause, RunPolicy, Watched};
use crate::cores;
use crate::memory::{self, Shortage};

/// TensorRT builds its engines, and other GPU libraries their kernels, during the first runs.
pub const GPU_START_LIMIT: Duration = Duration::from_secs(900);
const PATIENCE_FOR_ROOM: Duration = Duration::from_secs(30);

/// A runtime's panic fails its batch and nothing else.
pub fn call_guarded(
    model: &dyn BatchExecutor,
    call: Call<'_>,
    watched: Option<&Watched>,
) -> Result<Vec<NamedTensor>> {
    let call = Call { context: RunContext(watched.map(|watched| &*watched.signal as _)), ..call };
    let cause = || watched.and_then(|watched| watched.signal.cause());
    let _core = (watched.is_some() && model.gpu_instances() == 0).then(cores::occupy);
    let mut outcome = call_metered(model, call);
    if matches!(outcome, (Err(_), Some(_))) && model.is_stateless(call.signature) {
        try_again(model, call, watched, &mut outcome);
    }
    let (result, shortage) = outcome;
    result.map_err(|error| match (shortage, cause()) {
        (Some(shortage), _) | (None, Some(Cause::Memory(shortage))) => lack_of_memory(shortage, model, &call),
        (None, Some(Cause::TimeLimit(limit))) => {
            Error::new(Code::DeadlineExceeded, format!("the run was stopped at its limit of {limit:?}"))
                .with_hint("if it is only slow, raise --stuck-run-secs")
        }
        (None, Some(Cause::CallersLeft)) => Error::cancelled(),
        (None, None) => error,
    })
}

/// One try, with the refusal of memory that it met, if any. The caller gives it its stop signal.
pub fn call_metered(
    model: &dyn BatchExecutor,
    call: Call<'_>,
) -> (Result<Vec<NamedTensor>>, Option<Shortage>) {
    memory::metered(|| {
        catch_unwind(AssertUnwindSafe(|| model.run(call)))
            .unwrap_or_else(|_| Err(Error::new(Code::Aborted, "the runtime crashed while running the model")))
    })
}

/// A run that grows by steps is refused at its share of the room, which does not tell whether it could ever
/// fit. So it is tried again with ever more room, and at last with all of it.
#[cold]
fn try_again(
    model: &dyn BatchExecutor,
    call: Call<'_>,
    watched: Option<&Watched>,
    outcome: &mut (Result<Vec<NamedTensor>>, Option<Shortage>),
) {
    /// Held by a run that is to have all the room. Two at once would only refuse each other again.
    static TURN: Mutex<()> = Mutex::new(());
    let started = Instant::now();
    let is_wanted = || watched.is_none_or(|it| it.signal.cause().is_none());
    let may_wait = || watched.is_some() && is_wanted() && started.elapsed() < PATIENCE_FOR_ROOM;
    let (mut growth, mut is_measured, mut had_all_room) = (1_u64, false, false);
    while let (Err(_), Some(shortage)) = outcome
        && !beside_inputs(*shortage, &call).is_final()
    {
        let wanted = shortage.need.saturating_mul(growth);
        // The account errs on the safe side while a run holds memory, so there may be room already.
        let has_room = if is_measured { memory::has_room(wanted) } else { memory::make_room(wanted) };
        is_measured = true;
        let turn = if has_room || memory::is_busy() { None } else { TURN.try_lock() };
        if has_room || turn.is_some() {
            let has_all_room = memory::has_all_room();
            // What it lacked was its own: memory that only measurements saw.
            if had_all_room && has_all_room && shortage.was_alone {
                return *shortage = shortage.made_final();
            }
            let may_differ = growth == 1 || (may_wait() && (has_room || has_all_room || !shortage.was_alone));
            if may_differ && is_wanted() && memory::make_room(shortage.need) {
                (growth, had_all_room) = (growth.saturating_mul(2), has_all_room);
                *outcome = call_metered(model, call);
                continue;
            }
            if !memory::is_busy() {
                return;
            }
        }
        drop(turn);
        if !may_wait() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn beside_inputs(shortage: Shortage, call: &Call<'_>) -> Shortage {
    let on_host = call.inputs.iter().filter(|input| input.tensor.device_slice().is_none());
    shortage.beside(on_host.map(|input| input.tensor.byte_size() as u64).sum())
}

fn lack_of_memory(shortage: Shortage, model: &dyn BatchExecutor, call: &Call<'_>) -> Error {
    let error = beside_inputs(shortage, call).error();
    // `Overloaded` would promise that nothing has happened.
    if error.code() == Code::Overloaded && !model.is_stateless(call.signature) {
        return Error::new(Code::Unavailable, error.message())
            .with_hint("the run may have changed the model's state before it ended");
    }
    error
}

/// `configured` is zero for none.
pub fn time_limit(configured: Duration, is_starting_on_gpu: bool) -> Option<Duration> {
    let least = if is_starting_on_gpu { GPU_START_LIMIT } else { Duration::ZERO };
    (!configured.is_zero()).then(|| configured.max(least))
}

/// For a runtime that runs a batch executor by itself, as in its own warm-up. The run is bounded as any other is.
pub fn call_watched(
    source: &ModelSource,
    model: &dyn BatchExecutor,
    is_on_gpu: bool,
    call: Call<'_>,
) -> Result<Vec<NamedTensor>> {
    let limit = time_limit(source.run_limit, is_on_gpu);
    let watched = Watched::new(
        &source.name,
        source.version,
        Instant::now(),
        RunPolicy { limit, ..RunPolicy::default() },
    );
    call_guarded(model, Call { deadline: watched.deadline, ..call }, Some(&watched))
}
