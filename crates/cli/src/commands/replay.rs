//! `infermux replay`: runs captured requests on another model, here or on a server, and compares the answers.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use infermux_client::{Client, Target};
use infermux_engine::{Error, ModelHandle, Payload, Request, Result, Server};
use infermux_rollout::{Comparer, Replay, Sample, percentage, read_samples};
use infermux_tensor::NamedTensor;
use tracing::Level;

use super::rollout::AccessFlags;
use super::serve::ModelFlags;
use super::stores::StoreFlags;
use super::{offline, remote};
use crate::logging::{self, Escaped, LogOptions};
use crate::runtimes::{RuntimeFlags, Runtimes};
use crate::units;

#[derive(clap::Args, Debug)]
pub struct Flags {
    /// A captured .jsonl file, or a folder of them, on a disk or in an object store
    #[arg(value_name = "CAPTURED")]
    captured: PathBuf,

    /// A model, as `serve` takes it, or the http:// or https:// URL of a KServe V2 server
    #[arg(value_name = "TARGET_OR_URL")]
    target: PathBuf,

    /// Which model [default: the target's only one, or the one that was captured]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,

    /// The version to call, on a server [default: the server's choice]
    #[arg(long, value_name = "VERSION")]
    model_version: Option<String>,

    /// A TOML file of settings for each model
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// How long to wait for each answer
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = units::seconds)]
    timeout: Duration,

    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    runtimes: RuntimeFlags,
    #[command(flatten)]
    stores: StoreFlags,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Comparison")]
struct ComparisonFlags {
    /// Exit with 1 if fewer than this share of the answers agree
    #[arg(long, value_name = "SHARE", default_value = "99%", value_parser = share)]
    min_agreement: f64,

    /// The outputs to compare [default: all that were captured]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    outputs: Vec<String>,

    /// Compare every output number by number, and let each be off by this much
    #[arg(long, value_name = "NUMBER")]
    tolerance: Option<f64>,

    /// The same, as a part of the captured number
    #[arg(long, value_name = "NUMBER")]
    relative_tolerance: Option<f64>,

    /// The least cosine at which two embeddings agree [default: 0.99]
    #[arg(long, value_name = "NUMBER")]
    min_cosine: Option<f64>,
}

/// `99%`, or `0.99`.
fn share(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).map_or_else(|| percentage(text), Ok)
}

enum Callee {
    Local(Server, ModelHandle, Duration),
    Remote(Box<Client>),
}

impl Flags {
    pub fn run(self) -> Result<u8> {
        let ComparisonFlags { min_agreement, outputs, tolerance, relative_tolerance, min_cosine } =
            self.comparison;
        let comparer = Comparer::new(tolerance, relative_tolerance, min_cosine).map_err(Error::invalid)?;
        let mut replay = Replay::new(Comparer { outputs, ..comparer });
        logging::start(&LogOptions::up_to(Level::WARN))?;
        self.stores.install();
        let mut samples = read_samples(&self.captured)?;
        let nothing = || Error::invalid(format!("{} holds no captured request", self.captured.display()));
        let first = samples.next().ok_or_else(nothing)??;
        let captured = first.model.clone();
        let samples = std::iter::once(Ok(first)).chain(samples);

        let is_server = |text: &&str| ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme));
        if let Some(url) = self.target.to_str().filter(is_server) {
            let model = self.model.unwrap_or_else(|| captured.clone());
            let target = Target { model, version: self.model_version, ..self.access.target(url.into()) };
            remote::block_on(1, async {
                let client = Client::connect(target, self.timeout).await.map_err(remote::error)?;
                Callee::Remote(Box::new(client)).replay(&captured, samples, &mut replay).await
            })?;
        } else if self.model_version.is_some() {
            let error = Error::invalid("--model-version is for a server");
            return Err(error.with_hint("give the version's own folder as the target"));
        } else {
            let name = self.model.or_else(|| self.target.join(&captured).is_dir().then(|| captured.clone()));
            let options = ModelFlags::of(self.target, self.config).server_options()?;
            offline::run(options, Runtimes::from(self.runtimes), name.as_deref(), async |server, model| {
                Callee::Local(server, model, self.timeout).replay(&captured, samples, &mut replay).await
            })?;
        }

        let has_passed = replay.agreement()? >= min_agreement - 1e-12;
        let text = match self.json {
            true => format!("{:#}\n", replay.to_json()),
            false => replay.to_string().lines().map(|line| Escaped(line).to_string() + "\n").collect(),
        };
        remote::save("-".as_ref(), text.as_bytes()).map(|()| u8::from(!has_passed))
    }
}

impl Callee {
    async fn replay(
        mut self,
        model: &str,
        samples: impl Iterator<Item = Result<Sample>>,
        replay: &mut Replay,
    ) -> Result<()> {
        for sample in samples {
            let sample = sample?;
            if sample.model != model {
                let message = format!("the requests are for both '{model}' and '{}'", sample.model);
                return Err(Error::invalid(message).with_hint("give one model's folder"));
            }
            let answer = self.infer(&sample).await;
            replay.add(sample, answer);
            // A small model answers on this thread, and a signal must still be seen.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Another kind of model has no signature of the captured name, so its inputs choose one.
    async fn infer(&mut self, sample: &Sample) -> Result<Vec<NamedTensor>> {
        match self {
            Self::Local(server, model, timeout) => {
                let named = model.spec().signature_named(&sample.signature);
                let inputs = sample.inputs.iter().map(|input| input.name.as_str());
                let request = Request {
                    signature: named.unwrap_or_else(|| model.spec().signature_for(inputs)),
                    payload: Payload::Tensors(sample.inputs.clone()),
                    parameters: sample.typed_parameters(),
                    deadline: Some(Instant::now() + *timeout),
                    lax_shapes: model.interface().saved_model().is_some(),
                    ..Request::default()
                };
                Ok(server.infer(model, request).single().await?.payload.into_tensors())
            }
            Self::Remote(client) => {
                let mut parameters = sample.parameters.clone();
                if !sample.signature.is_empty() {
                    parameters.insert("signature_name".into(), sample.signature.clone().into());
                }
                client.set_parameters(parameters);
                client.infer(&sample.inputs).await.map_err(remote::error)
            }
        }
    }
}
