//! What lasts of one model's rollouts, and how each replica's report changes it. Nothing here does I/O.
//!
//! Replicas may see different files for a while, so the record names no one stable version or candidate. It
//! lists what has been proved and rejected, and a trial for each candidate that some replica has. A verdict
//! is final: whichever is written first holds.
//!
//! `docs/reference/rollout-formats.md` describes the stored form.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::evidence::{Evidence, Tally};
use crate::judge::{Case, Finding, judge};
use crate::settings::{Promote, RolloutSettings};

const FORMAT: u32 = 1;
/// The oldest are forgotten, and would only be tried again.
const MAX_VERDICTS: usize = 200;
/// Few enough that none which was forgotten for its age comes back.
const RESTORED_VERDICTS: usize = 16;
const MAX_TRIALS: usize = 4;

/// Since the Unix epoch.
pub(crate) type Millis = u64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    infermux_rollout: u32,
    /// Rises with each change other than to evidence.
    pub step: u64,
    /// Oldest first, as are the next two.
    pub proved: Vec<Identity>,
    pub rejected: Vec<Identity>,
    pub trials: Vec<TrialRecord>,
    /// It stands until the next trial begins.
    pub verdict: Option<Verdict>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub version: i64,
    pub content: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TrialRecord {
    pub candidate: Identity,
    /// The version that was stable when it began.
    pub baseline: i64,
    /// Those that have begun. There is at least one.
    pub stages: Vec<StageRecord>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StageRecord {
    pub stage: String,
    pub since: Millis,
    pub evidence: Evidence,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub outcome: Outcome,
    pub reason: String,
    pub at: Millis,
    pub trial: TrialRecord,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Promoted,
    Rejected,
}

/// What one replica has to say of its candidate.
#[derive(Debug, Clone)]
pub(crate) struct Report {
    pub candidate: Identity,
    pub baseline: i64,
    /// The stage's index, and what has been seen in it since the last report.
    pub stage: usize,
    pub evidence: Evidence,
    /// Its own rejection or an operator's order, with the reason.
    pub verdict: Option<(Outcome, String)>,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        if self == Self::Promoted { "promoted" } else { "rejected" }
    }
}

impl TrialRecord {
    pub fn index(&self) -> usize {
        self.stages.len().saturating_sub(1)
    }

    /// The stable version's, over the stages before the present one.
    pub fn earlier(&self) -> Tally {
        let mut earlier = Tally::default();
        self.stages[..self.index()].iter().for_each(|stage| earlier.merge(&stage.evidence.stable));
        earlier
    }

    fn begin_stage(&mut self, settings: &RolloutSettings, since: Millis) {
        let stage = settings.stage(self.stages.len()).to_string();
        self.stages.push(StageRecord { stage, since, evidence: Evidence::default() });
    }

    fn finding(&self, settings: &RolloutSettings, now: Millis) -> Finding {
        let Some(StageRecord { since, evidence, .. }) = self.stages.last() else { return Finding::Undecided };
        let (stage, age) = (settings.stage(self.index()), Duration::from_millis(now.saturating_sub(*since)));
        judge(settings, &Case { stage, age, evidence, earlier: &self.earlier() })
    }
}

impl Record {
    pub fn seeded(stable: Identity) -> Self {
        let (proved, rejected, trials) = (vec![stable], Vec::new(), Vec::new());
        Self { infermux_rollout: FORMAT, step: 0, proved, rejected, trials, verdict: None }
    }

    pub fn parse(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            infermux_rollout: u32,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let malformed = |error: serde_json::Error| format!("it is not a rollout's record: {error}");
        let Head { infermux_rollout: format } = serde_json::from_slice(json).map_err(malformed)?;
        if format != FORMAT {
            return Err(format!("it has format {format}, and this server reads format {FORMAT}"));
        }
        let record: Self = serde_json::from_slice(json).map_err(malformed)?;
        match record.trials.iter().any(|trial| trial.stages.is_empty()) {
            true => Err("it has a trial with no stage".into()),
            false => Ok(record),
        }
    }

    /// A proof is of these files under this number, since a model's code may act on its number.
    pub fn is_proved(&self, version: i64, content: &str) -> bool {
        self.proved.iter().any(|proved| proved.version == version && proved.content == content)
    }

    /// The version as which these files were rejected. That holds under any number, unless the same files
    /// have also been proved.
    pub fn rejected_as(&self, version: i64, content: &str) -> Option<i64> {
        let is_sound = || self.proved.iter().any(|proved| proved.content == content);
        let mut same = self.rejected.iter().filter(|rejected| rejected.content == content);
        same.find(|rejected| rejected.version == version || !is_sound()).map(|rejected| rejected.version)
    }

    pub fn outcome(&self, Identity { version, content }: &Identity) -> Option<Outcome> {
        match self.is_proved(*version, content) {
            true => Some(Outcome::Promoted),
            false => self.rejected_as(*version, content).map(|_| Outcome::Rejected),
        }
    }

    pub fn trial(&self, candidate: &Identity) -> Option<&TrialRecord> {
        self.trials.iter().find(|trial| trial.candidate == *candidate)
    }

    /// Puts back the verdicts of `known` that this record lacks, as after a lost record was written again
    /// from an older copy.
    pub fn restore(&mut self, known: &Self) {
        for (outcome, all) in [(Outcome::Promoted, &known.proved), (Outcome::Rejected, &known.rejected)] {
            for candidate in &all[all.len().saturating_sub(RESTORED_VERDICTS)..] {
                if self.outcome(candidate).is_none() {
                    self.conclude(candidate, outcome);
                    let verdict = known.verdict.clone().filter(|it| it.trial.candidate == *candidate);
                    self.verdict = verdict.or(self.verdict.take());
                }
            }
        }
    }

    fn conclude(&mut self, candidate: &Identity, outcome: Outcome) {
        self.trials.retain(|trial| trial.candidate != *candidate);
        let list = if outcome == Outcome::Promoted { &mut self.proved } else { &mut self.rejected };
        push_within(list, candidate.clone(), MAX_VERDICTS);
        self.step = self.step.wrapping_add(1);
    }

    /// Begins the candidate's trial if no replica has, adds the evidence, and takes any step that follows.
    pub fn apply(&mut self, report: &Report, settings: &RolloutSettings, now: Millis) {
        if self.outcome(&report.candidate).is_some() {
            return;
        }
        let at = self.trials.iter().position(|trial| trial.candidate == report.candidate);
        let at = at.unwrap_or_else(|| self.begin(report, settings, now));
        let trial = &mut self.trials[at];
        if let Some(stage) = trial.stages.get_mut(report.stage) {
            stage.evidence.merge(&report.evidence);
        }
        let (outcome, reason) = match (report.verdict.clone(), trial.finding(settings, now)) {
            (Some(verdict), _) => verdict,
            (None, Finding::Rejected(reason)) => (Outcome::Rejected, reason),
            (None, Finding::Passed) if !settings.is_last(trial.index()) => {
                trial.begin_stage(settings, now);
                self.step = self.step.wrapping_add(1);
                return;
            }
            (None, Finding::Passed) if settings.promote == Promote::Auto => {
                (Outcome::Promoted, "it passed every stage".into())
            }
            (None, _) => return,
        };
        self.verdict = Some(Verdict { outcome, reason, at: now, trial: trial.clone() });
        self.conclude(&report.candidate, outcome);
    }

    /// Returns the trial's index.
    fn begin(&mut self, report: &Report, settings: &RolloutSettings, now: Millis) -> usize {
        let (candidate, baseline) = (report.candidate.clone(), report.baseline);
        let mut trial = TrialRecord { candidate, baseline, stages: Vec::new() };
        trial.begin_stage(settings, now);
        push_within(&mut self.trials, trial, MAX_TRIALS);
        (self.verdict, self.step) = (None, self.step.wrapping_add(1));
        self.trials.len() - 1
    }
}

fn push_within<T>(list: &mut Vec<T>, item: T, limit: usize) {
    list.drain(..list.len().saturating_sub(limit - 1));
    list.push(item);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn identity(version: i64, content: &str) -> Identity {
        Identity { version, content: content.into() }
    }

    fn report(version: i64, stage: usize, answered: u64, verdict: Option<Outcome>) -> Report {
        let evidence = Evidence { candidate: Tally { answered, ..Tally::default() }, ..Evidence::default() };
        let (candidate, verdict) =
            (identity(version, &version.to_string()), verdict.map(|it| (it, "so".into())));
        Report { candidate, baseline: 1, stage, evidence, verdict }
    }

    #[test]
    fn replicas_pass_the_stages_together() {
        let (settings, mut record) =
            (RolloutSettings::with_stages(&["shadow", "5%"]), Record::seeded(identity(1, "1")));
        let mut stage_after = |stage, answered| {
            record.apply(&report(2, stage, answered, None), &settings, 0);
            record.trials.first().map(TrialRecord::index)
        };
        assert_eq!([stage_after(0, 600), stage_after(0, 600)], [Some(0), Some(1)]);
        // A replica that has not yet learnt of the new stage adds nothing to it.
        assert_eq!([stage_after(0, 5000), stage_after(1, 999), stage_after(1, 1)], [Some(1), Some(1), None]);
        assert!(record.is_proved(2, "2") && !record.is_proved(2, "mended") && !record.is_proved(3, "2"));
    }

    #[test]
    fn verdicts_that_an_older_copy_lacks_are_put_back() {
        let (settings, mut older) = (RolloutSettings::with_stages(&["5%"]), Record::seeded(identity(1, "1")));
        older.apply(&report(2, 0, 0, None), &settings, 0);
        let mut known = older.clone();
        known.apply(&report(2, 0, 0, Some(Outcome::Promoted)), &settings, 0);
        known.apply(&report(3, 0, 0, Some(Outcome::Rejected)), &settings, 0);
        older.restore(&known);
        assert_eq!(Record { step: known.step, ..older.clone() }, known);
        known.restore(&older);
        assert_eq!(known.step, 4);
    }

    #[test]
    fn manual_promotion_waits_in_the_last_stage() {
        let settings = RolloutSettings { promote: Promote::Manual, ..RolloutSettings::with_stages(&["5%"]) };
        let mut record = Record::seeded(identity(1, "1"));
        record.apply(&report(2, 0, 5000, None), &settings, 0);
        assert_eq!((record.trials.len(), record.is_proved(2, "2")), (1, false));
        record.apply(&report(2, 0, 0, Some(Outcome::Promoted)), &settings, 0);
        assert!(record.is_proved(2, "2"));
    }

    #[test]
    fn a_rejection_follows_the_files_unless_they_are_also_proved() {
        let mut record = Record::seeded(identity(1, "good"));
        record.rejected = vec![identity(2, "bad"), identity(3, "good")];
        let found = [(2, "bad"), (9, "bad"), (2, "mended"), (3, "good"), (1, "good"), (9, "good")];
        assert_eq!(
            found.map(|(n, it)| record.rejected_as(n, it)),
            [Some(2), Some(2), None, Some(3), None, None]
        );
    }

    #[test]
    fn the_kept_sample_of_format_1_is_read_and_written_back() {
        let sample = include_bytes!("../tests/samples/record-1.json");
        let record = Record::parse(sample).unwrap();
        let verdict = record.verdict.as_ref().unwrap();
        assert_eq!(record.outcome(&verdict.trial.candidate), Some(Outcome::Rejected));
        assert!(record.is_proved(1, &record.proved[0].content));
        assert!(verdict.trial.stages[0].evidence.comparison.agreement().unwrap() < 0.99);
        let stored: serde_json::Value = serde_json::from_slice(sample).unwrap();
        assert_eq!(serde_json::to_value(&record).unwrap(), stored);
        assert!(Record::parse(br#"{"infermux_rollout": 2}"#).unwrap_err().contains("has format 2"));
        assert!([&b""[..], b"{}", &sample[..sample.len() / 2]].iter().all(|it| Record::parse(it).is_err()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_first_verdict_holds_and_stages_only_advance(
            reports in prop::collection::vec((2..5i64, 0..3usize, 0..1500u64, 0..12u8), 0..40),
        ) {
            let settings = RolloutSettings::with_stages(&["shadow", "5%", "50%"]);
            let mut record = Record::seeded(identity(1, "1"));
            for (version, stage, answered, order) in reports {
                let order = [Outcome::Promoted, Outcome::Rejected].get(usize::from(order)).copied();
                let (before, sent) = (record.clone(), report(version, stage, answered, order));
                record.apply(&sent, &settings, 0);
                for known in (1..5).map(|version| identity(version, &version.to_string())) {
                    let stage_in = |record: &Record| record.trial(&known).map(TrialRecord::index);
                    match (before.outcome(&known), record.outcome(&known)) {
                        (None, None) => prop_assert!(stage_in(&before) <= stage_in(&record)),
                        (None, Some(outcome)) => {
                            let has_passed = outcome == Outcome::Promoted && stage_in(&before) == Some(2);
                            prop_assert!(known == sent.candidate && (order == Some(outcome) || has_passed));
                        }
                        (first, now) => prop_assert_eq!((first, stage_in(&record)), (now, None)),
                    }
                }
                prop_assert_eq!(&Record::parse(&serde_json::to_vec(&record).unwrap()).unwrap(), &record);
            }
        }
    }
}
