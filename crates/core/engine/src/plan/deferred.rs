//! The probe of a model that loads its weights at its first run.
//!
//! Its scheduler forms batches from the start, but their requests run one by one until the probe agrees.

use std::sync::{Arc, OnceLock};

use infermux_model::{BatchExecutor, ModelSource, Signature};

use super::probe::{ProbeKind, Verdict, probe};
use crate::padding::Padder;

pub(crate) struct DeferredProbe {
    source: ModelSource,
    signature: Signature,
    agrees: OnceLock<bool>,
}

impl DeferredProbe {
    /// `signature` is the default one, as the runtime gave it.
    pub fn new(source: &ModelSource, signature: &Signature) -> Self {
        Self { source: source.clone(), signature: signature.clone(), agrees: OnceLock::new() }
    }

    pub fn has_agreed(&self) -> bool {
        self.agrees.get() == Some(&true)
    }

    /// Only the first call probes. `executor` must have loaded.
    pub fn run(&self, executor: &Arc<dyn BatchExecutor>) {
        self.agrees.get_or_init(|| {
            let verdict = || probe(&self.source, executor, 0, &self.signature, ProbeKind::Batches(Padder::None));
            let batches = executor.couples_rows_by().is_none() && matches!(verdict(), Ok(Verdict::Independent(_)));
            if batches {
                executor.may_regroup_rows();
            }
            tracing::info!(model = %self.source.name, version = self.source.version, batches, "probed its tensors");
            batches
        });
    }
}
