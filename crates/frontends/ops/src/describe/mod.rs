//! How to call a model: its entry points, their tensors, and a request that each will take.
//!
//! The console's forms, the OpenAPI document and the request printed at start are all made from this, so they
//! cannot disagree.

mod body;
mod sample;

pub use body::Protocol;
use infermux_engine::{Model, Server, Signature, TensorSpec, TextTask, VersionChoice};
use infermux_web::{photos, rows};
use infermux_wire::inference::DataType as ConfigType;
use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::tensorflow::DEFAULT_SIGNATURE;
use sample::Sample;
use serde_json::{Map, Value, json};

/// Unlike 1, not an id that a client's live sequence is likely to have.
const SEQUENCE_ID: u64 = 987_654_321;
/// How deep in ensembles a model that keeps state is looked for.
const MAX_NESTING: usize = 8;
/// The largest sample that a page shows.
const MAX_SHOWN_ELEMENTS: usize = 1 << 20;
/// A tensor with a shorter side is more likely a few numbers than a photo.
const LEAST_PHOTO_SIDE: usize = 8;

pub struct Entry<'a> {
    pub signature: &'a Signature,
    /// Whether a request that names no signature means this one, in either API.
    pub is_default: bool,
    pub takes_photos: bool,
    /// The parameters that make one request a whole sequence, if the model keeps state.
    pub sequence: Option<Map<String, Value>>,
    pub inputs: Vec<EntryTensor>,
    pub outputs: Vec<EntryTensor>,
}

/// A tensor as a request or an answer has it.
pub struct EntryTensor {
    pub spec: TensorSpec,
    /// Whether its first dimension counts rows.
    pub has_rows: bool,
    sample: Option<Sample>,
}

pub fn entries<'a>(server: &Server, model: &'a Model) -> Vec<Entry<'a>> {
    entries_within(server, model, MAX_SHOWN_ELEMENTS)
}

/// A body for KServe's `infer`, if the first entry point can be given inputs of up to `max_elements` each.
pub fn example_request(server: &Server, model: &Model, max_elements: usize) -> Option<String> {
    // The tensors of a text model's ONNX file, which have no name, may come first.
    let is_meant = |entry: &Entry<'_>| model.interface().text().is_none() || !entry.signature.name.is_empty();
    let entry = entries_within(server, model, max_elements).into_iter().find(is_meant)?;
    entry.supports(Protocol::Infer).then(|| entry.example(Protocol::Infer))?
}

fn entries_within<'a>(server: &Server, model: &'a Model, max_elements: usize) -> Vec<Entry<'a>> {
    let service = model.interface().service();
    let is_tensorflow = model.interface().saved_model().is_some();
    let sequence = sequence_id(server, model, MAX_NESTING).map(|id| {
        let parameters =
            [("sequence_id", id), ("sequence_start", true.into()), ("sequence_end", true.into())];
        Map::from_iter(parameters.map(|(name, value)| (name.to_owned(), value)))
    });
    let holds_shape = |name: &str| model.spec().layout.shape_tensors.iter().any(|it| it == name);
    let entry = |(index, signature): (usize, &'a Signature)| {
        // TensorFlow Serving's clients send rows whether or not the server joins them.
        let begins_free =
            |spec: &TensorSpec| spec.dims.as_ref().is_some_and(|dims| dims.first() == Some(&-1));
        let has_rows = signature.max_batch_size > 0
            || (is_tensorflow && signature.inputs.iter().chain(&signature.outputs).all(begins_free));
        let takes_photos = model.spec().preprocessed == Some(index);
        let output = |spec: &TensorSpec| {
            let (mut spec, is_shape) = (spec.clone(), has_rows && holds_shape(&spec.name));
            spec.dims = spec.dims.map(|dims| dims.into_iter().skip(is_shape.into()).collect());
            EntryTensor { spec, has_rows: has_rows && !is_shape, sample: None }
        };
        let input = |spec: &TensorSpec| {
            let entry_tensor = output(spec);
            let sample = match (&service, model.interface().table()) {
                _ if takes_photos => Some(Sample::of_photo(spec)),
                (Some(service), _) => Sample::of_service(service, &signature.name, &spec.name),
                (None, Some(schema)) => Sample::of_table(schema, &entry_tensor.spec),
                (None, None) => Sample::made_up(&entry_tensor.spec, signature, is_tensorflow),
            };
            EntryTensor { sample: sample.filter(|sample| sample.fits(max_elements)), ..entry_tensor }
        };
        Entry {
            signature,
            takes_photos,
            is_default: index == 0 && (!is_tensorflow || ["", DEFAULT_SIGNATURE].contains(&&*signature.name)),
            sequence: sequence.clone(),
            inputs: signature.inputs.iter().map(input).collect(),
            outputs: signature.outputs.iter().map(output).collect(),
        }
    };
    model.tensor_signatures().map(entry).collect()
}

fn sequence_id(server: &Server, model: &Model, depth: usize) -> Option<Value> {
    match model.config().scheduling_choice.as_ref()? {
        SchedulingChoice::SequenceBatching(sequence) => {
            let mut controls = sequence.control_input.iter().flat_map(|input| &input.control);
            let is_text = controls.any(|control| control.data_type() == ConfigType::TypeString);
            Some(if is_text { SEQUENCE_ID.to_string().into() } else { SEQUENCE_ID.into() })
        }
        SchedulingChoice::EnsembleScheduling(ensemble) => ensemble.step.iter().find_map(|step| {
            let member = server.ready_model(&step.model_name, &VersionChoice::Latest).ok()?;
            sequence_id(server, &member, depth.checked_sub(1)?)
        }),
        SchedulingChoice::DynamicBatching(_) => None,
    }
}

/// What the console needs to make its forms.
pub fn details(server: &Server, model: &Model) -> Value {
    let signature = |entry: &Entry<'_>| {
        let is_plain = !entry.signature.streams && entry.sequence.is_none() && !entry.takes_photos;
        json!({
            "name": &*entry.signature.name,
            "is_default": entry.is_default,
            "takes_photos": entry.takes_photos,
            "takes_pixels": is_plain && seems_to_take_pixels(model, entry.signature),
            "takes_tables": is_plain && rows::layout(model, Some(&entry.signature.name)).is_ok(),
            "max_rows": model.row_limit().filter(|_| entry.is_default),
            "streams": entry.signature.streams,
            "sequence": entry.sequence,
            "inputs": entry.inputs.iter().map(entry_tensor).collect::<Value>(),
            "outputs": entry.outputs.iter().map(entry_tensor).collect::<Value>(),
        })
    };
    let apis = model.interface().service().into_iter().flat_map(|service| &service.apis);
    json!({
        "name": model.name().as_str(),
        "version": model.version(),
        "engine": model.engine(),
        "platform": model.platform(),
        "backend": model.spec().format.backend,
        "instances": model.instances(),
        "load_seconds": model.load_time().as_secs_f64(),
        "batching": model.batching_summary(),
        "task": task(model),
        "signatures": entries(server, model).iter().map(signature).collect::<Value>(),
        "schema": model.interface().table().map(|schema| &**schema),
        "routes": apis.map(|api| json!({ "name": api.name, "path": api.route })).collect::<Value>(),
    })
}

/// Whether its input looks like a photo's pixels, though the model does not say how they are made.
fn seems_to_take_pixels(model: &Model, signature: &Signature) -> bool {
    let is_unsaid = model.spec().preprocessed.is_none() && model.interface().table().is_none();
    photos::pixel_input(signature).filter(|_| is_unsaid).is_some_and(|(_, layout)| {
        layout.sides.iter().all(|side| side.map_or(layout.channels == 3, |side| side >= LEAST_PHOTO_SIDE))
    })
}

fn task(model: &Model) -> Option<&'static str> {
    match model.interface().text().map(|info| info.task) {
        Some(TextTask::Embed) => Some("embed"),
        Some(TextTask::Rerank) => Some("rerank"),
        Some(TextTask::Classify) => Some("classify"),
        None => model.interface().chat().map(|_| "chat"),
    }
}

fn entry_tensor(EntryTensor { spec, has_rows, sample }: &EntryTensor) -> Value {
    json!({
        "name": &*spec.name,
        "datatype": spec.datatype.name(),
        "shape": spec.dims,
        "has_rows": has_rows,
        "optional": spec.optional,
        "labels": &*spec.labels,
        "example": sample,
    })
}
