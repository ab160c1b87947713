//! Chooses the runtime for a version, from its configuration or else from its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use infermux_model::{Code, Error, Format, ModelSource, ModelSpec, Preprocess, Result, Role, Runtime};
use infermux_system::files::{self, is_ignored};
use infermux_triton_config::{Declared, OTHER_BACKEND_HINT, Scheduler};

use super::catalog::Location;

/// How much of a script is searched for the definition of a model.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// In order of precedence.
pub(crate) struct Formats(Vec<Reader>);

/// A format, and the runtime that reads it.
struct Reader {
    format: Format,
    runtime: Arc<dyn Runtime>,
}

pub(super) struct Choice<'a> {
    pub format: Format,
    pub runtime: &'a dyn Runtime,
    pub path: PathBuf,
}

impl Formats {
    pub(super) fn new(runtimes: Vec<Arc<dyn Runtime>>) -> Self {
        let mut readers: Vec<_> = (runtimes.iter())
            .flat_map(|runtime| {
                runtime.formats().iter().map(|&format| Reader { format, runtime: runtime.clone() })
            })
            .collect();
        readers.sort_by_key(|reader| reader.format.is_script());
        Self(readers)
    }

    pub(super) fn all(&self) -> Vec<Format> {
        self.0.iter().map(|reader| reader.format).collect()
    }

    /// The first that any runtime offers for this model.
    pub(super) fn preprocess(
        &self,
        source: &ModelSource,
        spec: &ModelSpec,
    ) -> Result<Option<Arc<dyn Preprocess>>> {
        self.0.iter().find_map(|reader| reader.runtime.preprocess(source, spec).transpose()).transpose()
    }

    /// Whether the models of `backend` are scripts.
    pub(super) fn is_script(&self, backend: &str) -> bool {
        self.0.iter().any(|Reader { format, .. }| format.backend == backend && format.is_script())
    }

    /// Whether `folder` is itself a model, as one with a format's marker is.
    pub(super) fn is_marked(&self, folder: &Path) -> bool {
        self.0.iter().any(|reader| reader.is_marked(folder))
    }

    pub(super) fn holds_model(&self, folder: &Path) -> bool {
        self.is_marked(folder)
            || (self.0.iter()).any(|reader| {
                reader.by_default_name(folder).or_else(|| reader.by_extension(folder)).is_some()
            })
    }

    /// Explains a file, or a file in a folder, of a kind that is known and cannot be served.
    pub(super) fn refusal_in(&self, path: &Path) -> Option<Error> {
        files_in(path).iter().find_map(|file| {
            let name = file.file_name()?.to_string_lossy();
            let mut kinds = self.0.iter().flat_map(|reader| reader.runtime.unreadable());
            let found = kinds.find(|kind| name.to_lowercase().ends_with(kind.suffix))?;
            let message = format!("{name} is {}, which infermux cannot run", found.kind);
            Some(Error::new(Code::Unimplemented, message).with_hint(found.remedy))
        })
    }

    /// `path` is the version's folder, or whatever stands for it at `location`.
    pub(super) fn choose(&self, declared: &Declared, location: &Location, path: &Path) -> Result<Choice<'_>> {
        let (backend, platform, filename) = (declared.backend(), declared.platform(), declared.filename());
        let is_named = !(backend.is_empty() && platform.is_empty());
        let has_members = declared.scheduler() == Scheduler::Ensemble;
        let has_script =
            !is_named && filename.is_empty() && self.0.iter().any(|reader| reader.has_script(path));
        let may_be = |format: &Format| match format.role {
            role if matches!(location, Location::Service { .. }) => role == Role::Target,
            role if has_members && !is_named => role == Role::Pipeline,
            Role::Target => false,
            Role::Weights if has_script => false,
            _ if !backend.is_empty() && format.backend != backend => false,
            _ if platform.is_empty() => !format.backend.is_empty(),
            _ => format.platform == platform || (format.platform.is_empty() && !backend.is_empty()),
        };
        let candidates: Vec<_> = self.0.iter().filter(|reader| may_be(&reader.format)).collect();
        let Some(first) = candidates.first() else { return Err(self.unknown(backend, platform)) };
        let find = |locate: &dyn Fn(&Reader) -> Option<PathBuf>| {
            candidates.iter().find_map(|reader| {
                Some(Choice { format: reader.format, runtime: &*reader.runtime, path: locate(reader)? })
            })
        };

        let found =
            if has_members || matches!(first.format.role, Role::Target | Role::Pipeline | Role::Builtin) {
                find(&|_| Some(path.into()))
            } else if filename.is_empty() {
                find(&|reader| reader.is_marked(path).then(|| path.into()))
                    .or_else(|| find(&|reader| reader.by_default_name(path)))
                    .or_else(|| find(&|reader| reader.by_extension(path)))
            } else {
                let file = Some(path.join(filename)).filter(|file| file.exists());
                let fits = |reader: &Reader, file: &Path| {
                    reader.format.filename == filename || reader.has_extension(file) || reader.is_marked(file)
                };
                let is_in_name =
                    |reader: &Reader| declared.name().ends_with(&format!(".{}", reader.format.backend));
                find(&|reader| file.clone().filter(|file| fits(reader, file)))
                    .or_else(|| find(&|reader| file.clone().filter(|_| is_named || is_in_name(reader))))
            };
        found.ok_or_else(|| {
            self.refusal_in(path).unwrap_or_else(|| {
                let expected = match filename {
                    "" if is_named && first.format.filename.is_empty() => first.format.markers.join(" or "),
                    "" if is_named => first.format.filename.to_owned(),
                    "" => self.list(|format| format.markers.first().copied().unwrap_or(format.filename)),
                    given => format!("{given}, and a `backend` in the configuration to read it"),
                };
                Error::new(Code::NotFound, format!("found no model that can be served at {}", path.display()))
                    .with_hint(format!("expected {expected}"))
            })
        })
    }

    fn unknown(&self, backend: &str, platform: &str) -> Error {
        let backends = self.list(|format| format.backend);
        if !backend.is_empty() && !backends.split(", ").any(|known| known == backend) {
            return Error::new(Code::Unimplemented, format!("backend `{backend}` is not supported"))
                .with_hint(format!("the backends are {backends}; {OTHER_BACKEND_HINT}"));
        }
        let with = if backend.is_empty() { String::new() } else { format!(" with backend `{backend}`") };
        Error::new(Code::Unimplemented, format!("platform `{platform}` is not supported{with}"))
            .with_hint(format!("the platforms are {}", self.list(|format| format.platform)))
    }

    fn list(&self, field: impl Fn(&Format) -> &'static str) -> String {
        let formats = self.0.iter().map(|reader| &reader.format).filter(|format| format.role != Role::Target);
        let mut names: Vec<_> = formats.map(field).filter(|name| !name.is_empty()).collect();
        names.sort_unstable();
        names.dedup();
        names.join(", ")
    }
}

impl Reader {
    /// Whether a folder has a script that is a model, and not only modules that other files may need.
    fn has_script(&self, folder: &Path) -> bool {
        let Role::Script { defines } = self.format.role else { return false };
        let is_model =
            |file: &PathBuf| self.has_extension(file) && files::opens_with(file, defines, MAX_SCRIPT_BYTES);
        self.by_default_name(folder).is_some() || files_in(folder).iter().any(is_model)
    }

    fn is_marked(&self, folder: &Path) -> bool {
        self.format.markers.iter().any(|marker| files::exists(&folder.join(marker)))
            && self.runtime.detect(&self.format, folder)
    }

    fn by_default_name(&self, folder: &Path) -> Option<PathBuf> {
        let filename = self.format.filename;
        Some(folder.join(filename)).filter(|path| !filename.is_empty() && files::exists(path))
    }

    /// The file of this format, if there is exactly one.
    fn by_extension(&self, path: &Path) -> Option<PathBuf> {
        let mut files = files_in(path).into_iter().filter(|file| self.has_extension(file));
        files.next().filter(|_| files.next().is_none())
    }

    fn has_extension(&self, file: &Path) -> bool {
        let extension = file.extension().unwrap_or_default();
        self.format.extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
            && self.runtime.detect(&self.format, file)
    }
}

/// A folder's entries, or the file itself.
fn files_in(path: &Path) -> Vec<PathBuf> {
    match files::entries(path) {
        Ok(entries) => entries.iter().filter(|e| !is_ignored(&e.name)).map(|e| path.join(&e.name)).collect(),
        Err(_) => vec![path.into()],
    }
}
