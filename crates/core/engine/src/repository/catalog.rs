//! Finds which models the targets and the model list hold, and where.

mod catch_up;
mod named;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use infermux_model::{Error, ModelOptions, Result};
use infermux_system::files::{self, is_ignored};
use infermux_system::storage;
use infermux_tensor::Name;
use parking_lot::Mutex;

use super::format::Formats;
use super::listing::{CONFIG_FILE, version_number};
use super::{Loading, ModelListEntry, ModelSettings, ServerOptions, Target};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Location {
    /// A folder of numbered versions. Triton skips `007`, where TensorFlow Serving reads 7.
    Versions {
        folder: PathBuf,
        leading_zeros: bool,
        /// The name of the [`Target::Named`] that it is in, which outranks those in its configuration.
        namespace: Option<Name>,
    },
    /// A model's own file or folder.
    Lone {
        path: PathBuf,
        version: i64,
    },
    Service {
        target: String,
        folder: PathBuf,
        parameters: Vec<(String, String)>,
    },
    /// Two places claim the name.
    Ambiguous(PathBuf, PathBuf),
}

impl Location {
    pub fn path(&self) -> &Path {
        match self {
            Self::Versions { folder, .. } | Self::Service { folder, .. } => folder,
            Self::Lone { path, .. } | Self::Ambiguous(path, _) => path,
        }
    }

    pub fn namespace(&self) -> Option<&Name> {
        if let Self::Versions { namespace, .. } = self { namespace.as_ref() } else { None }
    }
}

/// A folder that was added while the server ran. It is searched only then.
pub(super) struct Registration {
    pub folder: PathBuf,
    pub models: Vec<(Name, Location)>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Origin {
    pub location: Location,
    pub settings: ModelSettings,
}

/// The model names that the last search found in a store, for callers that cannot wait for a new search.
pub(super) type StoredNames = Arc<Mutex<Option<Vec<Name>>>>;

pub(crate) struct Catalog {
    targets: Vec<Searched>,
    pub(super) registered: BTreeMap<Name, Registration>,
    defaults: ModelOptions,
    pub(super) specs: Vec<ModelListEntry>,
    pub(super) settings: BTreeMap<Name, ModelSettings>,
    pub(super) stored_names: StoredNames,
    /// As they were at the last search.
    searched_specs: Vec<ModelListEntry>,
    /// The URLs for which a cache stood in at the last search, and why.
    outages: BTreeMap<String, Error>,
    starts_empty: bool,
}

struct Searched {
    target: Target,
    /// From the last listing that worked, so that a transient fault in storage unloads nothing.
    models: Vec<(Name, Location)>,
    error: Option<Error>,
}

impl Catalog {
    pub(super) fn new(options: &ServerOptions) -> Self {
        let searched = |target: &Target| Searched { target: target.clone(), models: Vec::new(), error: None };
        Self {
            targets: options.targets.iter().map(searched).collect(),
            registered: BTreeMap::new(),
            defaults: options.model_options.clone(),
            specs: options.model_list.clone().unwrap_or_default(),
            settings: options.settings.clone(),
            stored_names: Arc::default(),
            searched_specs: Vec::new(),
            outages: BTreeMap::new(),
            starts_empty: matches!(&options.loading, Loading::Explicit(names) if names.is_empty()),
        }
    }

    /// Why a target, or a listed model's store, could not be read at the last search.
    pub(super) fn error(&self) -> Option<Error> {
        let unlisted = |spec: &ModelListEntry| {
            let (store, url) = storage::remote(&spec.base_path)?;
            Some(store.fault(url)?.prefixed(format_args!("cannot read {url}: ")))
        };
        let of_target = self.targets.iter().find_map(|searched| searched.error.clone());
        of_target.or_else(|| self.specs.iter().find_map(unlisted)).or_else(|| self.empty_cache())
    }

    /// The error of a store that is unreachable and has nothing cached. The server must not start without it.
    fn empty_cache(&self) -> Option<Error> {
        let lacks_all = !self.starts_empty && self.specs.is_empty() && self.names().next().is_none();
        let cause = self.outages.values().next().filter(|_| lacks_all && !self.targets.is_empty())?;
        Some(cause.clone().prefixed("no model is in the cache, and "))
    }

    /// Of the targets' models, as last searched.
    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.models().map(|(name, _)| name)
    }

    fn models(&self) -> impl Iterator<Item = &(Name, Location)> {
        let registered = self.registered.values().flat_map(|registration| &registration.models);
        self.targets.iter().flat_map(|searched| &searched.models).chain(registered)
    }

    pub(super) fn settings_for(&self, name: &str) -> ModelSettings {
        let defaults = || ModelSettings { options: self.defaults.clone(), ..ModelSettings::default() };
        self.settings.get(name).cloned().unwrap_or_else(defaults)
    }

    /// A store is listed when its own interval has passed, or at once for a new model list, which may
    /// name a version that has just been uploaded.
    pub(super) fn search(&mut self, formats: &Formats) -> BTreeMap<Name, Origin> {
        let is_new_list = self.specs != self.searched_specs;
        if is_new_list {
            self.searched_specs.clone_from(&self.specs);
        }
        self.search_within(formats, is_new_list.then_some(Duration::ZERO))
    }

    fn search_within(&mut self, formats: &Formats, max_age: Option<Duration>) -> BTreeMap<Name, Origin> {
        let paths = self.targets.iter().filter_map(|searched| match &searched.target {
            Target::Repository(path) | Target::Path(path) | Target::Named { path, .. } => Some(&**path),
            Target::Service { .. } => None,
        });
        let uses_store =
            storage::survey(paths.chain(self.specs.iter().map(|spec| &*spec.base_path)), max_age);
        // Read before the listings, so that a store that recovers in between is still rescanned.
        self.outages = storage::fallbacks();
        for searched in &mut self.targets {
            match models_in(&searched.target, formats) {
                Ok(models) => (searched.models, searched.error) = (models, None),
                Err(error) => {
                    if searched.error.is_none() && !searched.models.is_empty() {
                        tracing::error!(%error, "keeping the models last seen there");
                    }
                    searched.error = Some(error);
                }
            }
        }
        let found = self.models().map(|(name, location)| {
            (name.clone(), Origin { location: location.clone(), settings: self.settings_for(name) })
        });
        let mut origins = BTreeMap::<Name, Origin>::new();
        for (name, origin) in found.chain(self.specs.iter().map(listed)) {
            let first = origins.entry(name).or_insert_with(|| origin.clone());
            if first.location.path() != origin.location.path() {
                first.location =
                    Location::Ambiguous(first.location.path().into(), origin.location.path().into());
            }
        }
        *self.stored_names.lock() = uses_store.then(|| origins.keys().cloned().collect());
        origins
    }
}

fn listed(spec: &ModelListEntry) -> (Name, Origin) {
    let settings = ModelSettings {
        versions: Some(spec.versions.clone()),
        labels: spec.labels.clone(),
        options: spec.options.clone(),
        ..ModelSettings::default()
    };
    let location =
        Location::Versions { folder: spec.base_path.clone(), leading_zeros: true, namespace: None };
    (spec.name.clone(), Origin { location, settings })
}

pub(super) fn models_in(target: &Target, formats: &Formats) -> Result<Vec<(Name, Location)>> {
    let (path, found) = match target {
        Target::Service { name, target, folder, parameters } => {
            let (target, folder, parameters) = (target.clone(), folder.clone(), parameters.clone());
            let location = Location::Service { target, folder, parameters };
            return Ok(vec![(name.clone(), location)]);
        }
        Target::Named { name, path } => {
            return named::rename(name, models_in(&Target::Path(path.clone()), formats)?);
        }
        Target::Repository(path) if name_in_store(path).is_none() => {
            (path, absolute(path).and_then(|path| repository(&path, false)))
        }
        Target::Repository(path) | Target::Path(path) => {
            (path, absolute(path).and_then(|path| detect(&path, formats)))
        }
    };
    found.map_err(|cause| files::unreadable(path, &cause))
}

/// Leaves links in place where it can, so that repointing one is noticed.
fn absolute(path: &Path) -> io::Result<PathBuf> {
    if let Some((_, url)) = storage::remote(path) {
        return Ok(url.into());
    }
    let path: PathBuf = std::path::absolute(path)?.components().collect();
    if path.file_name().is_some() { Ok(path) } else { path.canonicalize() }
}

/// A model hub's URL is one model, and supplies its name.
fn name_in_store(path: &Path) -> Option<Name> {
    let id = storage::remote(path).and_then(|(store, url)| store.hub_id(url))?;
    id.rsplit('/').next().map(Name::from)
}

fn repository(path: &Path, leading_zeros: bool) -> io::Result<Vec<(Name, Location)>> {
    let model = |(name, folder)| (name, Location::Versions { folder, leading_zeros, namespace: None });
    Ok(subfolders(path)?.into_iter().map(model).collect())
}

fn subfolders(path: &Path) -> io::Result<Vec<(Name, PathBuf)>> {
    let folders =
        files::entries(path)?.into_iter().filter(|entry| entry.is_folder && !is_ignored(&entry.name));
    Ok(folders.map(|entry| (entry.name.to_string_lossy().into(), path.join(entry.name))).collect())
}

fn detect(path: &Path, formats: &Formats) -> io::Result<Vec<(Name, Location)>> {
    let name_of = |part: Option<&std::ffi::OsStr>| Name::from(part.unwrap_or_default().to_string_lossy());
    let lone = |name, version| Ok(vec![(name, Location::Lone { path: path.into(), version })]);
    if !files::is_folder(path)? {
        return lone(name_of(path.file_stem()), 1);
    }
    let name = name_in_store(path).unwrap_or_else(|| name_of(path.file_name()));
    let folders = subfolders(path)?;
    // A folder with a numeric name is a model, and not a version, if it has a configuration.
    let is_version = |(name, folder): &(Name, PathBuf)| {
        version_number(name, true).is_some() && !files::exists(&folder.join(CONFIG_FILE))
    };
    if files::exists(&path.join(CONFIG_FILE)) || folders.iter().any(is_version) {
        let location = Location::Versions { folder: path.into(), leading_zeros: true, namespace: None };
        return Ok(vec![(name, location)]);
    }
    // A script or a stray model file may lie beside a repository's models.
    if formats.is_marked(path) || (folders.is_empty() && formats.holds_model(path)) {
        return match version_number(&name, true) {
            Some(version) => lone(name_of(path.parent().and_then(Path::file_name)), version),
            None => lone(name, 1),
        };
    }
    repository(path, true)
}
