//! What someone who moves a deployment here would notice, beyond the flags and fields that are warned of.
//!
//! Each is a row of `docs/reference/compatibility.md`, said only of the models that it applies to.

use infermux_engine::service::{ApiInfo, ServiceInfo};
use infermux_engine::{Diagnosis, Model};
use infermux_wire::inference::model_config::SchedulingChoice;
use serde::Serialize;

use super::deployment::Deployment;
use super::peer_files::bento_file;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Peer {
    Triton,
    #[serde(rename = "TensorFlow Serving")]
    TensorFlowServing,
    #[serde(rename = "BentoML")]
    BentoMl,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Triton => "Triton",
            Self::TensorFlowServing => "TensorFlow Serving",
            Self::BentoMl => "BentoML",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub peer: Peer,
    /// Those that it applies to; none if it is the server's own.
    pub models: Vec<String>,
    pub message: String,
}

/// Whether it applies, and what to say.
type Case = (bool, &'static str);

pub fn of(model: &Model, diagnosis: &Diagnosis, deployment: &Deployment) -> impl Iterator<Item = Difference> {
    let service = model.interface().service();
    let peer = deployment.command.or(match service {
        Some(service) => service.imports_bentoml.then_some(Peer::BentoMl),
        None if diagnosis.config_file.is_some() => Some(Peer::Triton),
        None => {
            let is_base_path =
                diagnosis.path.join(model.version().to_string()).join("saved_model.pb").is_file();
            (is_base_path || deployment.listed.contains(model.name())).then_some(Peer::TensorFlowServing)
        }
    });
    let is_serve = deployment.command.is_none();
    let (general, own) = match peer {
        Some(Peer::Triton) => (triton(is_serve), triton_model(model, diagnosis)),
        Some(Peer::TensorFlowServing) => (tensorflow_serving(is_serve), saved_model(model, diagnosis)),
        Some(Peer::BentoMl) => {
            (bentoml(is_serve), bentoml_service(diagnosis, service.unwrap_or(&Default::default())))
        }
        None => Default::default(),
    };
    let general = general.into_iter().map(|case| (case, Vec::new()));
    let name = model.name().to_string();
    let own = own.into_iter().map(move |case| (case, vec![name.clone()]));
    general.chain(own).filter(|((applies, _), _)| *applies).filter_map(move |((_, message), models)| {
        Some(Difference { peer: peer?, models, message: message.into() })
    })
}

fn triton(is_serve: bool) -> Vec<Case> {
    vec![
        (
            is_serve,
            "`serve` listens on 127.0.0.1, follows changes to the files and batches up to 64 rows unless \
             configured; `infermux tritonserver` keeps Triton's defaults",
        ),
        (
            true,
            "a malformed request, or an integer outside its type, gets 400, where Triton gives 500 or wraps",
        ),
        (
            true,
            "the server stays ready while a model loads or fails later, and serves on for a moment after SIGTERM",
        ),
    ]
}

fn triton_model(model: &Model, diagnosis: &Diagnosis) -> Vec<Case> {
    let blank = Default::default();
    let (written, served) = (diagnosis.review.config.as_ref().unwrap_or(&blank), model.config());
    let (is_onnx, is_python) = (served.backend == "onnxruntime", served.backend == "python");
    let is_unbounded = matches!(&served.scheduling_choice, Some(SchedulingChoice::DynamicBatching(it))
        if it.default_queue_policy.as_ref().is_none_or(|policy| policy.max_queue_size == 0));
    let has_state = matches!(&served.scheduling_choice, Some(SchedulingChoice::SequenceBatching(it)) if !it.state.is_empty());
    vec![
        (
            is_onnx && served.max_batch_size > 1 && served.scheduling_choice.is_none(),
            "Triton would batch it, but that could change its answers; `dynamic_batching {}` batches it all the same",
        ),
        (
            is_onnx && model.engine() == "embedded",
            "it runs on the embedded engine, whose floats may differ from ONNX Runtime's in their last digits",
        ),
        (
            is_onnx && written.instance_group.is_empty(),
            "it has an instance for each core, where Triton makes 2",
        ),
        (is_unbounded, "its queue is bounded, and gives 503 when full, where Triton's grows without end"),
        (
            is_python,
            "an exception reaches the client without its traceback, and a worker that dies is replaced",
        ),
        (
            is_python && has_state,
            "its `state` is carried from step to step, where Triton always gives the first",
        ),
        (model.spec().is_ensemble(), "a step waits for a member whose queue is full, where Triton's fails"),
    ]
}

fn tensorflow_serving(is_serve: bool) -> Vec<Case> {
    vec![
        (
            is_serve,
            "`serve` listens on 127.0.0.1:8000 and batches by itself; `infermux tensorflow_model_server` \
             keeps TensorFlow Serving's ports and defaults",
        ),
        (true, "a version whose files change is loaded again, and one that cannot run is never AVAILABLE"),
        (true, "an integer outside its type gets 400, where TensorFlow Serving wraps it"),
        (true, "SIGTERM lets running requests finish, where TensorFlow Serving ends at once"),
    ]
}

fn saved_model(model: &Model, diagnosis: &Diagnosis) -> Vec<Case> {
    let holds = |file| diagnosis.path.join(model.version().to_string()).join(file).exists();
    vec![
        (holds("assets.extra/saved_model_config.pb"), "its assets.extra/saved_model_config.pb is not read"),
        (holds("model.tflite"), "its model.tflite is never run; the SavedModel is"),
    ]
}

fn bentoml(is_serve: bool) -> Vec<Case> {
    vec![
        (
            is_serve,
            "`serve` listens on 127.0.0.1:8000; `infermux bentoml serve` keeps BentoML's port and flags",
        ),
        (
            true,
            "a malformed request gets 400, where BentoML often gives 500, and a wrong result 500, not 400",
        ),
        (true, "an async handler is cancelled when its client leaves, and a worker that hangs is replaced"),
    ]
}

fn bentoml_service(diagnosis: &Diagnosis, service: &ServiceInfo) -> Vec<Case> {
    let any_api = |test: fn(&ApiInfo) -> bool| service.apis.iter().any(test);
    // A built Bento keeps its code in src/, below the file.
    let folder = &diagnosis.path;
    let build_file =
        bento_file(folder).or_else(|| bento_file(folder.parent().filter(|_| folder.ends_with("src"))?));
    vec![
        (
            build_file.is_some(),
            "only `service`, `args` and models are read from its bentofile: nothing is installed or built, \
             so its `python` packages and `envs` must be in this environment already",
        ),
        (
            service.has_dependencies,
            "its dependencies and runners run inside each of its workers, not in processes of their own",
        ),
        (
            any_api(|api| api.max_latency_ms.is_some()),
            "a batch never waits for more requests: it is what came while the last one ran",
        ),
        (
            any_api(|api| api.is_task),
            "tasks are kept on disk, under --state or ~/.local/state/infermux, which must be writable",
        ),
        (
            any_api(|api| api.takes_files),
            "a URL sent in place of a file gets 400, unless --fetch-hosts lists its host",
        ),
    ]
}
