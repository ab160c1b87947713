//! The operators, attributes and types that are tested against ONNX Runtime. All others are refused.

use tract_onnx::prelude::DatumType;

use self::Takes::*;
use super::wiring::{Outlets, Wiring};
use super::{
    activations, arithmetic, control, dense, indices, layers, lengths, quantization, recurrent, reductions,
    resize, shapes,
};

/// What the first input may be. FP16 and BF16 count as FP32.
enum Takes {
    Fp32,
    Floats,
    /// Floats, INT32 and INT64.
    Wide,
    Signed,
    Integers,
    Numbers,
    Any,
}

type Translate = fn(&mut Wiring<'_>) -> Outlets;

pub struct Operator {
    /// The operators that share this row, with spaces between.
    names: &'static str,
    takes: Takes,
    /// The attributes that may have any value, with spaces between.
    attributes: &'static str,
    pub(super) translate: Translate,
}

impl Operator {
    pub fn has_attribute(&self, name: &str) -> bool {
        self.attributes.split(' ').any(|each| each == name)
    }

    pub(super) fn takes(&self, datatype: DatumType) -> bool {
        let datatype = if datatype == DatumType::TDim { DatumType::I64 } else { datatype };
        match self.takes {
            Fp32 => datatype == DatumType::F32,
            Floats => datatype.is_float(),
            Wide => datatype.is_float() || matches!(datatype, DatumType::I32 | DatumType::I64),
            Signed => datatype.is_float() || datatype.is_signed(),
            Integers => datatype.is_integer(),
            Numbers => datatype.is_float() || datatype.is_integer(),
            Any => true,
        }
    }
}

pub fn names() -> impl Iterator<Item = &'static str> {
    OPERATORS.iter().flat_map(|operator| operator.names.split(' '))
}

pub fn find(name: &str) -> Option<&'static Operator> {
    OPERATORS.iter().find(|operator| operator.names.split(' ').any(|each| each == name))
}

const fn ours(names: &'static str, takes: Takes, attributes: &'static str, translate: Translate) -> Operator {
    Operator { names, takes, attributes, translate }
}

const fn engine(names: &'static str, takes: Takes, attributes: &'static str) -> Operator {
    ours(names, takes, attributes, |node| node.by_engine())
}

/// The operators of `com.microsoft` that ONNX Runtime's optimiser writes.
pub const MICROSOFT: [&str; 4] = ["BiasGelu", "FastGelu", "QuickGelu", "SkipLayerNormalization"];

static OPERATORS: &[Operator] = &[
    // Constants and types
    engine("Constant", Any, "value value_float value_floats value_int value_ints value_string value_strings"),
    ours("ConstantOfShape", Any, "value", shapes::repeat),
    engine("EyeLike", Numbers, "dtype k"),
    engine("Identity Size", Any, ""),
    engine("Shape", Any, "start end"),
    ours("Dropout", Floats, "ratio seed", layers::dropout),
    ours("Range", Signed, "", shapes::range),
    ours("Cast", Any, "to saturate round_mode", arithmetic::cast),
    ours("CastLike", Any, "saturate round_mode", arithmetic::cast_like),
    ours("QuantizeLinear", Fp32, "axis saturate", quantization::quantize),
    ours("DequantizeLinear", Integers, "axis", quantization::dequantize),
    ours("DynamicQuantizeLinear", Fp32, "", quantization::quantize_dynamically),
    // Arithmetic and logic
    engine("Add Abs Greater GreaterOrEqual Less LessOrEqual", Numbers, ""),
    engine("Neg Sign", Signed, ""),
    engine("Mod", Numbers, "fmod"),
    engine("Sum Mean Ceil Floor Reciprocal Sqrt Exp Log", Floats, ""),
    engine("Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh", Floats, ""),
    ours("IsNaN IsInf", Floats, "detect_negative detect_positive", arithmetic::is_special),
    engine("And Or Xor Not Where", Any, ""),
    engine("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot", Integers, ""),
    ours("Equal", Any, "", lengths::equal),
    ours("Round", Floats, "", arithmetic::round),
    ours("Sub", Numbers, "", arithmetic::sub),
    ours("Mul", Numbers, "", arithmetic::mul),
    ours("Div", Numbers, "", arithmetic::div),
    ours("Pow", Wide, "", arithmetic::pow),
    ours("Max Min", Numbers, "", arithmetic::max_or_min),
    ours("Clip", Numbers, "min max", arithmetic::clip),
    // Activations
    engine("Erf HardSwish Softsign PRelu BiasGelu FastGelu", Fp32, ""),
    engine("Elu LeakyRelu ThresholdedRelu QuickGelu", Fp32, "alpha"),
    engine("Selu", Fp32, "alpha gamma"),
    engine("Shrink", Fp32, "bias lambd"),
    engine("Gelu", Fp32, "approximate"),
    engine("Swish", Fp32, ""),
    engine("Softmax Hardmax", Floats, "axis"),
    ours("LogSoftmax", Floats, "axis", reductions::log_softmax),
    ours("Relu", Signed, "", arithmetic::relu),
    ours("Sigmoid", Fp32, "", |node| activations::sigmoid(node, node.input(0)?)),
    ours("Tanh", Floats, "", |node| activations::tanh(node, node.input(0)?)),
    ours("HardSigmoid", Fp32, "alpha beta", activations::hard_sigmoid),
    ours("Celu", Fp32, "alpha", activations::celu),
    ours("Softplus", Fp32, "", activations::softplus),
    ours("Mish", Fp32, "", activations::mish),
    // Along axes
    ours("ReduceSum ReduceL1", Wide, REDUCE_ATTRIBUTES, reductions::sum),
    engine("ReduceProd", Wide, REDUCE_ATTRIBUTES),
    ours("ReduceMean ReduceL2 ReduceLogSum ReduceSumSquare", Floats, REDUCE_ATTRIBUTES, reductions::sum),
    ours("ReduceMax ReduceMin", Numbers, REDUCE_ATTRIBUTES, reductions::reduce),
    ours("ReduceLogSumExp", Floats, REDUCE_ATTRIBUTES, reductions::reduce),
    ours("ArgMax ArgMin", Numbers, "axis keepdims select_last_index", reductions::place_of_extreme),
    ours("TopK", Numbers, "axis largest sorted", reductions::top_k),
    engine("CumSum", Wide, "exclusive reverse"),
    // Layers
    ours("MatMul", Wide, "", dense::mat_mul),
    engine("MatMulInteger", Integers, ""),
    ours("Gemm", Floats, "alpha beta transA transB", layers::gemm),
    engine("Einsum", Floats, "equation"),
    ours("Conv", Fp32, "auto_pad dilations group kernel_shape pads strides", layers::conv),
    engine("ConvInteger", Integers, "auto_pad dilations group kernel_shape pads strides"),
    engine("ConvTranspose", Fp32, "dilations group kernel_shape output_padding pads strides"),
    ours("MaxPool", Fp32, "auto_pad ceil_mode dilations kernel_shape pads strides", layers::pool),
    ours("AveragePool", Fp32, "auto_pad ceil_mode count_include_pad kernel_shape pads strides", layers::pool),
    engine("GlobalAveragePool GlobalMaxPool", Fp32, ""),
    engine("BatchNormalization", Floats, "epsilon momentum"),
    engine("InstanceNormalization SkipLayerNormalization", Fp32, "epsilon"),
    engine("GroupNormalization", Fp32, "epsilon num_groups"),
    engine("LayerNormalization RMSNormalization", Fp32, "axis epsilon"),
    engine("LpNormalization", Floats, "axis p"),
    engine("LRN", Fp32, "alpha beta bias size"),
    engine("GridSample", Fp32, "align_corners mode padding_mode"),
    engine("NonMaxSuppression", Fp32, "center_point_box"),
    ours("Resize", Numbers, RESIZE_ATTRIBUTES, resize::resize),
    ours("RNN LSTM", Fp32, "direction hidden_size", recurrent::recurrent),
    ours("GRU", Fp32, "direction hidden_size linear_before_reset", recurrent::recurrent),
    // Rearranging
    engine("NonZero", Any, ""),
    ours("Expand Tile", Any, "", shapes::repeat),
    engine("Concat Flatten Gather GatherElements", Any, "axis"),
    ours("OneHot", Numbers, "axis", indices::one_hot),
    ours("GatherND", Any, "batch_dims", indices::by_coordinates),
    engine("ScatterElements Scatter", Any, "axis reduction"),
    ours("ScatterND", Any, "reduction", indices::by_coordinates),
    engine("Reshape", Any, "allowzero"),
    engine("Transpose", Any, "perm"),
    engine("Unsqueeze", Any, "axes"),
    engine("Split", Any, "axis num_outputs split"),
    engine("Trilu", Any, "upper"),
    engine("DepthToSpace", Any, "blocksize mode"),
    engine("SpaceToDepth", Any, "blocksize"),
    ours("Squeeze", Any, "axes", shapes::squeeze),
    ours("Slice", Any, "axes ends starts", shapes::slice),
    ours("Pad", Any, "mode pads value", shapes::pad),
    // Control
    ours("If", Any, "else_branch then_branch", control::branch),
    ours("Scan", Any, "body num_scan_inputs", control::scan),
];

const REDUCE_ATTRIBUTES: &str = "axes keepdims noop_with_empty_axes";
const RESIZE_ATTRIBUTES: &str =
    "axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value mode nearest_mode";
