//! Loads a frozen graph. It has no signature, so the configuration names its inputs and outputs;
//! without one they are its placeholders and the nodes that nothing reads.

use std::collections::HashSet;
use std::fs;

use infermux_model::{Code, Error, ModelSource, Result};
use infermux_wire::inference::ModelConfig;
use infermux_wire::tensorflow::{DEFAULT_SIGNATURE, Description, GraphDef};
use prost::Message;

use crate::ffi::{Api, Session};
use crate::model::{Binding, Entry, Model, known_ops};
use crate::reach::{Graph, node_name};
use crate::wiring::{Ends, Wiring};
use crate::{Options, edit};

/// No protobuf message is longer.
const MAX_GRAPH_BYTES: u64 = i32::MAX as u64;

pub fn load(
    api: &'static Api,
    source: &ModelSource,
    options: &Options,
    gpu: Option<usize>,
    wiring: Option<&Wiring>,
) -> Result<(Model, Description)> {
    let unreadable = |error| Error::new(Code::NotFound, format!("cannot read the frozen graph: {error}"));
    if fs::metadata(&source.path).map_err(unreadable)?.len() > MAX_GRAPH_BYTES {
        return Err(
            Error::invalid("a frozen graph is at most 2 GiB").with_hint("export a SavedModel instead")
        );
    }
    let bytes = fs::read(&source.path).map_err(unreadable)?;
    let graph_def =
        GraphDef::decode(&bytes[..]).ok().filter(|graph| !graph.node.is_empty()).ok_or_else(|| {
            Error::invalid("the file is not a binary GraphDef").with_hint("for a SavedModel, name its folder")
        })?;
    let bytes = edit::pin(bytes, &[], gpu)?;
    let (ops, mut config) = (known_ops(api)?, options.session.clone());
    let (graph, mut wires) = (Graph::new(&graph_def, &ops), None);
    let nodes: Vec<&str> = graph_def.node.iter().map(|node| &node.name[..]).collect();
    config.use_per_session_threads |= graph.traits(&[], &nodes).may_hang();
    let mut session = Session::from_graph_def(api, &bytes, &config)?;

    let feeds = input_names(&source.config, &graph_def);
    let fetches = output_names(&source.config, &graph_def, &session);
    if fetches.is_empty() {
        return Err(Error::invalid("the graph has no outputs").with_hint("name them in config.pbtxt"));
    }
    let bind = |names: &[&str]| {
        names.iter().map(|name| Binding::new(&session, name, name)).collect::<Result<Vec<_>>>()
    };
    let (mut inputs, mut outputs) = (bind(&feeds)?, bind(&fetches)?);
    // Only the graph as it was says what types and shapes its tensors have.
    if let Some(wiring) = wiring {
        let typed = |bindings: &[Binding]| {
            bindings.iter().map(|binding| (binding.spec.name.to_string(), binding.port.dtype)).collect()
        };
        let plan = wiring.plan(&graph, &[Ends { inputs: typed(&inputs), outputs: typed(&outputs) }])?;
        drop(session);
        session = Session::from_graph_def(api, &plan.apply(&bytes, &[])?, &config)?;
        for binding in inputs.iter_mut().chain(&mut outputs) {
            binding.port = session.port(&binding.spec.name)?;
        }
        wires = Some(plan.connect(&session)?);
    }
    let entries = vec![Entry::new(DEFAULT_SIGNATURE, inputs, outputs, graph.traits(&feeds, &fetches))];
    Ok((Model { session, entries, path: source.path.clone(), wires, _edited: None }, Description::default()))
}

fn input_names<'a>(config: &'a ModelConfig, graph: &'a GraphDef) -> Vec<&'a str> {
    let placeholders = graph.node.iter().filter(|node| node.op == "Placeholder").map(|node| &node.name[..]);
    if config.input.is_empty() {
        return placeholders.collect();
    }
    let mut names: Vec<&str> = config.input.iter().map(|input| &input.name[..]).collect();
    if let Some(sequences) = sequence_batching(config) {
        names.extend(sequences.control_input.iter().map(|control| &control.name[..]));
        names.extend(sequences.state.iter().map(|state| &state.input_name[..]));
    }
    names.extend(config.batch_input.iter().flat_map(|input| &input.target_name).map(String::as_str));
    names
}

fn output_names<'a>(config: &'a ModelConfig, graph: &'a GraphDef, session: &Session) -> Vec<&'a str> {
    if config.output.is_empty() {
        let read: HashSet<&str> =
            graph.node.iter().flat_map(|node| &node.input).map(|name| node_name(name)).collect();
        let leaves = graph.node.iter().filter(|node| !read.contains(&node.name[..]));
        let computed = leaves.filter(|node| !node.input.is_empty()).map(|node| &node.name[..]);
        return computed
            .filter(|name| session.port(name).is_ok_and(|port| port.dtype.layout().is_some()))
            .collect();
    }
    let mut names: Vec<&str> = config.output.iter().map(|output| &output.name[..]).collect();
    for state in sequence_batching(config).iter().flat_map(|sequences| &sequences.state) {
        if !names.contains(&&state.output_name[..]) {
            names.push(&state.output_name);
        }
    }
    names
}

fn sequence_batching(config: &ModelConfig) -> Option<&infermux_wire::inference::ModelSequenceBatching> {
    use infermux_wire::inference::model_config::SchedulingChoice::SequenceBatching;
    match &config.scheduling_choice {
        Some(SequenceBatching(sequences)) => Some(sequences),
        _ => None,
    }
}
