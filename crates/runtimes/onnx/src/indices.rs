//! Checks the indices that a graph uses, for instances on a GPU.
//!
//! The CPU's kernels refuse an index that is out of range. CUDA's `Gather` gives zeros for it, and
//! `EmbedLayerNormalization` reads wherever it points. Inputs are checked before the run, and what the
//! graph computes by [nodes that are added to it](crate::index_guard).

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;

use infermux_model::{Error, Result, Signature};
use infermux_tensor::{DataType, Element, Name, NamedTensor, Tensor};
use tract_onnx::pb::tensor_proto::DataType::{Int32, Int64};
use tract_onnx::pb::{GraphProto, NodeProto};

use crate::graph::integer;
use crate::index_guard::Lookup;
use crate::run_error;

/// Each keeps every value of its first input, in some other shape.
const REARRANGING: [&str; 7] = ["Expand", "Flatten", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"];
/// Each keeps the shape of its first input.
const CONVERTING: [&str; 3] = ["Cast", "DequantizeLinear", "Identity"];
/// The places of `EmbedLayerNormalization`'s ids and of their tables: words, segments and positions.
const EMBEDDINGS: [(usize, usize); 3] = [(0, 2), (1, 4), (8, 3)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rule {
    /// Every value is from the first to the second.
    Values(i64, i64),
    /// The second dimension is at most this, since each place along it is an index.
    Length(i64),
}

#[derive(Debug, Default)]
pub struct Bounds(BTreeSet<(Name, Rule)>);

impl Bounds {
    /// Also gives the look-ups that the bounds do not cover. Nodes inside `If` and `Loop` are left out, since
    /// they may never run.
    pub fn find<'a>(graph: &'a GraphProto, signature: &'a Signature) -> (Self, Vec<Lookup<'a>>) {
        let producers =
            graph.node.iter().flat_map(|node| node.output.iter().map(move |it| (it.as_str(), node)));
        let tracer = Tracer { graph, signature, producers: producers.collect() };
        let mut varying: HashSet<&str> = signature.inputs.iter().map(|input| input.name.as_str()).collect();
        let (mut bounds, mut uncovered) = (BTreeSet::new(), Vec::new());
        for node in &graph.node {
            let input = |place: usize| node.input.get(place).map_or("", String::as_str);
            let lookup = |table, axis, indices, may_count_back| Lookup {
                table: input(table),
                axis,
                indices: input(indices),
                may_count_back,
            };
            let lookups = match node.op_type.as_str() {
                "Gather" | "GatherElements" | "GatherBlockQuantized" => {
                    vec![lookup(
                        0,
                        integer(node, "axis").or(integer(node, "gather_axis")).unwrap_or(0),
                        1,
                        true,
                    )]
                }
                "EmbedLayerNormalization" => {
                    let (ids, table) = EMBEDDINGS[2];
                    if let ("", Some(length)) = (input(ids), tracer.table_length(input(table), 0)) {
                        let rule = Rule::Length(length);
                        bounds.extend(tracer.sources(input(0), rule).0.into_iter().map(|name| (name, rule)));
                    }
                    EMBEDDINGS.map(|(ids, table)| lookup(table, 0, ids, false)).into()
                }
                _ => Vec::new(),
            };
            for lookup in lookups.into_iter().filter(|it| !it.indices.is_empty()) {
                let is_covered = match tracer.table_length(lookup.table, lookup.axis) {
                    Some(length) => {
                        let rule = Rule::Values(if lookup.may_count_back { -length } else { 0 }, length - 1);
                        let (inputs, computed) = tracer.sources(lookup.indices, rule);
                        bounds.extend(inputs.into_iter().map(|name| (name, rule)));
                        !computed.iter().any(|name| varying.contains(name))
                    }
                    // A graph takes fixed parts of its own shapes and tensors all the time.
                    None => !varying.contains(lookup.indices) && signature.input(lookup.table).is_none(),
                };
                uncovered.extend((!is_covered).then_some(lookup));
            }
            let has_body = node.attribute.iter().any(|it| it.g.is_some());
            if has_body || node.input.iter().any(|name| varying.contains(name.as_str())) {
                varying.extend(node.output.iter().map(String::as_str));
            }
        }
        (Self(bounds), uncovered)
    }

    pub fn covers(&self, input: &str) -> bool {
        self.0.iter().any(|(name, _)| name == input)
    }

    pub fn check(&self, inputs: &[NamedTensor]) -> Result<()> {
        for (name, rule) in &self.0 {
            let Some(input) = inputs.iter().find(|input| input.name == *name) else { continue };
            let breach = match *rule {
                Rule::Length(most) => (input.tensor.shape().get(1).filter(|&&length| length as i64 > most))
                    .map(|length| format!("has {length} positions, and the model's table has {most}")),
                Rule::Values(least, most) => {
                    let mut tensor = input.tensor.clone();
                    tensor
                        .move_to_host()
                        .map_err(|error| Error::internal(format!("input '{name}': {error}")))?;
                    first_outside(&tensor, least, most).map(|index| {
                        format!("holds the index {index}, and the model's table takes {least} to {most}")
                    })
                }
            };
            breach.map_or(Ok(()), |breach| Err(run_error(format!("input '{name}' {breach}"))))?;
        }
        Ok(())
    }
}

/// A float is cut to an integer, as `Cast` does.
fn first_outside(tensor: &Tensor, least: i64, most: i64) -> Option<String> {
    fn find<T: Element + Display>(tensor: &Tensor, is_inside: impl Fn(T) -> bool) -> Option<String> {
        tensor.values::<T>()?.iter().find(|&&value| !is_inside(value)).map(T::to_string)
    }
    let integer = |value: i64| (least..=most).contains(&value);
    let float = |value: f64| (least as f64..=most as f64).contains(&value.trunc());
    match tensor.datatype() {
        DataType::U8 => find(tensor, |value: u8| integer(value.into())),
        DataType::U16 => find(tensor, |value: u16| integer(value.into())),
        DataType::U32 => find(tensor, |value: u32| integer(value.into())),
        DataType::U64 => find(tensor, |value: u64| i64::try_from(value).is_ok_and(integer)),
        DataType::I8 => find(tensor, |value: i8| integer(value.into())),
        DataType::I16 => find(tensor, |value: i16| integer(value.into())),
        DataType::I32 => find(tensor, |value: i32| integer(value.into())),
        DataType::I64 => find(tensor, integer),
        DataType::F16 => find(tensor, |value: half::f16| float(value.into())),
        DataType::Bf16 => find(tensor, |value: half::bf16| float(value.into())),
        DataType::F32 => find(tensor, |value: f32| float(value.into())),
        DataType::F64 => find(tensor, float),
        _ => None,
    }
}

/// Follows tensors back to where they come from.
struct Tracer<'a> {
    graph: &'a GraphProto,
    signature: &'a Signature,
    producers: HashMap<&'a str, &'a NodeProto>,
}

impl<'a> Tracer<'a> {
    /// `None` unless `table` is a constant.
    fn table_length(&self, mut table: &'a str, axis: i64) -> Option<i64> {
        // The count ends the walk in a file whose nodes form a cycle.
        for _ in 0..=self.graph.node.len() {
            let stored = match self.producers.get(table) {
                Some(node) if CONVERTING.contains(&node.op_type.as_str()) => {
                    table = node.input.first()?.as_str();
                    continue;
                }
                Some(node) if node.op_type == "Constant" => node.attribute.first()?.t.as_ref()?,
                None if self.signature.input(table).is_none() => {
                    self.graph.initializer.iter().find(|weights| weights.name == table)?
                }
                _ => return None,
            };
            let axis = if axis < 0 { axis + stored.dims.len() as i64 } else { axis };
            return stored.dims.get(usize::try_from(axis).ok()?).copied().filter(|&length| length >= 0);
        }
        None
    }

    /// The inputs that must keep `rule` if `indices` is to, and the computed tensors that must too.
    fn sources(&self, indices: &'a str, rule: Rule) -> (Vec<Name>, Vec<&'a str>) {
        let (mut sources, mut pending, mut seen) = (Vec::new(), vec![indices], HashSet::new());
        let mut computed = Vec::new();
        while let Some(name) = pending.pop() {
            let Some(node) = self.producers.get(name) else {
                sources.extend(self.signature.input(name).map(|input| input.name.clone()));
                continue;
            };
            let passed = match (node.op_type.as_str(), rule) {
                ("Identity", _) => 1,
                ("Cast", _) if [Some(Int32 as i64), Some(Int64 as i64)].contains(&integer(node, "to")) => 1,
                ("Concat", Rule::Values(..)) => node.input.len(),
                (operator, Rule::Values(..)) if REARRANGING.contains(&operator) => 1,
                _ => 0,
            };
            computed.extend((passed == 0).then_some(name));
            pending.extend(node.input.iter().take(passed).map(String::as_str).filter(|it| seen.insert(*it)));
        }
        (sources, computed)
    }
}
