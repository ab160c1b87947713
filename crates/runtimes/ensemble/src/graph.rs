//! An ensemble's steps and tensors, checked against its members and put in running order.

use std::sync::Arc;

use infermux_model::{
    Callee, Error, ModelCaller, ModelSource, ModelSpec, Result, TensorSpec, VersionChoice, are_compatible,
    list_names, spell_dims,
};
use infermux_tensor::{DataType, Name};
use infermux_triton_config::datatype;
use infermux_wire::inference::ModelTensorReshape;
use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::inference::model_ensembling::Step as StepConfig;

use super::rows::RowChange;

const MAX_STEPS: usize = 1024;

pub(super) struct Graph {
    pub name: Name,
    pub caller: Arc<dyn ModelCaller>,
    /// Every tensor of the ensemble; the rest of the graph refers to them by index.
    pub tensors: Vec<Name>,
    pub outputs: Vec<(usize, RowChange)>,
    /// Each comes after those that feed it.
    pub steps: Vec<Step>,
    pub has_sequences: bool,
    /// Outputs with the labels that they inherit from members.
    pub labelled_outputs: Vec<TensorSpec>,
}

pub(super) struct Step {
    pub model: Name,
    pub version: VersionChoice,
    pub inputs: Vec<Input>,
    pub outputs: Vec<(Name, usize)>,
    /// The steps that make its inputs.
    pub producers: Vec<usize>,
    pub streams: bool,
    /// Whether its model keeps the state of sequences, or may pass them on to one that does.
    pub is_stateful: bool,
    /// Whether its member took GPU tensors at load. If a later version does not, the tensors are copied.
    pub takes_device_tensors: bool,
    pub gives_device_tensors: bool,
    /// The streaming step for each of whose responses this one runs, if any.
    pub scope: Option<usize>,
}

pub(super) struct Input {
    /// The member's name for it.
    pub name: Name,
    pub tensor: usize,
    pub is_optional: bool,
    pub rows: RowChange,
}

/// What is known of a tensor from the place that makes it.
struct Origin {
    step: Option<usize>,
    place: String,
    datatype: DataType,
    dims: Option<Vec<i64>>,
    batched: bool,
    /// It holds a shape, and so has no rows even in a model that batches.
    is_shape: bool,
    is_used: bool,
}

struct Builder<'a> {
    source: &'a ModelSource,
    graph: Graph,
    /// One for each of the graph's tensors.
    origins: Vec<Origin>,
}

impl Graph {
    pub fn new(source: &ModelSource) -> Result<Self> {
        let steps = match &source.config.scheduling_choice {
            Some(SchedulingChoice::EnsembleScheduling(it)) if (1..=MAX_STEPS).contains(&it.step.len()) => {
                &it.step
            }
            _ => {
                return Err(Error::invalid(format!(
                    "an ensemble needs 1 to {MAX_STEPS} steps in `ensemble_scheduling`"
                )));
            }
        };
        let graph = Self {
            name: source.name.clone(),
            caller: source.caller.clone(),
            tensors: Vec::new(),
            outputs: Vec::new(),
            steps: Vec::new(),
            has_sequences: false,
            labelled_outputs: Vec::new(),
        };
        let mut builder = Builder { source, graph, origins: Vec::new() };
        for input in &source.config.input {
            let dims = inner_dims(&input.dims, &input.reshape);
            let origin = builder.declared("input", &input.name, input.data_type, dims)?;
            builder.define(&input.name, Origin { is_shape: input.is_shape_tensor, ..origin })?;
        }
        builder.add_steps(steps)?;
        builder.finish()
    }

    pub fn streams(&self) -> bool {
        self.steps.iter().any(|step| step.streams)
    }

    pub fn tensor(&self, name: &str) -> Option<usize> {
        self.tensors.iter().position(|tensor| tensor == name)
    }

    /// Whether scope `inner` is `outer`, or lies within it.
    fn is_within(&self, inner: Option<usize>, outer: Option<usize>) -> bool {
        inner == outer || inner.is_some_and(|step| self.is_within(self.steps[step].scope, outer))
    }
}

/// An ensemble's `reshape` is the shape that its steps see.
fn inner_dims<'a>(dims: &'a [i64], reshape: &'a Option<ModelTensorReshape>) -> &'a [i64] {
    reshape.as_ref().map_or(dims, |reshape| &reshape.shape)
}

fn title(number: usize, step: &StepConfig) -> String {
    format!("step {} (model '{}')", number + 1, step.model_name)
}

impl Builder<'_> {
    fn add_steps(&mut self, steps: &[StepConfig]) -> Result<()> {
        let mut left = Vec::new();
        for (number, step) in steps.iter().enumerate() {
            let in_step = |error: Error| error.prefixed(format!("{}: ", title(number, step)));
            left.push((number, step, self.member(step).map_err(in_step)?));
        }
        while let Some((number, stuck, _)) = left.first() {
            let is_missing = |tensor: &&String| self.graph.tensor(tensor).is_none();
            let Some(next) =
                left.iter().position(|(_, step, _)| !step.input_map.values().any(|it| is_missing(&it)))
            else {
                let is_made = |tensor: &String| {
                    steps.iter().any(|step| step.output_map.values().any(|it| it == tensor))
                };
                let unmade = left.iter().find_map(|(number, step, _)| {
                    Some((
                        title(*number, step),
                        step.input_map.values().filter(is_missing).find(|it| !is_made(it))?,
                    ))
                });
                return Err(Error::invalid(match unmade {
                    Some((title, tensor)) => {
                        format!("{title} reads '{tensor}', which is no input and no step's output")
                    }
                    None => format!(
                        "{} can never run: its inputs depend on a cycle of steps",
                        title(*number, stuck)
                    ),
                }));
            };
            let (number, step, member) = left.remove(next);
            let title = title(number, step);
            self.add_step(step, member.spec(), &title)
                .map_err(|error| error.prefixed(format!("{title}: ")))?;
        }
        Ok(())
    }

    /// The step's model, once the step's maps are seen to name its tensors.
    fn member(&self, step: &StepConfig) -> Result<Box<dyn Callee>> {
        let member = self.source.caller.ready(&step.model_name, &version_of(step))?;
        let signature = &member.spec().signatures[signature_of(step, member.spec())];
        for (kind, map, specs) in
            [("input", &step.input_map, &signature.inputs), ("output", &step.output_map, &signature.outputs)]
        {
            let exists = |name: &str| specs.iter().any(|spec| spec.name == name);
            if let Some((key, value)) = map.iter().find(|(key, _)| !exists(key)) {
                return Err(Error::invalid(format!(
                    "`{kind}_map` has the key '{key}', which is no {kind} of the model"
                ))
                .with_hint(match exists(value) {
                    true => {
                        "swap `key` and `value`: the key is the member's tensor, the value the ensemble's"
                            .into()
                    }
                    false => format!("its {kind}s are {}", list_names(specs)),
                }));
            }
        }
        let is_unmapped =
            |spec: &&TensorSpec| !spec.optional && !step.input_map.contains_key(spec.name.as_str());
        if let Some(spec) = signature.inputs.iter().find(is_unmapped) {
            return Err(Error::invalid(format!("`input_map` lacks the required input '{}'", spec.name)));
        }
        let own_limit = usize::try_from(self.source.config.max_batch_size).unwrap_or(0);
        match member.spec().row_limit() {
            Some(limit) if limit < own_limit => Err(Error::invalid(format!(
                "its `max_batch_size` is {limit}, below the ensemble's {own_limit}"
            ))),
            _ => Ok(member),
        }
    }

    fn add_step(&mut self, config: &StepConfig, member: &ModelSpec, title: &str) -> Result<()> {
        let typed = config.input_map.iter().filter_map(|(input, tensor)| {
            Some((input.as_str(), self.origins[self.graph.tensor(tensor)?].datatype))
        });
        let signature = &member.signatures[member.signature_taking(typed)];
        let index = self.graph.steps.len();
        let origin = |kind: &str, spec: &TensorSpec| Origin {
            step: Some(index),
            place: format!("{kind} '{}' of {title}", spec.name),
            datatype: spec.datatype,
            dims: spec.dims.clone(),
            batched: signature.max_batch_size > 0,
            is_shape: member.layout.shape_tensors.contains(&spec.name),
            is_used: false,
        };
        let mut step = Step {
            model: member.name.clone(),
            version: version_of(config),
            inputs: Vec::new(),
            outputs: Vec::new(),
            producers: Vec::new(),
            streams: signature.streams,
            is_stateful: member.may_keep_sequences(),
            takes_device_tensors: member.takes_device_tensors,
            gives_device_tensors: member.gives_device_tensors,
            scope: None,
        };
        for spec in &signature.inputs {
            let Some(name) = config.input_map.get(spec.name.as_str()) else { continue };
            let (tensor, rows) = self.consume(name, &origin("input", spec))?;
            step.inputs.push(Input { name: spec.name.clone(), tensor, is_optional: spec.optional, rows });
            let Some(producer) = self.origins[tensor].step else { continue };
            step.producers.push(producer);
            let scope = if self.graph.steps[producer].streams {
                Some(producer)
            } else {
                self.graph.steps[producer].scope
            };
            if self.graph.is_within(scope, step.scope) {
                step.scope = scope;
            } else if !self.graph.is_within(step.scope, scope) {
                return Err(Error::invalid("its inputs come from two different decoupled models"));
            }
        }
        for spec in &signature.outputs {
            let Some(name) = config.output_map.get(spec.name.as_str()) else { continue };
            step.outputs.push((spec.name.clone(), self.define(name, origin("output", spec))?));
            if !spec.labels.is_empty() {
                self.graph.labelled_outputs.push(TensorSpec { name: name.into(), ..spec.clone() });
            }
        }
        if step.is_stateful {
            self.graph.has_sequences = true;
            self.graph.caller.expect_steps(&step.model, &step.version);
        }
        self.graph.steps.push(step);
        Ok(())
    }

    fn finish(mut self) -> Result<Graph> {
        for output in &self.source.config.output {
            let dims = inner_dims(&output.dims, &output.reshape);
            let wanted = self.declared("output", &output.name, output.data_type, dims)?;
            let made = self.consume(&output.name, &Origin { is_shape: output.is_shape_tensor, ..wanted })?;
            self.graph.outputs.push(made);
        }
        match self.origins.iter().find(|origin| origin.step.is_none() && !origin.is_used) {
            Some(unused) => Err(Error::invalid(format!("no step reads {}", unused.place))),
            None => Ok(self.graph),
        }
    }

    fn declared(&self, kind: &str, name: &str, data_type: i32, dims: &[i64]) -> Result<Origin> {
        let place = format!("the ensemble's {kind} '{name}'");
        let datatype =
            datatype(data_type).ok_or_else(|| Error::invalid(format!("{place} has no `data_type`")))?;
        let batched = self.source.config.max_batch_size > 0;
        let dims = Some([&[-1][..usize::from(batched)], dims].concat());
        Ok(Origin { step: None, place, datatype, dims, batched, is_shape: false, is_used: false })
    }

    fn define(&mut self, name: &str, origin: Origin) -> Result<usize> {
        if let Some(earlier) = self.graph.tensor(name) {
            let (first, second) = (&self.origins[earlier].place, origin.place);
            return Err(Error::invalid(format!("tensor '{name}' has two sources: {first} and {second}")));
        }
        self.graph.tensors.push(name.into());
        self.origins.push(origin);
        Ok(self.origins.len() - 1)
    }

    fn consume(&mut self, name: &str, wanted: &Origin) -> Result<(usize, RowChange)> {
        let tensor = self.graph.tensor(name);
        let tensor = tensor.ok_or_else(|| Error::invalid(format!("no step makes {}", wanted.place)))?;
        let made = &mut self.origins[tensor];
        made.is_used = true;
        let mismatch = |has: String, wants: String| {
            Error::invalid(format!(
                "tensor '{name}' is {has} as {}, but {wants} as {}",
                made.place, wanted.place
            ))
        };
        if made.datatype != wanted.datatype {
            return Err(mismatch(made.datatype.to_string(), wanted.datatype.to_string()));
        }
        if let (Some(has), Some(wants)) = (&made.dims, &wanted.dims) {
            let row =
                |dims: &[i64], batched: bool| dims.get(usize::from(batched)..).unwrap_or_default().to_vec();
            if !are_compatible(has, wants)
                && !are_compatible(&row(has, made.batched), &row(wants, wanted.batched))
            {
                return Err(mismatch(spell_dims(has), spell_dims(wants)));
            }
        }
        let rank = wanted.dims.as_ref().map(Vec::len).filter(|_| !made.is_shape && !wanted.is_shape);
        Ok((tensor, RowChange::between(made.batched, wanted.batched, rank)))
    }
}

fn version_of(step: &StepConfig) -> VersionChoice {
    if step.model_version < 0 { VersionChoice::Latest } else { VersionChoice::Number(step.model_version) }
}

fn signature_of(step: &StepConfig, member: &ModelSpec) -> usize {
    member.signature_for(step.input_map.keys().map(String::as_str))
}
