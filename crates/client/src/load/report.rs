//! What a run found, for people and as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use infermux_tensor::NamedTensor;
use serde::Serialize;

use super::tally::{Counts, Tally};
use super::{Arrivals, Plan, Progress};
use crate::error::printable;
use crate::{Client, Protocol};

/// Points on the curve of percentiles, for each tenfold step into the tail.
const POINTS_PER_NINE: f64 = 16.0;

#[derive(Debug, Serialize)]
pub struct Report {
    pub(super) model: String,
    protocol: Protocol,
    inputs: Vec<String>,
    arrivals: Option<Arrivals>,
    connections: usize,
    seed: u64,
    pub(super) latency_target_ms: Option<f64>,
    #[serde(flatten)]
    pub(super) found: Found,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Found {
    pub seconds: f64,
    requests: u64,
    #[serde(flatten)]
    pub counts: Counts,
    on_time: Option<u64>,
    pub answered_per_second: f64,
    on_time_per_second: Option<f64>,
    pub latency_ms: Option<Percentiles>,
    refusal_latency_ms: Option<Percentiles>,
    send_lag_ms: Option<Percentiles>,
    #[serde(flatten)]
    tokens: Option<Tokens>,
    /// The share of the time in which the generator had work.
    generator_busy: f64,
    error_messages: BTreeMap<String, u64>,
    pub timeline_step_seconds: f64,
    pub timeline: Vec<Counts>,
    /// Pairs of a quantile and its latency.
    #[serde(skip)]
    pub curve: Vec<(f64, f64)>,
}

/// What a language model wrote.
#[derive(Debug, Serialize)]
struct Tokens {
    output_tokens: u64,
    output_tokens_per_second: f64,
    time_to_first_token_ms: Option<Percentiles>,
    time_between_tokens_ms: Option<Percentiles>,
}

#[derive(Debug, Serialize)]
pub(super) struct Percentiles {
    min: f64,
    mean: f64,
    pub p50: f64,
    p90: f64,
    p95: f64,
    pub p99: f64,
    p999: f64,
    max: f64,
}

fn milliseconds_at(histogram: &Histogram<u64>, quantile: f64) -> f64 {
    histogram.value_at_quantile(quantile) as f64 / 1e6
}

impl Percentiles {
    fn of(histogram: &Histogram<u64>) -> Option<Self> {
        let [min, p50, p90, p95, p99, p999, max] =
            [0.0, 0.5, 0.9, 0.95, 0.99, 0.999, 1.0].map(|quantile| milliseconds_at(histogram, quantile));
        (!histogram.is_empty()).then(|| Self {
            min,
            mean: histogram.mean() / 1e6,
            p50,
            p90,
            p95,
            p99,
            p999,
            max,
        })
    }
}

impl Report {
    pub(super) fn new(client: &Client, requests: &[Vec<NamedTensor>], plan: &Plan) -> Self {
        Self {
            model: client.target.model.clone(),
            protocol: client.protocol,
            inputs: requests.first().into_iter().flatten().map(|input| describe(input, requests)).collect(),
            arrivals: plan.arrivals,
            connections: plan.connections,
            seed: plan.seed,
            latency_target_ms: plan.latency_target.map(|target| target.as_secs_f64() * 1e3),
            found: Found::default(),
        }
    }

    pub(super) fn fill(&mut self, tally: &Tally, elapsed: Duration, busy: Duration) {
        let (counts, seconds) = (tally.counts, elapsed.as_secs_f64());
        let on_time = self.latency_target_ms.map(|_| counts.on_time);
        let points = ((counts.answered as f64).log10() * POINTS_PER_NINE).ceil() as u32;
        let quantiles = (0..=points).map(|point| 1.0 - 0.1f64.powf(f64::from(point) / POINTS_PER_NINE));
        self.found = Found {
            seconds,
            requests: counts.total(),
            counts,
            on_time,
            answered_per_second: counts.answered as f64 / seconds,
            on_time_per_second: on_time.map(|count| count as f64 / seconds),
            latency_ms: Percentiles::of(&tally.answers),
            refusal_latency_ms: Percentiles::of(&tally.refusals),
            send_lag_ms: self.arrivals.and(Percentiles::of(&tally.lag)),
            tokens: (self.protocol == Protocol::Chat).then(|| Tokens {
                output_tokens: tally.tokens,
                output_tokens_per_second: tally.tokens as f64 / seconds,
                time_to_first_token_ms: Percentiles::of(&tally.first_token),
                time_between_tokens_ms: Percentiles::of(&tally.between_tokens),
            }),
            generator_busy: (busy.as_secs_f64() / seconds).min(1.0),
            error_messages: tally.messages.clone(),
            timeline_step_seconds: tally.slice.as_secs_f64(),
            timeline: tally.slices.clone(),
            curve: quantiles.map(|quantile| (quantile, milliseconds_at(&tally.answers, quantile))).collect(),
        };
    }

    pub fn has_errors(&self) -> bool {
        self.found.counts.errors > 0
    }

    /// Signs that the figures say more about the generator than about the server.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.found.generator_busy > 0.9 {
            warnings.push(
                "the generator was busy all the time, and may have set the pace; raise `--threads`".into(),
            );
        }
        if let (Some(lag), Some(latency)) = (&self.found.send_lag_ms, &self.found.latency_ms)
            && lag.p99 > (latency.p99 / 2.0).max(1.0)
        {
            warnings.push(format!(
                "1% of requests set off {} ms late or more, which counts as latency; \
                 raise `--connections`, or give the generator a core of its own",
                figure(lag.p99)
            ));
        }
        warnings
    }

    /// How the load was made, in a line.
    pub(super) fn method(&self) -> String {
        let Some(Arrivals { rate, burst, steady }) = self.arrivals else {
            let plural = if self.connections == 1 { "" } else { "s" };
            return format!("{}, closed loop of {} connection{plural}", self.protocol, self.connections);
        };
        let bursts = if burst > 1 { format!(" in bursts of {burst}") } else { String::new() };
        format!(
            "{}, {} arrivals at {rate}/s{bursts}",
            self.protocol,
            if steady { "steady" } else { "Poisson" }
        )
    }
}

/// Such as `ids INT64 [1, 8..256]`.
fn describe(first: &NamedTensor, requests: &[Vec<NamedTensor>]) -> String {
    let alike = requests.iter().flatten().filter(|input| input.name == first.name);
    let span = |axis: usize| {
        let lengths = alike.clone().filter_map(|input| input.tensor.shape().get(axis));
        let (low, high) = (lengths.clone().min().unwrap_or(&0), lengths.max().unwrap_or(&0));
        if low == high { low.to_string() } else { format!("{low}..{high}") }
    };
    let spans: Vec<_> = (0..first.tensor.shape().len()).map(span).collect();
    format!("{} {} [{}]", printable(&first.name, 100), first.tensor.datatype(), spans.join(", "))
}

/// At least three significant figures, down to a thousandth.
pub(super) fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p90, p99, p999, max] = [self.p50, self.p90, self.p99, self.p999, self.max].map(figure);
        write!(f, "p50 {p50}  p90 {p90}  p99 {p99}  p99.9 {p999}  max {max} ms")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Found { counts, seconds, requests, .. } = &self.found;
        let share = |count: u64| {
            let percent = 100.0 * count as f64 / (*requests).max(1) as f64;
            format!("{count} ({percent:.1}%), {}/s", figure(count as f64 / seconds))
        };
        writeln!(f, "Model     {}: {}", self.model, self.inputs.join(", "))?;
        writeln!(f, "Load      {}: {requests} requests in {} s", self.method(), figure(*seconds))?;
        writeln!(f, "Answered  {}", share(counts.answered))?;
        if let Some(target) = self.latency_target_ms {
            writeln!(f, "On time   {}, within {target} ms", share(counts.on_time))?;
        }
        if let Some(latency) = &self.found.latency_ms {
            writeln!(f, "Latency   {latency}")?;
        }
        if let Some(tokens) = &self.found.tokens {
            writeln!(f, "Tokens    {}, {}/s", tokens.output_tokens, figure(tokens.output_tokens_per_second))?;
            tokens.time_to_first_token_ms.iter().try_for_each(|times| writeln!(f, "  first   {times}"))?;
            tokens.time_between_tokens_ms.iter().try_for_each(|times| writeln!(f, "  between {times}"))?;
        }
        match &self.found.refusal_latency_ms {
            Some(latency) => writeln!(f, "Refused   {}; after {latency}", share(counts.refused))?,
            None => writeln!(f, "Refused   0")?,
        }
        writeln!(f, "Errors    {}", counts.errors)?;
        self.found.error_messages.iter().try_for_each(|(message, count)| writeln!(f, "  {count} x {message}"))
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Counts { answered, refused, errors, .. }, seconds) = (self.counts, self.elapsed.as_secs_f64());
        let (rate, p99) = (figure(answered as f64 / seconds), figure(self.p99.as_secs_f64() * 1e3));
        let phase = if self.is_warming_up { "warming up" } else { "measuring" };
        write!(f, "{phase} {seconds:.0} s: {rate}/s, p99 {p99} ms, {refused} refused, {errors} errors")
    }
}
