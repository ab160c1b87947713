//! Reads the `--config` file, which says what models' own files cannot, and follows edits to it.

mod entry;
mod golden;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use infermux_engine::{Error, ModelOptions, ModelSettings, Result, Server};
use infermux_rollout::Rollouts;
use infermux_server::reload;
use infermux_tensor::Name;
use serde::Deserialize;
use tokio::runtime::Handle;

use self::entry::Entry;

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub models: BTreeMap<Name, ModelSettings>,
    pub traffic: infermux_rollout::Settings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    models: BTreeMap<String, Entry>,
}

pub fn read(path: &Path, defaults: &ModelOptions) -> Result<Settings> {
    read_unless_blank(path, defaults).map(Option::unwrap_or_default)
}

fn read_unless_blank(path: &Path, defaults: &ModelOptions) -> Result<Option<Settings>> {
    let text = read_file(path)?;
    let is_blank = text.trim_start_matches('\u{feff}').trim_ascii().is_empty();
    let settings = (!is_blank).then(|| parse(&text, path.parent().unwrap_or(path), defaults));
    settings.transpose().map_err(|cause| Error::invalid(format!("{}{cause}", path.display())))
}

/// From a disk or a store. Errors name the file.
fn read_file(path: &Path) -> Result<String> {
    let wrong = |cause: String| Error::invalid(format!("{}{cause}", path.display()));
    let bytes = infermux_engine::storage::read(path, MAX_FILE_BYTES + 1)?;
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
    let mut settings = Settings::default();
    for (name, mut entry) in file.models {
        let taken = entry.take_traffic(&name, folder, &mut settings.traffic);
        let model = taken.and_then(|()| entry.settings(folder, defaults));
        let model = model.map_err(|cause| format!(": in models.{name}, {cause}"))?;
        settings.models.insert(name.into(), model);
    }
    Ok(settings)
}

/// Applies edits to the file. One that does not parse is logged, and changes nothing. So is a blank
/// file, which is more likely being written than meant to take away every check on new versions.
/// Without an `interval` the file is read again only if the start took it from a store's cache.
pub fn follow(
    server: Server,
    rollouts: Arc<Rollouts>,
    path: PathBuf,
    defaults: ModelOptions,
    first: Settings,
    interval: Option<Duration>,
) -> Result<()> {
    let (tokio, file) = (Handle::current(), path.display().to_string());
    let blank = Error::invalid(format!("{file} is empty"))
        .with_hint("to take away every setting, leave a lone [models] in it");
    let mut has_settings = !first.models.is_empty();
    let followed = path.clone();
    let read = move || read_unless_blank(&path, &defaults);
    let take = move |now: Result<&Option<Settings>>, is_change: bool| {
        if !is_change || (matches!(now, Ok(None)) && !has_settings) {
            return;
        }
        let applied = now.and_then(|now| {
            let Settings { models, traffic } = now.clone().ok_or_else(|| blank.clone())?;
            has_settings = !models.is_empty();
            rollouts.configure(traffic, || tokio.block_on(server.set_settings(models)))
        });
        match applied {
            Ok(()) if server.warnings().is_empty() => tracing::info!(%file, "applied new settings"),
            Ok(()) => {
                let models = server.warnings().into_keys().collect::<Vec<_>>().join(", ");
                tracing::warn!(%file, %models, "applied new settings, but some have no effect");
            }
            Err(error) => tracing::error!(%error, "keeping the settings in use"),
        }
    };
    match interval {
        Some(interval) => reload::poll(vec![followed], interval, Some(first), read, take),
        None => reload::catch_up(&followed, Some(first), read, take),
    }
}

#[cfg(test)]
mod tests {
    use infermux_engine::{Batching, VersionPolicy};

    use super::*;

    fn parsed(text: &str) -> Result<Settings, String> {
        parse(text, Path::new(""), &ModelOptions::default())
    }

    #[test]
    fn reads_every_setting_whatever_the_line_ends() {
        let text = "\u{feff}[models.a]\r\nlabels = { stable = 1 }\r\nversions.latest = 2\r\nmemory = '2MB'\r\n\
                    instances = 3\r\nbatching = 'off'\r\n[models.b]\r\nversions = 'all'\r\n\
                    batching.fixed = { max_batch_size = 8, allowed_sizes = [4, 8], pad = true }\r\n";
        let settings = parsed(text).unwrap().models;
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
