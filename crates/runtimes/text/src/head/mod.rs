//! What follows the encoder: pooling, and then an embedder's modules or a classifier's layers.

mod pooling;

use infermux_model::{Error, Result};
pub use pooling::Pooling;

use crate::encoder::Architecture;
use crate::folder::{self, Folder, Kind, Module, unsupported};
use crate::kernels::{Activation, Arena, LayerNorm, Linear, Output, Precision, stride};
use crate::sequence::Sequence;
use crate::weights::Weights;

/// The feature that modules pass on, in sentence-transformers.
const EMBEDDING: &str = "sentence_embedding";

pub struct Head {
    pub pooling: Pooling,
    token_width: usize,
    steps: Vec<Step>,
    /// Of the result.
    pub width: usize,
    /// Whether the last module is `Normalize`. That is left to each request, which may first shorten the vector.
    pub normalizes: bool,
}

#[allow(clippy::large_enum_variant, reason = "a model has only a few steps")]
enum Step {
    Dense { layer: Linear, activation: Activation, residual: Residual },
    LayerNorm(LayerNorm),
    Normalize,
}

enum Residual {
    None,
    Input,
    Projected(Linear),
}

impl Head {
    fn new(pooling: Pooling, token_width: usize) -> Self {
        let width = pooling.names().len() * token_width;
        Self { pooling, token_width, steps: Vec::new(), width, normalizes: false }
    }

    /// The layers that a `...ForSequenceClassification` model applies to its first token.
    pub fn of_classifier(weights: &Weights, architecture: &Architecture, labels: usize) -> Result<Self> {
        let (width, (hidden, activation, last)) = (architecture.width, architecture.family.classifier());
        let dense = |name, outputs, activation| {
            let layer = weights.linear(&[name], width, outputs, Precision::Float32, &mut Arena::default())?;
            Ok::<_, Error>(Step::Dense { layer, activation, residual: Residual::None })
        };
        let steps = vec![dense(hidden, width, activation)?, dense(last, labels, Activation::Identity)?];
        Ok(Self { steps, width: labels, ..Self::new(Pooling::first_token(), width) })
    }

    pub fn of_modules(folder: &Folder, token_width: usize) -> Result<Self> {
        let mut modules = folder.modules.iter().filter(|module| module.kind != "Dropout");
        let pooling = match modules.next() {
            None if !folder.lists_modules => Pooling::mean(),
            None => return Err(unsupported("a modules.json with no `Pooling`".into())),
            Some(module) if module.kind == "Pooling" => Pooling::read(&module.config)?,
            Some(module) => return Err(unsupported(format!("the module `{}` before pooling", module.kind))),
        };
        let (mut head, mut feature) = (Self::new(pooling, token_width), EMBEDDING);
        for module in modules {
            let input = module.config["module_input_name"].as_str().unwrap_or(EMBEDDING);
            if input != feature {
                return Err(unsupported(format!("a `{}` module that reads `{input}`", module.kind)));
            }
            feature = module.config["module_output_name"].as_str().unwrap_or(input);
            head.push(module)
                .map_err(|error| error.prefixed(format!("in the module `{}`: ", module.kind)))?;
        }
        if feature != if folder.kind == Kind::Embedder { EMBEDDING } else { "scores" } {
            return Err(unsupported(format!("modules whose result is `{feature}`")));
        }
        if folder.kind == Kind::Embedder {
            head.normalizes = head.steps.pop_if(|step| matches!(step, Step::Normalize)).is_some();
        }
        Ok(head)
    }

    fn push(&mut self, module: &Module) -> Result<()> {
        let (config, inputs) = (&module.config, self.width);
        let step = match module.kind.as_str() {
            "Normalize" => Step::Normalize,
            "LayerNorm" => Step::LayerNorm(Weights::open(&module.path)?.layer_norm("norm", inputs, 1e-5)?),
            "Dense" => {
                let weights = Weights::open(&module.path)?;
                let outputs = config["out_features"].as_u64().filter(|it| *it > 0);
                let outputs =
                    outputs.ok_or_else(|| Error::invalid("config.json has no `out_features`"))? as usize;
                let unbiased = |name| {
                    let weights = weights.read(name, &[outputs, inputs])?;
                    Ok::<_, Error>(Linear::new(
                        &weights,
                        &vec![0.0; outputs],
                        Precision::Float32,
                        &mut Arena::default(),
                    ))
                };
                let layer = match config["bias"].as_bool() {
                    Some(false) => unbiased("linear.weight")?,
                    _ => weights.linear(
                        &["linear"],
                        inputs,
                        outputs,
                        Precision::Float32,
                        &mut Arena::default(),
                    )?,
                };
                let residual = match config["use_residual"].as_bool() {
                    Some(true) if inputs == outputs => Residual::Input,
                    Some(true) => Residual::Projected(unbiased("residual.weight")?),
                    _ => Residual::None,
                };
                let named = config["activation_function"].as_str();
                self.width = outputs;
                Step::Dense {
                    layer,
                    activation: named.map_or(Ok(Activation::Tanh), folder::activation)?,
                    residual,
                }
            }
            _ => return Err(unsupported("it".into())),
        };
        self.steps.push(step);
        Ok(())
    }

    /// Takes each text's token rows, `token_stride` apart, and gives [`Self::width`] values for each.
    pub fn apply<'a>(
        &self,
        texts: impl ExactSizeIterator<Item = (&'a Sequence, &'a [f32])>,
        token_stride: usize,
    ) -> Vec<f32> {
        let count = texts.len();
        let mut row = stride(self.pooling.names().len() * self.token_width);
        let mut values = vec![0.0; count * row];
        for ((sequence, tokens), pooled) in texts.zip(values.chunks_exact_mut(row)) {
            self.pooling.apply(tokens, token_stride, self.token_width, sequence.prompt_length, pooled);
        }
        for step in &self.steps {
            match step {
                Step::Normalize => values.chunks_exact_mut(row).for_each(normalize),
                Step::LayerNorm(norm) => norm.apply(&mut values),
                Step::Dense { layer, activation, residual } => {
                    row = stride(layer.outputs());
                    let mut outputs = vec![0.0; count * row];
                    layer.apply(&values, &mut outputs, Output::Replace(*activation), 1);
                    match residual {
                        Residual::None => {}
                        Residual::Input => outputs.iter_mut().zip(&values).for_each(|(sum, it)| *sum += it),
                        Residual::Projected(layer) => layer.apply(&values, &mut outputs, Output::Add, 1),
                    }
                    // A sigmoid has filled the padding.
                    outputs.chunks_exact_mut(row).for_each(|row| row[layer.outputs()..].fill(0.0));
                    values = outputs;
                }
            }
        }
        values.chunks_exact(row).flat_map(|row| &row[..self.width]).copied().collect()
    }
}

/// Scales to unit length, as PyTorch does.
pub fn normalize(vector: &mut [f32]) {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
    vector.iter_mut().for_each(|value| *value /= length);
}
