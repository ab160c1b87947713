//! Runs a loaded graph's signatures.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use infermux_model::{BatchExecutor, Call, Code, Error, Result, Signature, TensorSpec};
use infermux_system::environment;
use infermux_tensor::{NamedTensor, Tensor};
use infermux_wire::tensorflow::{OpList, RunOptions};
use prost::Message;
use tempfile::TempDir;

use crate::ffi::{Api, METER, Port, Session, Wires, stoppable};
use crate::reach::Traits;

pub const UNKNOWN_OP: &str = "Op type not registered";
pub const MISSING_VARIABLE: [&str; 3] = [
    "Could not find variable",
    "Attempting to use uninitialized value",
    "Error while reading resource variable",
];
const CANNOT_RUN: [&str; 3] = [UNKNOWN_OP, "No OpKernel was registered", "Table not initialized"];

/// TensorFlow's pool runs a graph's branches side by side, but each hop to it costs tens of
/// microseconds. A run has to be this long for that to pay.
const WORTH_A_POOL: Duration = Duration::from_millis(2);

/// TensorFlow counts in nanoseconds, which a far longer one would overflow.
const LONGEST_TIMEOUT_MS: u128 = 1 << 40;

/// One tensor of a signature.
pub struct Binding {
    pub spec: TensorSpec,
    pub port: Port,
    /// What an input is fed when a request leaves it out.
    pub default: Option<Tensor>,
}

impl Binding {
    /// The datatype is the graph's, since old exports get it wrong in their signatures.
    pub fn new(session: &Session, name: &str, tensor: &str) -> Result<Self> {
        let port = session.port(tensor)?;
        let datatype = port.dtype.layout().ok_or_else(|| {
            Error::invalid(format!("'{name}' has type {}, which cannot be sent", port.dtype.as_str_name()))
        })?;
        Ok(Self { spec: TensorSpec::new(name, datatype, session.dims(port)), port, default: None })
    }
}

pub struct Entry {
    pub name: String,
    inputs: Vec<Binding>,
    outputs: Vec<Binding>,
    traits: Traits,
    was_slow: AtomicBool,
}

impl Entry {
    pub fn new(name: &str, inputs: Vec<Binding>, outputs: Vec<Binding>, traits: Traits) -> Self {
        Self { name: name.to_owned(), inputs, outputs, traits, was_slow: AtomicBool::new(false) }
    }

    /// On the calling thread a run is quickest, but no timeout can stop it. So a graph that might
    /// loop or block for ever always goes to the pool.
    fn run_options(&self, deadline: Option<Instant>) -> RunOptions {
        if !self.traits.may_hang() {
            let pool = if self.was_slow.load(Ordering::Relaxed) { 0 } else { -1 };
            return RunOptions { inter_op_thread_pool: pool, timeout_in_ms: 0 };
        }
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        RunOptions {
            inter_op_thread_pool: 0,
            timeout_in_ms: left.map_or(0, |left| left.as_millis().min(LONGEST_TIMEOUT_MS) as i64 + 1),
        }
    }
}

pub struct Model {
    pub session: Session,
    /// The first is the default.
    pub entries: Vec<Entry>,
    /// Kept out of error messages.
    pub path: PathBuf,
    /// Present if its tensors enter and leave on a GPU.
    pub wires: Option<Wires>,
    /// What it was loaded from if its graph was edited, where it may go on reading its assets.
    pub _edited: Option<TempDir>,
}

impl Model {
    pub fn signatures(&self) -> Vec<Signature> {
        let specs = |bindings: &[Binding]| bindings.iter().map(|binding| binding.spec.clone()).collect();
        let signature = |entry: &Entry| Signature {
            name: entry.name.as_str().into(),
            inputs: specs(&entry.inputs),
            outputs: specs(&entry.outputs),
            ..Signature::default()
        };
        self.entries.iter().map(signature).collect()
    }
}

impl BatchExecutor for Model {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        let entry = self.entries.get(call.signature).ok_or_else(|| Error::internal("no such signature"))?;
        // TensorFlow compiles a graph for each list of feeds and fetches, so their order is fixed.
        let mut feeds = Vec::with_capacity(entry.inputs.len());
        for input in &entry.inputs {
            let given = call.inputs.iter().find(|named| named.name == input.spec.name);
            // An input with neither value nor default is the graph's own to fill in, or to miss.
            let tensor = given.map(|named| &named.tensor).or(input.default.as_ref());
            feeds.extend(tensor.map(|tensor| (input.port, tensor)));
        }
        let wanted = || entry.outputs.iter().filter(|output| call.outputs.contains(&output.spec.name));
        let fetches: Vec<Port> = wanted().map(|output| output.port).collect();
        let started = (environment::cores() > 1).then(Instant::now);
        let options = entry.run_options(call.deadline);
        let run = || match &self.wires {
            None if !entry.traits.stateful => self.session.run_stateless(&feeds, &fetches, &options),
            None => self.session.run(&feeds, &fetches, &[], &options),
            Some(wires) => {
                let may_stay = wanted().map(|output| call.device_outputs.contains(&output.spec.name));
                wires.run(&self.session, &feeds, fetches.iter().copied().zip(may_stay), &options)
            }
        };
        let member = METER.join();
        let result = if entry.traits.may_hang() { stoppable(call.context, run) } else { run() };
        // A decoder that is refused memory blames the image.
        let may_lack_memory =
            |error: &Error| error.code() == Code::ResourceExhausted || error.message().contains("Decode");
        if result.as_ref().is_err_and(may_lack_memory) {
            member.failed_to_allocate();
        }
        drop(member);
        if let Some(started) = started {
            entry.was_slow.store(started.elapsed() > WORTH_A_POOL, Ordering::Relaxed);
        }
        let tensors = result.map_err(|error| crate::explain(error, &self.path))?;
        Ok(wanted()
            .zip(tensors)
            .map(|(output, tensor)| NamedTensor::new(output.spec.name.clone(), tensor))
            .collect())
    }

    fn has_fixed_cost(&self, signature: usize) -> bool {
        self.entries.get(signature).is_some_and(|entry| entry.traits.fixed_cost)
    }

    fn is_stateless(&self, signature: usize) -> bool {
        self.entries.get(signature).is_some_and(|entry| !entry.traits.stateful)
    }

    fn couples_rows_by(&self) -> Option<&str> {
        self.entries.iter().find_map(|entry| entry.traits.coupling)
    }

    fn is_fatal(&self, error: &Error) -> bool {
        MISSING_VARIABLE.iter().chain(&CANNOT_RUN).any(|text| error.message().contains(text))
    }
}

/// What TensorFlow says of each op that it knows, custom ones included.
pub fn known_ops(api: &Api) -> Result<OpList> {
    OpList::decode(&api.op_list()[..])
        .map_err(|error| Error::new(Code::DataLoss, format!("cannot read TensorFlow's list of ops: {error}")))
}
