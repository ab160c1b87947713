//! The smallest complete runtime. It uses only `infermux_model`'s traits, as a real one does.

use std::path::Path;
use std::sync::{Arc, Mutex};

use infermux_model::{
    BatchExecutor, Call, Error, Executor, Format, Job, Loaded, MemoryEstimate, ModelSource, RequestExecutor,
    Result, Runtime, Signature, Slot, TensorSpec,
};
use infermux_tensor::{DataType, NamedTensor, Tensor};
use tokio::sync::mpsc;

/// The file holds a number, by which the model multiplies its input `x` to give `y`.
const SCALE: Format =
    Format { backend: "scale", filename: "model.scale", extensions: &["scale"], ..Format::DEFAULT };
/// Answers with its inputs, which a `config.pbtxt` describes.
const ECHO: Format = Format { backend: "echo", filename: "model.echo", ..Format::DEFAULT };
/// Takes `x` and gives `y`, and leaves each batch for the test to answer. It panics on a request whose
/// id is `panic`.
const MANUAL: Format = Format { backend: "manual", filename: "model.manual", ..Format::DEFAULT };

/// A batch of a `model.manual`. Its instance is busy until the slot is dropped.
pub type Batch = (Slot, Vec<Job>);

pub struct Toy {
    batches: mpsc::UnboundedSender<Batch>,
    /// The next loads fail with these, last first.
    pub load_failures: Mutex<Vec<Error>>,
}

impl Toy {
    /// With the batches of its `model.manual` models.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Batch>) {
        let (batches, receiver) = mpsc::unbounded_channel();
        (Self { batches, load_failures: Mutex::default() }, receiver)
    }
}

impl Runtime for Toy {
    fn formats(&self) -> &'static [Format] {
        &[SCALE, ECHO, MANUAL]
    }

    fn memory(&self, _format: &Format, _path: &Path) -> MemoryEstimate {
        MemoryEstimate::PerInstance { base: 1000, instances: 1 }
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        if let Some(error) = self.load_failures.lock().unwrap().pop() {
            return Err(error);
        }
        let executor = match source.format {
            ECHO => return Ok(Loaded::new("toy", Executor::Requests(Arc::new(Echo)))),
            MANUAL => Executor::Requests(Arc::new(Manual(self.batches.clone()))),
            _ => Executor::Batch(Box::new(Scale::read(&source.path)?)),
        };
        let rows = |name| vec![TensorSpec::new(name, DataType::F32, Some(vec![-1]))];
        let signature = Signature { inputs: rows("x"), outputs: rows("y"), ..Signature::default() };
        Ok(Loaded { signatures: vec![signature], ..Loaded::new("toy", executor) })
    }
}

struct Scale(f32);

impl Scale {
    fn read(path: &Path) -> Result<Self> {
        let factor = std::fs::read_to_string(path).ok().and_then(|text| text.trim().parse().ok());
        factor.map(Self).ok_or_else(|| {
            Error::invalid("the file does not hold a number").with_hint("write one, such as 2")
        })
    }
}

impl BatchExecutor for Scale {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        let x = &call.inputs[0].tensor;
        let y: Vec<f32> = x.values::<f32>().unwrap().iter().map(|value| value * self.0).collect();
        Ok(vec![NamedTensor::new("y", Tensor::from_slice(x.shape(), &y).unwrap())])
    }

    fn has_fixed_cost(&self, _signature: usize) -> bool {
        true
    }
}

struct Echo;

impl RequestExecutor for Echo {
    fn execute(&self, _slot: Slot, jobs: Vec<Job>) {
        jobs.into_iter().for_each(|job| job.responder.finish(Ok(job.request.payload.into())));
    }
}

struct Manual(mpsc::UnboundedSender<Batch>);

impl RequestExecutor for Manual {
    fn execute(&self, slot: Slot, jobs: Vec<Job>) {
        assert!(jobs.iter().all(|job| job.request.id != "panic"), "a runtime's bug");
        self.0.send((slot, jobs)).ok();
    }
}
