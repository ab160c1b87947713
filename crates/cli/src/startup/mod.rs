//! What a person sees at start: the models, the addresses, and a request to paste.

mod example;
mod progress;

use std::fmt::Write as _;
use std::io::Write as _;

use infermux_engine::{Error, Server, VersionState, VersionStatus};
use infermux_server::net::{Address, Listener, Ports, Role};

pub use self::progress::with_progress;
use crate::logging::Escaped;

pub const NOTHING_FOUND: &str =
    "no models were found; a repository holds them as NAME/1/model.onnx and the like";
/// Past this many rows, the start-up table lists only failures.
const MAX_ROWS: usize = 40;

/// A closed pipe is no reason to stop serving, so failures to write are ignored.
pub fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// To standard error.
pub fn print_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn print_error(error: &Error) {
    print_stderr(&explain("error", error));
}

/// `ports` is absent if the server is about to exit.
pub fn print_summary(server: &Server, ports: Option<&Ports>) {
    let mut text = format!("\n{}{}", table(server, MAX_ROWS), failures(server));
    if let Some(listeners) = ports.map(Ports::listeners) {
        let rows = listeners.iter().map(|listener| match listener.role {
            Role::Http => ["HTTP".into(), url(listener)],
            Role::Grpc => ["gRPC".into(), listener.address.to_string()],
            Role::Metrics => ["Metrics".into(), url(listener) + "/metrics"],
            Role::Platform => ["Platform".into(), url(listener)],
        });
        let web =
            listeners.iter().find(|it| it.role == Role::Http && !matches!(it.address, Address::Unix(_)));
        let console = web.map(|listener| ["Console".into(), url(listener) + "/_infermux/"]);
        text += &columns(&rows.chain(console).collect::<Vec<_>>());
        let plain = listeners.iter().find(|listener| listener.role == Role::Http && listener.tls.is_none());
        if let Some(command) = plain.and_then(|listener| example::command(server, &listener.address)) {
            let _ = write!(text, "Try it:\n  {command}\n\n");
        }
    }
    print(&text);
}

/// A row for each version.
pub fn table(server: &Server, max_rows: usize) -> String {
    let report = server.report();
    if report.is_empty() {
        return String::new();
    }
    let mut rows = vec![["MODEL", "VERSION", "STATE", "ENGINE", "BATCHING"].map(String::from)];
    let listed =
        report.iter().enumerate().filter(|(index, status)| *index < max_rows || status.error.is_some());
    rows.extend(listed.map(|(_, status)| row(server, status)));
    let mut text = columns(&rows);
    if let unlisted @ 1.. = report.len() + 1 - rows.len() {
        let _ = write!(text, "and {unlisted} more; /_infermux/models lists them all\n\n");
    }
    text
}

fn failures(server: &Server) -> String {
    let mut text = String::new();
    for status in server.report() {
        let version = status.version.map(|version| format!(" version {version}")).unwrap_or_default();
        text.extend(
            status.error.iter().map(|error| explain(&format!("{}{version}", status.name), error) + "\n"),
        );
    }
    text
}

fn row(server: &Server, status: &VersionStatus) -> [String; 5] {
    let model = server.model_of(status);
    let (engine, batching) =
        model.as_ref().map_or(("", String::new()), |model| (model.engine(), model.batching_summary()));
    let state = match status.state {
        VersionState::Idle if server.loads_on_demand() => "on demand",
        state => state.name(),
    };
    let version = status.version.map_or("-".into(), |version| version.to_string());
    [&status.name, &*version, state, engine, &batching].map(|cell| Escaped(cell).to_string())
}

fn explain(subject: &str, error: &Error) -> String {
    let hint = error.hint().map(|hint| format!("  hint: {}\n", Escaped(hint))).unwrap_or_default();
    format!("{}: {}\n{hint}", Escaped(subject), Escaped(error.message()))
}

fn url(listener: &Listener) -> String {
    match (&listener.address, &listener.tls) {
        (Address::Unix(_), _) => listener.address.to_string(),
        (address, None) => format!("http://{address}"),
        (address, Some(_)) => format!("https://{address}"),
    }
}

/// Lines the cells up, and ends with an empty line.
fn columns<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}  ", width.min(80))).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect::<String>() + "\n"
}
