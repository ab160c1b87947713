//! Which requests are traced, and where to.

use std::path::Path;

use infermux_engine::{Code, Error, Result};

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
    /// Under `mode=opentelemetry`, each `opentelemetry,KEY=VALUE`. The `telemetry` crate records those
    /// traces.
    pub(super) opentelemetry: Option<Vec<(String, String)>>,
}

/// What `--trace-config` says under `mode=opentelemetry`.
pub struct OpenTelemetry<'a> {
    /// Of the requests that come with no context of their own.
    pub share: f64,
    pub count: Option<u64>,
    pub settings: &'a [(String, String)],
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
            opentelemetry: None,
        }
    }
}

impl TraceSettings {
    /// From each `--trace-config=[MODE,]KEY=VALUE`.
    pub fn from_flags(flags: &[impl AsRef<str>]) -> Result<Self> {
        let mut settings = Self::default();
        let (mut levels, mut exporter) = (Vec::new(), Vec::new());
        let mode = flags.iter().rev().find_map(|flag| flag.as_ref().strip_prefix("mode="));
        let is_opentelemetry = mode == Some("opentelemetry");
        for flag in flags.iter().map(AsRef::as_ref) {
            match flag.split_once('=') {
                Some(("level", level)) => levels.push(level.to_owned()),
                Some(("rate", "0")) if is_opentelemetry => settings.rate = 0,
                Some(("rate", rate)) => settings.set("trace_rate", &[rate])?,
                Some(("count", count)) => settings.set("trace_count", &[count])?,
                Some(("triton,log-frequency", count)) => settings.set("log_frequency", &[count])?,
                Some(("triton,file", file)) => file.clone_into(&mut settings.file),
                Some(("mode", "triton" | "opentelemetry")) => {}
                Some((key, value)) if let Some(key) = key.strip_prefix("opentelemetry,") => {
                    exporter.push((key.to_owned(), value.to_owned()));
                }
                _ => {
                    return Err(Error::invalid(format!("unknown trace setting '{flag}'")).with_hint(
                        "the keys are level, rate, count, mode, triton,file, triton,log-frequency and opentelemetry,KEY",
                    ));
                }
            }
        }
        if !is_opentelemetry && let Some((key, _)) = exporter.first() {
            return Err(Error::invalid(format!("'opentelemetry,{key}' needs mode=opentelemetry")));
        }
        settings.opentelemetry = is_opentelemetry.then_some(exporter);
        settings.set("trace_level", &levels)?;
        settings.check()?;
        Ok(settings)
    }

    pub fn opentelemetry(&self) -> Option<OpenTelemetry<'_>> {
        let is_sampling = (self.timestamps || self.tensors) && self.rate > 0;
        let share = if is_sampling { 1.0 / self.rate as f64 } else { 0.0 };
        Some(OpenTelemetry { share, count: self.count, settings: self.opentelemetry.as_deref()? })
    }

    /// Whether traces go to the file.
    pub(super) fn is_on(&self) -> bool {
        (self.timestamps || self.tensors) && self.count != Some(0) && self.opentelemetry.is_none()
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
            (
                "trace_mode",
                vec![if self.opentelemetry.is_some() { "opentelemetry" } else { "triton" }.to_owned()],
            ),
        ]
    }
}

/// Every setting, under its name in the protocol.
pub(crate) type Listing = [(&'static str, Vec<String>); 6];

/// What clients see of a path.
pub(crate) fn file_name(path: &str) -> String {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}
