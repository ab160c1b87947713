//! The log: one event to a line of text or JSON, at levels that can change while the server runs.

use std::fmt::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use infermux_engine::{Error, Result};
use infermux_kserve::{LogControl, LogSettings};
use parking_lot::RwLock;
use tracing::field::Field;
use tracing::{Level, Metadata};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, filter};

/// Their events are about frames and sockets, and cost time on every request or quote signed URLs.
const MUTED: [&str; 5] = ["h2", "hyper", "tonic", "object_store", "reqwest"];

#[derive(Debug, Clone)]
pub struct LogOptions {
    pub json: bool,
    /// Standard error, if there is none.
    pub file: Option<PathBuf>,
    pub levels: LogSettings,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self::up_to(Level::INFO)
    }
}

impl LogOptions {
    pub fn up_to(level: Level) -> Self {
        let levels = LogSettings {
            file: String::new(),
            error: true,
            warning: level >= Level::WARN,
            info: level >= Level::INFO,
            verbose_level: u32::from(level >= Level::DEBUG) + u32::from(level >= Level::TRACE),
            iso8601: false,
        };
        Self { json: false, file: None, levels }
    }
}

struct Levels(RwLock<LogSettings>);

impl Levels {
    fn allow(&self, event: &Metadata<'_>) -> bool {
        let settings = self.0.read();
        let is_on = match *event.level() {
            Level::ERROR => settings.error,
            Level::WARN => settings.warning,
            Level::INFO => settings.info,
            Level::DEBUG => settings.verbose_level >= 1,
            Level::TRACE => settings.verbose_level >= 2,
        };
        is_on && !MUTED.iter().any(|muted| event.target().starts_with(muted))
    }
}

impl LogControl for Levels {
    fn settings(&self) -> LogSettings {
        self.0.read().clone()
    }

    fn apply(&self, settings: &LogSettings) {
        *self.0.write() = settings.clone();
        // Each call site remembers whether it is on, which is what makes those that are off free.
        tracing::callsite::rebuild_interest_cache();
    }
}

pub fn start(options: &LogOptions) -> Result<Arc<dyn LogControl>> {
    let mut settings = options.levels.clone();
    let writer = match &options.file {
        None => BoxMakeWriter::new(std::io::stderr),
        Some(path) => {
            settings.file = path.display().to_string();
            let file = std::fs::OpenOptions::new().append(true).create(true).open(path);
            let refusal =
                |error| Error::invalid(format!("cannot open the log file {}: {error}", path.display()));
            BoxMakeWriter::new(file.map_err(refusal)?)
        }
    };
    let lines =
        tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = match options.json {
        true => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
        false => lines.fmt_fields(debug_fn(write_field).delimited(" ")).boxed(),
    };
    let levels = Arc::new(Levels(RwLock::new(settings)));
    let gate = levels.clone();
    let subscriber =
        tracing_subscriber::registry().with(lines).with(filter::filter_fn(move |e| gate.allow(e)));
    tracing::subscriber::set_global_default(subscriber)
        .map_err(|error| Error::internal(error.to_string()))?;
    Ok(levels)
}

fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(writer, "{}=", field.name())?;
    }
    write!(writer, "{}", Escaped(&format!("{value:?}")))
}

/// Text that can neither drive a terminal nor pass for a line of its own: later lines are marked.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.trim_end_matches('\n').chars().try_for_each(|character| match character {
            '\n' => f.write_str("\n    | "),
            _ if character.is_control() && character != '\t' => write!(f, "{}", character.escape_default()),
            _ => f.write_char(character),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_forge_a_line_or_drive_a_terminal() {
        assert_eq!(Escaped("é\x1b[2J\rx\nERROR y\n").to_string(), "é\\u{1b}[2J\\rx\n    | ERROR y");
    }
}
