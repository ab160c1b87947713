//! Keeps the shared pool's threads asleep while runs fill the cores by themselves.
//!
//! A pool thread that has to compete for a core is interrupted in the middle of its share of a node, and the
//! run spins until it is back. The library has no setting for one run's threads, and a second session would
//! double the weights. But a run does for itself whatever no pool thread has begun, and `RunAsync` calls back
//! on a pool thread, which can be kept there.
//!
//! All of the threads are parked or none, since a run hands its work to one, which passes it to the others.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use infermux_system::{cores, environment};
use ort::sys::{OrtSession, OrtStatusPtr, OrtValue};
use prost::Message;
use tract_onnx::pb::type_proto::{self, Value::TensorType};
use tract_onnx::pb::{
    GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TypeProto, ValueInfoProto, tensor_proto,
};

use super::Library;
use super::handle::{Failure, Handle};

/// Longer than the gap between one batch and the next, in which a core only seems idle.
const CHECK_EVERY: Duration = Duration::from_millis(3);
/// One check alone may fall in that gap.
const IDLE_CHECKS: u32 = 2;
/// After the last run began. Runs this long lose little to the pool, and none can wait for it for ever.
const LONGEST: Duration = Duration::from_secs(1);
/// A call goes to a thread at random, and may wait behind one that is parked already.
const CALLS_PER_THREAD: usize = 4;

/// Calls that are queued or have parked a thread.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static PARKED: AtomicUsize = AtomicUsize::new(0);
static CROWDED_RUNS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// A call that finds its queue full is made on the caller's own thread.
    static IS_CALLING: Cell<bool> = const { Cell::new(false) };
}

/// From three quarters on, the pool costs more than the remaining cores could give.
fn is_crowded() -> bool {
    4 * cores::busy() >= 3 * environment::cores()
}

impl Library {
    /// Called before a run that would use the shared pool.
    pub(super) fn park_pool_if_crowded(&'static self) {
        let threads = environment::cores() - 1;
        if threads == 0 || !is_crowded() {
            return;
        }
        CROWDED_RUNS.fetch_add(1, Relaxed);
        let open = || {
            let warn =
                |it: &Failure| tracing::warn!("ONNX Runtime will be slower under load: {}", it.message);
            self.open_placeholder().inspect_err(warn).ok()
        };
        let Some(session) = self.placeholder.get_or_init(open) else { return };
        for _ in PARKED.load(Relaxed)..threads {
            if CALLS.load(Relaxed) >= CALLS_PER_THREAD * threads {
                return;
            }
            CALLS.fetch_add(1, Relaxed);
            IS_CALLING.set(true);
            // SAFETY: the session and the library are never released. The lists are empty, so the run
            // is refused before it reads any, and the callback is told so.
            let queued = unsafe {
                self.api.check((self.api.RunAsync)(
                    session.get(),
                    ptr::null(),
                    ptr::null(),
                    ptr::null(),
                    0,
                    ptr::null(),
                    0,
                    ptr::null_mut(),
                    Some(park),
                    ptr::from_ref(self).cast_mut().cast(),
                ))
            };
            IS_CALLING.set(false);
            if queued.is_err() {
                CALLS.fetch_sub(1, Relaxed);
            }
        }
    }

    /// A session that only gives access to the pool. A model's own could be unloaded with calls still queued.
    fn open_placeholder(&self) -> Result<Handle<OrtSession>, Failure> {
        let value = |name: &str| {
            let tensor = type_proto::Tensor { elem_type: tensor_proto::DataType::Float as i32, shape: None };
            let kind = TypeProto { value: Some(TensorType(tensor)), ..Default::default() };
            ValueInfoProto { name: name.into(), r#type: Some(kind), ..Default::default() }
        };
        let (input, output) = (vec!["x".into()], vec!["y".into()]);
        let graph = GraphProto {
            name: "placeholder".into(),
            node: vec![NodeProto { op_type: "Identity".into(), input, output, ..Default::default() }],
            input: vec![value("x")],
            output: vec![value("y")],
            ..Default::default()
        };
        let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 17 }];
        let model = ModelProto { ir_version: 8, opset_import, graph: Some(graph), ..Default::default() };
        let (api, bytes) = (self.api, model.encode_to_vec());
        // SAFETY: the environment, bytes and options are held for the calls, and not used after them.
        unsafe {
            let options = api.create(api.ReleaseSessionOptions, |out| (api.CreateSessionOptions)(out))?;
            api.check((api.DisablePerSessionThreads)(options.get()))?;
            api.check((api.DisableCpuMemArena)(options.get()))?;
            api.create(api.ReleaseSession, |out| {
                let (start, environment) = (bytes.as_ptr().cast(), self.environment.get());
                (api.CreateSessionFromArray)(environment, start, bytes.len(), options.get(), out)
            })
        }
    }
}

/// It polls, so that ending a run never has to wake a thread.
unsafe extern "C" fn park(library: *mut c_void, _: *mut *mut OrtValue, _: usize, status: OrtStatusPtr) {
    // SAFETY: the call was given a library that is never released, and the status is ours.
    drop(unsafe { (*library.cast::<Library>()).api.check(status) });
    if !IS_CALLING.get() {
        PARKED.fetch_add(1, Relaxed);
        let (mut runs, mut last_run) = (CROWDED_RUNS.load(Relaxed), Instant::now());
        let mut idle_checks = if is_crowded() { 0 } else { IDLE_CHECKS };
        while idle_checks < IDLE_CHECKS {
            std::thread::sleep(CHECK_EVERY);
            let before = std::mem::replace(&mut runs, CROWDED_RUNS.load(Relaxed));
            if runs != before {
                last_run = Instant::now();
            }
            let is_busy = runs != before || (is_crowded() && last_run.elapsed() < LONGEST);
            idle_checks = if is_busy { 0 } else { idle_checks + 1 };
        }
        PARKED.fetch_sub(1, Relaxed);
    }
    CALLS.fetch_sub(1, Relaxed);
}
