//! `RNN`, `GRU` and `LSTM`. Once optimised, the engine's own versions get a batch's row count wrong.
//!
//! The input's share of every gate is one product over the whole sequence. The rest is a small plan
//! that runs once for each step.

use tract_onnx::tract_core::ops::array::{MultiBroadcastTo, Slice, TypedConcat};
use tract_onnx::tract_core::ops::einsum::EinSum;
use tract_onnx::tract_core::ops::math;
use tract_onnx::tract_hir::internal::*;

use super::activations::{sigmoid, tanh};
use super::control::Subplan;
use super::wiring::{Outlets, Wiring};

const F32: DatumType = DatumType::F32;

pub fn recurrent(node: &mut Wiring<'_>) -> Outlets {
    ensure!(node.optional(4).is_none(), "it does not take `sequence_lens`");
    ensure!(node.optional(7).is_none(), "it does not take peepholes");
    let directions: &[bool] = match node.text("direction", "forward")? {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => bail!("it has no direction '{other}'"),
    };
    for index in 0..3 {
        ensure!(node.fact(node.input(index)?)?.rank() == 3, "its input {index} must have 3 dimensions");
    }
    let mut sides = Vec::new();
    for (side, &backwards) in directions.iter().enumerate() {
        sides.push(one_direction(node, side, backwards)?);
    }
    let mut outputs = TVec::new();
    for index in 0..sides[0].len() {
        let axis = usize::from(index == 0);
        let parts = sides.iter().map(|side| node.wire(AxisOp::Add(axis), &[side[index]]));
        let parts: TVec<_> = parts.collect::<TractResult<_>>()?;
        outputs.push(if let [only] = parts[..] { only } else { node.wire(TypedConcat::new(axis), &parts)? });
    }
    outputs.truncate(node.proto.output.len());
    Ok(outputs)
}

/// Gives every step's hidden state, and then the last states.
fn one_direction(node: &mut Wiring<'_>, side: usize, backwards: bool) -> Outlets {
    let mut of_side = |index| -> TractResult<Option<OutletId>> {
        let Some(all) = node.optional(index) else { return Ok(None) };
        Ok(Some(match node.fact(all)?.konst {
            Some(value) => {
                let mut part = value.slice(0, side, side + 1)?.into_plain_ram()?;
                part.remove_axis(0)?;
                node.constant(part)?
            }
            None => {
                let part = node.wire(Slice::new(0, side, side + 1), &[all])?;
                node.wire(AxisOp::Rm(0), &[part])?
            }
        }))
    };
    let (weights, recurrence) = of_side(1)?.zip(of_side(2)?).context("it has no weights")?;
    let (bias, initial) = (of_side(3)?, [of_side(5)?, of_side(6)?]);
    let (input, square) = (node.input(0)?, node.fact(recurrence)?);
    let (width, hidden) = (square.shape[0].to_usize()?, square.shape[1].to_usize()?);
    let bias = bias.map_or_else(|| node.constant(Tensor::zero::<f32>(&[2 * width])?), Ok)?;
    let input_bias = node.wire(Slice::new(0, 0, width), &[bias])?;
    let product = node.wire(EinSum::new("tbk,nk->tbn".parse()?, F32), &[input, weights])?;
    let gates = node.binary(math::add(), product, input_bias)?;

    let shape = node.fact(input)?.shape;
    let state_shape = tvec![shape[1].clone(), hidden.to_dim()];
    let states = if node.proto.op_type == "LSTM" { 2 } else { 1 };
    let mut inputs = Vec::new();
    for state in &initial[..states] {
        inputs.push(match state {
            Some(state) => *state,
            None => {
                let zero = node.constant(tensor2(&[[0f32]]))?;
                node.wire(MultiBroadcastTo::new(state_shape.clone().into()), &[zero])?
            }
        });
    }
    inputs.extend([gates, recurrence, bias]);

    let rows = if shape[1].as_i64().is_some() { shape[1].clone() } else { node.unknown_length() };
    let mut facts = vec![F32.fact([rows.clone(), hidden.to_dim()]); states];
    facts.extend([F32.fact([rows, width.to_dim()]), square, node.fact(bias)?]);
    let plan = Subplan::new(node, &facts, |step, inputs| {
        let (states, rest) = inputs.split_at(states);
        let mut cell = Cell { step, side, hidden, width, gates: rest[0], recurrence: rest[1], bias: rest[2] };
        let mut next = cell.advance(states)?;
        next.push(next[0]);
        Ok(next)
    })?;
    let mut outputs = tvec![F32.fact(state_shape); states];
    outputs.push(F32.fact([shape[0].clone(), shape[1].clone(), hidden.to_dim()]));
    let mut outputs =
        node.function(&inputs, outputs, move |inputs| plan.repeat(&inputs, states, 1, backwards))?;
    outputs.rotate_right(1);
    Ok(outputs)
}

/// One step, whose gates lie side by side in ONNX's order.
struct Cell<'a, 'b> {
    step: &'a mut Wiring<'b>,
    side: usize,
    hidden: usize,
    width: usize,
    /// The input's contribution to the gates.
    gates: OutletId,
    recurrence: OutletId,
    bias: OutletId,
}

impl Cell<'_, '_> {
    fn advance(&mut self, states: &[OutletId]) -> Outlets {
        let h = states[0];
        Ok(match self.step.proto.op_type.as_str() {
            "LSTM" => {
                let all = self.sum(h, 0, 4)?;
                let switches = self.columns(all, 0, 3)?;
                let switches = sigmoid(self.step, switches)?[0];
                let input = self.columns(switches, 0, 1)?;
                let (output, forget) = (self.columns(switches, 1, 2)?, self.columns(switches, 2, 3)?);
                let candidate = self.columns(all, 3, 4)?;
                let candidate = tanh(self.step, candidate)?[0];
                let kept = self.step.binary(math::mul(), forget, states[1])?;
                let added = self.step.binary(math::mul(), input, candidate)?;
                let c = self.step.binary(math::add(), kept, added)?;
                let shown = tanh(self.step, c)?[0];
                tvec!(self.step.binary(math::mul(), output, shown)?, c)
            }
            "GRU" => {
                let switches = self.sum(h, 0, 2)?;
                let switches = sigmoid(self.step, switches)?[0];
                let (update, reset) = (self.columns(switches, 0, 1)?, self.columns(switches, 1, 2)?);
                let candidate = if self.step.int("linear_before_reset", 0)? != 0 {
                    let (from_input, from_state) = (self.columns(self.gates, 2, 3)?, self.product(h, 2, 3)?);
                    let from_state = self.step.binary(math::mul(), reset, from_state)?;
                    self.step.binary(math::add(), from_input, from_state)?
                } else {
                    let remembered = self.step.binary(math::mul(), reset, h)?;
                    self.sum(remembered, 2, 3)?
                };
                let candidate = tanh(self.step, candidate)?[0];
                let change = self.step.binary(math::sub(), h, candidate)?;
                let kept = self.step.binary(math::mul(), update, change)?;
                tvec!(self.step.binary(math::add(), candidate, kept)?)
            }
            _ => {
                let sum = self.sum(h, 0, 1)?;
                let activations =
                    self.step.proto.get_attr_opt_vec::<&str>("activations")?.unwrap_or_default();
                match activations.get(self.side) {
                    Some(&"Relu") => self.step.map(sum, |x: f32| if x < 0.0 { 0.0 } else { x })?,
                    _ => tanh(self.step, sum)?,
                }
            }
        })
    }

    fn columns(&mut self, of: OutletId, first: usize, end: usize) -> TractResult<OutletId> {
        self.step.wire(Slice::new(1, first * self.hidden, end * self.hidden), &[of])
    }

    /// The state's share of the gates from `first` to `end`.
    fn product(&mut self, state: OutletId, first: usize, end: usize) -> TractResult<OutletId> {
        let (first, end) = (first * self.hidden, end * self.hidden);
        let weights = self.step.wire(Slice::new(0, first, end), &[self.recurrence])?;
        let bias = self.step.wire(Slice::new(0, self.width + first, self.width + end), &[self.bias])?;
        let product = self.step.wire(EinSum::new("bk,nk->bn".parse()?, F32), &[state, weights])?;
        self.step.binary(math::add(), product, bias)
    }

    fn sum(&mut self, state: OutletId, first: usize, end: usize) -> TractResult<OutletId> {
        let (from_input, from_state) =
            (self.columns(self.gates, first, end)?, self.product(state, first, end)?);
        self.step.binary(math::add(), from_input, from_state)
    }
}
