//! Works around how ONNX Runtime's CUDA provider keeps its convolutions' plans.
//!
//! Each convolution has one plan, for the shape that it saw last. It notes a new shape first and plans
//! for it afterwards, so if planning fails, for want of memory or because the shape is too small, the
//! same shape's next run would use the plan of another: a wrong answer, or a fault. Such a shape is
//! therefore not run again until some other has been. [`RunSize`] keeps changes of shape rare.

use std::collections::VecDeque;
use std::time::Instant;

use infermux_model::{Code, Error, Result, call_in_sizes};
use infermux_tensor::{DataType, Name, NamedTensor, Shape, Tensor};
use tract_onnx::pb::GraphProto;

use crate::graph::all_nodes;
use crate::run_size::RunSize;

/// Matched as suffixes, so `FusedConv` counts too.
const OPERATORS: [&str; 2] = ["Conv", "ConvTranspose"];
const MAX_UNPLANNED: usize = 64;

type Tensors = Vec<NamedTensor>;

pub fn are_made_for(graph: &GraphProto) -> bool {
    all_nodes(graph).iter().any(|node| OPERATORS.iter().any(|name| node.op_type.ends_with(name)))
}

/// The state of one session's plans. Every run of that session must go through it.
#[derive(Default)]
pub struct Plans {
    /// Whether rows are known to be independent, and a steady batch size is worth having.
    pub may_regroup: bool,
    size: RunSize,
    /// The shapes of the last run that succeeded, and whether others have been tried since.
    good: Option<Shapes>,
    has_strayed: bool,
    /// Shapes that a convolution may have noted since then, and has no plan for.
    unplanned: VecDeque<(Shapes, Error)>,
}

#[derive(Clone, PartialEq)]
struct Shapes(Vec<(Name, DataType, Shape)>);

impl Plans {
    /// `inputs` come in one order. `gather` joins rows that are on a GPU.
    pub fn run(
        &mut self,
        inputs: Tensors,
        gather: impl Fn(&[&Tensor]) -> Option<Result<Tensor>>,
        evaluate: impl Fn(&[NamedTensor]) -> Result<Tensors>,
    ) -> Result<Tensors> {
        let shapes = Shapes::of(&inputs);
        let Some(rows) = shapes.rows().filter(|_| self.may_regroup && self.has_planned_rows_like(&shapes))
        else {
            return self.run_safely(&inputs, &evaluate);
        };
        let size = self.size.choose(rows);
        let outcome =
            call_in_sizes(inputs.clone(), size, &[size], gather, |it| self.run_safely(&it, &evaluate));
        if outcome.as_ref().is_err_and(is_out_of_memory) {
            self.size.does_not_fit(size);
        }
        // The probe cannot foresee every input, nor outputs whose rows follow from the values.
        if outcome.is_err() && size != rows { self.run_safely(&inputs, &evaluate) } else { outcome }
    }

    fn run_safely(
        &mut self,
        inputs: &[NamedTensor],
        evaluate: &impl Fn(&[NamedTensor]) -> Result<Tensors>,
    ) -> Result<Tensors> {
        let shapes = Shapes::of(inputs);
        if let Some(zeros) = self.reset_shapes(&shapes).and_then(|reset| reset.zeros()) {
            drop(self.attempt(&zeros, evaluate));
        }
        match self.failure_of(&shapes) {
            Some(error) => Err(error.clone()),
            None => self.attempt(inputs, evaluate),
        }
    }

    /// Shapes whose run would make every convolution forget those that failed.
    fn reset_shapes(&self, wanted: &Shapes) -> Option<Shapes> {
        self.unplanned.front()?;
        let has_not_failed = |shapes: &Shapes| self.failure_of(shapes).is_none();
        if let Some(good) = self.good.clone().filter(has_not_failed) {
            return (good != *wanted).then_some(good);
        }
        // Memory comes back, and clients may never send another size.
        self.failure_of(wanted).filter(|error| is_out_of_memory(error))?;
        (1..MAX_UNPLANNED / 2).filter_map(|rows| wanted.with_rows(rows)).find(has_not_failed)
    }

    fn attempt(
        &mut self,
        inputs: &[NamedTensor],
        evaluate: &impl Fn(&[NamedTensor]) -> Result<Tensors>,
    ) -> Result<Tensors> {
        let (shapes, started) = (Shapes::of(inputs), Instant::now());
        let outcome = evaluate(inputs);
        let was_planned = !self.has_strayed && self.good.as_ref() == Some(&shapes);
        self.has_strayed = outcome.is_err() && !was_planned;
        match &outcome {
            Ok(_) => {
                if !self.has_planned_rows_like(&shapes) {
                    self.size.forget();
                }
                self.size.observe(shapes.rows().unwrap_or(0), started.elapsed());
                self.unplanned.clear();
                self.good = Some(shapes);
            }
            Err(error) if !was_planned && let Some(name) = failed_convolution(error) => {
                // It has forgotten the shape that it noted before.
                self.unplanned
                    .retain(|(_, earlier)| name.is_empty() || failed_convolution(earlier) != Some(name));
                self.unplanned.truncate(MAX_UNPLANNED - 1);
                self.unplanned.push_front((shapes, error.clone()));
            }
            Err(_) => {}
        }
        outcome
    }

    fn failure_of(&self, shapes: &Shapes) -> Option<&Error> {
        self.unplanned.iter().find(|(unplanned, _)| unplanned == shapes).map(|(_, error)| error)
    }

    fn has_planned_rows_like(&self, shapes: &Shapes) -> bool {
        self.good.as_ref().is_some_and(|good| good.of_a_row().eq(shapes.of_a_row()))
    }
}

fn is_out_of_memory(error: &Error) -> bool {
    error.code() == Code::ResourceExhausted
}

/// The failed convolution's name, which may be empty. A message first names any branch or loop around it.
fn failed_convolution(error: &Error) -> Option<&str> {
    let (before, after) = error.message().rsplit_once(" node. Name:'")?;
    after.split("' Status Message").next().filter(|_| OPERATORS.iter().any(|name| before.ends_with(name)))
}

impl Shapes {
    fn of(inputs: &[NamedTensor]) -> Self {
        Self(
            inputs
                .iter()
                .map(|it| (it.name.clone(), it.tensor.datatype(), it.tensor.shape().into()))
                .collect(),
        )
    }

    /// The row count, if there are inputs and all agree.
    fn rows(&self) -> Option<usize> {
        let mut counts = self.0.iter().map(|(.., shape)| shape.first().copied());
        counts.next()?.filter(|&first| first > 0 && counts.all(|count| count == Some(first)))
    }

    fn with_rows(&self, rows: usize) -> Option<Self> {
        let mut changed = self.rows().map(|_| self.clone())?;
        changed.0.iter_mut().for_each(|(.., shape)| shape[0] = rows);
        Some(changed)
    }

    fn of_a_row(&self) -> impl Iterator<Item = (&Name, Option<&[usize]>)> {
        self.0.iter().map(|(name, _, shape)| (name, shape.get(1..)))
    }

    fn zeros(&self) -> Option<Tensors> {
        let zeros = self.0.iter().map(|(name, datatype, shape)| {
            Some(NamedTensor::new(name.clone(), Tensor::zeros(*datatype, shape).ok()?))
        });
        zeros.collect()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    /// Convolutions in a line, as the provider has them. Each needs a wider row than the one before.
    #[derive(Default)]
    struct Card {
        noted_and_planned: RefCell<[(Shape, Shape); 3]>,
        room: Cell<usize>,
    }

    impl Card {
        fn evaluate(&self, inputs: &[NamedTensor]) -> Result<Tensors> {
            let shape = Shape::from(inputs[0].tensor.shape());
            for (depth, (noted, planned)) in self.noted_and_planned.borrow_mut().iter_mut().enumerate() {
                let message = format!(
                    "running If node. Name:'if' Status Message: running Conv node. Name:'{depth}' Status Message: no"
                );
                let is_new = std::mem::replace(noted, shape.clone()) != shape;
                assert!(is_new || *planned == shape, "{shape:?} ran with the plan for {planned:?}");
                if shape[1] <= depth {
                    return Err(Error::invalid(message));
                } else if shape[0] + depth > self.room.get() {
                    return Err(Error::new(Code::ResourceExhausted, message));
                }
                planned.clone_from(&shape);
            }
            Ok(inputs.to_vec())
        }
    }

    #[test]
    fn no_run_uses_another_shapes_plan_and_good_batches_get_their_own_rows() {
        for seed in 0..200 {
            let (mut random, card) = (fastrand::Rng::with_seed(seed), Card::default());
            let mut plans = Plans { may_regroup: random.bool(), ..Plans::default() };
            // In half of the histories memory comes and goes, and then a good batch may fail too.
            let runs_out_of_memory = random.bool();
            for _ in 0..200 {
                card.room.set(if runs_out_of_memory { random.usize(4..12) } else { 8 });
                let (rows, width) = (random.usize(1..9), [1, 2, 3, 3, 3, 3, 4][random.usize(..7)]);
                let values: Vec<u8> = (0..rows * width).map(|_| random.u8(..)).collect();
                let inputs =
                    vec![NamedTensor::new("x", Tensor::from_slice(&[rows, width], &values).unwrap())];
                match plans.run(inputs.clone(), |_| None, |inputs| card.evaluate(inputs)) {
                    Ok(outputs) => assert_eq!(outputs, inputs),
                    Err(error) => {
                        assert!(runs_out_of_memory || width < 3 || rows > 6, "seed {seed}: {error}")
                    }
                }
            }
            card.room.set(64);
            let inputs = ones(random.usize(1..9));
            assert_eq!(
                plans.run(inputs.clone(), |_| None, |it| card.evaluate(it)),
                Ok(inputs),
                "seed {seed}"
            );
        }
    }

    fn ones(rows: usize) -> Tensors {
        vec![NamedTensor::new("x", Tensor::from_slice(&[rows, 3], &vec![1u8; rows * 3]).unwrap())]
    }

    #[test]
    fn a_size_that_found_the_card_full_runs_again_once_there_is_room() {
        for (first_room, rows, has_fixed_size) in [(8, 1, true), (8, 2, false), (0, 1, false)] {
            let (mut plans, card) = (Plans::default(), Card::default());
            let evaluate = |inputs: &[NamedTensor]| match has_fixed_size && inputs != ones(1) {
                true => Err(Error::invalid("invalid dimensions")),
                false => card.evaluate(inputs),
            };
            card.room.set(first_room);
            drop(plans.run(ones(1), |_| None, evaluate));
            card.room.set(0);
            for rows in [rows, 1].repeat(100) {
                assert!(plans.run(ones(rows), |_| None, evaluate).is_err());
            }
            card.room.set(8);
            assert_eq!(plans.run(ones(1), |_| None, evaluate), Ok(ones(1)));
        }
    }

    #[test]
    fn a_batch_whose_outputs_cannot_be_cut_runs_as_it_came() {
        let mut plans = Plans { may_regroup: true, ..Plans::default() };
        for rows in [3, 1, 7] {
            assert_eq!(plans.run(ones(rows), |_| None, |_| Ok(ones(5))), Ok(ones(5)));
        }
    }
}
