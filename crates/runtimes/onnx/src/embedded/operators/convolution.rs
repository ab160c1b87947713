//! Ordinary convolutions over images, on our own kernel, which is faster than the engine's and uses idle cores.

use infermux_kernels::{Axis, Convolution, Epilogue};
use infermux_system::cores;
use tract_onnx::tract_core::ops::binary::TypedBinOp;
use tract_onnx::tract_core::ops::cnn::{Conv, PoolSpec};
use tract_onnx::tract_core::ops::math;
use tract_onnx::tract_hir::internal::*;

use super::wiring::{Wiring, elements};

/// The kernel works on 16 pixels and 6 channels at a time, and with fewer would mostly compute nothing.
const LEAST_PIXELS: i64 = 16;
const LEAST_CHANNELS: usize = 6;

/// Ours for `input`, in place of the engine's step that gives `output`, if that is of a form that we take.
pub fn replace(node: &mut Wiring<'_>, input: OutletId, output: OutletId) -> TractResult<Option<OutletId>> {
    let step = node.model.node(output.node);
    let Some(Conv { pool_spec: spec, group: 1, .. }) = step.op_as::<Conv>() else { return Ok(None) };
    // The engine's step gets a bias through a cast, which hides that it is constant, or else a 0.
    let bias = node.optional(2).unwrap_or(step.inputs[2]);
    let (Some(weights), Some(bias)) = (node.fact(step.inputs[1])?.konst, node.fact(bias)?.konst) else {
        return Ok(None);
    };
    let (fact, channels) = (node.fact(output)?, spec.output_channels);
    let pixels = fact.shape.iter().skip(2).try_fold(1, |all: i64, it| Some(all.saturating_mul(it.as_i64()?)));
    let is_ordinary = spec.rank() == 2
        && fact.rank() == 4
        && weights.datum_type() == DatumType::F32
        && weights.len() > 0
        && [1, channels].contains(&bias.len());
    if !is_ordinary || channels < LEAST_CHANNELS || pixels.is_some_and(|pixels| pixels < LEAST_PIXELS) {
        return Ok(None);
    }
    let bias: Vec<f32> = elements::<f32>(&bias)?.into_iter().cycle().take(channels).collect();
    let layer = Convolution::new(weights.try_as_plain_ram()?.as_slice::<f32>()?, &bias, spec.input_channels);
    let step = Step { layer: Arc::new(layer), spec: spec.clone(), shape: fact.shape, relu: false };
    node.wire(step, &[input]).map(Some)
}

/// A second input is added to the result, before any `Relu`.
#[derive(Clone)]
struct Step {
    layer: Arc<Convolution>,
    spec: PoolSpec,
    shape: ShapeFact,
    relu: bool,
}

impl Step {
    fn axes(&self, lengths: [usize; 2]) -> TractResult<[Axis; 2]> {
        let (spec, padded) = (&self.spec, self.spec.computed_padding(&lengths));
        let whole = |at: usize| lengths[at] + padded[at].pad_before + padded[at].pad_after;
        let field = |at: usize| (spec.kernel_shape[at] - 1) * spec.dilation(at) + 1;
        ensure!(whole(0) >= field(0) && whole(1) >= field(1), "the image is smaller than the kernel");
        ensure!(whole(0).saturating_mul(whole(1)) <= i32::MAX as usize, "the image has too many pixels");
        Ok([0, 1].map(|at| Axis {
            input: lengths[at],
            output: padded[at].convoluted,
            kernel: spec.kernel_shape[at],
            stride: spec.stride(at),
            dilation: spec.dilation(at),
            padding: padded[at].pad_before,
        }))
    }
}

impl std::fmt::Debug for Step {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Conv")
    }
}

impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.layer, &other.layer) && self.relu == other.relu
    }
}

impl Eq for Step {}

impl Op for Step {
    fn name(&self) -> StaticName {
        "Conv".into()
    }

    op_as_typed_op!();
}

impl EvalOp for Step {
    not_out_of_plan!();

    fn eval(&self, _: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let &[images, channels, height, width] = inputs[0].shape() else { bail!("it takes 4 dimensions") };
        ensure!(channels == self.spec.input_channels, "it takes {} channels", self.spec.input_channels);
        let axes = self.axes([height, width])?;
        let shape = [images, self.spec.output_channels, axes[0].output, axes[1].output];
        ensure!(inputs.get(1).is_none_or(|addend| addend.shape() == shape), "its addend has another shape");
        let mut output = Tensor::zero::<f32>(&shape)?;
        let addend = inputs.get(1).map(|addend| addend.try_as_plain_ram()?.as_slice::<f32>()).transpose()?;
        self.layer.apply(
            inputs[0].try_as_plain_ram()?.as_slice::<f32>()?,
            axes,
            output.try_as_plain_ram_mut()?.as_slice_mut::<f32>()?,
            Epilogue { addend, relu: self.relu },
            cores::share(),
        );
        Ok(tvec!(output.into_tvalue()))
    }
}

impl TypedOp for Step {
    fn output_facts(&self, _: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        Ok(tvec!(f32::fact(self.shape.clone())))
    }

    /// Takes in a `Relu` or an `Add` that alone reads the result.
    fn declutter(&self, model: &TypedModel, node: &TypedNode) -> TractResult<Option<TypedModelPatch>> {
        let is_open = !self.relu && !model.outputs.contains(&node.id.into());
        let Some(next) = model.single_succ(node.id)?.filter(|_| is_open) else { return Ok(None) };
        if next.op.name() == "Relu" {
            return TypedModelPatch::fuse_with_next(model, node, Self { relu: true, ..self.clone() })
                .map(Some);
        }
        let is_sum = next.op_as::<TypedBinOp>().is_some_and(|op| op.0.is::<math::Add>());
        let addend = next.inputs.iter().find(|input| input.node != node.id).filter(|_| is_sum);
        let (&[input], Some(&addend)) = (&node.inputs[..], addend) else { return Ok(None) };
        let fact = model.outlet_fact(addend)?;
        if fact.datum_type != DatumType::F32 || fact.shape != self.shape {
            return Ok(None);
        }
        let mut patch = TypedModelPatch::default();
        let inputs = patch.taps(model, &[input, addend])?;
        let sum = patch.wire_node(&node.name, self.clone(), &inputs)?[0];
        patch.shunt_outside(model, next.id.into(), sum)?;
        Ok(Some(patch))
    }

    as_op!();
}
