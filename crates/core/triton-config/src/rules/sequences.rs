//! Rules for sequences: strategies, control tensors and implicit state.

use std::collections::HashSet;

use infermux_wire::inference::model_sequence_batching::control::Kind;
use infermux_wire::inference::model_sequence_batching::initial_state::StateData;
use infermux_wire::inference::model_sequence_batching::{Control, InitialState, State, StrategyChoice};
use infermux_wire::inference::{DataType, ModelConfig, ModelSequenceBatching};

use super::{At, Stage, batching, settled_batch_size, tensors};

pub(super) fn check(top: &At, config: &ModelConfig, sequences: &ModelSequenceBatching, stage: Stage) {
    let at = top.field("sequence_batching");
    match &sequences.strategy_choice {
        Some(StrategyChoice::Direct(direct)) => {
            let share = direct.minimum_slot_utilization;
            at.field("direct.minimum_slot_utilization")
                .require((0.0..=1.0).contains(&share), format_args!("must be from 0 to 1, not {share}"));
        }
        Some(StrategyChoice::Oldest(oldest)) => {
            let at = at.field("oldest");
            at.field("max_candidate_sequences")
                .require(oldest.max_candidate_sequences >= 0, "cannot be negative");
            batching::preferred_sizes(&at, &oldest.preferred_batch_size, settled_batch_size(config, stage));
        }
        None => {}
    }

    let (mut inputs, mut outputs, mut kinds) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (at, input) in at.field("control_input").each(&sequences.control_input) {
        at.field("name").require_new_name(&input.name, &mut inputs);
        for (at, signal) in at.field("control").each(&input.control) {
            let kind = signal.kind().as_str_name();
            at.field("kind")
                .require(kinds.insert(kind), format_args!("repeats {kind}, which only one tensor may carry"));
            control(&at, signal);
        }
    }
    for (at, kept) in at.field("state").each(&sequences.state) {
        at.field("input_name").require_new_name(&kept.input_name, &mut inputs);
        at.field("output_name").require_new_name(&kept.output_name, &mut outputs);
        tensors::typed(&at, kept.data_type);
        tensors::lengths(&at.field("dims"), &kept.dims);
        at.field("initial_state[1]")
            .require(kept.initial_state.len() < 2, "is one too many: a state starts one way");
        at.field("initial_state").each(&kept.initial_state).for_each(|(at, first)| initial(&at, first, kept));
    }
}

fn control(at: &At, control: &Control) {
    const PAIRS: &str = "`int32_false_true`, `fp32_false_true` or `bool_false_true`";
    let mut lengths =
        [control.int32_false_true.len(), control.fp32_false_true.len(), control.bool_false_true.len()];
    lengths.sort_unstable();
    if control.kind() != Kind::ControlSequenceCorrid {
        return at
            .require(lengths == [0, 0, 2], format_args!("must have just one of {PAIRS}, with 2 entries"));
    }
    at.require(lengths == [0; 3], format_args!("carries the correlation id, so it takes no {PAIRS}"));
    use DataType::{TypeInt32, TypeInt64, TypeString, TypeUint32, TypeUint64};
    at.field("data_type").require(
        matches!(control.data_type(), TypeUint64 | TypeInt64 | TypeUint32 | TypeInt32 | TypeString),
        "must be TYPE_UINT64, TYPE_INT64, TYPE_UINT32, TYPE_INT32 or TYPE_STRING",
    );
}

fn initial(at: &At, first: &InitialState, state: &State) {
    let expected = state.data_type().as_str_name();
    at.field("data_type")
        .require(first.data_type == state.data_type, format_args!("must be the state's, {expected}"));
    let fits = first.dims.len() == state.dims.len()
        && first
            .dims
            .iter()
            .zip(&state.dims)
            .all(|(&dim, &allowed)| dim >= 0 && (allowed == -1 || dim == allowed));
    let message =
        format_args!("is {:?}, but must be fixed lengths that fit the state's {:?}", first.dims, state.dims);
    at.field("dims").require(fits, message);
    match &first.state_data {
        Some(StateData::DataFile(file)) => at.field("data_file").require_inside_model(file),
        data => at.require(data.is_some(), "needs `zero_data` or `data_file`"),
    }
}
