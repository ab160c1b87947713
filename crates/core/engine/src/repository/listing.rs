//! Reads one model's folder: its configuration, and which versions it has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use infermux_model::{Code, Error, Result};
use infermux_system::files::{self, Fingerprint, hash_of, is_ignored};
use infermux_system::storage;
use infermux_tensor::Name;
use infermux_triton_config::{self as config, Declared};
use tempfile::TempDir;

use super::VersionStatus;
use super::catalog::Location;
use super::format::Formats;

pub(super) const CONFIG_FILE: &str = "config.pbtxt";
const MAX_CONFIG_BYTES: u64 = 16 << 20;
/// The folders beside the versions that a configuration can refer to.
pub(super) const SHARED_FOLDERS: [&str; 3] = ["configs", "warmup", "initial_state"];

#[derive(Clone)]
pub(super) struct Listing {
    pub location: Location,
    /// Changes with the location, and with the files that all versions share.
    pub stamp: u64,
    pub declared: Arc<Declared>,
    /// Whether `declared` came from a file or a client.
    pub is_configured: bool,
    /// If it came from a client: a hash of all the model's files at that time.
    pub overridden: Option<u64>,
    pub versions: BTreeMap<i64, PathBuf>,
    /// Holds uploaded or downloaded files for as long as a version made from them lives.
    pub upload: Option<Arc<TempDir>>,
    /// `OWNER/NAME`, if this is a download from the Hugging Face hub.
    pub hub_id: Option<String>,
}

/// Where a listing's configuration comes from.
#[derive(Clone, Copy)]
pub(super) enum ConfigSource<'a> {
    /// The model's folder, using `configs/NAME.pbtxt` if that exists. An earlier listing saves parsing again.
    Files {
        config_name: Option<&'a str>,
        previous: Option<&'a Listing>,
    },
    Given(&'a Arc<Declared>),
}

/// For a model that has no configuration file.
fn bare_config(location: &Location) -> Declared {
    match location {
        Location::Service { parameters, .. } => Declared::of_parameters(parameters),
        _ => Declared::default(),
    }
}

fn unlistable(folder: &Path, cause: &io::Error, formats: &Formats) -> Error {
    let error = files::unreadable(folder, cause);
    if files::is_folder(folder).unwrap_or(true) {
        return error;
    }
    let refusal = formats.refusal_in(folder);
    let remedy = refusal.as_ref().and_then(Error::hint).unwrap_or("move it into NAME/1/, and give NAME");
    error.with_hint(format!("a base path is a folder of numbered versions, and this is a file; {remedy}"))
}

impl Listing {
    pub fn read(
        name: &str,
        location: &Location,
        source: ConfigSource<'_>,
        formats: &Formats,
    ) -> Result<Self> {
        let (versions, shared) = match location {
            Location::Versions { folder, leading_zeros, .. } => {
                list_versions(folder, *leading_zeros).map_err(|error| unlistable(folder, &error, formats))?
            }
            Location::Lone { path, version } => ([(*version, path.clone())].into(), None),
            Location::Service { target, .. } => ([(1, target.into())].into(), None),
            Location::Ambiguous(first, second) => {
                let (first, second) = (first.display(), second.display());
                let message = format!("{}: {first} and {second}", VersionStatus::DUPLICATE);
                return Err(Error::invalid(message).with_hint("rename one of them"));
            }
        };
        let stamp = hash_of(&(location, shared));
        let declared = match source {
            ConfigSource::Given(config) => config.clone(),
            ConfigSource::Files { previous: Some(previous), .. } if previous.stamp == stamp => {
                previous.declared.clone()
            }
            ConfigSource::Files { .. } if shared.is_none() => Arc::new(bare_config(location)),
            ConfigSource::Files { config_name, .. } => {
                let declared = read_config(location.path(), config_name)?;
                Arc::new(match location.namespace() {
                    Some(namespace) => declared.named(name).with_members(|it| member_name(namespace, it)),
                    None => declared,
                })
            }
        };
        declared.ensure_named(name)?;
        let overridden = matches!(source, ConfigSource::Given(_)).then(|| {
            let files =
                versions.iter().map(|(number, path)| (number, Fingerprint::of(path).ok().map(|it| it.hash)));
            hash_of(&(stamp, files.collect::<Vec<_>>()))
        });
        let (location, is_configured) = (location.clone(), shared.is_some() || overridden.is_some());
        Ok(Self {
            location,
            stamp,
            declared,
            is_configured,
            overridden,
            versions,
            upload: None,
            hub_id: None,
        })
    }

    /// The models that this one calls, if it is an ensemble.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.declared.members()
    }

    pub fn fingerprint(&self, version: i64) -> io::Result<Fingerprint> {
        match (&self.location, self.versions.get(&version)) {
            (Location::Service { .. }, _) => Ok(Fingerprint::default()),
            (_, Some(path)) => Fingerprint::of(path),
            (_, None) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Explains a listing that has no versions.
    pub fn problem(&self, name: &Name, formats: &Formats) -> Option<Error> {
        if !self.versions.is_empty() {
            return None;
        }
        let folder = self.location.path();
        let is_numbered = folder.file_name().and_then(|name| version_number(name.to_str()?, true)).is_some();
        let hint = match formats.holds_model(folder) {
            true if is_numbered => {
                "this is a version folder; give the folder above it as the base path".into()
            }
            true => "the model's files belong in a numbered version folder: move them into 1/".into(),
            false => formats.refusal_in(folder).map_or_else(
                || "put the model in a numbered folder such as 1/; an ensemble needs an empty one".into(),
                |refusal| refusal.hint().unwrap_or_default().to_owned(),
            ),
        };
        let message = format!("no versions of model '{name}' were found under {}", folder.display());
        Some(Error::new(Code::NotFound, message).with_hint(hint))
    }
}

pub(super) fn member_name(namespace: &str, member: &str) -> String {
    format!("{namespace}.{member}")
}

pub(super) fn version_number(name: &str, leading_zeros: bool) -> Option<i64> {
    let is_padded = name.len() > 1 && name.starts_with('0');
    let is_number = name.bytes().all(|byte| byte.is_ascii_digit()) && (leading_zeros || !is_padded);
    name.parse().ok().filter(|_| is_number)
}

/// The version folders, and a hash of the files that they share if there is a configuration.
/// Without one nothing refers to those files, so a note left beside the versions reloads nothing.
fn list_versions(folder: &Path, leading_zeros: bool) -> io::Result<(BTreeMap<i64, PathBuf>, Option<u64>)> {
    let entries = files::entries(folder)?;
    let is_configured = entries.iter().any(|entry| entry.name == CONFIG_FILE || entry.name == "configs");
    let mut versions = BTreeMap::new();
    let mut shared = Fingerprint::default();
    for entry in entries.iter().filter(|entry| !is_ignored(&entry.name)) {
        let (name, path) = (entry.name.to_string_lossy(), folder.join(&entry.name));
        if let Some(number) = version_number(&name, leading_zeros && !is_configured) {
            if entry.is_folder {
                versions.insert(number, path);
            }
        } else if is_configured && SHARED_FOLDERS.contains(&&*name) {
            shared.hash ^= Fingerprint::of(&path)?.hash;
        } else if is_configured && !entry.is_folder {
            shared.hash ^= Fingerprint::of(&path).unwrap_or_default().hash;
        }
    }
    Ok((versions, is_configured.then_some(shared.hash)))
}

/// The configuration that a model's folder holds, under `config_name` if it has one so called.
pub(super) fn config_file(folder: &Path, config_name: Option<&str>) -> Option<PathBuf> {
    let named = config_name.map(|name| folder.join(format!("configs/{name}.pbtxt")));
    named.into_iter().chain([folder.join(CONFIG_FILE)]).find(|path| files::exists(path))
}

pub(super) fn read_config(folder: &Path, config_name: Option<&str>) -> Result<Declared> {
    let Some(path) = config_file(folder, config_name) else { return Ok(Declared::default()) };
    config::parse(&read_config_file(&path)?, path.display()).map(Declared::from)
}

/// The bytes of a `config.pbtxt`.
pub fn read_config_file(path: &Path) -> Result<Vec<u8>> {
    let origin = path.display();
    let unreadable = |error| Error::invalid(format!("cannot read {origin}: {error}"));
    // Opening a pipe would wait for ever.
    let is_file = storage::is_url(path) || fs::metadata(path).map_err(unreadable)?.is_file();
    match is_file.then(|| storage::read(path, MAX_CONFIG_BYTES + 1)).transpose()? {
        Some(text) if text.len() as u64 <= MAX_CONFIG_BYTES => Ok(text),
        _ => Err(Error::invalid(format!("{origin} must be a file of at most {MAX_CONFIG_BYTES} bytes"))),
    }
}
