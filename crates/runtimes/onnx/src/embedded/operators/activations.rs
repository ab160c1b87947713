//! Activations whose versions in the engine overflow, stop short of their limits or lose a NaN.

use tract_onnx::tract_core::ops::math;
use tract_onnx::tract_hir::internal::*;

use super::wiring::{Outlets, Wiring};

/// From here on, FP32 has no value between the hyperbolic tangent and 1.
const TANH_IS_ONE: f32 = 9.0;

pub fn sigmoid(node: &mut Wiring<'_>, input: OutletId) -> Outlets {
    let exp = math::exp();
    node.function(&[input], tvec!(f32::fact(node.fact(input)?.shape)), move |mut inputs| {
        let mut values = inputs.remove(0).into_tensor();
        values.to_plain_array_view_mut::<f32>()?.mapv_inplace(|x| -x);
        exp.0.eval_in_place(&mut values, None)?;
        values.to_plain_array_view_mut::<f32>()?.mapv_inplace(|x| 1.0 / (1.0 + x));
        Ok(tvec!(values.into_tvalue()))
    })
}

pub fn tanh(node: &mut Wiring<'_>, input: OutletId) -> Outlets {
    let (tanh, fact) = (math::tanh(), node.fact(input)?);
    if fact.datum_type != DatumType::F32 {
        return Ok(tvec!(node.wire(tanh, &[input])?));
    }
    node.function(&[input], tvec!(f32::fact(fact.shape)), move |inputs| {
        let mut values = inputs[0].deep_clone();
        tanh.0.eval_in_place(&mut values, None)?;
        let given = inputs[0].to_plain_array_view::<f32>()?;
        values
            .to_plain_array_view_mut::<f32>()?
            .zip_mut_with(&given, |y, &x| *y = if x.abs() < TANH_IS_ONE { *y } else { x.signum() });
        Ok(tvec!(values.into_tvalue()))
    })
}

pub fn hard_sigmoid(node: &mut Wiring<'_>) -> Outlets {
    let alpha: f32 = node.proto.get_attr_opt("alpha")?.unwrap_or(0.2);
    let beta: f32 = node.proto.get_attr_opt("beta")?.unwrap_or(0.5);
    node.map(node.input(0)?, move |x: f32| (alpha * x + beta).clamp(0.0, 1.0))
}

pub fn softplus(node: &mut Wiring<'_>) -> Outlets {
    node.map(node.input(0)?, soft_positive_part)
}

pub fn mish(node: &mut Wiring<'_>) -> Outlets {
    node.map(node.input(0)?, |x: f32| x * soft_positive_part(x).tanh())
}

fn soft_positive_part(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub fn celu(node: &mut Wiring<'_>) -> Outlets {
    let alpha: f32 = node.proto.get_attr_opt("alpha")?.unwrap_or(1.0);
    node.map(node.input(0)?, move |x: f32| if x > 0.0 { x } else { alpha * (x / alpha).exp_m1() })
}
