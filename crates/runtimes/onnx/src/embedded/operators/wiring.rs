//! What a translation works with: one node's inputs and attributes, and the graph being built.

use tract_onnx::pb::NodeProto;
use tract_onnx::tract_core::ops::binary::TypedBinOp;
use tract_onnx::tract_core::ops::cast::cast;
use tract_onnx::tract_core::ops::identity::Identity;
use tract_onnx::tract_hir::internal::*;

use super::{Node, lengths};

pub type Outlets = TractResult<TVec<OutletId>>;

pub struct Wiring<'a> {
    pub model: &'a mut TypedModel,
    pub node: &'a Node,
    pub proto: &'a NodeProto,
    name: &'a str,
    /// By ONNX's positions, where one may be left out.
    pub inputs: Vec<Option<OutletId>>,
    /// What the node's bodies take from the graph around them.
    pub captured: Vec<OutletId>,
}

impl<'a> Wiring<'a> {
    pub fn new(
        model: &'a mut TypedModel,
        node: &'a Node,
        name: &'a str,
        mut outlets: impl Iterator<Item = OutletId>,
    ) -> Self {
        let inputs =
            node.proto.input.iter().map(|name| if name.is_empty() { None } else { outlets.next() }).collect();
        Self { model, node, proto: &node.proto, name, inputs, captured: outlets.collect() }
    }

    /// The same node, building another graph.
    pub fn within<'b>(&self, model: &'b mut TypedModel) -> Wiring<'b>
    where
        'a: 'b,
    {
        let Self { node, proto, name, .. } = *self;
        Wiring { model, node, proto, name, inputs: Vec::new(), captured: Vec::new() }
    }

    pub fn translate(mut self) -> Outlets {
        // ONNX Runtime computes FP16 as FP32 too.
        if !matches!(self.proto.op_type.as_str(), "Identity" | "Cast" | "CastLike" | "Shape") {
            for index in 0..self.inputs.len() {
                self.inputs[index] = self.inputs[index].map(|input| self.widen(input)).transpose()?;
            }
        }
        lengths::prepare_inputs(&mut self)?;
        let datatype = self.fact(self.input(0)?)?.datum_type;
        ensure!(self.node.operator.takes(datatype), "it does not take {datatype:?}");
        let all = (self.node.operator.translate)(&mut self)?;
        let wanted = self.proto.output.iter().filter(|name| !name.is_empty()).count();
        // The engine's translations give only the outputs that are named, and ours may give all.
        let named = |&(index, _): &(usize, OutletId)| {
            all.len() == wanted || self.proto.output.get(index).is_some_and(|name| !name.is_empty())
        };
        let outputs: TVec<_> = all.iter().copied().enumerate().filter(named).collect();
        ensure!(outputs.len() == wanted, "it gives {} outputs, and has {wanted}", all.len());
        let finish = |(_, output)| match self.fact(output)?.konst {
            Some(_) => lengths::settle(&mut self, output),
            // The engine's optimiser expects a graph's outputs to be distinct from its inputs.
            None if self.inputs.contains(&Some(output)) => self.wire(Identity, &[output]),
            None => Ok(output),
        };
        outputs.into_iter().map(finish).collect()
    }

    /// The engine's own translation.
    pub fn by_engine(&mut self) -> Outlets {
        let mut op = self.node.engine.clone().map_err(|cause| format_err!(cause))?;
        let inputs: Vec<_> = self.inputs.iter().flatten().copied().collect();
        let mut graph = InferenceModel { symbols: self.model.symbols.clone(), ..Default::default() };
        let facts = inputs.iter().map(|&input| Ok(InferenceFact::from(self.model.outlet_fact(input)?)));
        let facts: TVec<_> = facts.collect::<TractResult<_>>()?;
        let unknown = InferenceFact::default();
        let unknown = self.proto.output.iter().filter(|name| !name.is_empty()).map(|_| &unknown).collect();
        let (_, outputs, _) = op.infer(facts.iter().collect(), unknown, tvec!())?;
        if let Some(values) = outputs.iter().map(|it| it.value.concretize()).collect::<Option<Vec<_>>>() {
            return values.into_iter().map(|value| self.constant(value)).collect();
        }
        let (id, mut mapping) = (graph.add_node(self.fresh_name(), op, outputs)?, HashMap::new());
        for (slot, (fact, input)) in facts.into_iter().zip(inputs).enumerate() {
            let source = graph.add_source(slot.to_string(), fact)?;
            graph.add_edge(source, InletId::new(id, slot))?;
            mapping.insert(source, input);
        }
        graph.node(id).op.to_typed(&graph, graph.node(id), self.model, &mapping)
    }

    pub fn fresh_name(&self) -> String {
        format!("{}#{}", self.name, self.model.nodes.len())
    }

    pub fn optional(&self, index: usize) -> Option<OutletId> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> TractResult<OutletId> {
        self.optional(index).with_context(|| format!("its input {index} is missing"))
    }

    pub fn fact(&self, outlet: OutletId) -> TractResult<TypedFact> {
        self.model.outlet_fact(outlet).cloned()
    }

    pub fn int(&self, attribute: &str, default: i64) -> TractResult<i64> {
        Ok(self.proto.get_attr_opt(attribute)?.unwrap_or(default))
    }

    pub fn text(&self, attribute: &str, default: &'a str) -> TractResult<&'a str> {
        Ok(self.proto.get_attr_opt(attribute)?.unwrap_or(default))
    }

    /// The elements of a tensor, if they are known before a run.
    pub fn known<T: Datum>(&self, outlet: OutletId) -> Option<Vec<T>> {
        elements(self.model.outlet_fact(outlet).ok()?.konst.as_ref()?).ok()
    }

    /// A list that older operator sets give as an attribute, and newer ones as an input.
    pub fn list(&self, attribute: &str, index: usize) -> TractResult<Option<Vec<i64>>> {
        match self.optional(index) {
            Some(input) => {
                Ok(Some(self.known(input).with_context(|| format!("`{attribute}` must be constant"))?))
            }
            None => self.proto.get_attr_opt_vec(attribute),
        }
    }

    pub fn constant(&mut self, value: impl IntoArcTensor) -> TractResult<OutletId> {
        self.model.add_const(self.fresh_name(), value)
    }

    pub fn wire(&mut self, op: impl Into<Box<dyn TypedOp>>, inputs: &[OutletId]) -> TractResult<OutletId> {
        Ok(self.model.wire_node(self.fresh_name(), op, inputs)?[0])
    }

    /// Gives tensors one rank, as broadcasting does.
    pub fn align(&mut self, inputs: &[OutletId]) -> Outlets {
        wire_rank_broadcast(self.fresh_name(), self.model, inputs)
    }

    pub fn binary(&mut self, op: TypedBinOp, a: OutletId, b: OutletId) -> TractResult<OutletId> {
        let inputs = self.align(&[a, b])?;
        self.wire(op, &inputs)
    }

    pub fn cast(&mut self, outlet: OutletId, to: DatumType) -> TractResult<OutletId> {
        let fact = self.fact(outlet)?;
        if fact.datum_type == to {
            return Ok(outlet);
        }
        match fact.konst.and_then(|value| Some(value.cast_to_dt(to).ok()?.into_owned())) {
            Some(value) => self.constant(value),
            None => self.wire(cast(to), &[outlet]),
        }
    }

    pub fn widen(&mut self, outlet: OutletId) -> TractResult<OutletId> {
        match self.fact(outlet)?.datum_type {
            DatumType::F16 => self.cast(outlet, DatumType::F32),
            _ => Ok(outlet),
        }
    }
}

pub fn elements<T: Datum>(tensor: &Tensor) -> TractResult<Vec<T>> {
    Ok(tensor.cast_to::<T>()?.try_as_plain_ram()?.as_slice::<T>()?.to_vec())
}

/// An axis, where a negative one counts from the end.
pub fn axis_of(axis: i64, rank: usize) -> TractResult<usize> {
    let index = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
    index.ok().filter(|&index| index < rank).with_context(|| format!("{rank} dimensions have no axis {axis}"))
}
