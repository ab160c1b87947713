//! Photos as input. Any runtime's model gains the signature `image` if its files or its settings say how photos
//! are prepared, and a model of the platform `image` does only that preparation, for an ensemble.

mod files;
mod settings;
mod signature;
mod step;

use std::path::Path;
use std::sync::Arc;

pub use files::choose_hub_files;
use infermux_model::{
    Format, Loaded, MemoryEstimate, ModelSource, ModelSpec, Preprocess, Result, Role, Runtime,
};

const FORMAT: Format = Format { platform: "image", role: Role::Builtin, ..Format::DEFAULT };
/// In one request.
const MAX_PHOTOS: usize = 1024;

pub struct Photos;

impl Runtime for Photos {
    fn formats(&self) -> &'static [Format] {
        &[FORMAT]
    }

    fn memory(&self, _format: &Format, _path: &Path) -> MemoryEstimate {
        MemoryEstimate::Nothing
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        step::load(source)
    }

    fn preprocess(&self, source: &ModelSource, spec: &ModelSpec) -> Result<Option<Arc<dyn Preprocess>>> {
        let is_asked_for = source.options.image.is_some();
        // A model's own code or engine may well read the same files, and prepare its input itself.
        let has_code = source.format.is_script()
            || source.format.role == Role::Target
            || spec.interface.chat().is_some();
        if source.format == FORMAT || (has_code && !is_asked_for) {
            return Ok(None);
        }
        let photos =
            settings::find(source).and_then(|found| found.map(|it| signature::add(it, spec)).transpose());
        match photos {
            Ok(photos) => Ok(photos),
            Err(error) if is_asked_for => Err(error.prefixed("the `image` settings cannot be used: ")),
            // A file that merely lies beside a model must not keep it from serving tensors.
            Err(error) => {
                tracing::warn!(model = %source.name, %error, "the model takes tensors, but no photos");
                Ok(None)
            }
        }
    }
}
