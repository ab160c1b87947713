//! A configuration's reshapes, ragged batches, sequence controls and state, in the form that runs use.

use std::path::Path;

use infermux_model::samples::check_size;
use infermux_model::{
    BatchInput, BatchInputKind, Error, Layout, Reshape, Result, SequenceControls, SequenceFlag,
};
use infermux_tensor::{DataType, Name, NamedTensor, Tensor};
use infermux_wire::inference::model_sequence_batching::control::Kind;
use infermux_wire::inference::model_sequence_batching::initial_state::StateData;
use infermux_wire::inference::model_sequence_batching::{Control, State, StrategyChoice};
use infermux_wire::inference::{ModelConfig, ModelTensorReshape, batch_input};

use crate::scheduling::sequence_config;
use crate::{datatype, read_model_file};

pub(crate) fn layout(config: &ModelConfig) -> Layout {
    let mut layout = Layout::default();
    let reshape = |name: &str, dims: &[i64], reshape: &Option<ModelTensorReshape>| {
        Some(Reshape { name: name.into(), from: dims.to_vec(), to: reshape.as_ref()?.shape.clone() })
    };
    for input in &config.input {
        layout.input_reshapes.extend(reshape(&input.name, &input.dims, &input.reshape));
        layout.ragged.extend(input.allow_ragged_batch.then(|| input.name.as_str().into()));
        layout.shape_tensors.extend(input.is_shape_tensor.then(|| input.name.as_str().into()));
    }
    for output in &config.output {
        let reversed = reshape(&output.name, &output.dims, &output.reshape);
        layout.output_reshapes.extend(reversed.map(|it| Reshape { from: it.to, to: it.from, ..it }));
        layout.shape_tensors.extend(output.is_shape_tensor.then(|| output.name.as_str().into()));
    }

    let first = |sources: &[String]| sources.first().map(Name::from).unwrap_or_default();
    layout.batch_inputs.extend(config.batch_input.iter().map(|input| BatchInput {
        kind: batch_input_kind(input.kind()),
        source: first(&input.source_input),
        targets: input.target_name.iter().map(Name::from).collect(),
        datatype: datatype(input.data_type).unwrap_or(DataType::I32),
    }));
    for output in &config.batch_output {
        let source = first(&output.source_input);
        layout.batch_outputs.extend(output.target_name.iter().map(|name| (name.into(), source.clone())));
    }
    layout
}

fn batch_input_kind(kind: batch_input::Kind) -> BatchInputKind {
    use batch_input::Kind;
    match kind {
        Kind::BatchElementCount => BatchInputKind::ElementCount,
        Kind::BatchAccumulatedElementCount => BatchInputKind::AccumulatedElementCount,
        Kind::BatchAccumulatedElementCountWithZero => BatchInputKind::AccumulatedElementCountWithZero,
        Kind::BatchMaxElementCountAsShape => BatchInputKind::MaxElementCountAsShape,
        Kind::BatchItemShape => BatchInputKind::ItemShape,
        Kind::BatchItemShapeFlatten => BatchInputKind::ItemShapeFlatten,
    }
}

pub(crate) fn sequence_controls(config: &ModelConfig, model_dir: &Path) -> Result<Option<SequenceControls>> {
    let Some(sequence) = sequence_config(config) else { return Ok(None) };
    let batch = &[1][..usize::from(config.max_batch_size > 0)];
    let shape = [batch, &[1]].concat();
    let (mut flags, mut correlation) = (Vec::new(), None);
    for input in &sequence.control_input {
        let name = Name::from(&input.name);
        for control in &input.control {
            if control.kind() == Kind::ControlSequenceCorrid {
                correlation = Some((name.clone(), datatype(control.data_type).unwrap_or(DataType::U64)));
            } else {
                let missing = || Error::invalid(format!("control '{name}' needs values for false and true"));
                flags.push((
                    name.clone(),
                    match control.kind() {
                        Kind::ControlSequenceStart => SequenceFlag::Start,
                        Kind::ControlSequenceEnd => SequenceFlag::End,
                        _ => SequenceFlag::Ready,
                    },
                    flag_tensors(control, &shape).ok_or_else(missing)?,
                ));
            }
        }
    }
    let states = sequence.state.iter().map(|state| {
        let initial = initial_state(state, batch, model_dir).map_err(|error| {
            error.prefixed(format!("the initial value of state '{}': ", state.input_name))
        })?;
        Ok((NamedTensor::new(&state.input_name, initial), Name::from(&state.output_name)))
    });
    Ok(Some(SequenceControls {
        is_iterative: sequence.iterative_sequence,
        keeps_rows: !matches!(sequence.strategy_choice, Some(StrategyChoice::Oldest(_))),
        states: states.collect::<Result<_>>()?,
        flags,
        correlation,
        shape,
    }))
}

fn flag_tensors(control: &Control, shape: &[usize]) -> Option<[Tensor; 2]> {
    let spell = |index: usize| match (&control.int32_false_true[..], &control.fp32_false_true[..]) {
        (values @ [_, _], _) => Tensor::from_slice(shape, &[values[index]]).ok(),
        (_, values @ [_, _]) => Tensor::from_slice(shape, &[values[index]]).ok(),
        _ => Tensor::new(DataType::Bool, shape, vec![u8::from(*control.bool_false_true.get(index)?)]).ok(),
    };
    Some([spell(0)?, spell(1)?])
}

fn initial_state(state: &State, batch: &[usize], model_dir: &Path) -> Result<Tensor> {
    let datatype = datatype(state.data_type).ok_or_else(|| Error::invalid("the state has no `data_type`"))?;
    let initial = state.initial_state.first();
    let dims = initial.map_or(&state.dims, |initial| &initial.dims);
    let lengths = dims.iter().map(|&dim| usize::try_from(dim).unwrap_or(1));
    let shape: Vec<usize> = batch.iter().copied().chain(lengths).collect();
    check_size(datatype, &shape)?;
    let tensor = match initial.and_then(|initial| initial.state_data.as_ref()) {
        Some(StateData::DataFile(file)) => {
            Tensor::new(datatype, &shape, read_model_file(model_dir, "initial_state", file)?)
        }
        _ => Tensor::zeros(datatype, &shape),
    };
    tensor.map_err(|error| Error::invalid(error.to_string()))
}
