//! Chooses the runtime for a version, from its configuration or else from its files.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use infermux_wire::inference::ModelConfig;
use infermux_wire::inference::model_config::SchedulingChoice;

use super::catalog::Location;
use super::files;
use super::fingerprint::is_ignored;
use crate::{Code, Error, Format, Result, Runtime};

const SERVICE: &str = "service";
const KERAS: &str = "export it as a SavedModel with `model.export(\"NAME/1\")`, and serve that";
const TO_ONNX: &str = "export the model to ONNX, or call its library from a Python model (model.py)";

/// Files that people try to serve and no runtime reads: the end of the name, what it is, the remedy.
const UNREADABLE: [(&str, &str, &str); 8] = [
    (".keras", "a Keras archive", KERAS),
    (".h5", "a Keras HDF5 file", KERAS),
    (".hdf5", "a Keras HDF5 file", KERAS),
    (".tflite", "a TensorFlow Lite model", "serve the SavedModel that it was converted from"),
    ("model.xml", "a model for the `openvino` backend", TO_ONNX),
    (".dali", "a pipeline for the `dali` backend", TO_ONNX),
    (".tl", "a Treelite checkpoint", "serve the joblib, XGBoost or LightGBM file that it was made from"),
    ("model.json", "a model for the `vllm` backend", TO_ONNX),
];

/// Extensions that notes and settings have too, each with what a model of that kind says at its start.
const AMBIGUOUS: [(&str, &str); 2] = [("json", "\"learner\""), ("txt", "num_class=")];
const SNIFFED_BYTES: u64 = 256;
const LARGEST_SCRIPT: u64 = 1 << 20;

/// Backends whose files a Python model commonly loads by itself, so that they are its own.
const LOADED_BY_PYTHON: [&str; 5] = ["fil", "lightgbm", "sklearn", "tensorrt", "xgboost"];

pub(super) fn refusal_of(file: &Path) -> Option<Error> {
    let name = file.file_name()?.to_string_lossy();
    let (_, kind, hint) = UNREADABLE.iter().find(|(end, ..)| name.to_lowercase().ends_with(end))?;
    let message = format!("{name} is {kind}, which infermux cannot run");
    Some(Error::new(Code::Unimplemented, message).with_hint(*hint))
}

pub(crate) struct Formats(Vec<(Format, Arc<dyn Runtime>)>);

pub(super) struct Choice<'a> {
    pub format: Format,
    pub runtime: &'a dyn Runtime,
    pub path: PathBuf,
}

impl Formats {
    pub(super) fn new(runtimes: Vec<Arc<dyn Runtime>>) -> Self {
        let mut formats: Vec<_> = (runtimes.iter())
            .flat_map(|runtime| runtime.formats().iter().map(|format| (*format, runtime.clone())))
            .collect();
        // As in Triton, a `model.py` beside another kind of model is taken for a helper.
        formats.sort_by_key(|(format, _)| format.backend == "python");
        Self(formats)
    }

    /// Whether `folder` is itself a model, as a SavedModel is.
    pub(super) fn is_marked(&self, folder: &Path) -> bool {
        self.0.iter().any(|(format, _)| is_marked(format, folder))
    }

    pub(super) fn holds_model(&self, folder: &Path) -> bool {
        self.is_marked(folder)
            || (self.0.iter()).any(|(format, _)| {
                by_default_name(format, folder).or_else(|| by_extension(format, folder)).is_some()
            })
    }

    /// Explains a file, or a file in a folder, of a kind that is known and cannot be served.
    pub(super) fn refusal_in(&self, path: &Path) -> Option<Error> {
        files_in(path).iter().find_map(|file| refusal_of(file))
    }

    /// `path` is the version's folder, or whatever stands for it at `location`.
    pub(super) fn choose(
        &self,
        config: &ModelConfig,
        location: &Location,
        path: &Path,
    ) -> Result<Choice<'_>> {
        let is_service = matches!(location, Location::Service { .. });
        let is_ensemble = matches!(config.scheduling_choice, Some(SchedulingChoice::EnsembleScheduling(_)));
        let backend = if is_service { SERVICE } else { config.backend.as_str() };
        let platform = if is_ensemble && config.platform.is_empty() { "ensemble" } else { &config.platform };
        let is_named = !(backend.is_empty() && platform.is_empty());
        let is_python = !is_named && config.default_model_filename.is_empty() && holds_python_model(path);
        let candidates: Vec<_> = (self.0.iter())
            .filter(|(format, _)| !(is_python && LOADED_BY_PYTHON.contains(&format.backend)))
            .filter(|(format, _)| (format.backend == SERVICE) == is_service)
            .filter(|(format, _)| backend.is_empty() || format.backend == backend)
            .filter(|(format, _)| match platform {
                "" => !format.backend.is_empty(),
                _ => format.platform == platform || (format.platform.is_empty() && !backend.is_empty()),
            })
            .collect();
        let Some(first) = candidates.first() else { return Err(self.unknown(backend, platform)) };
        let find = |locate: &dyn Fn(&Format) -> Option<PathBuf>| {
            candidates.iter().find_map(|(format, runtime)| {
                Some(Choice { format: *format, runtime: runtime.as_ref(), path: locate(format)? })
            })
        };

        let filename = config.default_model_filename.as_str();
        let found = if is_service || platform == "ensemble" {
            find(&|_| Some(path.into()))
        } else if filename.is_empty() {
            find(&|format| is_marked(format, path).then(|| path.into()))
                .or_else(|| find(&|format| by_default_name(format, path)))
                .or_else(|| find(&|format| by_extension(format, path)))
        } else {
            let file = Some(path.join(filename)).filter(|file| file.exists());
            let fits = |format: &Format, file: &Path| {
                format.filename == filename || has_extension(format, file) || is_marked(format, file)
            };
            let backend_in_name = |format: &Format| config.name.ends_with(&format!(".{}", format.backend));
            find(&|format| file.clone().filter(|file| fits(format, file)))
                .or_else(|| find(&|format| file.clone().filter(|_| is_named || backend_in_name(format))))
        };
        found.ok_or_else(|| {
            self.refusal_in(path).unwrap_or_else(|| {
                let expected = match filename {
                    "" if is_named => first.0.filename.to_owned(),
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
                .with_hint(format!("the backends are {backends}; {TO_ONNX}"));
        }
        let with = if backend.is_empty() { String::new() } else { format!(" with backend `{backend}`") };
        Error::new(Code::Unimplemented, format!("platform `{platform}` is not supported{with}"))
            .with_hint(format!("the platforms are {}", self.list(|format| format.platform)))
    }

    fn list(&self, field: impl Fn(&Format) -> &'static str) -> String {
        let formats = self.0.iter().filter(|(format, _)| format.backend != SERVICE);
        let mut names: Vec<_> =
            formats.map(|(format, _)| field(format)).filter(|name| !name.is_empty()).collect();
        names.sort_unstable();
        names.dedup();
        names.join(", ")
    }
}

/// Whether a folder has the code of a Python model, and not only modules that a pickle may need.
fn holds_python_model(folder: &Path) -> bool {
    let defines_model = |file: &Path| opens_with(file, "TritonPythonModel", LARGEST_SCRIPT);
    files_in(folder).iter().any(|file| file.extension() == Some("py".as_ref()) && defines_model(file))
        || folder.join("model.py").exists()
}

fn is_marked(format: &Format, folder: &Path) -> bool {
    format.markers.iter().any(|marker| files::exists(&folder.join(marker)))
}

fn by_default_name(format: &Format, folder: &Path) -> Option<PathBuf> {
    Some(folder.join(format.filename)).filter(|path| !format.filename.is_empty() && files::exists(path))
}

/// The file of this format, if there is exactly one.
fn by_extension(format: &Format, path: &Path) -> Option<PathBuf> {
    let mut files = files_in(path).into_iter().filter(|file| has_extension(format, file));
    files.next().filter(|_| files.next().is_none())
}

fn has_extension(format: &Format, file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default();
    format.extensions.iter().any(|known| extension.eq_ignore_ascii_case(known.trim_start_matches('.')))
        && AMBIGUOUS.iter().all(|(known, mark)| {
            !extension.eq_ignore_ascii_case(known) || opens_with(file, mark, SNIFFED_BYTES)
        })
}

fn opens_with(file: &Path, mark: &str, within: u64) -> bool {
    let mut start = Vec::new();
    // Opening a pipe would block.
    file.is_file()
        && fs::File::open(file).and_then(|file| file.take(within).read_to_end(&mut start)).is_ok()
        && String::from_utf8_lossy(&start).contains(mark)
}

/// A folder's entries, or the file itself.
fn files_in(path: &Path) -> Vec<PathBuf> {
    match files::entries(path) {
        Ok(entries) => entries.iter().filter(|e| !is_ignored(&e.name)).map(|e| path.join(&e.name)).collect(),
        Err(_) => vec![path.into()],
    }
}
