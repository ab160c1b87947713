//! The flags that `infer` and `bench` share: which model to call, and how to read input files.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use infermux_client::files::{Inputs, RequestOptions, Scaling};
use infermux_client::{Client, Protocol, Target};
use infermux_engine::{Error, Result};
use infermux_table::{DecimalMark, ReadOptions, Source};
use infermux_tensor::NamedTensor;
use serde_json::Value;

use crate::{process, units};

#[derive(clap::Args, Debug)]
pub struct ModelFlags {
    /// The model's name
    model: String,

    /// Any KServe V2 server [default: 127.0.0.1:8000, or 127.0.0.1:8001 for gRPC]
    #[arg(short, long, env = "INFERMUX_URL")]
    url: Option<String>,

    /// How to send tensors [default: binary if the server offers it, or else json]
    #[arg(short, long, value_parser = one_of(&[
        ("json", Protocol::Json), ("binary", Protocol::Binary), ("grpc", Protocol::Grpc),
    ]))]
    protocol: Option<Protocol>,

    /// The version to call [default: the server's choice]
    #[arg(long, value_name = "VERSION")]
    model_version: Option<String>,

    /// The server's API key. The variable keeps it out of the list of processes
    #[arg(long, env = "INFERMUX_API_KEY", value_name = "KEY")]
    api_key: Option<String>,

    /// A header for every request, like 'X-Tenant: blue'
    #[arg(short = 'H', long)]
    header: Vec<String>,

    /// A parameter for every request, like priority=1
    #[arg(long, value_name = "NAME=VALUE", value_parser = parameter)]
    parameter: Vec<(String, Value)>,

    /// How long to wait for each answer, or in `infer --chat` for each piece of one
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = units::seconds)]
    timeout: Duration,

    /// For https, the certificates to trust in place of the system's
    #[arg(long, env = "INFERMUX_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl ModelFlags {
    /// Through OpenAI's API, in place of V2.
    pub async fn connect_for_chat(self) -> Result<Client> {
        Self { protocol: Some(Protocol::Chat), ..self }.connect().await
    }

    pub async fn connect(self) -> Result<Client> {
        let port = if self.protocol == Some(Protocol::Grpc) { 8001 } else { 8000 };
        let is_authorised =
            self.header.iter().any(|it| it.trim().to_lowercase().starts_with("authorization"));
        let bearer = bearer(self.api_key.filter(|_| !is_authorised));
        let target = Target {
            url: self.url.unwrap_or_else(|| format!("127.0.0.1:{port}")),
            protocol: self.protocol,
            model: self.model,
            version: self.model_version,
            headers: self.header.into_iter().chain(bearer).collect(),
            parameters: self.parameter.into_iter().collect(),
            outputs: Vec::new(),
            ca_file: self.ca_file,
        };
        Client::connect(target, self.timeout).await.map_err(error)
    }
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Text models")]
pub struct TextFlags {
    /// A text to embed, rerank or classify. Repeatable
    #[arg(long, allow_hyphen_values = true)]
    text: Vec<String>,

    /// A file with a text on each line, or - for standard input
    #[arg(long, value_name = "FILE")]
    text_file: Option<String>,

    /// The query that a reranker scores each text against
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    query: Option<String>,
}

impl TextFlags {
    /// The inputs of each request, or `None` if none of these flags was given.
    pub fn read(&self, per_request: usize) -> Result<Option<Vec<Vec<NamedTensor>>>> {
        if self.text.is_empty() && self.text_file.is_none() && self.query.is_none() {
            return Ok(None);
        }
        let (file, query) = (self.text_file.as_deref(), self.query.as_deref());
        infermux_client::files::text_requests(&self.text, file, query, per_request).map(Some).map_err(error)
    }
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Input files")]
pub struct FileFlags {
    #[command(flatten)]
    table: TableFlags,

    /// Send a photo's pixels, from 0 to 1, -1 to 1, 0 to 255, or as for ImageNet [default: the file, if the model takes it]
    #[arg(long, value_parser = one_of(&Scaling::NAMES))]
    pixels: Option<Scaling>,
}

#[derive(clap::Args, Debug)]
pub struct TableFlags {
    /// The table's headings for the model's columns, in the model's order [default: the model's names, or all columns]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,

    /// Whether a CSV starts with a header, where the file does not show it
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    csv_header: Option<bool>,

    /// What is between a CSV's cells, where the file does not show it
    #[arg(long, value_parser = one_of(&[(",", b','), (";", b';'), ("|", b'|'), ("tab", b'\t')]))]
    delimiter: Option<u8>,

    /// A CSV's decimal mark, where the file does not show it
    #[arg(long, value_parser = one_of(&[("point", DecimalMark::Point), ("comma", DecimalMark::Comma)]))]
    decimal: Option<DecimalMark>,
}

impl TableFlags {
    pub fn options(self) -> ReadOptions {
        let Self { columns, csv_header: has_header, delimiter, decimal } = self;
        ReadOptions {
            source: Source::File,
            has_header,
            delimiter,
            decimal,
            columns,
            max_bytes: 2 << 30,
            ..ReadOptions::default()
        }
    }
}

impl FileFlags {
    /// The inputs of each request that `arguments` hold. Each JSON line is a request, unless `lines_are_rows`.
    /// A lone request's outputs and parameters go to `client`.
    pub fn read(
        self,
        client: &mut Client,
        arguments: &[String],
        lines_are_rows: bool,
    ) -> Result<Vec<Vec<NamedTensor>>> {
        let mut inputs = Inputs {
            specs: client.inputs(),
            schema: client.schema(),
            image_input: client.image_input().map(String::from),
            table: self.table.options(),
            lines_are_rows,
            pixels: self.pixels,
            notes: Vec::new(),
            options: RequestOptions::default(),
        };
        let requests = inputs.read(arguments).map_err(error)?;
        let Inputs { mut notes, options, .. } = inputs;
        if requests.len() == 1 {
            client.add_options(options);
        } else if options != RequestOptions::default() {
            notes.push("the lines' `outputs` and `parameters` are not sent".into());
        }
        notes.dedup();
        notes.iter().take(10).for_each(|text| note(text));
        Ok(requests)
    }
}

/// The header that shows an API key.
pub fn bearer(key: Option<String>) -> Option<String> {
    key.filter(|key| !key.is_empty()).map(|key| format!("Authorization: Bearer {}", key.trim()))
}

fn one_of<T: Copy + Send + Sync>(choices: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    let value =
        |name: String| choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or(name);
    PossibleValuesParser::new(choices.iter().map(|choice| choice.0)).try_map(value)
}

/// The two sides of `NAME=VALUE`.
pub fn named(text: &str) -> Result<(String, &str), String> {
    let (name, value) = text.split_once('=').ok_or("it needs a name and `=` before the value")?;
    Ok((name.to_owned(), value))
}

fn parameter(text: &str) -> Result<(String, Value), String> {
    let (name, value) = named(text)?;
    match serde_json::from_str(value) {
        Ok(value @ (Value::Bool(_) | Value::Number(_) | Value::String(_))) => Ok((name, value)),
        _ => Ok((name, value.into())),
    }
}

pub fn error(error: infermux_client::Error) -> Error {
    let text = error.to_string();
    match text.split_once("\nhint: ") {
        Some((message, hint)) => Error::invalid(message).with_hint(hint),
        None => Error::invalid(text),
    }
}

pub fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "note: {text}");
}

/// Writes to a file, or for `-` to standard output.
pub fn save(path: &Path, contents: &[u8]) -> Result<()> {
    let mut out = std::io::stdout();
    let saved = match path.to_str() {
        Some("-") => out.write_all(contents).and_then(|()| out.flush()),
        _ => std::fs::write(path, contents),
    };
    match saved {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("cannot write {}: {cause}", path.display())))
        }
        _ => Ok(()),
    }
}

pub fn block_on<T>(threads: usize, work: impl Future<Output = Result<T>>) -> Result<T> {
    process::allow_many_connections();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    if threads > 1 {
        builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(threads);
    }
    let started = builder.enable_all().build();
    let runtime = started.map_err(|cause| Error::internal(format!("cannot start threads: {cause}")))?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
