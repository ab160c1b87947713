//! What the `--config` file may say of one model.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use infermux_engine::{
    Batching, EngineSettings, FixedBatching, ImageSettings, ModelOptions, ModelSettings, Padding, TextEngine,
    TextPrecision, TextSettings, VersionPolicy,
};
use infermux_rollout::{CaptureEntry, RolloutEntry};
use infermux_tensor::schema::{ColumnSettings, SchemaSettings};
use serde::Deserialize;

use super::golden::GoldenEntry;
use crate::units;

const MAX_QUEUED_BATCHES: usize = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    #[serde(default)]
    labels: BTreeMap<String, u64>,
    versions: Option<Versions>,
    instances: Option<std::num::NonZeroU16>,
    memory: Option<String>,
    #[serde(default)]
    allow_swap_pause: bool,
    latency_target: Option<String>,
    padding: Option<PaddingEntry>,
    batching: Option<BatchingEntry>,
    image: Option<Box<ImageSettings>>,
    #[serde(default)]
    golden: Vec<GoldenEntry>,
    rollout: Option<RolloutEntry>,
    capture: Option<CaptureEntry>,
    stuck_run_secs: Option<f64>,
    #[serde(default)]
    schema: Vec<ColumnSettings>,
    #[serde(default)]
    optional_columns: Vec<String>,
    #[serde(default)]
    trusted_types: Vec<String>,
    #[serde(default)]
    precision: TextPrecision,
    /// A text model's engine by name, or a language model's as a table.
    engine: Option<toml::Value>,
    #[serde(default)]
    prompts: BTreeMap<String, String>,
    default_prompt_name: Option<String>,
    #[serde(default)]
    accept_token_ids: bool,
    max_tokens: Option<std::num::NonZeroUsize>,
    batch_tokens: Option<std::num::NonZeroUsize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Versions {
    All,
    Latest(std::num::NonZeroU32),
    Specific(Vec<i64>),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum BatchingEntry {
    Auto,
    Off,
    Fixed {
        max_batch_size: std::num::NonZeroU16,
        #[serde(default)]
        max_delay_us: u32,
        #[serde(default)]
        allowed_sizes: Vec<usize>,
        #[serde(default)]
        pad: bool,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PaddingEntry {
    inputs: BTreeMap<String, PaddedInput>,
    #[serde(default)]
    outputs: BTreeMap<String, TrimmedOutput>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PaddedInput {
    axis: usize,
    value: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TrimmedOutput {
    axis: usize,
}

impl Entry {
    /// Moves its `rollout` and `capture` to `traffic`.
    pub fn take_traffic(
        &mut self,
        name: &str,
        folder: &Path,
        traffic: &mut infermux_rollout::Settings,
    ) -> Result<(), String> {
        if self.rollout.is_some() && self.labels.keys().any(|label| label.eq_ignore_ascii_case("stable")) {
            return Err(
                "a `stable` label cannot be used with `rollout`, which chooses the stable version; to \
                        name the first one, set `rollout.stable`"
                    .into(),
            );
        }
        self.rollout.take().map_or(Ok(()), |entry| traffic.add_rollout(name, entry))?;
        self.capture.take().map_or(Ok(()), |entry| traffic.add_capture(name, entry, folder))
    }

    pub fn settings(self, folder: &Path, defaults: &ModelOptions) -> Result<ModelSettings, String> {
        let batching = match self.batching {
            None => defaults.batching.clone(),
            Some(BatchingEntry::Auto) => Batching::Automatic,
            Some(BatchingEntry::Off) => Batching::Off,
            Some(BatchingEntry::Fixed { max_batch_size, max_delay_us, allowed_sizes, pad }) => {
                let rows = usize::from(max_batch_size.get());
                let rises = allowed_sizes.is_sorted_by(|a, b| a < b) && allowed_sizes.first() != Some(&0);
                if !rises || allowed_sizes.last().is_some_and(|last| *last != rows) {
                    return Err("`allowed_sizes` must rise, and end at `max_batch_size`".into());
                }
                Batching::Fixed(FixedBatching {
                    max_request_rows: rows,
                    max_batch_rows: rows,
                    delay: Duration::from_micros(max_delay_us.into()),
                    max_queued_batches: MAX_QUEUED_BATCHES,
                    allowed_sizes,
                    pad,
                })
            }
        };
        let latency_target =
            self.latency_target.as_deref().map(units::latency).transpose()?.or(defaults.latency_target);
        let padding = self.padding.map(|PaddingEntry { inputs, outputs }| Padding {
            inputs: inputs.into_iter().map(|(name, it)| (name.into(), it.axis, it.value)).collect(),
            outputs: outputs.into_iter().map(|(name, it)| (name.into(), it.axis)).collect(),
        });
        if padding.as_ref().is_some_and(|padding| padding.inputs.is_empty()) {
            return Err("`padding.inputs` must name an input".into());
        }
        let table = SchemaSettings {
            schema: self.schema,
            optional_columns: self.optional_columns,
            signature: Vec::new(),
        };
        table.check().map_err(|error| error.to_string())?;
        let trusted_types = self.trusted_types;
        let (text_engine, engine): (Result<TextEngine, _>, Result<EngineSettings, _>) = match self.engine {
            None => (Ok(Default::default()), Ok(Default::default())),
            Some(table @ toml::Value::Table(_)) => (Ok(Default::default()), table.try_into()),
            Some(name) => (name.try_into(), Ok(Default::default())),
        };
        let wrong_engine = |error: toml::de::Error| format!("`engine`: {}", error.message());
        let text = TextSettings {
            precision: self.precision,
            engine: text_engine.map_err(wrong_engine)?,
            prompts: self.prompts,
            default_prompt_name: self.default_prompt_name,
            accept_token_ids: self.accept_token_ids,
            max_tokens: self.max_tokens,
            batch_tokens: self.batch_tokens,
        };
        let golden = self.golden.into_iter().enumerate().map(|(index, entry)| entry.golden(index, folder));
        Ok(ModelSettings {
            versions: self.versions.map(|versions| match versions {
                Versions::All => VersionPolicy::All,
                Versions::Latest(count) => VersionPolicy::Latest(count.get() as usize),
                Versions::Specific(numbers) => VersionPolicy::Specific(numbers),
            }),
            // TOML's integers are 64-bit and signed, so these fit.
            labels: self.labels.into_iter().map(|(label, version)| (label.into(), version as i64)).collect(),
            options: ModelOptions {
                batching,
                latency_target,
                padding,
                image: self.image,
                table,
                trusted_types,
                text,
                engine: engine.map_err(wrong_engine)?,
                ..defaults.clone()
            },
            instances: self.instances.map(Into::into),
            memory: self.memory.as_deref().map(units::bytes).transpose()?,
            allow_swap_pause: self.allow_swap_pause,
            golden: golden.collect::<Result<_, _>>()?,
            run_limit: self.stuck_run_secs.map(|seconds| units::seconds(&seconds.to_string())).transpose()?,
        })
    }
}
