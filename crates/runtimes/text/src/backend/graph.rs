//! Runs a model from its ONNX graph, which takes padded batches. Only texts of like length share one.

use std::cmp::Reverse;
use std::sync::Arc;

use half::f16;
use infermux_model::{BatchExecutor, Call, Code, Error, ModelSource, Result, Signature, TensorSpec};
use infermux_system::watchdog;
use infermux_tensor::{DataType, Name, NamedTensor, Tensor};

use super::{Backend, Instance};
use crate::encoder::Family;
use crate::folder::{Folder, Kind};
use crate::head::Head;
use crate::sequence::Sequence;

/// The most padding that a text gets, in hundredths of the longest. On a GPU, a larger batch is worth more.
const MAX_PADDING: usize = 10;
const MAX_GPU_PADDING: usize = 50;

/// A loaded ONNX model.
pub struct Graph {
    pub source: ModelSource,
    pub executor: Arc<dyn BatchExecutor>,
    pub signature: Signature,
}

pub struct GraphBackend {
    graph: Graph,
    output: Name,
    head: Option<Head>,
    /// Of a token's vector, or without a head, of the logits.
    output_width: usize,
    padding_id: u32,
    first_position: usize,
    vocabulary: Option<usize>,
    /// `None` if batch mates can change an answer, as in a graph that quantises a batch by one scale.
    max_padding: Option<usize>,
}

impl GraphBackend {
    pub fn load(folder: &Folder, graph: Graph) -> Result<Self> {
        let is_classifier = folder.kind == Kind::Classifier;
        let (names, rank): (&[&str], _) =
            if is_classifier { (&["logits"], 2) } else { (&["last_hidden_state", "token_embeddings"], 3) };
        let only = || match graph.signature.outputs.as_slice() {
            [only] if only.name != "logits" && only.dims.as_ref().is_some_and(|it| it.len() == rank) => {
                Some(only)
            }
            _ => None,
        };
        let output = names.iter().find_map(|name| graph.signature.output(name)).or_else(only);
        let output = output.ok_or_else(|| misfit(format!("has no output `{}`", names[0])))?.name.clone();
        if graph.signature.input("input_ids").is_none() {
            return Err(misfit("has no input `input_ids`".into()));
        }
        let config = &folder.config;
        let mut backend = Self {
            graph,
            output,
            head: None,
            output_width: 0,
            padding_id: config["pad_token_id"].as_u64().unwrap_or(0) as u32,
            first_position: Family::of(config)
                .and_then(|it| it.padding_id(config))
                .map_or(0, |id| id as usize + 1),
            vocabulary: config["vocab_size"].as_u64().map(|size| size as usize),
            max_padding: None,
        };

        let sample = |ids: &[u32]| Sequence { ids: ids.to_vec(), ..Sequence::default() };
        let (short, long) = (sample(&[5, 7, 6]), sample(&[9, 8, 10, 11, 7, 12, 5]));
        let (alone, shape) = backend.call(&[&short], 0)?;
        backend.output_width = match *shape {
            [1, width @ (1..)] if is_classifier => width,
            [1, 3, width @ (1..)] if !is_classifier => width,
            _ => return Err(misfit(format!("gives `{}` the shape {shape:?} for 3 tokens", backend.output))),
        };
        if !is_classifier {
            backend.head = Some(Head::of_modules(folder, backend.output_width)?);
        }
        let is_on_gpu = backend.graph.executor.gpu_instances() > 0;
        // A GPU picks its kernels by size, and they round differently.
        let tolerance =
            alone.iter().fold(1.0, |most, it| it.abs().max(most)) * if is_on_gpu { 1e-2 } else { 2e-5 };
        let agrees =
            |(together, _): (Vec<f32>, _)| alone.iter().zip(together).all(|(a, b)| (a - b).abs() < tolerance);
        if backend.graph.executor.couples_rows_by().is_none()
            && backend.call(&[&short, &long], 0).is_ok_and(agrees)
        {
            backend.max_padding = Some(if is_on_gpu { MAX_GPU_PADDING } else { MAX_PADDING });
        }
        Ok(backend)
    }

    fn input(&self, spec: &TensorSpec, batch: &[&Sequence], length: usize) -> Result<NamedTensor> {
        let value: &dyn Fn(&Sequence, usize) -> i64 = match spec.name.as_str() {
            "input_ids" => &|sequence, at| sequence.ids.get(at).copied().unwrap_or(self.padding_id).into(),
            "attention_mask" => &|sequence, at| (at < sequence.ids.len()).into(),
            "token_type_ids" => &|sequence, at| sequence.type_at(at).into(),
            "position_ids" => &|_, at| (self.first_position + at) as i64,
            // A decoder's cache of earlier tokens, of which there are none.
            name => match spec.dims.as_deref() {
                Some(&[_, heads @ (1..), -1, width @ (1..)]) if name.starts_with("past_key_values.") => {
                    let empty =
                        Tensor::zeros(spec.datatype, &[batch.len(), heads as usize, 0, width as usize])?;
                    return Ok(NamedTensor::new(name, empty));
                }
                _ => return Err(misfit(format!("has the input `{name}`, which no tokenizer gives"))),
            },
        };
        let values = batch.iter().flat_map(|sequence| (0..length).map(|at| value(sequence, at)));
        let shape = [batch.len(), length];
        let tensor = match spec.datatype {
            DataType::I64 => Tensor::from_slice(&shape, &Vec::from_iter(values))?,
            DataType::I32 => Tensor::from_slice(&shape, &Vec::from_iter(values.map(|it| it as i32)))?,
            other => return Err(misfit(format!("takes `{}` as {other}", spec.name))),
        };
        Ok(NamedTensor::new(spec.name.clone(), tensor))
    }

    /// The output's values and shape.
    fn call(&self, batch: &[&Sequence], instance: usize) -> Result<(Vec<f32>, Vec<usize>)> {
        let Graph { source, executor, signature } = &self.graph;
        let length = batch.iter().map(|sequence| sequence.ids.len()).max().unwrap_or_default();
        let inputs = signature.inputs.iter().filter(|spec| !spec.optional);
        let inputs: Vec<_> = inputs.map(|spec| self.input(spec, batch, length)).collect::<Result<_>>()?;
        let call = Call {
            instance,
            inputs: &inputs,
            outputs: std::slice::from_ref(&self.output),
            ..Call::default()
        };
        let outputs = watchdog::call_watched(source, &**executor, executor.gpu_instances() > 0, call)?;
        let values = |tensor: &Tensor| {
            let halves = || Some(tensor.values::<f16>()?.iter().map(|half| half.to_f32()).collect());
            Some((tensor.values::<f32>().map(Into::into).or_else(halves)?, tensor.shape().to_vec()))
        };
        let output = outputs.iter().find(|output| output.name == self.output);
        output
            .and_then(|it| values(&it.tensor))
            .ok_or_else(|| misfit(format!("gives no floats as `{}`", self.output)))
    }
}

impl Backend for GraphBackend {
    fn run(&self, batch: &[&Sequence], instance: &mut Instance) -> Result<Vec<f32>> {
        let mut order: Vec<_> = (0..batch.len()).collect();
        order.sort_by_key(|&index| Reverse(batch[index].ids.len()));
        let (mut results, mut left) = (vec![0.0; batch.len() * self.width()], &order[..]);
        while let Some(&longest) = left.first() {
            let length = batch[longest].ids.len();
            let is_alike = |index: &&usize| {
                self.max_padding
                    .is_some_and(|most| 100 * (length - batch[**index].ids.len()) <= most * length)
            };
            let group;
            (group, left) = left.split_at(1 + left[1..].iter().take_while(is_alike).count());
            let sequences: Vec<_> = group.iter().map(|&index| batch[index]).collect();
            let (mut values, shape) = self.call(&sequences, instance.index)?;
            let text = if self.head.is_some() { length * self.output_width } else { self.output_width };
            if values.len() != group.len() * text {
                return Err(misfit(format!("gave `{}` the shape {shape:?}", self.output)));
            }
            if let Some(head) = &self.head {
                let texts = sequences.iter().zip(values.chunks_exact(text));
                let unpadded = texts.map(|(&it, rows)| (it, &rows[..it.ids.len() * self.output_width]));
                values = head.apply(unpadded, self.output_width);
            }
            for (index, values) in group.iter().zip(values.chunks_exact(self.width())) {
                results[index * values.len()..][..values.len()].copy_from_slice(values);
            }
        }
        Ok(results)
    }

    fn width(&self) -> usize {
        self.head.as_ref().map_or(self.output_width, |head| head.width)
    }

    fn head(&self) -> Option<&Head> {
        self.head.as_ref()
    }

    fn vocabulary(&self) -> Option<usize> {
        self.vocabulary
    }
}

fn misfit(problem: String) -> Error {
    Error::new(Code::FailedPrecondition, format!("its ONNX graph {problem}"))
        .with_hint(format!("export it again with `{}`", crate::files::EXPORT_COMMAND))
}
