//! A step that is a function of ours, which the engine's optimiser leaves as it is.

use tract_onnx::tract_core::optim::CONST_FOLD_MEM_BUDGET;
use tract_onnx::tract_hir::internal::*;

use super::lengths;
use super::wiring::{Outlets, Wiring};

pub type Values = TVec<TValue>;

impl Wiring<'_> {
    /// `run` must give tensors that match `facts`. It is given no symbolic lengths.
    pub fn function(
        &mut self,
        inputs: &[OutletId],
        facts: TVec<TypedFact>,
        run: impl Fn(Values) -> TractResult<Values> + Send + Sync + 'static,
    ) -> Outlets {
        let inputs = inputs.iter().map(|&input| lengths::as_numbers(self, input));
        let inputs: TVec<_> = inputs.collect::<TractResult<_>>()?;
        let given: TVec<_> = inputs.iter().map(|&input| self.fact(input)).collect::<TractResult<_>>()?;
        let constants: Option<Values> =
            given.iter().map(|it| Some(it.konst.clone()?.into_tvalue())).collect();
        // Weights may grow from 8 bits to 32, but a small constant must not become a huge one at load.
        let bytes = |facts: &[TypedFact]| {
            facts.iter().try_fold(0u64, |sum, fact| {
                let lengths = fact.shape.as_concrete()?.iter().map(|&length| length as u64);
                Some(sum.saturating_add(lengths.fold(fact.datum_type.size_of() as u64, u64::saturating_mul)))
            })
        };
        if let (Some(constants), Some(from), Some(to)) = (constants, bytes(&given), bytes(&facts))
            && to <= CONST_FOLD_MEM_BUDGET.max(4 * from)
        {
            return run(constants)?.into_iter().map(|value| self.constant(value.into_arc_tensor())).collect();
        }
        let is_new =
            |dim: &TDim| matches!(dim, TDim::Sym(_)) && !given.iter().any(|it| it.shape.contains(dim));
        let names_lengths = facts.iter().any(|fact| fact.shape.iter().any(is_new));
        let function =
            Function { name: self.proto.op_type.clone(), facts, names_lengths, run: Arc::new(run) };
        self.model.wire_node(self.fresh_name(), function, &inputs)
    }

    /// One of the engine's steps, out of its optimiser's reach.
    pub fn verbatim(&mut self, op: impl TypedOp, inputs: &[OutletId]) -> TractResult<OutletId> {
        let given: TVec<_> = inputs.iter().map(|&input| self.fact(input)).collect::<TractResult<_>>()?;
        let facts = op.output_facts(&given.iter().collect::<TVec<_>>())?;
        let facts = facts.iter().map(|fact| fact.datum_type.fact(fact.shape.clone())).collect();
        Ok(self.function(inputs, facts, move |inputs| op.eval(&EvalContext::out_of_plan(), inputs))?[0])
    }

    /// The same tensor, across which the optimiser merges nothing.
    pub fn barrier(&mut self, input: OutletId) -> TractResult<OutletId> {
        let fact = self.fact(input)?;
        if fact.konst.is_some() {
            return Ok(input);
        }
        Ok(self.function(&[input], tvec!(fact.datum_type.fact(fact.shape)), Ok)?[0])
    }

    /// Replaces each element of a tensor of `T`.
    pub fn map<T: Datum + Copy>(
        &mut self,
        input: OutletId,
        each: impl Fn(T) -> T + Send + Sync + 'static,
    ) -> Outlets {
        let fact = T::datum_type().fact(self.fact(input)?.shape);
        self.function(&[input], tvec!(fact), move |mut inputs| {
            let mut tensor = inputs.remove(0).into_tensor();
            tensor.try_as_plain_ram_mut()?.as_slice_mut::<T>()?.iter_mut().for_each(|x| *x = each(*x));
            Ok(tvec!(tensor.into_tvalue()))
        })
    }

    /// A length that only a run can tell.
    pub fn unknown_length(&self) -> TDim {
        self.model.symbols.new_with_prefix("length").into()
    }
}

#[derive(Clone)]
struct Function {
    name: String,
    facts: TVec<TypedFact>,
    names_lengths: bool,
    run: Arc<dyn Fn(Values) -> TractResult<Values> + Send + Sync>,
}

impl std::fmt::Debug for Function {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.run, &other.run)
    }
}

impl Eq for Function {}

impl Op for Function {
    fn name(&self) -> StaticName {
        self.name.clone().into()
    }

    fn mints_runtime_symbols(&self) -> bool {
        self.names_lengths
    }

    op_as_typed_op!();
}

impl EvalOp for Function {
    // What is worth computing at load was computed when it was wired.
    not_out_of_plan!();

    fn eval(&self, _: &EvalContext, inputs: Values) -> TractResult<Values> {
        (self.run)(inputs)
    }
}

impl TypedOp for Function {
    fn output_facts(&self, _: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        Ok(self.facts.clone())
    }

    as_op!();
}
