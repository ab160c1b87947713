//! Settles how each signature of a model batches. What the configuration or the flags say rules;
//! where they are silent, the probe decides.

use std::sync::Arc;
use std::time::Duration;

use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::inference::{ModelConfig, ModelDynamicBatching};

use super::interface::{declares_shapes, has_free_first_dimension};
use super::probe::{OTHER_ROWS, Question, Verdict, probe};
use super::{Measure, RowRule};
use crate::run::{Axes, Padder};
use crate::schedule::BatchRules;
use crate::{BatchExecutor, Batching, FixedBatching, ModelSource, Result, Serving, Signature};

/// The ceiling on batches that nobody configured. Measured costs set the size beneath it.
const AUTOMATIC_ROWS: usize = 64;
/// A GPU's rows go on getting cheaper for longer.
const AUTOMATIC_GPU_ROWS: usize = 128;

pub(super) struct Plan {
    pub max_batch_size: usize,
    pub rows: RowRule,
    pub padder: Padder,
    pub rules: BatchRules,
    pub summary: String,
}

impl Plan {
    fn new(max_batch_size: usize, rows: RowRule, rules: BatchRules, summary: String) -> Self {
        Self { max_batch_size, rows, padder: Padder::None, rules, summary }
    }

    /// Each request runs alone.
    fn off(max_batch_size: usize, reason: &str) -> Self {
        Self::new(max_batch_size, strict(max_batch_size), BatchRules::default(), format!("off: {reason}"))
    }

    fn fixed(fixed: &FixedBatching) -> Self {
        let summary = format!("up to {} rows", fixed.max_batch_rows);
        let rows = RowRule::AtMost(fixed.max_request_rows);
        Self {
            padder: if fixed.pad { Padder::WithFirstElement } else { Padder::None },
            ..Self::new(fixed.max_request_rows, rows, BatchRules::fixed(fixed), summary)
        }
    }
}

fn strict(max_batch_size: usize) -> RowRule {
    if max_batch_size == 0 { RowRule::None } else { RowRule::AtMost(max_batch_size) }
}

pub(super) struct Planner<'a> {
    pub source: &'a ModelSource,
    pub native: Option<&'a Arc<dyn BatchExecutor>>,
    pub serving: &'a Serving,
}

impl Planner<'_> {
    /// For a signature of which the configuration says nothing.
    pub fn plan(&self, index: usize, real: &Signature) -> Result<Plan> {
        let plan = match (&self.source.options.batching, self.native) {
            (_, None) if real.max_batch_size > 0 => {
                let rows = real.max_batch_size;
                Plan::new(rows, RowRule::Lenient, BatchRules::up_to(rows), format!("up to {rows} rows"))
            }
            (_, None) => Plan::off(0, "the model does not ask for it"),
            (Batching::Fixed(fixed), _) => self.try_once(index, real).map(|()| Plan::fixed(fixed))?,
            (Batching::Automatic, _) => match self.judge(index, real)? {
                Verdict::Independent(runs) => {
                    let rows = if self.is_on_gpu() { AUTOMATIC_GPU_ROWS } else { AUTOMATIC_ROWS };
                    self.learned(rows, RowRule::Lenient, runs)
                }
                Verdict::Unproven(reason) => Plan::off(0, &reason),
            },
            _ => self.try_once(index, real).map(|()| Plan::off(0, "not enabled"))?,
        };
        Ok(self.with_target(plan))
    }

    /// For the default signature. The configuration is completed with what was decided.
    pub fn plan_configured(&self, real: &Signature, config: &mut ModelConfig) -> Result<Plan> {
        let options = &self.source.options;
        let may_complete = self.native.is_some() && !options.no_auto_complete;
        let is_silent = config.max_batch_size == 0 && !declares_shapes(config);
        let is_sequence = matches!(config.scheduling_choice, Some(SchedulingChoice::SequenceBatching(_)));
        let (mut verdict, mut keeps_rows) = (None, true);
        if let Batching::Triton { default_max_batch_size } = options.batching
            && is_silent
            && may_complete
            && has_free_first_dimension(real)
        {
            if default_max_batch_size > 0 && !is_sequence {
                keeps_rows = self.keeps_rows(real, verdict.insert(self.judge(0, real)?))?;
            }
            if keeps_rows {
                config.max_batch_size = default_max_batch_size.try_into().unwrap_or(i32::MAX);
            }
        } else if is_silent && !is_sequence {
            let mut plan = self.plan(0, real)?;
            if plan.rules.learns {
                config.max_batch_size = plan.max_batch_size as i32;
            }
            if let Some(SchedulingChoice::DynamicBatching(batching)) = &config.scheduling_choice {
                let rules = self.dynamic(batching, plan.max_batch_size);
                plan = self.with_target(Plan { rules, ..plan });
            } else if plan.rules.learns {
                config.scheduling_choice = Some(SchedulingChoice::DynamicBatching(Default::default()));
            }
            return Ok(plan);
        }

        let rows = usize::try_from(config.max_batch_size).unwrap_or(0);
        let is_ensemble = matches!(config.scheduling_choice, Some(SchedulingChoice::EnsembleScheduling(_)));
        if options.latency_target.is_some() && (is_sequence || is_ensemble) {
            tracing::warn!(model = %self.source.name, "a latency target has no effect on a sequence or an ensemble");
        }
        let configured = |rules, summary| Plan::new(rows, strict(rows), rules, summary);
        let may_batch = may_complete && rows > 1 && options.batching != Batching::Off;
        let plan = match &config.scheduling_choice {
            Some(SchedulingChoice::SequenceBatching(_)) => {
                configured(BatchRules::default(), "by sequence".into())
            }
            Some(SchedulingChoice::EnsembleScheduling(_)) => Plan::off(rows, "its steps batch by themselves"),
            Some(SchedulingChoice::DynamicBatching(batching)) => {
                match self.native {
                    _ if verdict.is_some() => {}
                    Some(native) if rows > 0 && native.wants_to_regroup_rows() => drop(self.judge(0, real)?),
                    _ => self.try_once(0, real)?,
                }
                let summary =
                    if rows > 0 { format!("up to {rows} rows") } else { "off: `max_batch_size` is 0".into() };
                configured(self.dynamic(batching, rows), summary)
            }
            None if !keeps_rows => Plan::off(0, OTHER_ROWS),
            None if may_batch => match verdict.map_or_else(|| self.judge(0, real), Ok)? {
                Verdict::Independent(runs) => {
                    config.scheduling_choice = Some(SchedulingChoice::DynamicBatching(Default::default()));
                    self.learned(rows, strict(rows), runs)
                }
                Verdict::Unproven(reason) => Plan::off(rows, &reason),
            },
            None => {
                if verdict.is_none() {
                    self.try_once(0, real)?;
                }
                Plan::off(
                    rows,
                    if rows > 1 { "no `dynamic_batching`" } else { "`max_batch_size` is below 2" },
                )
            }
        };
        Ok(self.with_target(plan))
    }

    /// Adds the padding that the user asked for, if the probe shows that it changes no answer.
    pub fn with_padding(&self, mut plan: Plan, real: &Signature, config: &ModelConfig) -> Result<Plan> {
        let Some(padding) = &self.source.options.padding else { return Ok(plan) };
        let reshapes = config.input.iter().any(|input| input.reshape.is_some() || input.allow_ragged_batch);
        let obstacle = match self.stateless(0) {
            None => "only a stateless native model can be probed".into(),
            Some(_) if reshapes => "the configuration reshapes its inputs".into(),
            Some(native) => {
                let padder = Padder::AlongAxes(Axes::new(padding, real)?);
                if plan.rules.size.max_rows < 2 {
                    "the model does not batch".into()
                } else if let Verdict::Unproven(reason) =
                    probe(self.source, native, 0, real, Question::Batches(padder.clone()))?
                {
                    reason
                } else {
                    return Ok(Plan { padder, summary: plan.summary + ", padded", ..plan });
                }
            }
        };
        tracing::warn!(model = %self.source.name, "`padding` is off: {obstacle}");
        plan.summary += ", not padded";
        Ok(plan)
    }

    fn is_on_gpu(&self) -> bool {
        self.native.is_some_and(|native| native.gpu_instances() > 0)
    }

    /// A GPU's first run of each size tunes its kernels, and says nothing of what the size costs.
    fn learned(&self, max_batch_size: usize, rows: RowRule, runs: Vec<(Measure, Duration)>) -> Plan {
        let mut rules = BatchRules::up_to(max_batch_size);
        (rules.learns, rules.larger_is_cheaper) = (true, self.is_on_gpu());
        rules.first_runs = if self.is_on_gpu() { Vec::new() } else { runs };
        Plan::new(max_batch_size, rows, rules, format!("automatic, up to {max_batch_size} rows"))
    }

    fn dynamic(&self, batching: &ModelDynamicBatching, max_rows: usize) -> BatchRules {
        BatchRules::dynamic(batching, max_rows, self.serving.high_priority_first)
    }

    fn with_target(&self, mut plan: Plan) -> Plan {
        plan.rules.latency_target = self.source.options.latency_target;
        plan
    }

    fn stateless(&self, index: usize) -> Option<&Arc<dyn BatchExecutor>> {
        self.native.filter(|native| native.is_stateless(index))
    }

    /// The trial inference, for a model that has no warm-up of its own.
    fn try_once(&self, index: usize, real: &Signature) -> Result<()> {
        let needs_trial = self.source.config.model_warmup.is_empty() && !real.outputs.is_empty();
        self.stateless(index)
            .filter(|_| needs_trial)
            .map_or(Ok(()), |native| probe(self.source, native, index, real, Question::Runs).map(drop))
    }

    /// Whether the outputs' first dimension counts the input's rows, as a detector's boxes do not.
    fn keeps_rows(&self, real: &Signature, verdict: &Verdict) -> Result<bool> {
        let (Some(native), Verdict::Unproven(reason)) = (self.stateless(0), verdict) else { return Ok(true) };
        if reason == OTHER_ROWS {
            return Ok(false);
        }
        Ok(match probe(self.source, native, 0, real, Question::KeepsRows)? {
            Verdict::Independent(_) => true,
            // If it would not run, only its operators can tell.
            Verdict::Unproven(reason) => reason != OTHER_ROWS && native.couples_rows_by().is_none(),
        })
    }

    fn judge(&self, index: usize, real: &Signature) -> Result<Verdict> {
        if let Some(operator) = self.native.and_then(|native| native.couples_rows_by()) {
            self.try_once(index, real)?;
            return Ok(Verdict::Unproven(format!("its rows can affect each other through '{operator}'")));
        }
        match self.stateless(index) {
            Some(native) if has_free_first_dimension(real) && !real.outputs.is_empty() => {
                let verdict = probe(self.source, native, index, real, Question::Batches(Padder::None))?;
                // The first dimension of these is not rows, though it may be as long.
                let ModelConfig { input, batch_input, .. } = &self.source.config;
                let is_ragged = !batch_input.is_empty() || input.iter().any(|input| input.allow_ragged_batch);
                if matches!(verdict, Verdict::Independent(_)) && !is_ragged {
                    native.may_regroup_rows();
                }
                Ok(verdict)
            }
            Some(_) => {
                self.try_once(index, real)?;
                Ok(Verdict::Unproven("its tensors have no free first dimension".into()))
            }
            None => Ok(Verdict::Unproven("the model keeps state".into())),
        }
    }
}
