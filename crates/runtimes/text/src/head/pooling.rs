//! Makes one vector of a text's tokens.

use infermux_model::{Error, Result};
use serde_json::Value;

use crate::folder::unsupported;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    First,
    Max,
    Mean,
    MeanBySquareRoot,
    WeightedMean,
    Last,
}

/// With each one's name, and its key in the classic format, whose modes are joined in this order.
const MODES: [(Mode, &str, &str); 6] = [
    (Mode::First, "cls", "pooling_mode_cls_token"),
    (Mode::Max, "max", "pooling_mode_max_tokens"),
    (Mode::Mean, "mean", "pooling_mode_mean_tokens"),
    (Mode::MeanBySquareRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Mode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Mode::Last, "lasttoken", "pooling_mode_lasttoken"),
];

pub struct Pooling {
    modes: Vec<(Mode, &'static str)>,
    includes_prompt: bool,
}

impl Pooling {
    pub fn first_token() -> Self {
        Self { modes: vec![(Mode::First, "cls")], includes_prompt: true }
    }

    pub fn mean() -> Self {
        Self { modes: vec![(Mode::Mean, "mean")], includes_prompt: true }
    }

    pub fn read(config: &Value) -> Result<Self> {
        if !config.is_object() {
            return Err(Error::invalid("the module `Pooling` has no config.json")
                .with_hint("copy the model with its subfolders, such as 1_Pooling"));
        }
        let named = |name: &Value| {
            let found = MODES.iter().find(|(_, known, _)| name == known);
            found
                .map(|&(mode, name, _)| (mode, name))
                .ok_or_else(|| unsupported(format!("the pooling {name}")))
        };
        let modes: Vec<_> = match &config["pooling_mode"] {
            Value::Null => {
                MODES.iter().filter(|(.., key)| config[key] == true).map(|it| (it.0, it.1)).collect()
            }
            Value::Array(names) => names.iter().map(named).collect::<Result<_>>()?,
            name => vec![named(name)?],
        };
        let modes = if modes.is_empty() { Self::mean().modes } else { modes };
        Ok(Self { modes, includes_prompt: config["include_prompt"] != false })
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.modes.iter().map(|(_, name)| *name).collect()
    }

    pub fn reads_first_token_only(&self) -> bool {
        self.includes_prompt && self.modes.iter().all(|(mode, _)| *mode == Mode::First)
    }

    /// `rows` are one text's, `stride` apart. `pooled` starts as zeros, and has `width` for each mode.
    pub fn apply(&self, rows: &[f32], stride: usize, width: usize, prompt_length: usize, pooled: &mut [f32]) {
        let skipped = if self.includes_prompt { 0 } else { prompt_length };
        let tokens = || rows.chunks_exact(stride).map(|row| &row[..width]).enumerate().skip(skipped);
        let count = tokens().len() as f32;
        for ((mode, _), pooled) in self.modes.iter().zip(pooled.chunks_exact_mut(width)) {
            let mut sum = |weight: &dyn Fn(usize) -> f32, total: f32| {
                for (position, token) in tokens() {
                    let weight = weight(position);
                    pooled.iter_mut().zip(token).for_each(|(sum, value)| *sum += weight * value);
                }
                pooled.iter_mut().for_each(|sum| *sum /= total.max(1e-9));
            };
            match mode {
                Mode::Mean => sum(&|_| 1.0, count),
                Mode::MeanBySquareRoot => sum(&|_| 1.0, count.sqrt()),
                Mode::WeightedMean => {
                    sum(&|position| (position + 1) as f32, tokens().map(|(at, _)| (at + 1) as f32).sum());
                }
                Mode::First => pooled.copy_from_slice(tokens().next().map_or(&rows[..width], |it| it.1)),
                Mode::Last => tokens().next_back().into_iter().for_each(|it| pooled.copy_from_slice(it.1)),
                Mode::Max => {
                    tokens().take(1).for_each(|it| pooled.copy_from_slice(it.1));
                    for (_, token) in tokens() {
                        pooled.iter_mut().zip(token).for_each(|(most, value)| *most = most.max(*value));
                    }
                }
            }
        }
    }
}
