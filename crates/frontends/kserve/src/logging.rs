//! Triton's log settings, which `cli` applies to the process's logger.

use infermux_engine::{Code, Error, Parameter, Result};

use crate::State;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogSettings {
    /// Empty for the standard streams. Clients cannot change it, and see only its last part.
    pub file: String,
    pub info: bool,
    pub warning: bool,
    pub error: bool,
    pub verbose_level: u32,
    /// Triton's `ISO8601` format, and not its `default`.
    pub iso8601: bool,
}

pub trait LogControl: Send + Sync {
    fn settings(&self) -> LogSettings;
    fn apply(&self, settings: &LogSettings);
}

/// Makes all of `changes` or none, and gives every setting. Unknown keys are skipped, as in Triton.
pub(crate) fn update(
    state: &State,
    changes: &[(String, Parameter)],
) -> Result<[(&'static str, Parameter); 6]> {
    let control = state.options.logging.as_ref();
    let control =
        control.ok_or_else(|| Error::new(Code::Unimplemented, "this server has no log settings"))?;
    let mut settings = control.settings();
    for (key, value) in changes {
        let wrong = |wanted| Error::invalid(format!("the log setting '{key}' must be {wanted}"));
        match (key.as_str(), value) {
            ("log_file", _) => {
                let message = "log file location can not be updated through network protocol";
                return Err(Error::new(Code::Unimplemented, message));
            }
            ("log_info", &Parameter::Bool(on)) => settings.info = on,
            ("log_warning", &Parameter::Bool(on)) => settings.warning = on,
            ("log_error", &Parameter::Bool(on)) => settings.error = on,
            ("log_info" | "log_warning" | "log_error", _) => return Err(wrong("true or false")),
            ("log_verbose_level", &Parameter::Int(level @ 0..=0xFFFF_FFFF)) => {
                settings.verbose_level = level as u32
            }
            ("log_verbose_level", _) => return Err(wrong("a whole number, 0 or more")),
            ("log_format", Parameter::Text(format)) if format == "default" => settings.iso8601 = false,
            ("log_format", Parameter::Text(format)) if format == "ISO8601" => settings.iso8601 = true,
            ("log_format", _) => return Err(wrong("'default' or 'ISO8601'")),
            _ => {}
        }
    }
    if !changes.is_empty() {
        control.apply(&settings);
    }
    Ok([
        ("log_file", Parameter::Text(crate::trace::file_name(&settings.file))),
        ("log_info", Parameter::Bool(settings.info)),
        ("log_warning", Parameter::Bool(settings.warning)),
        ("log_error", Parameter::Bool(settings.error)),
        ("log_verbose_level", Parameter::Int(settings.verbose_level.into())),
        ("log_format", Parameter::Text(if settings.iso8601 { "ISO8601" } else { "default" }.to_owned())),
    ])
}
