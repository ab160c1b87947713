//! Decides how each signature of a model batches. The configuration and the flags come first; where they
//! say nothing, the probe decides.

mod deferred;
mod probe;

use std::sync::Arc;
use std::time::Duration;

use infermux_model::scheduling::{BatchRules, RowRule};
use infermux_model::{
    BatchExecutor, Batching, FixedBatching, ModelSource, Reason, Result, Signature, TensorSpec,
};
use infermux_triton_config::{Declared, Scheduler};

pub(crate) use self::deferred::DeferredProbe;
use self::probe::{ProbeKind, Verdict, probe};
use crate::padding::{Axes, Padder};
use crate::schedule::Measure;

/// The ceiling on batches that nobody configured. Measured costs set the size beneath it.
const AUTOMATIC_ROWS: usize = 64;
/// A GPU's rows go on getting cheaper for longer.
const AUTOMATIC_GPU_ROWS: usize = 128;
/// Each piece of a batch reads all of the weights, which fewer rows do not pay for. It also keeps pieces nearly equal.
pub(crate) const LEAST_PIECE_ROWS: usize = 8;

pub(crate) struct Plan {
    pub max_batch_size: usize,
    pub rows: RowRule,
    pub rules: BatchRules,
    pub reason: Reason,
    pub padder: Padder,
    /// Whether the probe has shown that its rows do not affect each other.
    pub has_independent_rows: bool,
    /// What the probe measured, from which the batcher starts to learn.
    pub first_runs: Vec<(Measure, Duration)>,
}

impl Plan {
    fn new(max_batch_size: usize, rules: BatchRules, reason: Reason) -> Self {
        let rows = if max_batch_size == 0 { RowRule::None } else { RowRule::AtMost(max_batch_size) };
        Self {
            max_batch_size,
            rows,
            rules,
            reason,
            padder: Padder::None,
            has_independent_rows: false,
            first_runs: Vec::new(),
        }
    }

    /// Each request runs alone.
    fn off(max_batch_size: usize, why: impl Into<String>) -> Self {
        Self::new(max_batch_size, BatchRules::default(), Reason::Off(why.into()))
    }

    fn fixed(fixed: &FixedBatching) -> Self {
        let reason = Reason::Declared { max_rows: fixed.max_batch_rows };
        Self {
            rows: RowRule::AtMost(fixed.max_request_rows),
            padder: if fixed.pad { Padder::WithFirstElement } else { Padder::None },
            ..Self::new(fixed.max_request_rows, BatchRules::fixed(fixed), reason)
        }
    }

    /// For batching that no configuration asked for, which must refuse no request.
    fn lenient(self) -> Self {
        if self.max_batch_size == 0 { self } else { Self { rows: RowRule::Lenient, ..self } }
    }
}

pub(crate) struct Planner<'a> {
    pub source: &'a ModelSource,
    pub declared: &'a Declared,
    /// `None` for a request executor, which cannot be probed.
    pub executor: Option<&'a Arc<dyn BatchExecutor>>,
    pub instances: usize,
    pub high_priority_first: bool,
}

impl Planner<'_> {
    /// For a signature of which the configuration says nothing.
    pub fn plan(&self, index: usize, real: &Signature) -> Result<Plan> {
        Ok(match (&self.source.options.batching, self.executor) {
            _ if real.max_batch_size > 0 => {
                let max_rows = real.max_batch_size;
                Plan::new(max_rows, BatchRules::up_to(max_rows), Reason::Declared { max_rows }).lenient()
            }
            (_, None) => Plan::off(0, "the model does not ask for it"),
            (batching, Some(executor)) if executor.is_deferred() => {
                if *batching == Batching::Automatic && has_free_first_dimension(real) {
                    self.learned(AUTOMATIC_ROWS, Vec::new()).lenient()
                } else {
                    Plan::off(0, "it cannot be probed until it loads")
                }
            }
            (Batching::Fixed(fixed), _) => self.try_once(index, real).map(|()| Plan::fixed(fixed))?,
            (Batching::Automatic, _) => {
                let rows = if self.is_on_gpu() { AUTOMATIC_GPU_ROWS } else { AUTOMATIC_ROWS };
                let runs = self.probe_rows(index, real)?.into_runs();
                runs.map_or_else(|why| Plan::off(0, why), |runs| self.learned(rows, runs).lenient())
            }
            _ => self.try_once(index, real).map(|()| Plan::off(0, "not enabled"))?,
        })
    }

    /// For the default signature, with the `max_batch_size` that its configuration should report.
    pub fn plan_default(&self, real: &Signature) -> Result<(Plan, usize)> {
        let (options, scheduler) = (&self.source.options, self.declared.scheduler());
        let may_complete = self.executor.is_some() && real.max_batch_size == 0 && !options.no_auto_complete;
        let (is_open, is_sequence) = (!self.declared.decides_rows(), scheduler == Scheduler::Sequences);
        let (mut rows, mut verdict) = (self.declared.max_batch_size(), None);
        let mut keeps_rows = true;
        if let Batching::Triton { default_max_batch_size } = options.batching
            && is_open
            && may_complete
            && has_free_first_dimension(real)
        {
            if default_max_batch_size > 0 && !is_sequence {
                keeps_rows = self.keeps_rows(real, verdict.insert(self.probe_rows(0, real)?))?;
            }
            if keeps_rows {
                rows = default_max_batch_size.min(i32::MAX as usize);
            }
        } else if is_open && !is_sequence {
            let plan = self.plan(0, real)?;
            let reported = if plan.rules.learns { plan.max_batch_size } else { 0 };
            let rules = self.declared.batch_rules(plan.max_batch_size, self.high_priority_first);
            return Ok(match rules {
                Some(rules) => (Plan { rules, first_runs: Vec::new(), ..plan }, reported),
                None => (plan, reported),
            });
        }

        if options.latency_target.is_some() && (is_sequence || scheduler == Scheduler::Ensemble) {
            tracing::warn!(model = %self.source.name, "a latency target has no effect on a sequence or an ensemble");
        }
        let may_batch = may_complete && rows > 1 && options.batching != Batching::Off;
        let plan = match scheduler {
            Scheduler::Sequences => Plan::new(rows, BatchRules::default(), Reason::Sequences),
            Scheduler::Ensemble => Plan::off(rows, "its steps batch by themselves"),
            Scheduler::Dynamic => {
                match verdict {
                    Some(_) => {}
                    None if self.would_regroup(rows) => verdict = Some(self.probe_rows(0, real)?),
                    None => self.try_once(0, real)?,
                }
                let reason = match rows {
                    0 => Reason::Off("`max_batch_size` is 0".into()),
                    max_rows => Reason::Declared { max_rows },
                };
                let rules = self.declared.batch_rules(rows, self.high_priority_first).unwrap_or_default();
                let has_independent_rows = matches!(verdict, Some(Verdict::Independent(_)));
                Plan { has_independent_rows, ..Plan::new(rows, rules, reason) }
            }
            Scheduler::Unset if !keeps_rows => self.by_verdict(0, Verdict::OtherRows),
            Scheduler::Unset if may_batch => {
                self.by_verdict(rows, verdict.map_or_else(|| self.probe_rows(0, real), Ok)?)
            }
            Scheduler::Unset => {
                if verdict.is_none() {
                    self.try_once(0, real)?;
                }
                Plan::off(
                    rows,
                    if rows > 1 { "no `dynamic_batching`" } else { "`max_batch_size` is below 2" },
                )
            }
        };
        Ok((plan, rows))
    }

    /// Adds the padding that the user asked for, if the probe shows that it changes no answer. Says
    /// whether it did, or `None` if none was asked for.
    pub fn add_padding(&self, plan: &mut Plan, real: &Signature) -> Result<Option<bool>> {
        let Some(padding) = &self.source.options.padding else { return Ok(None) };
        let obstacle = match self.stateless(0) {
            None => "only a stateless native model can be probed".into(),
            Some(_) if self.declared.reshapes_inputs() => "the configuration reshapes its inputs".into(),
            Some(executor) => {
                let padder = Padder::AlongAxes(Axes::new(padding, real)?);
                if plan.rules.size.max_rows < 2 {
                    "the model does not batch".into()
                } else if let Err(why) =
                    probe(self.source, executor, 0, real, ProbeKind::Batches(padder.clone()))?.into_runs()
                {
                    why
                } else {
                    plan.padder = padder;
                    return Ok(Some(true));
                }
            }
        };
        tracing::warn!(model = %self.source.name, "`padding` is off: {obstacle}");
        Ok(Some(false))
    }

    /// Whether batches of up to `rows` would be cut or padded, if that changed no answer. `dynamic_batching`
    /// does not say so: a model that has it may still count on getting each request's rows together.
    fn would_regroup(&self, rows: usize) -> bool {
        self.executor.is_some_and(|executor| {
            (rows > 0 && executor.wants_to_regroup_rows())
                || (rows >= 2 * LEAST_PIECE_ROWS && self.instances > 1 && executor.takes_pieces())
        })
    }

    fn is_on_gpu(&self) -> bool {
        self.executor.is_some_and(|executor| executor.gpu_instances() > 0)
    }

    fn by_verdict(&self, rows: usize, verdict: Verdict) -> Plan {
        verdict.into_runs().map_or_else(|why| Plan::off(rows, why), |runs| self.learned(rows, runs))
    }

    /// A GPU's first run of each size tunes its kernels, and says nothing of what the size costs.
    fn learned(&self, max_rows: usize, runs: Vec<(Measure, Duration)>) -> Plan {
        let rules =
            BatchRules { learns: true, larger_is_cheaper: self.is_on_gpu(), ..BatchRules::up_to(max_rows) };
        // A model whose probe is deferred has no runs.
        let has_independent_rows = !runs.is_empty();
        let first_runs = if self.is_on_gpu() { Vec::new() } else { runs };
        Plan { has_independent_rows, first_runs, ..Plan::new(max_rows, rules, Reason::Probed { max_rows }) }
    }

    fn stateless(&self, index: usize) -> Option<&Arc<dyn BatchExecutor>> {
        self.executor.filter(|executor| executor.is_stateless(index) && !executor.is_deferred())
    }

    /// The trial inference, for a model that has no warm-up of its own.
    fn try_once(&self, index: usize, real: &Signature) -> Result<()> {
        let needs_trial = !self.declared.has_warmup() && !real.outputs.is_empty();
        self.stateless(index)
            .filter(|_| needs_trial)
            .map_or(Ok(()), |executor| probe(self.source, executor, index, real, ProbeKind::Runs).map(drop))
    }

    /// Whether the outputs' first dimension counts the input's rows, as a detector's boxes do not.
    fn keeps_rows(&self, real: &Signature, verdict: &Verdict) -> Result<bool> {
        let (Some(executor), Verdict::Unproven(_)) = (self.stateless(0), verdict) else {
            return Ok(*verdict != Verdict::OtherRows);
        };
        Ok(match probe(self.source, executor, 0, real, ProbeKind::KeepsRows)? {
            Verdict::Independent(_) => true,
            Verdict::OtherRows => false,
            // If it would not run, only its operators can tell.
            Verdict::Unproven(_) => executor.couples_rows_by().is_none(),
        })
    }

    fn probe_rows(&self, index: usize, real: &Signature) -> Result<Verdict> {
        if let Some(operator) = self.executor.and_then(|executor| executor.couples_rows_by()) {
            self.try_once(index, real)?;
            return Ok(Verdict::Unproven(format!("its rows can affect each other through '{operator}'")));
        }
        match self.stateless(index) {
            Some(executor) if has_free_first_dimension(real) && !real.outputs.is_empty() => {
                let verdict = probe(self.source, executor, index, real, ProbeKind::Batches(Padder::None))?;
                if matches!(verdict, Verdict::Independent(_)) && !self.declared.is_ragged() {
                    executor.may_regroup_rows();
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

/// Whether every tensor has a first dimension that could count rows.
fn has_free_first_dimension(real: &Signature) -> bool {
    let is_free = |spec: &TensorSpec| spec.dims.as_ref().map(|dims| dims.first().is_some_and(|&dim| dim < 0));
    let mut required = real.inputs.iter().filter(|spec| !spec.optional).peekable();
    required.peek().is_some()
        && required.all(|spec| is_free(spec) == Some(true))
        && real.outputs.iter().all(|spec| is_free(spec) != Some(false))
}
