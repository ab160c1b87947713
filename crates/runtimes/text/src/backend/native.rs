//! Runs a model from its safetensors file.

use infermux_model::Result;

use super::{Backend, Instance, threads};
use crate::encoder::{Architecture, Encoder};
use crate::folder::{Folder, Kind};
use crate::head::Head;
use crate::kernels::{Precision, stride};
use crate::sequence::Sequence;
use crate::weights::Weights;

pub struct NativeBackend {
    encoder: Encoder,
    head: Head,
    token_width: usize,
    /// The most cores that one batch may use.
    threads: usize,
}

impl NativeBackend {
    pub fn load(
        folder: &Folder,
        architecture: &Architecture,
        precision: Precision,
        threads: usize,
    ) -> Result<Self> {
        let weights = Weights::open(&folder.path)?;
        // First, since it shows that the sizes are real.
        let encoder = Encoder::load(&weights, architecture, precision)?;
        let head = match folder.kind {
            Kind::Classifier => Head::of_classifier(&weights, architecture, folder.label_count())?,
            Kind::Embedder | Kind::ModularClassifier => Head::of_modules(folder, architecture.width)?,
        };
        Ok(Self { encoder, head, token_width: architecture.width, threads })
    }
}

impl Backend for NativeBackend {
    fn run(&self, batch: &[&Sequence], instance: &mut Instance) -> Result<Vec<f32>> {
        let (first_only, row) = (self.head.pooling.reads_first_token_only(), stride(self.token_width));
        Ok(threads::run(self.threads, |threads| {
            let mut states = self.encoder.run(batch, first_only, &mut instance.buffers, threads);
            let texts = batch.iter().map(|&sequence| {
                let rows = if first_only { 1 } else { sequence.ids.len() };
                (sequence, states.split_off(..rows * row).unwrap_or_default())
            });
            self.head.apply(texts, row)
        }))
    }

    fn width(&self) -> usize {
        self.head.width
    }

    fn head(&self) -> Option<&Head> {
        Some(&self.head)
    }

    fn vocabulary(&self) -> Option<usize> {
        Some(self.encoder.vocabulary())
    }
}
