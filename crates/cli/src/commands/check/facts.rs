//! What was inferred of one version of a model, and why.

use infermux_engine::{Diagnosis, Model, Reason, Signature, TensorSpec, VersionStatus};
use infermux_onnx::Engine;
use infermux_wire::inference::ModelConfig;
use serde::Serialize;
use serde_json::{Value, json};

use super::problems::Problem;
use super::trial::Trial;
use super::{columns, inferred};

#[derive(Debug, Default, Serialize)]
pub struct Facts {
    pub name: String,
    pub version: Option<i64>,
    pub state: &'static str,
    pub path: String,
    pub backend: Option<WithReason>,
    pub engine: Option<WithReason>,
    pub batching: Option<WithReason>,
    pub instances: Option<usize>,
    pub signatures: Vec<SignatureFacts>,
    /// Of a table model, as its metadata has it.
    pub schema: Option<Value>,
    #[serde(skip)]
    pub columns: Vec<String>,
    pub routes: Vec<String>,
    pub inference: Option<Trial>,
    pub config_pbtxt: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct WithReason {
    pub value: String,
    pub why: String,
}

#[derive(Debug, Serialize)]
pub struct SignatureFacts {
    pub name: String,
    pub max_batch_size: usize,
    pub inputs: Vec<TensorFacts>,
    pub outputs: Vec<TensorFacts>,
}

#[derive(Debug, Serialize)]
pub struct TensorFacts {
    pub name: String,
    pub datatype: String,
    /// As a request has it, with -1 for any length. `None` if any rank will do.
    pub shape: Option<Vec<i64>>,
    /// Whether the first dimension counts rows.
    pub batch_dimension: bool,
    pub optional: bool,
    /// What gave the shape: `config.pbtxt` or `the model`.
    pub source: &'static str,
}

impl Facts {
    pub fn of(status: &VersionStatus, diagnosis: &Diagnosis) -> Self {
        Self {
            name: status.name.to_string(),
            version: status.version,
            state: status.state.name(),
            path: diagnosis.path.display().to_string(),
            ..Self::default()
        }
    }

    pub fn describe(&mut self, model: &Model, diagnosis: &Diagnosis, onnx_engine: Engine) {
        let (written, blank) = (diagnosis.review.config.as_ref(), ModelConfig::default());
        self.config_pbtxt = inferred::config(model, written);
        let written = written.unwrap_or(&blank);
        self.backend = Some(backend(model, written, diagnosis));
        self.engine = Some(engine(model, onnx_engine));
        self.batching = Some(batching(model, written));
        self.instances = Some(model.instances());
        let described = |(index, it)| signature(it, if index == 0 { written } else { &blank });
        self.signatures = model.tensor_signatures().map(described).collect();
        if let Some(schema) = model.interface().table() {
            (self.schema, self.columns) = (Some(json!(**schema)), columns::lines(schema).collect());
        }
        let names = model.signatures().iter().map(|signature| signature.name.to_string());
        self.routes = names
            .filter(|name| model.interface().service().is_some() && name.starts_with("POST /"))
            .collect();
    }

    /// A model may fairly refuse made-up input, so this is no error.
    pub fn refusal(&self) -> Option<Problem> {
        let cause = self.inference.as_ref()?.error.as_ref()?;
        let fix = "if it needs real data, send it some with `infermux infer`".into();
        Some(Problem { fix: Some(fix), ..Problem::warning(&format!("a made-up request failed: {cause}")) })
    }
}

fn backend(model: &Model, written: &ModelConfig, diagnosis: &Diagnosis) -> WithReason {
    let served = model.config();
    let why = if !(written.backend.is_empty() && written.platform.is_empty()) {
        "config.pbtxt names it".into()
    } else if model.interface().service().is_some() {
        "the target is a Python object".into()
    } else if model.spec().is_ensemble() {
        "config.pbtxt has `ensemble_scheduling`".into()
    } else if model.spec().mlflow.is_some() {
        "its folder has MLmodel".into()
    } else if served.backend == "vllm" {
        "its folder has a generative model's config.json, or vLLM's model.json".into()
    } else if served.platform == "tensorflow_savedmodel" {
        "its files are a SavedModel".into()
    } else {
        let lone = diagnosis.path.file_name().filter(|_| diagnosis.path.is_file());
        format!(
            "its file is {}",
            lone.map_or((&served.default_model_filename).into(), |it| it.to_string_lossy())
        )
    };
    let value = if served.backend.is_empty() { &served.platform } else { &served.backend };
    WithReason { value: value.clone(), why }
}

fn engine(model: &Model, onnx_engine: Engine) -> WithReason {
    let why = match (&*model.config().backend, model.engine()) {
        ("onnxruntime", _) if onnx_engine != Engine::Auto => "--onnx-engine chose it",
        ("onnxruntime", "embedded") => "ONNX Runtime was not found; `pip install onnxruntime` adds it",
        ("onnxruntime", _) => "it was found, and is preferred to the embedded engine",
        ("service", engine) if engine.starts_with("installed bentoml") => {
            "the service needs more of BentoML than the built-in stand-in has"
        }
        ("vllm" | "llama_cpp", _) => "it is the usual one for these files, or `engine.command` names it",
        ("mlflow", _) => "its flavour needs it",
        (_, engine) if engine.starts_with("embedded") => "the server runs these trees itself, with no Python",
        ("sklearn" | "xgboost" | "lightgbm" | "fil", _) => {
            "the server does not run this form of model itself"
        }
        _ => "the backend has no other",
    };
    WithReason { value: model.engine().into(), why: why.into() }
}

fn batching(model: &Model, written: &ModelConfig) -> WithReason {
    let (spec, summary) = (model.spec(), model.batching_summary());
    let (value, why) = match &spec.reason {
        Reason::Off(why) => ("off".into(), format!("{why}{}", spec.padding_note())),
        Reason::InWorkers(how) => ("in each worker".into(), format!("{how}{}", spec.padding_note())),
        Reason::Tokens { .. } => (summary, "the texts of all requests are packed together".into()),
        Reason::InEngine => (summary, "it joins requests as they come, a token at a time".into()),
        Reason::Probed { .. } => (summary, "trial rows got the same answers together as alone".into()),
        _ if written.scheduling_choice.is_some() => (summary, "config.pbtxt asks for it".into()),
        _ => (summary, "its code or the batching settings ask for it".into()),
    };
    WithReason { value, why }
}

fn signature(signature: &Signature, written: &ModelConfig) -> SignatureFacts {
    let inputs = written.input.iter().map(|it| (&it.name, &it.dims));
    let outputs = written.output.iter().map(|it| (&it.name, &it.dims));
    let tensors = |specs: &[TensorSpec], declared: Vec<(&String, &Vec<i64>)>| {
        let facts = |spec: &TensorSpec| TensorFacts {
            name: spec.name.to_string(),
            datatype: spec.datatype.to_string(),
            shape: spec.dims.clone(),
            batch_dimension: signature.max_batch_size > 0
                && spec.dims.as_ref().is_some_and(|it| !it.is_empty()),
            optional: spec.optional,
            source: match declared.iter().any(|(name, dims)| spec.name == **name && !dims.is_empty()) {
                true => "config.pbtxt",
                false => "the model",
            },
        };
        specs.iter().map(facts).collect()
    };
    SignatureFacts {
        name: signature.name.to_string(),
        max_batch_size: signature.max_batch_size,
        inputs: tensors(&signature.inputs, inputs.collect()),
        outputs: tensors(&signature.outputs, outputs.collect()),
    }
}
