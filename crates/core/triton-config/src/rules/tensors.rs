//! Rules for inputs and outputs.

use std::collections::HashSet;

use infermux_wire::inference::model_input::Format;
use infermux_wire::inference::{DataType, ModelConfig, ModelTensorReshape};

use super::{At, Stage};
use crate::datatype;

/// What inputs and outputs have in common.
struct Declared<'a> {
    data_type: i32,
    dims: &'a [i64],
    reshape: Option<&'a ModelTensorReshape>,
    is_shape_tensor: bool,
}

pub(super) fn check(top: &At, config: &ModelConfig, stage: Stage) {
    let mut names = HashSet::new();
    for (at, input) in top.field("input").each(&config.input) {
        at.field("name").require_new_name(&input.name, &mut names);
        let (data_type, is_shape_tensor) = (input.data_type, input.is_shape_tensor);
        Declared { data_type, dims: &input.dims, reshape: input.reshape.as_ref(), is_shape_tensor }
            .check(&at, stage);
        let fits = input.format() == Format::None || matches!(input.dims.len(), 0 | 3);
        at.field("format").require(fits, format_args!("needs 3 `dims`, but there are {}", input.dims.len()));
    }
    names.clear();
    for (at, output) in top.field("output").each(&config.output) {
        at.field("name").require_new_name(&output.name, &mut names);
        let (data_type, is_shape_tensor) = (output.data_type, output.is_shape_tensor);
        Declared { data_type, dims: &output.dims, reshape: output.reshape.as_ref(), is_shape_tensor }
            .check(&at, stage);
        at.field("label_filename").require_inside_model(&output.label_filename);
    }
}

impl Declared<'_> {
    fn check(&self, at: &At, stage: Stage) {
        let may_be_filled = self.data_type == 0 && stage == Stage::Written;
        if !may_be_filled {
            typed(at, self.data_type);
            let whole = [DataType::TypeInt32 as i32, DataType::TypeInt64 as i32].contains(&self.data_type);
            at.field("is_shape_tensor")
                .require(whole || !self.is_shape_tensor, "needs TYPE_INT32 or TYPE_INT64");
        }
        lengths(&at.field("dims"), self.dims);
        let Some(ModelTensorReshape { shape }) = self.reshape else { return };

        let at = at.field("reshape");
        lengths(&at, shape);
        let message =
            format_args!("is {shape:?}, which does not hold the same elements as `dims` {:?}", self.dims);
        let hint = "both need as many -1s, with equal products before, between and after them";
        at.require_or(self.dims.is_empty() || products(self.dims) == products(shape), message, hint)
    }
}

/// The `data_type` of the tensor at `at` names a datatype.
pub(super) fn typed(at: &At, data_type: i32) {
    at.field("data_type").require_or(datatype(data_type).is_some(), "must be set", "for example, TYPE_FP32");
}

pub(super) fn lengths(at: &At, dims: &[i64]) {
    let message = format_args!("is {dims:?}, but a dimension must be 1 or more, or -1 for any length");
    at.require(dims.iter().all(|&dim| dim >= 1 || dim == -1), message);
    let count = dims.iter().try_fold(1i64, |count, dim| count.checked_mul(dim.checked_abs()?));
    at.require(count.is_some(), format_args!("is {dims:?}, which is more elements than 64 bits can count"));
}

/// The products of the runs between free dimensions.
fn products(dims: &[i64]) -> Vec<i64> {
    dims.split(|&dim| dim == -1)
        .map(|run| run.iter().fold(1, |product: i64, &dim| product.saturating_mul(dim)))
        .collect()
}
