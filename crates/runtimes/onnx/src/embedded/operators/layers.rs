//! Layers that use the engine's own translation, except in a few forms.

use tract_onnx::tract_hir::internal::*;

use super::convolution;
use super::wiring::{Outlets, Wiring};

pub fn pool(node: &mut Wiring<'_>) -> Outlets {
    if node.text("auto_pad", "NOTSET")? != "NOTSET" {
        let dilations = node.proto.get_attr_opt_vec::<i64>("dilations")?.unwrap_or_default();
        ensure!(dilations.iter().all(|&it| it == 1), "it does not take `auto_pad` with `dilations`");
        ensure!(node.int("ceil_mode", 0)? == 0, "it does not take `auto_pad` with `ceil_mode`");
    }
    node.by_engine()
}

/// The optimiser moves a stride back through earlier steps, and loses track of its axis.
pub fn conv(node: &mut Wiring<'_>) -> Outlets {
    let input = node.input(0)?;
    if node.proto.get_attr_opt_vec::<i64>("strides")?.into_iter().flatten().any(|stride| stride > 1) {
        node.inputs[0] = Some(node.barrier(input)?);
    }
    let output = node.by_engine()?[0];
    Ok(tvec!(convolution::replace(node, input, output)?.unwrap_or(output)))
}

/// ONNX Runtime takes a vector for one row, which is what `squeeze()` makes of a batch of one.
pub fn gemm(node: &mut Wiring<'_>) -> Outlets {
    let rows = node.input(0)?;
    if node.fact(rows)?.rank() == 1 {
        node.inputs[0] = Some(node.wire(AxisOp::Add(0), &[rows])?);
    }
    node.by_engine()
}

pub fn dropout(node: &mut Wiring<'_>) -> Outlets {
    let is_off = node.optional(2).is_none_or(|training| node.known::<bool>(training) == Some(vec![false]));
    ensure!(is_off, "it does not take `training_mode`");
    node.by_engine()
}
