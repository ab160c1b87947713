//! Everything that was decided about one loaded version. It is built once, and never changes.

use std::collections::BTreeMap;
use std::fmt;

use infermux_tensor::{DataType, Name, NamedTensor};

use crate::scheduling::{Resources, RowRule, Schedule};
use crate::{Format, Interface, Layout, MlflowPredictions, SequenceControls, Signature};

#[derive(Debug)]
pub struct ModelSpec {
    pub name: Name,
    pub version: i64,
    pub format: Format,
    /// As model metadata reports it: the configuration's platform, or else the format's, or its backend.
    pub platform: String,
    /// What runs it, with its version, for the start-up table and metrics.
    pub engine: String,
    /// As clients see them. There is at least one, and the first is the default.
    pub signatures: Vec<Signature>,
    /// The signature whose files a [`Preprocess`](crate::Preprocess) turns into the default one's input.
    pub preprocessed: Option<usize>,
    pub interface: Interface,
    /// Set if it came from a folder of MLflow's.
    pub mlflow: Option<MlflowPredictions>,
    /// One for each signature.
    pub schedules: Vec<Schedule>,
    /// Why it batches as it does.
    pub reason: Reason,
    /// Whether padding is on. `None` if nobody asked for it.
    pub is_padded: Option<bool>,
    /// Of the default signature.
    pub layout: Layout,
    /// Present if the model itself keeps the state of sequences.
    pub controls: Option<SequenceControls>,
    pub instances: usize,
    /// For each instance. Empty if none is rate limited.
    pub resources: Vec<Option<Resources>>,
    pub calls: Calls,
    /// Whether its answers are kept in the response cache.
    pub is_cached: bool,
    /// Whether it reads inputs that are on a GPU in place. Otherwise they are first copied to the host.
    pub takes_device_tensors: bool,
    /// Whether it can leave on a GPU the outputs that a request allows there.
    pub gives_device_tensors: bool,
    /// Extra labels for its metrics.
    pub metric_tags: BTreeMap<String, String>,
}

/// Whether and how a model calls other models.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Calls {
    Never,
    /// Those that its configuration lists, as an ensemble does. It holds no instance while it waits.
    Members {
        has_sequences: bool,
    },
    /// Any that its code names. If it is reentrant, its runtime detects deadlocks through the
    /// request's `waiter`, so a call may come back to the same model.
    FromCode {
        is_reentrant: bool,
    },
}

/// How a model batches, and what decided that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    /// Each request runs alone. The text says why, for people.
    Off(String),
    /// Its configuration, its code or the settings ask for batches.
    Declared {
        max_rows: usize,
    },
    /// Trial rows got the same answers together as alone. Measured costs set the size.
    Probed {
        max_rows: usize,
    },
    Sequences,
    /// Its runtime packs the texts of all requests.
    Tokens {
        max_tokens: usize,
    },
    /// The program that generates its text joins requests as they come.
    InEngine,
    /// Its own code batches, as the text describes.
    InWorkers(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off(why) => write!(f, "off: {why}"),
            Self::Declared { max_rows } => write!(f, "up to {max_rows} rows"),
            Self::Probed { max_rows } => write!(f, "automatic, up to {max_rows} rows"),
            Self::Tokens { max_tokens } => write!(f, "up to {max_tokens} tokens"),
            Self::Sequences => f.write_str("by sequence"),
            Self::InEngine => f.write_str("by its engine"),
            Self::InWorkers(how) => write!(f, "in each worker: {how}"),
        }
    }
}

impl ModelSpec {
    /// How it batches and why, in a few words.
    pub fn batching_summary(&self) -> String {
        format!("{}{}", self.reason, self.padding_note())
    }

    /// What follows the reason in [`Self::batching_summary`].
    pub fn padding_note(&self) -> &'static str {
        self.is_padded.map_or("", |is_padded| if is_padded { ", padded" } else { ", not padded" })
    }

    /// The most rows that a request to the default signature may have, if there is a limit.
    pub fn row_limit(&self) -> Option<usize> {
        match self.schedules.first()?.rows {
            RowRule::AtMost(limit) => Some(limit),
            RowRule::None | RowRule::Lenient => None,
        }
    }

    pub fn signature_named(&self, name: &str) -> Option<usize> {
        self.signatures.iter().position(|signature| signature.name == name)
    }

    /// The signature that a request with these inputs is for, if it names none. A service's APIs do different
    /// things, so one of them is never chosen by its inputs.
    pub fn signature_for<'a>(&self, inputs: impl Iterator<Item = &'a str> + Clone) -> usize {
        let unknown =
            |index: &usize| inputs.clone().filter(|it| self.signatures[*index].input(it).is_none()).count();
        if self.signatures.len() == 1 || self.interface.service().is_some() || unknown(&0) == 0 {
            return 0;
        }
        let all = 0..self.signatures.len();
        if self.interface.table().is_some() {
            // They give the same answers, and the nearest gives the most useful error.
            return all.min_by_key(unknown).unwrap_or(0);
        }
        let mut fitting = all.filter(|index| unknown(index) == 0);
        // A text model's task comes before its other uses of the same inputs.
        fitting.next().filter(|_| self.interface.text().is_some() || fitting.next().is_none()).unwrap_or(0)
    }

    /// As [`Self::signature_for`], and by datatype too where a preprocessed input may share another's name.
    pub fn signature_taking<'a>(&self, inputs: impl Iterator<Item = (&'a str, DataType)> + Clone) -> usize {
        let by_name = self.signature_for(inputs.clone().map(|(name, _)| name));
        let takes = |index: &usize| {
            let input = |name| self.signatures[*index].input(name);
            inputs.clone().all(|(name, datatype)| input(name).is_some_and(|it| it.datatype == datatype))
        };
        match self.preprocessed {
            Some(_) if !takes(&by_name) => (0..self.signatures.len()).find(takes).unwrap_or(by_name),
            _ => by_name,
        }
    }

    pub fn signature_for_tensors(&self, inputs: &[NamedTensor]) -> usize {
        self.signature_taking(inputs.iter().map(|input| (input.name.as_str(), input.tensor.datatype())))
    }

    pub fn is_ensemble(&self) -> bool {
        matches!(self.calls, Calls::Members { .. })
    }

    /// Whether it keeps the state of sequences, or may pass their steps on to a model that does.
    pub fn may_keep_sequences(&self) -> bool {
        self.controls.is_some()
            || matches!(self.calls, Calls::Members { has_sequences: true } | Calls::FromCode { .. })
    }
}
