//! `infermux bench`: load on any KServe V2 server.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use infermux_client::load::{self, Arrivals, Plan, Random, Span};
use infermux_engine::{Error, Result};

use super::remote::{self, FileFlags, ModelFlags, TextFlags, error};
use crate::units;

const MAX_RATE: f64 = 1e6;
const DAY: Duration = Duration::from_secs(86_400);
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(clap::Args, Debug)]
pub struct Flags {
    #[command(flatten)]
    model: ModelFlags,

    /// Save the results as JSON; - prints them in place of the summary
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Draw latency and throughput as an SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,

    #[command(flatten)]
    load: LoadFlags,

    #[command(flatten)]
    random: RandomFlags,

    /// Send this in place of made-up inputs: what `infer` takes, or a .jsonl file with a request on each line
    #[arg(
        short,
        long,
        value_name = "[NAME=]INPUT",
        conflicts_with_all = ["RandomFlags", "TextFlags"],
        help_heading = "Input files"
    )]
    input: Vec<String>,

    /// Send a language model this message, and time its tokens. Repeatable
    #[arg(
        long,
        value_name = "MESSAGE",
        allow_hyphen_values = true,
        conflicts_with_all = ["input", "protocol", "RandomFlags", "TextFlags"],
        help_heading = "Language models"
    )]
    chat: Vec<String>,

    #[command(flatten)]
    texts: TextFlags,

    /// How many of the texts go in each request
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        value_parser = value_parser!(u16).range(1..),
        requires = "TextFlags",
        help_heading = "Text models"
    )]
    texts_per_request: u16,

    #[command(flatten)]
    files: FileFlags,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Load")]
struct LoadFlags {
    /// How many send at once, each as soon as it is answered [default: 8]; with --rate, the most [default: 1024]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    connections: Option<u16>,

    /// Send this many a second, as a Poisson process, however slowly they are answered
    #[arg(short, long, value_parser = rate)]
    rate: Option<f64>,

    /// Send in groups of this size, at the same average rate
    #[arg(long, value_name = "N", default_value_t = 1, requires = "rate", value_parser = value_parser!(u16).range(1..))]
    burst: u16,

    /// Leave equal gaps between requests or groups
    #[arg(long, requires = "rate")]
    steady: bool,

    /// How long to send for [default: 10, or with --requests a day]
    #[arg(short, long, value_name = "SECONDS", value_parser = units::seconds)]
    duration: Option<Duration>,

    /// The most requests to measure
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    requests: Option<u64>,

    /// How long to send for before measuring
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = units::seconds)]
    warm_up: Duration,

    /// Count the answers that come within this, like 50ms
    #[arg(long, value_name = "TIME", value_parser = units::latency)]
    latency_target: Option<Duration>,

    /// Decides the inputs and the times of arrival
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// The generator's threads
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    threads: u8,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Made-up inputs (a RANGE is one number, or LOW..HIGH with both ends included)")]
#[group(conflicts_with = "TextFlags")]
struct RandomFlags {
    /// The first dimension, where the model leaves it free
    #[arg(short, long, value_name = "RANGE", default_value = "1")]
    batch: Span,

    /// Every other free dimension
    #[arg(short, long, value_name = "RANGE", default_value = "16")]
    length: Span,

    /// One input's whole shape, like image=1,3,224..448,224
    #[arg(long, value_name = "NAME=RANGE,...", value_parser = shape)]
    shape: Vec<(String, Vec<Span>)>,

    /// One input's values, or for text its length [default: 0..1, or 16 letters]
    #[arg(long, value_name = "NAME=RANGE", value_parser = values)]
    values: Vec<(String, Span)>,

    /// How many different requests to make, and send in turn
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..=1_000_000))]
    samples: u32,
}

impl Flags {
    pub fn run(self) -> Result<u8> {
        let shows_progress = std::io::stderr().is_terminal();
        let show = |line: &dyn std::fmt::Display| {
            if shows_progress {
                let _ = write!(std::io::stderr(), "{CLEAR_LINE}{line}");
            }
        };
        let report = remote::block_on(self.load.threads.into(), async {
            let is_chat = !self.chat.is_empty();
            let mut client =
                if is_chat { self.model.connect_for_chat().await? } else { self.model.connect().await? };
            let requests = if is_chat {
                infermux_client::files::text_requests(&self.chat, None, None, 1).map_err(error)?
            } else if let Some(requests) = self.texts.read(self.texts_per_request.into())? {
                requests
            } else if self.input.is_empty() {
                let RandomFlags { batch, length, shape, values, samples } = self.random;
                let (samples, seed) = (samples as usize, self.load.seed);
                let random = Random { batch, length, shapes: shape, values, samples, seed };
                random.requests(client.inputs()).map_err(error)?
            } else {
                self.files.read(&mut client, &self.input, false)?
            };
            let report =
                load::run(client, requests, self.load.plan(), tokio::signal::ctrl_c(), |it| show(&it));
            report.await.map_err(error)
        });
        show(&"");
        let report = report?;

        if self.json.as_ref().is_none_or(|path| path != "-") {
            remote::save("-".as_ref(), report.to_string().as_bytes())?;
        }
        report.warnings().iter().for_each(|warning| remote::note(warning));
        if let Some(path) = self.json {
            let json = serde_json::to_string_pretty(&report).map_err(|it| Error::internal(it.to_string()))?;
            remote::save(&path, (json + "\n").as_bytes())?;
        }
        if let Some(path) = self.plot {
            remote::save(&path, load::plot(&report).as_bytes())?;
        }
        Ok(report.has_errors().into())
    }
}

impl LoadFlags {
    fn plan(&self) -> Plan {
        Plan {
            arrivals: self.rate.map(|rate| Arrivals { rate, burst: self.burst.into(), steady: self.steady }),
            connections: self.connections.unwrap_or(if self.rate.is_some() { 1024 } else { 8 }).into(),
            warm_up: self.warm_up,
            duration: self.duration.unwrap_or(if self.requests.is_some() {
                DAY
            } else {
                Duration::from_secs(10)
            }),
            max_requests: self.requests.unwrap_or(u64::MAX),
            latency_target: self.latency_target,
            seed: self.seed,
        }
    }
}

fn rate(text: &str) -> Result<f64, String> {
    let rate = text.parse().ok().filter(|&rate| rate > 0.0 && rate <= MAX_RATE);
    rate.ok_or_else(|| format!("it must be above 0, and at most {MAX_RATE}"))
}

fn span(text: &str) -> Result<Span, String> {
    text.parse().map_err(|error: infermux_client::Error| error.to_string())
}

fn shape(text: &str) -> Result<(String, Vec<Span>), String> {
    let (name, spans) = remote::named(text)?;
    Ok((name, spans.trim_matches(['[', ']']).split_terminator(',').map(span).collect::<Result<_, _>>()?))
}

fn values(text: &str) -> Result<(String, Span), String> {
    remote::named(text).and_then(|(name, range)| Ok((name, span(range)?)))
}
