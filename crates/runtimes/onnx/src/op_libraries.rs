//! Finds the libraries of custom operators that a configuration names under `model_operations`.

use std::path::PathBuf;

use infermux_model::{Code, Error, ModelSource, Result};

/// A relative name is looked for in the version's folder, then the model's. One that is in neither is left
/// to the system's loader, as in Triton.
pub fn find(source: &ModelSource, has_onnx_runtime: bool) -> Result<Vec<PathBuf>> {
    let names = source.config.model_operations.as_ref().map_or(&[][..], |it| &it.op_library_filename[..]);
    if !names.is_empty() && !has_onnx_runtime {
        let message = "the embedded ONNX engine cannot load the custom operators in `model_operations`";
        return Err(Error::new(Code::Unimplemented, message)
            .with_hint("ONNX Runtime can: `pip install onnxruntime`, in an active environment"));
    }
    let locate = |name: &String| {
        let folders = source.path.parent().into_iter().chain([source.model_dir.as_path()]);
        // The loader knows a library by its path, so one behind a link that has moved needs its own.
        let mut found = folders.filter_map(|folder| folder.join(name).canonicalize().ok());
        found.next().unwrap_or_else(|| name.into())
    };
    Ok(names.iter().map(locate).collect())
}
