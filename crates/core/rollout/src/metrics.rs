//! The Prometheus series of rollouts and captures.

use std::sync::atomic::Ordering::Relaxed;

use infermux_metrics::{Page, label, labels};

use crate::capture::Counts;
use crate::status::{STATES, Status};

pub(crate) fn rollout(page: &mut Page, model: &str, status: &Status<'_>) {
    let states =
        page.family("infermux_rollout_state", "gauge", "1 for the state that a model's rollout is in");
    for state in STATES {
        states.sample(labels(&[("model", model), ("state", state)]), u8::from(state == status.name()));
    }
    let mut gauge = |name: &str, help: &str, value: Option<f64>| {
        if let Some(value) = value {
            page.family(name, "gauge", help).sample(label("model", model), value);
        }
    };
    let version = |version: Option<i64>| version.map(|version| version as f64);
    gauge("infermux_rollout_stable_version", "The stable version", version(status.state.choice.stable));
    gauge(
        "infermux_rollout_candidate_version",
        "The version on trial, or last judged",
        version(status.candidate()),
    );
    gauge("infermux_rollout_share", "The share of requests that the candidate answers", Some(status.share()));
    let evidence = status.evidence();
    let agreement = evidence.as_ref().and_then(|evidence| evidence.comparison.agreement());
    gauge("infermux_rollout_agreement", "The share of compared answers that agreed", agreement);
    let dropped = evidence.map(|evidence| evidence.dropped_copies as f64);
    gauge("infermux_rollout_dropped_copies", "The copies that all replicas dropped in this trial", dropped);
    let has_fault = Some(status.state.fault.is_some().into());
    gauge("infermux_rollout_record_failed", "Whether the record cannot be read or written", has_fault);
    if let Some(verdict) = status.verdict {
        let version = verdict.trial.candidate.version.to_string();
        let labels = labels(&[("model", model), ("version", &version), ("verdict", verdict.outcome.name())]);
        page.family(
            "infermux_rollout_verdict_timestamp_seconds",
            "gauge",
            "When the last verdict was reached",
        )
        .sample(labels, verdict.at / 1000);
    }
}

pub(crate) fn capture(page: &mut Page, model: &str, Counts { written, dropped, unsupported }: &Counts) {
    let help = "Requests that were chosen for capture, by what became of them";
    let samples = page.family("infermux_capture_samples_total", "counter", help);
    for (outcome, count) in [("written", written), ("dropped", dropped), ("unsupported", unsupported)] {
        samples.sample(labels(&[("model", model), ("outcome", outcome)]), count.load(Relaxed));
    }
}
