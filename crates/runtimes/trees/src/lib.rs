//! Serves tree models in this process: XGBoost's and LightGBM's files, under FIL's configurations too,
//! and the forests and boosting that a Python worker exports from a pickle.
//!
//! `files` reads each into one [`ensemble::Ensemble`], which `infermux_forest` evaluates. A form that is not
//! covered goes to a fallback runtime, which runs the library itself and shows clients the same tensors.

pub mod ensemble;
mod executor;
mod fil;
pub mod files;
mod link;
mod load;
mod outputs;
mod rows;
mod signatures;

use std::path::Path;
use std::sync::Arc;

use infermux_model::{Error, Format, Loaded, MemoryEstimate, ModelSource, Result, Role, Runtime, Unreadable};
use infermux_system::files::opens_with;

const fn file(backend: &'static str, filename: &'static str, extensions: &'static [&'static str]) -> Format {
    Format { backend, filename, extensions, role: Role::Weights, ..Format::DEFAULT }
}

const FORMATS: &[Format] = &[
    file("sklearn", "model.joblib", &["joblib", "pkl", "pickle", "skops"]),
    file("xgboost", "model.ubj", &["ubj", "json", "bst"]),
    file("lightgbm", "lightgbm.txt", &["txt", "bst"]),
    file("fil", "xgboost.model", &["ubj", "json", "bst", "txt"]),
];

/// Extensions that notes and settings have too, each with what a model of that kind says at its start.
const AMBIGUOUS: [(&str, &str); 2] = [("json", "\"learner\""), ("txt", "num_class=")];
const SNIFFED_BYTES: u64 = 256;

pub struct Trees {
    fallback: Arc<dyn Runtime>,
}

impl Trees {
    /// `fallback` must load the same formats, with their libraries.
    pub fn new(fallback: Arc<dyn Runtime>) -> Self {
        Self { fallback }
    }
}

/// Only the name or the configuration makes a file a pickle, since reading one runs code.
fn holds_python_objects(format: &Format, path: &Path) -> bool {
    let (pickles, extension) = (&FORMATS[0], path.extension().unwrap_or_default());
    format.backend == pickles.backend
        || pickles.extensions.iter().any(|it| extension.eq_ignore_ascii_case(it))
}

impl Runtime for Trees {
    fn formats(&self) -> &'static [Format] {
        FORMATS
    }

    fn detect(&self, _format: &Format, path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default();
        let mark = AMBIGUOUS.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known));
        mark.is_none_or(|(_, mark)| opens_with(path, mark, SNIFFED_BYTES))
    }

    fn unreadable(&self) -> &'static [Unreadable] {
        &[Unreadable {
            suffix: ".tl",
            kind: "a Treelite checkpoint",
            remedy: "serve the joblib, XGBoost or LightGBM file that it was made from",
        }]
    }

    fn memory(&self, format: &Format, path: &Path) -> MemoryEstimate {
        if holds_python_objects(format, path) {
            return self.fallback.memory(format, path);
        }
        // The file, its parsed form, its nodes as read, and the forest.
        MemoryEstimate::Shared { load_copies: 4 }
    }

    fn is_transient(&self, error: &Error) -> bool {
        self.fallback.is_transient(error)
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        if holds_python_objects(&source.format, &source.path) {
            load::exported(source, &*self.fallback)
        } else {
            load::booster(source, &*self.fallback)
        }
    }
}
