//! The large products of transformers, on our own kernels, which use idle cores.

use std::sync::Weak;

use infermux_kernels::{Arena, Linear, Output, Precision, add_products, stride};
use infermux_system::cores;
use parking_lot::Mutex;
use tract_onnx::tract_hir::internal::*;

use super::wiring::{Outlets, Wiring};

/// A smaller matrix seldom has work for a second thread, and the engine is quicker with single rows of it.
const LEAST_WEIGHTS: usize = 1 << 16;
/// The kernel computes so many columns at a time, and sets up for each pair.
const LEAST_LENGTH: i64 = 16;

/// So that layers which share their weights, and a graph's plans for several shapes, share one packed copy.
static PACKED: Mutex<Vec<(Weak<Tensor>, Weak<Linear>)>> = Mutex::new(Vec::new());

pub fn mat_mul(node: &mut Wiring<'_>) -> Outlets {
    let (input, weights) = (node.input(0)?, node.fact(node.input(1)?)?.konst);
    if weights.is_none() {
        return of_heads(node);
    }
    let fact = node.fact(input)?;
    let is_float = |weights: &Arc<Tensor>| [fact.datum_type, weights.datum_type()] == [DatumType::F32; 2];
    let Some(weights) = weights.filter(is_float) else { return node.by_engine() };
    let &[inputs, outputs] = weights.shape() else { return node.by_engine() };
    // The kernel's rows are padded, and the engine's are not.
    let needs_no_padding = stride(inputs) == inputs && stride(outputs) == outputs;
    let mut shape = fact.shape.to_tvec();
    if !needs_no_padding || weights.len() < LEAST_WEIGHTS || shape.pop() != Some(inputs.to_dim()) {
        return node.by_engine();
    }
    shape.push(outputs.to_dim());
    let layer = packed(&weights, outputs)?;
    node.function(&[input], tvec!(f32::fact(shape)), move |given| {
        let mut shape: TVec<usize> = given[0].shape().into();
        ensure!(shape.pop() == Some(inputs), "it takes rows of {inputs} elements");
        shape.push(outputs);
        let mut product = Tensor::zero::<f32>(&shape)?;
        layer.apply(
            given[0].try_as_plain_ram()?.as_slice::<f32>()?,
            product.try_as_plain_ram_mut()?.as_slice_mut::<f32>()?,
            Output::Add,
            cores::share(),
        );
        Ok(tvec!(product.into_tvalue()))
    })
}

/// Attention's products: a pair of matrices for each row and head.
fn of_heads(node: &mut Wiring<'_>) -> Outlets {
    let inputs = [node.input(0)?, node.input(1)?];
    let (left, right) = (node.fact(inputs[0])?, node.fact(inputs[1])?);
    let is_short = |length: &TDim| length.as_i64().is_some_and(|it| it < LEAST_LENGTH);
    let (mut shape, other) = (left.shape.to_tvec(), right.shape.to_tvec());
    let is_ordinary = [left.datum_type, right.datum_type] == [DatumType::F32; 2]
        && [shape.len(), other.len()] == [4; 2]
        && shape[..2] == other[..2]
        && shape[3] == other[2]
        && !other[2..].iter().any(is_short);
    if !is_ordinary {
        return node.by_engine();
    }
    shape[3] = other[3].clone();
    node.function(&inputs, tvec!(f32::fact(shape)), |given| {
        let (&[count, heads, rows, depth], &[.., columns]) = (given[0].shape(), given[1].shape()) else {
            bail!("it takes 4 dimensions")
        };
        ensure!(given[1].shape() == [count, heads, depth, columns], "its inputs' shapes do not match");
        let mut product = Tensor::zero::<f32>(&[count, heads, rows, columns])?;
        add_products(
            given[0].try_as_plain_ram()?.as_slice::<f32>()?,
            given[1].try_as_plain_ram()?.as_slice::<f32>()?,
            product.try_as_plain_ram_mut()?.as_slice_mut::<f32>()?,
            [rows, depth, columns],
            cores::share(),
        );
        Ok(tvec!(product.into_tvalue()))
    })
}

fn packed(weights: &Arc<Tensor>, outputs: usize) -> TractResult<Arc<Linear>> {
    let source = Arc::downgrade(weights);
    let known = PACKED.lock().iter().filter(|(it, _)| it.ptr_eq(&source)).find_map(|(_, it)| it.upgrade());
    if let Some(layer) = known {
        return Ok(layer);
    }
    let by_output = Tensor::clone(weights).permute_axes(&[1, 0])?;
    let layer = Arc::new(Linear::new(
        by_output.try_as_plain_ram()?.as_slice::<f32>()?,
        &vec![0.0; outputs],
        Precision::Float32,
        &mut Arena::default(),
    ));
    let mut all = PACKED.lock();
    all.retain(|(weights, layer)| weights.strong_count() > 0 && layer.strong_count() > 0);
    all.push((source, Arc::downgrade(&layer)));
    Ok(layer)
}
