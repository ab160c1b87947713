//! The `--config` file: what is said of each model beyond its own files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use infermux_core::{
    Batching, Error, FixedBatching, ModelOptions, ModelSettings, Padding, Result, Server, VersionPolicy,
};
use infermux_tensor::Name;
use serde::Deserialize;

use super::golden::GoldenEntry;
use crate::units;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_QUEUED_BATCHES: usize = 1024;

pub type Settings = BTreeMap<Name, ModelSettings>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    models: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(default)]
    labels: BTreeMap<String, u64>,
    versions: Option<Versions>,
    instances: Option<std::num::NonZeroU16>,
    memory: Option<String>,
    latency_target: Option<String>,
    padding: Option<PaddingEntry>,
    batching: Option<BatchingEntry>,
    #[serde(default)]
    golden: Vec<GoldenEntry>,
    stuck_run_secs: Option<f64>,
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

pub fn read(path: &Path, defaults: &ModelOptions) -> Result<Settings> {
    let wrong = |cause: String| Error::invalid(format!("{}{cause}", path.display()));
    parse(&read_file(path)?, path.parent().unwrap_or(path), defaults).map_err(wrong)
}

/// From a disk or a store. Errors name the file.
pub(super) fn read_file(path: &Path) -> Result<String> {
    let wrong = |cause: String| Error::invalid(format!("{}{cause}", path.display()));
    let bytes = infermux_core::storage::read(path, MAX_FILE_BYTES + 1)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(wrong(format!(" is larger than {MAX_FILE_BYTES} bytes")));
    }
    String::from_utf8(bytes).map_err(|cause| wrong(format!(": {cause}")))
}

/// The files that it names are found from `folder`. Errors read well after the file's name.
fn parse(text: &str, folder: &Path, defaults: &ModelOptions) -> Result<Settings, String> {
    let text = text.trim_start_matches('\u{feff}');
    let file: File = toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!(":{}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    let settings = file.models.into_iter().map(|(name, entry)| match entry.settings(folder, defaults) {
        Ok(settings) => Ok((name.into(), settings)),
        Err(cause) => Err(format!(": in models.{name}, {cause}")),
    });
    settings.collect()
}

impl Entry {
    fn settings(self, folder: &Path, defaults: &ModelOptions) -> Result<ModelSettings, String> {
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
        let golden = self.golden.into_iter().enumerate().map(|(index, entry)| entry.golden(index, folder));
        Ok(ModelSettings {
            versions: self.versions.map(|versions| match versions {
                Versions::All => VersionPolicy::All,
                Versions::Latest(count) => VersionPolicy::Latest(count.get() as usize),
                Versions::Specific(numbers) => VersionPolicy::Specific(numbers),
            }),
            // TOML's integers are 64-bit and signed, so these fit.
            labels: self.labels.into_iter().map(|(label, version)| (label.into(), version as i64)).collect(),
            options: ModelOptions { batching, latency_target, padding, ..defaults.clone() },
            instances: self.instances.map(Into::into),
            memory: self.memory.as_deref().map(units::bytes).transpose()?,
            golden: golden.collect::<Result<_, _>>()?,
            run_limit: self.stuck_run_secs.map(|seconds| units::seconds(&seconds.to_string())).transpose()?,
        })
    }
}

/// Applies edits to the file. One that does not parse is logged, and changes nothing.
pub async fn watch(
    server: Server,
    path: PathBuf,
    defaults: ModelOptions,
    first: Settings,
    interval: Duration,
) {
    let read_again = || {
        let (path, defaults) = (path.clone(), defaults.clone());
        async { tokio::task::spawn_blocking(move || read(&path, &defaults)).await.ok() }
    };
    let mut last = Ok(first);
    loop {
        tokio::time::sleep(interval).await;
        let Some(now) = read_again().await.filter(|now| *now != last) else { continue };
        // A file that is being written is empty for a moment, and that parses.
        tokio::time::sleep(Duration::from_millis(200)).await;
        if read_again().await.as_ref() != Some(&now) {
            continue;
        }
        last = now.clone();
        match async { server.set_settings(now?).await }.await {
            Ok(()) => tracing::info!(file = %path.display(), "applied new settings"),
            Err(error) => tracing::error!(%error, "keeping the settings in use"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Settings, String> {
        parse(text, Path::new(""), &ModelOptions::default())
    }

    #[test]
    fn reads_every_setting_whatever_the_line_ends() {
        let text = "\u{feff}[models.a]\r\nlabels = { stable = 1 }\r\nversions.latest = 2\r\nmemory = '2MB'\r\n\
                    instances = 3\r\nbatching = 'off'\r\n[models.b]\r\nversions = 'all'\r\n\
                    batching.fixed = { max_batch_size = 8, allowed_sizes = [4, 8], pad = true }\r\n";
        let settings = parsed(text).unwrap();
        let expected = ModelSettings {
            versions: Some(VersionPolicy::Latest(2)),
            labels: vec![("stable".into(), 1)],
            options: ModelOptions { batching: Batching::Off, ..ModelOptions::default() },
            instances: Some(3),
            memory: Some(2_000_000),
            ..ModelSettings::default()
        };
        assert_eq!(settings["a"], expected);
        assert!(matches!(&settings["b"].options.batching, Batching::Fixed(fixed) if fixed.pad));
    }

    #[test]
    fn a_slip_is_reported_with_its_line_and_the_right_names() {
        let error = parsed("[models.a]\n\nlabel = { stable = 1 }").unwrap_err();
        assert!(error.starts_with(":3: unknown field `label`") && error.contains("`labels`"), "{error}");
        let sizes = "[models.a]\nbatching.fixed = { max_batch_size = 8, allowed_sizes = [4] }";
        assert!(parsed(sizes).unwrap_err().contains("models.a"));
    }
}
