//! Which requests are traced, and where to.

use std::path::Path;

use infermux_core::{Code, Error, Result};

/// The settings that a client can name.
pub(super) const KEYS: [&str; 5] =
    ["trace_level", "trace_rate", "trace_count", "log_frequency", "trace_file"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TraceSettings {
    pub(super) timestamps: bool,
    pub(super) tensors: bool,
    /// One request in this many is traced.
    pub(super) rate: u64,
    /// How many traces are still to be taken; `None` is no end.
    pub(super) count: Option<u64>,
    /// Each numbered file holds this many traces; at 0 there is one file.
    pub(super) log_frequency: u64,
    pub(super) file: String,
}

impl Default for TraceSettings {
    fn default() -> Self {
        Self {
            timestamps: false,
            tensors: false,
            rate: 1000,
            count: None,
            log_frequency: 0,
            file: String::new(),
        }
    }
}

impl TraceSettings {
    /// From each `--trace-config=[MODE,]KEY=VALUE`.
    pub fn from_flags(flags: &[impl AsRef<str>]) -> Result<Self> {
        let mut settings = Self::default();
        let mut levels = Vec::new();
        for flag in flags.iter().map(AsRef::as_ref) {
            match flag.split_once('=') {
                Some(("level", level)) => levels.push(level.to_owned()),
                Some(("rate", rate)) => settings.set("trace_rate", &[rate])?,
                Some(("count", count)) => settings.set("trace_count", &[count])?,
                Some(("triton,log-frequency", count)) => settings.set("log_frequency", &[count])?,
                Some(("triton,file", file)) => file.clone_into(&mut settings.file),
                Some(("mode", "triton")) => {}
                _ if flag.contains("opentelemetry") => {
                    return Err(Error::new(
                        Code::Unimplemented,
                        format!("'{flag}': OpenTelemetry is not supported"),
                    )
                    .with_hint("trace to a file with mode=triton and triton,file=PATH"));
                }
                _ => {
                    return Err(Error::invalid(format!("unknown trace setting '{flag}'")).with_hint(
                        "the keys are level, rate, count, mode, triton,file and triton,log-frequency",
                    ));
                }
            }
        }
        settings.set("trace_level", &levels)?;
        settings.check()?;
        Ok(settings)
    }

    pub(super) fn is_on(&self) -> bool {
        (self.timestamps || self.tensors) && self.count != Some(0)
    }

    /// Changes one setting, under its name in the protocol.
    pub(super) fn set(&mut self, key: &str, values: &[impl AsRef<str>]) -> Result<()> {
        let values: Vec<&str> = values.iter().map(AsRef::as_ref).collect();
        let wrong =
            |wanted| Error::invalid(format!("Unable to parse '{key}': expected {wanted}, got {values:?}"));
        let number = || values.first().filter(|_| values.len() == 1)?.parse::<u64>().ok();
        match key {
            "trace_level" => {
                let count = |level| values.iter().filter(|value| value.eq_ignore_ascii_case(level)).count();
                let (timestamps, tensors) =
                    (count("TIMESTAMPS") + count("MIN") + count("MAX"), count("TENSORS"));
                if timestamps + tensors < values.len() && count("OFF") < values.len() {
                    return Err(wrong("OFF, or any of TIMESTAMPS and TENSORS"));
                }
                (self.timestamps, self.tensors) = (timestamps > 0, tensors > 0);
            }
            "trace_rate" => {
                self.rate = number().filter(|&rate| rate > 0).ok_or_else(|| wrong("1 or more"))?
            }
            "trace_count" if values == ["-1"] => self.count = None,
            "trace_count" => self.count = Some(number().ok_or_else(|| wrong("-1 or more"))?),
            "log_frequency" => self.log_frequency = number().ok_or_else(|| wrong("0 or more"))?,
            "trace_file" => {
                let message = "trace file location can not be updated through network protocol";
                return Err(Error::new(Code::Unimplemented, message));
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.is_on() && self.file.is_empty() {
            return Err(Error::invalid(
                "Attempting to set invalid trace setting: trace file name is not given",
            )
            .with_hint("start the server with --trace-config triton,file=PATH"));
        }
        Ok(())
    }

    pub(super) fn listed(&self) -> Listing {
        let levels = [(self.timestamps, "TIMESTAMPS"), (self.tensors, "TENSORS")];
        let levels = levels.into_iter().chain([(!self.timestamps && !self.tensors, "OFF")]);
        [
            ("trace_level", levels.filter(|&(on, _)| on).map(|(_, name)| name.to_owned()).collect()),
            ("trace_rate", vec![self.rate.to_string()]),
            ("trace_count", vec![self.count.map_or("-1".to_owned(), |count| count.to_string())]),
            ("log_frequency", vec![self.log_frequency.to_string()]),
            ("trace_file", vec![file_name(&self.file)]),
            ("trace_mode", vec!["triton".to_owned()]),
        ]
    }
}

/// Every setting, under its name in the protocol.
pub(crate) type Listing = [(&'static str, Vec<String>); 6];

/// What clients see of a path.
pub(crate) fn file_name(path: &str) -> String {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}
