//! One replica's part in a candidate's trial: it gathers evidence, and judges it as it comes.
//!
//! A rejection takes effect here at once, before the record has it. Every other step waits for the record.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant, SystemTime};

use infermux_model::{Error, Timing};
use infermux_tensor::Name;
use parking_lot::Mutex;
use serde_json::Value;

use crate::compare::Scores;
use crate::evidence::{Evidence, Side, Tally};
use crate::judge::{Case, Finding, judge};
use crate::record::{Identity, Millis, Outcome, Record, Report};
use crate::settings::RolloutSettings;

/// Of the candidate's answers. Each failure or difference is judged at once.
pub(crate) const JUDGE_EVERY: u64 = 16;
const LOGGED_FAILURES: u32 = 3;
const KEPT_DIFFERENCES: usize = 10;

pub(crate) fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

pub(crate) struct Trial {
    pub model: Name,
    pub candidate: Identity,
    baseline: i64,
    /// The candidate has been found wanting, and takes no more requests.
    is_halted: AtomicBool,
    /// Asks for the record to be brought up to date now.
    wake: SyncSender<()>,
    progress: Mutex<Progress>,
    /// The largest first.
    differences: Mutex<Vec<Difference>>,
}

struct Progress {
    settings: Arc<RolloutSettings>,
    stage: usize,
    since: Millis,
    earlier: Tally,
    /// All replicas', with `unsent`.
    pooled: Evidence,
    unsent: Evidence,
    rejection: Option<String>,
    has_passed: bool,
    is_over: bool,
    /// When the last counted batch of each version began.
    last_batches: [Option<Instant>; 2],
    logged_failures: u32,
}

/// A request on which the versions differ, as the JSON that an admin is shown.
#[derive(Clone)]
pub(crate) struct Difference {
    pub size: f64,
    pub json: Arc<Value>,
}

impl Difference {
    /// Without the tensors, which may be large.
    pub fn brief(&self) -> Value {
        let fields = self.json.as_object().into_iter().flatten().filter(|(_, value)| !value.is_array());
        fields.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

impl Trial {
    pub fn new(
        model: Name,
        candidate: Identity,
        baseline: i64,
        settings: Arc<RolloutSettings>,
        wake: SyncSender<()>,
    ) -> Self {
        let progress = Mutex::new(Progress {
            settings,
            stage: 0,
            since: now(),
            earlier: Tally::default(),
            pooled: Evidence::default(),
            unsent: Evidence::default(),
            rejection: None,
            has_passed: false,
            is_over: false,
            last_batches: [None; 2],
            logged_failures: 0,
        });
        Self {
            model,
            candidate,
            baseline,
            is_halted: false.into(),
            wake,
            progress,
            differences: Mutex::default(),
        }
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted.load(Relaxed)
    }

    /// Whether the record has its verdict.
    pub fn is_over(&self) -> bool {
        self.progress.lock().is_over
    }

    /// Whether evidence for this stage is still of use.
    pub fn is_in(&self, stage: usize) -> bool {
        !self.is_halted() && self.progress.lock().stage == stage
    }

    pub fn set_settings(&self, settings: Arc<RolloutSettings>) {
        self.progress.lock().settings = settings;
    }

    /// `more` adds to the evidence what else is known of the request. `is_urgent` has it judged at once.
    pub fn add_answer(
        &self,
        stage: usize,
        side: Side,
        answer: &Answer,
        is_urgent: bool,
        more: impl Fn(&mut Evidence),
    ) {
        let mut progress = self.progress.lock();
        // The requests of a batch share one run, which must not count as many.
        let last = &mut progress.last_batches[side as usize];
        let timing = answer.timing.filter(|it| last.replace(it.dispatched) != Some(it.dispatched));
        let run_time = timing.map(|timing| timing.computed - timing.dispatched);
        progress.add(stage, |evidence| {
            evidence.of(side).add_answer(run_time, &answer.scores);
            more(evidence);
        });
        let answered = progress.pooled.candidate.answered;
        let is_due = answered.is_multiple_of(JUDGE_EVERY) || answered == progress.settings.requests;
        if side == Side::Candidate && (is_urgent || is_due) {
            self.judge(&mut progress);
        }
    }

    pub fn add_failure(&self, stage: usize, side: Side, error: &Error) {
        let mut progress = self.progress.lock();
        progress.add(stage, |evidence| evidence.of(side).add_failure());
        if side == Side::Candidate {
            self.judge(&mut progress);
            let is_logged = progress.logged_failures < LOGGED_FAILURES;
            progress.logged_failures += u32::from(is_logged);
            drop(progress);
            if is_logged {
                let (model, version) = (&self.model, self.candidate.version);
                tracing::warn!(%model, version, %error, "rollout: the candidate failed a request");
            }
        }
    }

    pub fn add_doubtful(&self, stage: usize, side: Side) {
        let mut progress = self.progress.lock();
        progress.add(stage, |evidence| evidence.of(side).add_doubtful());
        if side == Side::Candidate {
            self.judge(&mut progress);
        }
    }

    pub fn add_dropped_copy(&self, stage: usize) {
        self.progress.lock().add(stage, |it| it.dropped_copies = it.dropped_copies.saturating_add(1));
    }

    fn judge(&self, progress: &mut Progress) {
        if self.is_halted() {
            return;
        }
        let Progress { settings, pooled: evidence, earlier, .. } = &*progress;
        let age = Duration::from_millis(now().saturating_sub(progress.since));
        match judge(settings, &Case { stage: settings.stage(progress.stage), age, evidence, earlier }) {
            Finding::Rejected(reason) => {
                progress.rejection = Some(reason);
                self.is_halted.store(true, Relaxed);
            }
            Finding::Passed if !progress.has_passed => progress.has_passed = true,
            _ => return,
        }
        // It is full only if the thread has been woken already.
        let _ = self.wake.try_send(());
    }

    /// Takes the evidence that the record lacks.
    pub fn take_report(&self) -> Report {
        let mut progress = self.progress.lock();
        Report {
            candidate: self.candidate.clone(),
            baseline: self.baseline,
            stage: progress.stage,
            evidence: std::mem::take(&mut progress.unsent),
            verdict: progress.rejection.clone().map(|reason| (Outcome::Rejected, reason)),
        }
    }

    /// For a report that could not be written.
    pub fn give_back(&self, report: &Report) {
        self.progress.lock().unsent.merge(&report.evidence);
    }

    /// Goes on from what all replicas have reported.
    pub fn adopt(&self, record: &Record) {
        let mut guard = self.progress.lock();
        let progress = &mut *guard;
        if record.outcome(&self.candidate).is_some() {
            progress.is_over = true;
        } else if let Some(trial) = record.trial(&self.candidate)
            && let Some(present) = trial.stages.last()
        {
            if progress.stage != trial.index() {
                (progress.unsent, progress.has_passed) = (Evidence::default(), false);
            }
            (progress.stage, progress.since, progress.earlier) =
                (trial.index(), present.since, trial.earlier());
            progress.pooled.clone_from(&present.evidence);
            progress.pooled.merge(&progress.unsent);
        }
    }

    /// The present stage's index and evidence.
    pub fn evidence(&self) -> (usize, Evidence) {
        let progress = self.progress.lock();
        (progress.stage, progress.pooled.clone())
    }

    /// `describe` is called only if the difference is among the largest.
    pub fn keep_difference(&self, size: f64, describe: impl FnOnce() -> Value) {
        let place = |kept: &[Difference]| kept.partition_point(|other| other.size >= size);
        if place(&self.differences.lock()) < KEPT_DIFFERENCES {
            let difference = Difference { size, json: describe().into() };
            let mut kept = self.differences.lock();
            let at = place(&kept);
            kept.insert(at, difference);
            kept.truncate(KEPT_DIFFERENCES);
        }
    }

    pub fn differences(&self) -> Vec<Difference> {
        self.differences.lock().clone()
    }
}

/// What is counted of a request that was answered.
#[derive(Default)]
pub(crate) struct Answer {
    /// `None` if it came from the cache, or its caller left a stream that had begun.
    pub timing: Option<Timing>,
    pub scores: Scores,
}

impl Progress {
    /// What comes too late for its stage is left out.
    fn add(&mut self, stage: usize, change: impl Fn(&mut Evidence)) {
        if stage == self.stage {
            change(&mut self.pooled);
            change(&mut self.unsent);
        }
    }
}
