//! Adds, subtracts and multiplies floats a row at a time.
//!
//! Where the engine cannot prove one of its vector kernels worthwhile, as with free dimensions or an attention
//! mask, it calls a function for each element. The results here are the same to the last bit.

use tract_onnx::tract_core::internal::*;
use tract_onnx::tract_core::ops::binary::TypedBinOp;
use tract_onnx::tract_core::ops::math;

/// Shorter rows are left to the engine.
const LEAST_ROW: usize = 16;

/// For a graph that has been optimised, since the optimiser knows only its own steps.
pub fn replace_steps(graph: &mut TypedModel) -> TractResult<()> {
    for id in 0..graph.nodes.len() {
        let Some(step) = graph.node(id).op_as::<TypedBinOp>().cloned() else { continue };
        let (inputs, outputs) = graph.node_facts(id)?;
        let are_floats =
            inputs.iter().chain(&outputs).all(|it| it.datum_type == DatumType::F32 && !it.is_exotic());
        drop((inputs, outputs));
        let operation = match &step.0 {
            _ if !are_floats => continue,
            it if it.is::<math::Add>() => Operation::Add,
            it if it.is::<math::Sub>() => Operation::Subtract,
            it if it.is::<math::Mul>() => Operation::Multiply,
            _ => continue,
        };
        graph.node_mut(id).op = Box::new(Rowwise { step, operation });
    }
    Ok(())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operation {
    Add,
    Subtract,
    Multiply,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Rowwise {
    step: TypedBinOp,
    operation: Operation,
}

/// How a tensor is broadcast over the rows of one that is as large as the result.
struct Rows {
    length: usize,
    /// Whether one of its elements serves a whole row.
    repeats: bool,
    /// From the last axis before the rows to the first: its length, and how far a step moves in the smaller tensor.
    outer: TVec<(usize, usize)>,
}

impl Rows {
    fn new(large: &[usize], small: &[usize]) -> Option<Self> {
        if large.len() != small.len() || large.iter().zip(small).any(|(all, own)| own != all && *own != 1) {
            return None;
        }
        let mut axes = large.iter().zip(small).rev().filter(|(all, _)| **all != 1).peekable();
        let (repeats, mut length) = (*axes.peek()?.1 == 1, 1);
        while let Some((all, _)) = axes.next_if(|(_, own)| (**own == 1) == repeats) {
            length *= all;
        }
        if length < LEAST_ROW {
            return None;
        }
        let (mut outer, mut stride) = (TVec::new(), if repeats { 1 } else { length });
        for (&all, &own) in axes {
            outer.push((all, if own == 1 { 0 } else { stride }));
            stride *= own;
        }
        Some(Self { length, repeats, outer })
    }

    fn apply(&self, large: &mut [f32], small: &[f32], combine: impl Fn(f32, f32) -> f32) {
        for (mut index, row) in large.chunks_exact_mut(self.length).enumerate() {
            let mut start = 0;
            for &(length, stride) in &self.outer {
                (start, index) = (start + index % length * stride, index / length);
            }
            if self.repeats {
                let other = small[start];
                row.iter_mut().for_each(|value| *value = combine(*value, other));
            } else {
                row.iter_mut()
                    .zip(&small[start..])
                    .for_each(|(value, other)| *value = combine(*value, *other));
            }
        }
    }
}

impl Op for Rowwise {
    fn name(&self) -> StaticName {
        self.step.name()
    }

    op_as_typed_op!();
}

impl EvalOp for Rowwise {
    not_out_of_plan!();

    fn eval(&self, context: &EvalContext, mut inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let first = usize::from(inputs[1].len() > inputs[0].len());
        let Some(rows) = Rows::new(inputs[first].shape(), inputs[1 - first].shape()) else {
            return self.step.eval(context, inputs);
        };
        let mut result = inputs.remove(first).into_tensor();
        let small = inputs[0].try_as_plain_ram()?.as_slice::<f32>()?;
        {
            let mut view = result.try_as_plain_ram_mut()?;
            let large = view.as_slice_mut::<f32>()?;
            match self.operation {
                Operation::Add => rows.apply(large, small, |a, b| a + b),
                Operation::Subtract if first == 0 => rows.apply(large, small, |a, b| a - b),
                Operation::Subtract => rows.apply(large, small, |a, b| b - a),
                Operation::Multiply => rows.apply(large, small, |a, b| a * b),
            }
        }
        Ok(tvec!(result.into_tvalue()))
    }
}

impl TypedOp for Rowwise {
    fn output_facts(&self, inputs: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        self.step.output_facts(inputs)
    }

    as_op!();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_engines_result_for_any_broadcast() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let shape: Vec<usize> =
                (0..random.usize(1..5)).map(|_| [1, 2, 3, 17][random.usize(..4)]).collect();
            let inputs: TVec<TValue> = (0..2)
                .map(|_| {
                    let is_whole = random.bool();
                    let own: Vec<_> =
                        shape.iter().map(|&it| if is_whole || random.bool() { it } else { 1 }).collect();
                    let values: Vec<f32> = (0..own.iter().product::<usize>()).map(|_| random.f32()).collect();
                    Tensor::from_shape(&own, &values).unwrap().into_tvalue()
                })
                .collect();
            let context = EvalContext::out_of_plan();
            for (step, operation) in [
                (math::add(), Operation::Add),
                (math::sub(), Operation::Subtract),
                (math::mul(), Operation::Multiply),
            ] {
                let expected = step.eval(&context, inputs.clone()).unwrap();
                let found = Rowwise { step, operation }.eval(&context, inputs.clone()).unwrap();
                assert_eq!(*found[0], *expected[0], "{operation:?}");
            }
        }
    }
}
