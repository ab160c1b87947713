//! The kinds of model that a runtime reads, and how each is recognised.

/// One kind of model, under the names that Triton gives it.
///
/// Unless a configuration names the file, a marker outranks a default file name, which outranks an extension.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format {
    pub backend: &'static str,
    /// Empty if it has none.
    pub platform: &'static str,
    /// The file or folder that a version holds by default.
    pub filename: &'static str,
    /// The extensions of lone files of this kind.
    pub extensions: &'static [&'static str],
    /// Files that mark the folder holding them as such a model, like `saved_model.pb`.
    pub markers: &'static [&'static str],
    pub role: Role,
    /// Whether its files declare its tensors, and loading them runs no code of the user's. After a failed
    /// load, `infermux check` then loads them again to list every mismatch with the configuration.
    pub describes_tensors: bool,
    /// Setting one that is not listed draws a warning.
    pub config_fields: &'static [ConfigField],
}

impl Format {
    pub const DEFAULT: Self = Self {
        backend: "",
        platform: "",
        filename: "",
        extensions: &[],
        markers: &[],
        role: Role::Model,
        describes_tensors: false,
        config_fields: &[],
    };

    pub fn is_script(&self) -> bool {
        matches!(self.role, Role::Script { .. })
    }
}

/// Decides between formats whose files share a folder, where no configuration names a backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A script beside it is taken for a helper, as in Triton.
    Model,
    /// Scripts commonly load such files themselves, so a script beside it is the model.
    Weights,
    /// The user's code. A file under another name than the default is a model if it has the text `defines`.
    Script { defines: &'static str },
    /// It is named on the command line as `module:Object`, and never found among files.
    Target,
    /// It has no files: its configuration lists the models that it calls.
    Pipeline,
    /// It is part of the server and needs no files, so a configuration must name its platform.
    Builtin,
}

/// The fields of Triton's configuration that only some formats act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConfigField {
    /// `model_operations`
    OpLibraries,
    /// `instance_group.profile`
    Profiles,
    /// `optimization.graph`
    GraphOptimization,
    /// Any `gpu_execution_accelerator`.
    GpuAccelerators,
    /// The `gpu_execution_accelerator` named `gpu_io`.
    GpuIo,
}

/// A kind of file that is recognised only to explain why it cannot be served.
#[derive(Debug, Clone, Copy)]
pub struct Unreadable {
    /// The end of the file's name, in lower case.
    pub suffix: &'static str,
    /// What it is: "a Keras archive".
    pub kind: &'static str,
    pub remedy: &'static str,
}
