//! Where a model's rollout stands, as this replica sees it.

use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};

use crate::evidence::{Comparison, Evidence, Tally};
use crate::judge::{Case, Wait, waits};
use crate::record::{Millis, Outcome, TrialRecord, Verdict};
use crate::rollout::State;
use crate::settings::{Promote, Stage};
use crate::trial::{Difference, now};

pub(crate) const STATES: [&str; 5] = ["stable", "shadow", "canary", "promoted", "rejected"];
/// The end of the year 9999, past which a time cannot be written.
const LATEST_TIME: Millis = 253_402_300_799_999;

pub(crate) struct Status<'a> {
    pub state: &'a State,
    /// The present trial, or that of the verdict.
    pub trial: Option<TrialRecord>,
    /// Set while the trial goes on.
    pub stage: Option<Stage>,
    pub verdict: Option<&'a Verdict>,
}

impl<'a> Status<'a> {
    pub fn of(state: &'a State) -> Self {
        let (record, choice) = (state.record.as_ref(), &state.choice);
        let open = record.zip(choice.candidate.as_ref()).and_then(|(record, it)| record.trial(it));
        if let Some(mut trial) = open.cloned() {
            let own = state.trial.as_ref().filter(|(own, _)| own.candidate == trial.candidate);
            if let Some((index, evidence)) = own.map(|(own, _)| own.evidence())
                && let Some(stage) = trial.stages.get_mut(index)
            {
                stage.evidence = evidence;
            }
            let stage = Some(state.settings.stage(trial.index()));
            return Self { state, trial: Some(trial), stage, verdict: None };
        }
        // A promoted version may still be loading here, or have been rolled back.
        let stands = |it: &&Verdict| {
            it.outcome == Outcome::Rejected || choice.stable == Some(it.trial.candidate.version)
        };
        let verdict = record.and_then(|record| record.verdict.as_ref()).filter(stands);
        Self { state, trial: verdict.map(|verdict| verdict.trial.clone()), stage: None, verdict }
    }

    /// One of [`STATES`].
    pub fn name(&self) -> &'static str {
        match (self.stage, self.verdict) {
            (Some(Stage::Shadow), _) => "shadow",
            (Some(Stage::Canary(_)), _) => "canary",
            (None, Some(verdict)) => verdict.outcome.name(),
            (None, None) => "stable",
        }
    }

    pub fn candidate(&self) -> Option<i64> {
        let candidate =
            self.trial.as_ref().map(|trial| &trial.candidate).or(self.state.choice.candidate.as_ref());
        candidate.map(|candidate| candidate.version)
    }

    /// Of the requests that name no version, on this replica.
    pub fn share(&self) -> f64 {
        let State { trial, is_on_trial, fault, .. } = self.state;
        let is_running =
            *is_on_trial && fault.is_none() && trial.as_ref().is_some_and(|(it, _)| !it.is_halted());
        self.stage.filter(|_| is_running).map_or(0.0, Stage::share)
    }

    /// Over all the trial's stages.
    pub fn evidence(&self) -> Option<Evidence> {
        let mut total = Evidence::default();
        self.trial.as_ref()?.stages.iter().for_each(|stage| total.merge(&stage.evidence));
        Some(total)
    }

    /// How long the present stage has lasted.
    fn age(&self) -> Option<Duration> {
        let present = self.trial.as_ref().filter(|_| self.stage.is_some())?.stages.last()?;
        Some(Duration::from_millis(now().saturating_sub(present.since)))
    }

    /// What the present stage's evidence lacks.
    fn stage_waits(&self) -> Option<Vec<Wait>> {
        let trial = self.trial.as_ref()?;
        let (stage, age, evidence) = (self.stage?, self.age()?, &trial.stages.last()?.evidence);
        Some(waits(&self.state.settings, &Case { stage, age, evidence, earlier: &trial.earlier() }))
    }

    /// Whether the candidate has passed the last stage, and is not promoted yet.
    pub fn awaits_promotion(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| self.state.settings.is_last(trial.index()))
            && self.stage_waits().is_some_and(|waits| waits.is_empty())
    }

    /// Why the candidate is not moving on.
    fn waits(&self) -> Vec<Wait> {
        let State { settings, choice, fault, is_on_trial, .. } = self.state;
        if choice.candidate.is_none() {
            Vec::new()
        } else if !choice.is_candidate_loaded {
            vec![Wait::Load]
        } else if fault.is_some() || !is_on_trial {
            vec![Wait::Problem]
        } else if settings.promote == Promote::Manual && self.awaits_promotion() {
            vec![Wait::Operator]
        } else {
            self.stage_waits().unwrap_or_default()
        }
    }

    /// The fields of [`Self::to_json`] that say where it stands.
    pub fn summary(&self) -> Value {
        let State { choice, fault, problem, .. } = self.state;
        json!({
            "state": self.name(),
            "stable": choice.stable,
            "candidate": self.candidate(),
            "undecided": choice.candidate,
            "stage": self.stage.map(|stage| stage.to_string()),
            "waits_for": self.waits(),
            "reason": self.verdict.map(|verdict| &verdict.reason),
            "problem": fault.as_ref().or(problem.as_ref()).map(|error| error.redacted().to_string()),
        })
    }

    /// Each kept request on which the versions differ, the largest difference first.
    pub fn differences(&self) -> Vec<Difference> {
        let shown = self.trial.as_ref().map(|trial| &trial.candidate);
        let own = self.state.trial.as_ref().filter(|(own, _)| Some(&own.candidate) == shown);
        own.map(|(own, _)| own.differences()).unwrap_or_default()
    }

    /// It holds nothing of any request.
    pub fn to_json(&self, name: &str) -> Value {
        let settings = &self.state.settings;
        let begun = self.trial.as_ref().map_or(&[][..], |trial| &trial.stages);
        let stage = |index: usize| match begun.get(index) {
            Some(it) => {
                json!({ "stage": it.stage, "since": time(it.since), "evidence": evidence(&it.evidence) })
            }
            None => json!({ "stage": settings.stage(index).to_string(), "since": null, "evidence": null }),
        };
        let mut status = self.summary();
        let rest = json!({
            "name": name,
            "baseline": self.trial.as_ref().map(|trial| trial.baseline),
            "stage_seconds": self.age().map(|age| age.as_secs_f64()),
            "share": self.share(),
            "awaits_promotion": self.awaits_promotion(),
            "decided": self.verdict.map(|verdict| time(verdict.at)),
            "settings": {
                "requests": settings.requests,
                "duration_seconds": settings.duration.as_secs_f64(),
                "max_errors": settings.max_errors,
                "max_slowdown": settings.max_slowdown,
                "min_agreement": settings.min_agreement,
                "promote": settings.promote,
            },
            "evidence": self.evidence().as_ref().map(evidence),
            "stages": (0..begun.len().max(settings.stages.len())).map(stage).collect::<Value>(),
        });
        if let (Value::Object(status), Value::Object(rest)) = (&mut status, rest) {
            status.extend(rest);
        }
        status
    }
}

fn time(millis: Millis) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis.min(LATEST_TIME));
    humantime::format_rfc3339_millis(time).to_string()
}

fn evidence(Evidence { stable, candidate, comparison, dropped_copies }: &Evidence) -> Value {
    json!({
        "stable": tally(stable),
        "candidate": tally(candidate),
        "compared": comparison.compared,
        "agreement": comparison.agreement(),
        "outputs": outputs(comparison),
        "dropped_copies": dropped_copies,
    })
}

fn tally(tally: &Tally) -> Value {
    let millis = |quantile| tally.run_times.quantile(quantile).map(|seconds| (seconds * 1e6).round() / 1e3);
    json!({
        "requests": tally.requests(),
        "errors": tally.failed,
        "doubtful": tally.doubtful,
        "run_ms": { "p50": millis(0.5), "p95": millis(0.95), "p99": millis(0.99) },
        "scores": scores(tally),
    })
}

pub(crate) fn scores(tally: &Tally) -> Map<String, Value> {
    let bucket = |(from, to, count): (f64, f64, u64)| json!({ "from": from, "to": to, "count": count });
    tally.scores.iter().map(|(name, it)| (name.clone(), it.buckets().map(bucket).collect())).collect()
}

pub(crate) fn outputs(comparison: &Comparison) -> Map<String, Value> {
    let outputs = comparison.outputs.iter().map(|(name, it)| {
        (
            name.clone(),
            json!({ "method": it.method, "differing": it.differing, "largest_difference": it.largest }),
        )
    });
    outputs.collect()
}
