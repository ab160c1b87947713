//! The embedded engine: `tract`, which needs nothing installed.

mod convert;
mod gaps;
mod limits;
mod ml;
mod operators;
mod plan;
mod rewrite;
mod rowwise;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use infermux_model::{BatchExecutor, Call, Code, Error, Result, Signature};
use infermux_tensor::NamedTensor;
use tract_onnx::data_resolver::FopenDataResolver;
use tract_onnx::pb::ModelProto;
use tract_onnx::prelude::{IntoTValue, TValue, TVec, TractResult};
use tract_onnx::tract_core::internal::{TractErrorContext, ensure};
use tract_onnx::tract_core::tract_linalg::multithread::{Executor, multithread_tract_scope};

use self::plan::Plans;
use crate::graph::Graph;
use crate::{cost, run_error};

const REMEDY: &str = "ONNX Runtime runs more models: `pip install onnxruntime`, in an active environment";

pub struct Embedded(tract_onnx::Onnx);

impl Embedded {
    pub fn new() -> Self {
        // What exporters declare about inner tensors and outputs is often stale, so it is worked
        // out afresh. Weights are read and not mapped: a mapped file that shrinks ends the process.
        let mut parser = tract_onnx::onnx().with_ignore_output_types(true).with_ignore_value_info(true);
        ml::register(&mut parser.op_register);
        operators::register(&mut parser.op_register);
        Self(tract_onnx::Onnx { provider: Arc::new(FopenDataResolver), ..parser })
    }

    pub fn load(&self, graph: Graph) -> Result<Box<dyn BatchExecutor>> {
        let refusal = |message: String| Error::new(Code::Unimplemented, message).with_hint(REMEDY);
        if let Some(missing) = gaps::describe(&graph.body) {
            return Err(refusal(format!("the embedded ONNX engine lacks the {missing}")));
        }
        let folder = graph.path.parent().map(|path| path.to_string_lossy().into_owned()).unwrap_or_default();
        match contain(|| self.build(graph, &folder)) {
            Ok(model) => Ok(Box::new(model)),
            Err(cause) => {
                let cause = if folder.len() > 1 { cause.replace(&folder, ".") } else { cause };
                Err(refusal(format!("the embedded ONNX engine cannot load this model: {cause}")))
            }
        }
    }

    fn build(&self, graph: Graph, folder: &str) -> TractResult<Model> {
        let Graph { header, mut body, signature, .. } = graph;
        let coupling = crate::coupling::find(&body, &signature);
        let fixed_cost = cost::is_fixed(&body, &signature);
        rewrite::for_engine(&mut body, &signature);
        // The engine takes an input with an initializer for a constant, so those are kept apart.
        let mut defaults = Vec::new();
        for input in &signature.inputs {
            let weights = body.initializer.extract_if(.., |weight| weight.name == input.name).last();
            let default = weights
                .map(|weights| tract_onnx::tensor::load_tensor(&*self.0.provider, &weights, Some(folder)));
            defaults.push(default.transpose()?.map(IntoTValue::into_tvalue));
        }
        let parsed = self.0.parse(&ModelProto { graph: Some(body), ..header }, Some(folder))?;
        ensure!(parsed.unresolved_inputs.is_empty(), "nothing produces {:?}", parsed.unresolved_inputs);
        let plans = Plans::new(parsed.model, &signature)?;
        Ok(Model { fixed_cost: fixed_cost && plans.fits_all_shapes(), signature, defaults, plans, coupling })
    }
}

struct Model {
    signature: Signature,
    /// For each input, its value when a request leaves it out.
    defaults: Vec<Option<TValue>>,
    plans: Plans,
    fixed_cost: bool,
    coupling: Option<String>,
}

impl Model {
    fn evaluate(&self, call: &Call<'_>) -> TractResult<Vec<NamedTensor>> {
        let mut inputs = TVec::new();
        for (spec, default) in self.signature.inputs.iter().zip(&self.defaults) {
            let value = match call.inputs.iter().find(|input| input.name == spec.name) {
                Some(input) => convert::to_engine(&input.tensor),
                None => default.clone().context("it is missing"),
            };
            inputs.push(value.with_context(|| format!("input '{}'", spec.name))?);
        }
        let results = self.signature.outputs.iter().zip(self.plans.run(inputs)?);
        let wanted = results.filter(|(spec, _)| call.outputs.contains(&spec.name));
        wanted
            .map(|(spec, value)| {
                limits::reserve_for_output(&value, spec.datatype)?;
                Ok(NamedTensor::new(spec.name.clone(), convert::from_engine(value, spec.datatype)?))
            })
            .collect()
    }
}

impl BatchExecutor for Model {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        // Outside such a scope, each of the engine's products takes a lock that all threads share.
        let run = || multithread_tract_scope(Executor::SingleThread, || contain(|| self.evaluate(&call)));
        limits::bounded(call.context, run).map_err(run_error)
    }

    fn couples_rows_by(&self) -> Option<&str> {
        self.coupling.as_deref()
    }

    fn takes_pieces(&self) -> bool {
        true
    }

    fn has_fixed_cost(&self, _signature: usize) -> bool {
        self.fixed_cost
    }
}

/// Gives the cause of a failure as one short line. The engine panics on some inputs, such as an
/// index out of range; nothing that it was changing is used again after that.
fn contain<T>(work: impl FnOnce() -> TractResult<T>) -> Result<T, String> {
    const LONGEST: usize = 600;
    let cause = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => format!("{error:#}"),
        Err(panic) => match panic.downcast::<String>() {
            Ok(text) => *text,
            Err(panic) => panic.downcast_ref::<&str>().map_or("the engine gave up", |text| text).into(),
        },
    };
    Err(cause.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c }).collect())
}
