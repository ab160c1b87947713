//! Loads a SavedModel, and binds its signatures to the graph.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use infermux_model::{Code, Error, Result};
use infermux_wire::tensorflow::tensor_info::Encoding;
use infermux_wire::tensorflow::{
    DEFAULT_SIGNATURE, DataType, Description, MetaGraphDef, OpList, SignatureDef, TensorInfo,
};
use prost::Message;

use crate::ffi::{Api, Session};
use crate::model::{Binding, Entry, Model, known_ops};
use crate::reach::Graph;
use crate::wiring::{Ends, Plan, Wiring};
use crate::{Options, edit, warmup};

/// These name ops for the loader and for training, and have no tensors.
const NOT_ENTRY_POINTS: [&str; 2] = ["__saved_model_init_op", "__saved_model_train_op"];
/// A `MetaGraphDef`'s `meta_info_def`, and its `tags`.
const TO_TAGS: [u32; 2] = [1, 4];
const COPY_WHOLE: &str = "copy the whole SavedModel; the version is loaded once its files are all there";

pub fn load(
    api: &'static Api,
    folder: &Path,
    options: &Options,
    gpu: Option<usize>,
    wiring: Option<&Wiring>,
) -> Result<(Model, Description)> {
    let (mut edited, mut plan) = (None, None);
    if gpu.is_some() || wiring.is_some() {
        let mut bytes = edit::pin(edit::read_saved_model(folder)?, &edit::TO_GRAPHS, gpu)?;
        if let Some(wiring) = wiring {
            bytes =
                plan.insert(survey(api, &bytes, &options.tags, wiring)?).apply(&bytes, &edit::TO_GRAPHS)?;
        }
        edited = Some(edit::copy_saved_model(folder, &bytes)?);
    }
    let loaded = edited.as_ref().map_or(folder, |copy| copy.path());
    let (ops, mut config) = (known_ops(api)?, options.session.clone());
    config.use_per_session_threads |= may_hang(folder, &options.tags, &ops).unwrap_or(true);
    let (session, meta_graph) = Session::from_saved_model(api, loaded, &options.tags, &config)
        .map_err(|error| crate::explain(explain_load(error, folder), loaded))?;
    let meta_graph = MetaGraphDef::decode(&meta_graph[..]).map_err(|error| {
        Error::new(Code::DataLoss, format!("cannot read the SavedModel's graph: {error}"))
    })?;
    let graph_def = meta_graph.graph_def.unwrap_or_default();
    let graph = Graph::new(&graph_def, &ops);
    // TensorFlow skips the restore when there is no index, and then fails every request.
    if meta_graph.saver_def.is_some()
        && graph.has_variables()
        && !folder.join("variables/variables.index").is_file()
    {
        return Err(Error::new(
            Code::NotFound,
            "the model has variables, but variables/variables.index is missing",
        )
        .with_hint(COPY_WHOLE));
    }

    let mut description = Description { signatures: meta_graph.signature_def, ..Description::default() };
    let mut entries = Vec::new();
    for (name, signature) in &description.signatures {
        match bind(&session, &graph, name, signature) {
            Ok(entry) => entries.push(entry),
            Err(error) if !NOT_ENTRY_POINTS.contains(&&name[..]) => {
                tracing::warn!("signature '{name}' of {} cannot be called: {error}", folder.display());
                description.uncallable.insert(name.clone(), error.to_string());
            }
            Err(_) => {}
        }
    }
    entries.sort_by_key(|entry| entry.name != options.default_signature);
    check_default(&entries, &options.default_signature, &description.uncallable)?;
    let wires = plan.map(|plan| plan.connect(&session)).transpose()?;
    Ok((Model { session, entries, path: loaded.to_owned(), wires, _edited: edited }, description))
}

/// The graph that TensorFlow will load: the first with just these tags.
fn tagged_graph(saved_model: &[u8], tags: &[String]) -> Option<MetaGraphDef> {
    let tags: BTreeSet<&[u8]> = tags.iter().map(String::as_bytes).collect();
    let has_tags =
        |graph: &&[u8]| edit::values(graph, &TO_TAGS).is_some_and(|own| tags == own.into_iter().collect());
    let found = edit::values(saved_model, &edit::TO_GRAPHS[..1])?.into_iter().find(has_tags)?;
    MetaGraphDef::decode(found).ok()
}

/// Whether any signature may loop or block, as far as can be read before the model is loaded.
fn may_hang(folder: &Path, tags: &[String], ops: &OpList) -> Option<bool> {
    let meta_graph = tagged_graph(&edit::read_saved_model(folder).ok()?, tags)?;
    let callable = meta_graph.signature_def.iter().filter(|(name, _)| !NOT_ENTRY_POINTS.contains(&&name[..]));
    let outputs = callable.flat_map(|(_, signature)| signature.outputs.values());
    let fetches = outputs.map(|info| match &info.encoding {
        Some(Encoding::Name(name)) => Some(&name[..]),
        _ => None,
    });
    let fetches: Vec<&str> = fetches.collect::<Option<_>>()?;
    Some(Graph::new(meta_graph.graph_def.as_ref()?, ops).traits(&[], &fetches).may_hang())
}

/// Plans the wiring of the graph that TensorFlow will load.
fn survey<'a>(api: &Api, saved_model: &[u8], tags: &[String], wiring: &'a Wiring) -> Result<Plan<'a>> {
    let meta_graph = tagged_graph(saved_model, tags)
        .ok_or_else(|| Error::invalid("no graph with the tags can be read"))?;
    let typed = |infos: &BTreeMap<String, TensorInfo>| {
        let typed = |info: &TensorInfo| match &info.encoding {
            Some(Encoding::Name(name)) => Some((name.clone(), DataType::dereferenced(info.dtype))),
            _ => None,
        };
        infos.values().map(typed).collect::<Option<_>>()
    };
    let mut signatures = Vec::new();
    for (name, SignatureDef { inputs, outputs, .. }) in &meta_graph.signature_def {
        if !NOT_ENTRY_POINTS.contains(&&name[..])
            && let Some(ends) = typed(inputs).zip(typed(outputs))
        {
            // The graph's own shapes would stand in, and wiring hides them.
            if inputs.values().chain(outputs.values()).any(|info| info.tensor_shape.is_none()) {
                return Err(Error::invalid(format!("signature '{name}' leaves out a tensor's shape")));
            }
            signatures.push(Ends { inputs: ends.0, outputs: ends.1 });
        }
    }
    wiring.plan(&Graph::new(&meta_graph.graph_def.unwrap_or_default(), &known_ops(api)?), &signatures)
}

/// TensorFlow's error for a half-copied model often names neither the file nor the cause.
fn explain_load(error: Error, folder: &Path) -> Error {
    let says = |words| error.message().contains(words);
    let is_damage = matches!(error.code(), Code::DataLoss | Code::OutOfRange);
    if folder.join("saved_model.pb").metadata().is_ok_and(|file| file.len() == 0) {
        Error::new(Code::DataLoss, "saved_model.pb is empty").with_hint(COPY_WHOLE)
    } else if says("matching supplied tags") {
        error.with_hint("choose the tags with --saved_model_tags, or the parameter TF_GRAPH_TAG")
    } else if is_damage && says("RestoreV2") {
        error.prefixed("a file in variables/ is cut short or corrupt: ").with_hint(COPY_WHOLE)
    } else if is_damage && !says("{{node") {
        error.prefixed("saved_model.pb is cut short or corrupt: ").with_hint(COPY_WHOLE)
    } else if says("No such file or directory") {
        error.with_hint(COPY_WHOLE)
    } else {
        error
    }
}

fn check_default(entries: &[Entry], default: &str, uncallable: &BTreeMap<String, String>) -> Result<()> {
    let Some(first) = entries.first() else {
        let causes: String =
            uncallable.iter().map(|(name, cause)| format!("; in '{name}', {cause}")).collect();
        return Err(Error::invalid(format!("the SavedModel has no signature that can be called{causes}"))
            .with_hint(
                "export it with `model.export(PATH)`, or pass `signatures=` to `tf.saved_model.save`",
            ));
    };
    if first.name == default || default == DEFAULT_SIGNATURE {
        return Ok(());
    }
    let names: Vec<&str> = entries.iter().map(|entry| &entry.name[..]).collect();
    Err(Error::invalid(format!("TF_SIGNATURE_DEF names '{default}', which the model does not have"))
        .with_hint(format!("its signatures are {}", names.join(", "))))
}

fn bind(session: &Session, graph: &Graph, name: &str, signature: &SignatureDef) -> Result<Entry> {
    if signature.outputs.is_empty() {
        return Err(Error::invalid("it has no outputs"));
    }
    let (mut inputs, feeds) = bind_tensors(session, &signature.inputs)?;
    let (outputs, fetches) = bind_tensors(session, &signature.outputs)?;
    for input in &mut inputs {
        if let Some(default) = signature.defaults.get(input.spec.name.as_str()) {
            let unreadable = |error| Error::invalid(format!("the default of '{}': {error}", input.spec.name));
            input.default = Some(default.to_tensor(warmup::MAX_TENSOR_BYTES).map_err(unreadable)?);
            input.spec.optional = true;
        }
    }
    Ok(Entry::new(name, inputs, outputs, graph.traits(&feeds, &fetches)))
}

/// The bindings, and the graph's names for their tensors.
fn bind_tensors<'a>(
    session: &Session,
    infos: &'a BTreeMap<String, TensorInfo>,
) -> Result<(Vec<Binding>, Vec<&'a str>)> {
    let bind = |(alias, info): (&String, &'a TensorInfo)| {
        let Some(Encoding::Name(tensor)) = &info.encoding else {
            return Err(Error::invalid(format!("'{alias}' is a sparse or composite tensor")));
        };
        let mut binding = Binding::new(session, alias, tensor)?;
        if let Some(shape) = &info.tensor_shape {
            binding.spec.dims = shape.dims();
        }
        Ok((binding, &tensor[..]))
    };
    infos.iter().map(bind).collect()
}
