//! Says what a stage's evidence shows: that the candidate has passed, is worse than allowed, or neither yet.
//!
//! It is asked again and again as requests come, so a bound that is crossed by chance once in twenty looks
//! would reject every version in the end. A rejection therefore needs a log-likelihood ratio of 8, which
//! chance reaches in about one trial of 400 however often it is looked at. `simulation` measures the whole.

use std::time::Duration;

use serde::Serialize;

use crate::evidence::{Comparison, Evidence, Tally};
use crate::settings::{RolloutSettings, Stage, percent};

const CONCLUSIVE: f64 = 8.0;
/// A stage does not end while the evidence against the candidate is this strong.
const SUSPICIOUS: f64 = 1.5;
const FEWEST_FAILURES: f64 = 5.0;
const FEWEST_RUNS: u64 = 10;
/// A version that gets little traffic runs on cold caches, which can double a time of microseconds.
const NEGLIGIBLE_SECONDS: f64 = 0.0005;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Finding {
    Undecided,
    Passed,
    /// With the reason.
    Rejected(String),
}

/// The stage that is being judged.
pub(crate) struct Case<'a> {
    pub stage: Stage,
    pub age: Duration,
    pub evidence: &'a Evidence,
    /// The stable version's, over the stages before this one.
    pub earlier: &'a Tally,
}

/// What keeps a candidate in its stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wait {
    /// It has not loaded on this replica.
    Load,
    /// It gets no requests on this replica, and the status says why.
    Problem,
    Requests,
    Comparisons,
    Duration,
    /// These three are suspicions, which more requests will confirm or clear.
    Errors,
    Agreement,
    Latency,
    Operator,
}

enum Doubt {
    None,
    /// The stage must go on.
    Open,
    Shown(String),
}

#[derive(Clone, Copy)]
struct Rate {
    count: f64,
    of: f64,
}

impl Rate {
    fn new(count: u64, of: u64) -> Self {
        Self { count: count as f64, of: of as f64 }
    }

    fn share(self) -> f64 {
        self.count / self.of.max(1.0)
    }

    /// The log of how much likelier these counts are at their own rate than at `rate`.
    fn against(self, rate: f64) -> f64 {
        let term =
            |count: f64, expected: f64| if count > 0.0 { count * (count / expected).ln() } else { 0.0 };
        term(self.count, self.of * rate) + term(self.of - self.count, self.of * (1.0 - rate))
    }

    /// The same, for two rates against one that both have.
    fn apart_from(self, other: Self) -> f64 {
        let common = (self.count + other.count) / (self.of + other.of);
        self.against(common) + other.against(common)
    }
}

pub(crate) fn judge(settings: &RolloutSettings, case: &Case<'_>) -> Finding {
    let mut finding = Finding::Passed;
    for (_, doubt) in doubts(settings, case) {
        match doubt {
            Doubt::None => {}
            Doubt::Open => finding = Finding::Undecided,
            Doubt::Shown(reason) => return Finding::Rejected(reason),
        }
    }
    finding
}

/// It is empty if the candidate has passed.
pub(crate) fn waits(settings: &RolloutSettings, case: &Case<'_>) -> Vec<Wait> {
    let open = doubts(settings, case).into_iter().filter(|(_, doubt)| !matches!(doubt, Doubt::None));
    let mut waits: Vec<_> = open.map(|(wait, _)| wait).collect();
    waits.dedup();
    waits
}

fn doubts(settings: &RolloutSettings, case: &Case<'_>) -> [(Wait, Doubt); 7] {
    let Evidence { stable, candidate, comparison, .. } = case.evidence;
    // Versions are compared over the same time, since what they both depend on may fail or slow down.
    let is_alone = case.stage.share() >= 1.0;
    let stable = if is_alone { case.earlier } else { stable };
    let min_agreement = settings.min_agreement.filter(|_| case.stage == Stage::Shadow);
    let has_requests = candidate.answered >= settings.requests;
    let has_comparisons = min_agreement.is_none() || comparison.compared >= settings.requests;
    let has_lasted = case.age >= settings.duration;
    let is_over = has_requests && has_comparisons && has_lasted;
    let until = |is_met| if is_met { Doubt::None } else { Doubt::Open };

    let failures = |tally: &Tally, doubtful: u64| {
        Rate::new(tally.failed.saturating_add(doubtful), tally.requests().saturating_add(doubtful))
    };
    let errors = |ours: Rate, mut theirs: Rate, is_flawless, what| {
        if is_alone && theirs.of == 0.0 {
            theirs.of = ours.of;
        }
        too_many_errors(ours, theirs, settings.max_errors, is_flawless, what)
    };
    let is_flawless = stable.failed == 0 && case.earlier.failed == 0;
    let (ours, theirs) = (failures(candidate, candidate.doubtful), failures(stable, stable.doubtful));
    [
        (Wait::Requests, until(has_requests)),
        (Wait::Comparisons, until(has_comparisons)),
        (Wait::Duration, until(has_lasted)),
        (Wait::Errors, errors(failures(candidate, 0), failures(stable, 0), is_flawless, "failed")),
        (Wait::Errors, errors(ours, theirs, false, "failed, were refused or were given up on")),
        (Wait::Agreement, min_agreement.map_or(Doubt::None, |least| disagrees(comparison, least, is_over))),
        (Wait::Latency, too_slow(candidate, stable, settings.max_slowdown)),
    ]
}

fn too_many_errors(ours: Rate, theirs: Rate, allowance: f64, is_flawless: bool, what: &str) -> Doubt {
    let allowed = theirs.share() + allowance;
    if ours.count < 2.0 || ours.share() <= allowed || ours.against(allowed) < SUSPICIOUS {
        return Doubt::None;
    }
    // With equal traffic, the ratio needs twelve failures to none. Six in 200 beside a version that has never
    // failed comes by chance in one trial of 200 at worst, and catches a candidate twice as soon.
    let is_plain = is_flawless
        && theirs.of >= f64::max(190.0, 0.9 * ours.of)
        && ours.count >= 6.0
        && ours.share() >= 0.03;
    if !is_plain && (ours.count < FEWEST_FAILURES || ours.apart_from(theirs) < CONCLUSIVE) {
        return Doubt::Open;
    }
    Doubt::Shown(format!(
        "too many errors: {} of its {} requests {what} ({}), against {} of the stable version's, and \
         `max_errors` is {}",
        ours.count,
        ours.of,
        percent(ours.share()),
        percent(theirs.share()),
        percent(allowance),
    ))
}

/// Equal versions always agree, so at the end of the stage the measured share is evidence enough.
fn disagrees(comparison: &Comparison, least: f64, is_over: bool) -> Doubt {
    let agreed = Rate::new(comparison.agreed, comparison.compared);
    let is_below = comparison.agreement().is_some_and(|agreement| agreement < least - 1e-12);
    if !is_below || (!is_over && agreed.against(least) < CONCLUSIVE) {
        return Doubt::None;
    }
    let worst =
        comparison.outputs.iter().filter(|(_, it)| it.differing > 0).max_by_key(|(_, it)| it.differing);
    Doubt::Shown(format!(
        "different answers: {} of {} agreed with the stable version's ({}), and `min_agreement` is {}{}",
        agreed.count,
        agreed.of,
        percent(agreed.share()),
        percent(least),
        worst.map(|(name, _)| format!("; output '{name}' differed most often")).unwrap_or_default(),
    ))
}

/// If the candidate's 95th percentile is within the limit, no more than 5% of its runs are past that.
fn too_slow(candidate: &Tally, stable: &Tally, max_slowdown: f64) -> Doubt {
    let (ours, theirs) = (&candidate.run_times, &stable.run_times);
    let Some(usual) = theirs.quantile(0.95) else { return Doubt::None };
    let limit = f64::max(usual * max_slowdown, usual + NEGLIGIBLE_SECONDS);
    let slow = Rate::new(ours.longer_than(limit), ours.count());
    let expected = Rate::new(theirs.count().div_ceil(20), theirs.count());
    let strength = if slow.share() > expected.share() { slow.apart_from(expected) } else { 0.0 };
    if strength < SUSPICIOUS {
        return Doubt::None;
    }
    if strength < CONCLUSIVE || ours.count().min(theirs.count()) < FEWEST_RUNS {
        return Doubt::Open;
    }
    Doubt::Shown(format!(
        "too slow: the p95 of its run time is {:.2} ms over {} runs, against the stable version's {:.2} ms, \
         and `max_slowdown` is {max_slowdown}",
        ours.quantile(0.95).unwrap_or(limit) * 1e3,
        ours.count(),
        usual * 1e3,
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn tally(answered: u64, failed: u64) -> Tally {
        Tally { answered, failed, ..Tally::default() }
    }

    fn finding(settings: &RolloutSettings, evidence: &Evidence, seconds: u64) -> Finding {
        let (stage, age) = (settings.stages[0], Duration::from_secs(seconds));
        judge(settings, &Case { stage, age, evidence, earlier: &Tally::default() })
    }

    fn between(stage: &str, stable: Tally, candidate: Tally) -> Finding {
        finding(
            &RolloutSettings::with_stages(&[stage]),
            &Evidence { stable, candidate, ..Default::default() },
            0,
        )
    }

    #[test]
    fn a_stage_needs_its_requests_and_its_duration() {
        let settings =
            RolloutSettings { duration: Duration::from_secs(60), ..RolloutSettings::with_stages(&["5%"]) };
        let after = |answered, seconds| {
            finding(&settings, &Evidence { candidate: tally(answered, 0), ..Evidence::default() }, seconds)
        };
        assert_eq!([after(999, 60), after(1000, 59)], [Finding::Undecided, Finding::Undecided]);
        assert_eq!(after(1000, 60), Finding::Passed);
    }

    #[test]
    fn only_errors_beyond_the_stable_versions_and_the_allowance_count() {
        assert_eq!(between("50%", tally(8000, 2000), tally(8000, 2000)), Finding::Passed);
        assert_eq!(between("50%", tally(100_000, 0), tally(100_000, 900)), Finding::Passed);
        assert!(matches!(between("50%", tally(100_000, 0), tally(100_000, 1200)), Finding::Rejected(_)));
        assert!(matches!(between("100%", tally(0, 0), tally(0, 10)), Finding::Rejected(_)));
        let refused = Tally { doubtful: 20, ..Tally::default() };
        assert!(matches!(between("5%", tally(400, 0), refused), Finding::Rejected(_)));
    }

    #[test]
    fn a_short_stage_goes_on_while_the_candidate_is_suspected() {
        let settings = RolloutSettings { requests: 10, ..RolloutSettings::with_stages(&["50%"]) };
        let evidence = Evidence { stable: tally(14, 0), candidate: tally(10, 4), ..Evidence::default() };
        assert_eq!(finding(&settings, &evidence, 0), Finding::Undecided);
        let (stage, age) = (settings.stages[0], Duration::ZERO);
        let case = Case { stage, age, evidence: &evidence, earlier: &Tally::default() };
        assert_eq!(waits(&settings, &case), [Wait::Errors]);
    }

    #[test]
    fn agreement_below_the_least_never_passes() {
        let settings =
            RolloutSettings { min_agreement: Some(0.99), ..RolloutSettings::with_stages(&["shadow"]) };
        let of = |agreed, compared| {
            let comparison = Comparison { agreed, compared, ..Comparison::default() };
            finding(
                &settings,
                &Evidence { candidate: tally(compared, 0), comparison, ..Default::default() },
                0,
            )
        };
        assert_eq!([of(990, 1000), of(98, 100)], [Finding::Passed, Finding::Undecided]);
        assert!(matches!([of(989, 1000), of(0, 2)], [Finding::Rejected(_), Finding::Rejected(_)]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_candidate_with_the_same_counts_is_never_rejected(
            answered in prop_oneof![0..3000u64, any::<u64>()],
            failed in prop_oneof![0..50u64, any::<u64>()],
            micros in prop::collection::vec(1..1_000_000u64, 0..50),
        ) {
            let mut both = tally(answered, failed);
            micros.iter().for_each(|time| both.add_answer(Some(Duration::from_micros(*time)), &Vec::new()));
            let expected = if both.answered >= 1000 { Finding::Passed } else { Finding::Undecided };
            prop_assert_eq!(between("50%", both.clone(), both), expected);
        }
    }
}
