//! Whole trials on made-up traffic, with fixed seeds, to measure how often the judge is wrong.

use std::time::Duration;

use fastrand::Rng;

use crate::evidence::{Evidence, Tally};
use crate::judge::{Case, Finding, judge};
use crate::settings::{RolloutSettings, Stage};
use crate::trial::JUDGE_EVERY;

#[derive(Clone, Copy, Default)]
struct Version {
    errors: f64,
    /// The median of its run times, which are log-normal. With 0, they are not simulated.
    millis: f64,
}

impl Version {
    fn failing(errors: f64) -> Self {
        Self { errors, millis: 0.0 }
    }

    /// How many requests it answers before the next that fails.
    fn answers_to_come(self, random: &mut Rng) -> u64 {
        if self.errors == 0.0 {
            u64::MAX
        } else {
            ((1.0 - random.f64()).ln() / (1.0 - self.errors).ln()) as u64
        }
    }

    /// Says whether any failed.
    fn serve(self, mut requests: u64, to_come: &mut u64, tally: &mut Tally, random: &mut Rng) -> bool {
        let failed = tally.failed;
        while requests > *to_come {
            (tally.answered, tally.failed) = (tally.answered + *to_come, tally.failed + 1);
            requests -= *to_come + 1;
            *to_come = self.answers_to_come(random);
        }
        *to_come -= requests;
        if self.millis == 0.0 {
            tally.answered += requests;
        } else {
            for _ in 0..requests {
                let normal = (random.f64() + random.f64() + random.f64() - 1.5) * 2.0;
                let seconds = self.millis * (0.5 * normal).exp() / 1e3;
                tally.add_answer(Some(Duration::from_secs_f64(seconds)), &Vec::new());
            }
        }
        tally.failed > failed
    }
}

/// How many requests the candidate had had when it was rejected; `None` if it passed every stage.
fn trial(settings: &RolloutSettings, stable: Version, candidate: Version, random: &mut Rng) -> Option<u64> {
    let (mut earlier, mut requests) = (Tally::default(), 0u64);
    let mut to_come = [stable, candidate].map(|version| version.answers_to_come(random));
    for &stage in &settings.stages {
        let others = if let Stage::Canary(share) = stage { (1.0 / share - 1.0).round() as u64 } else { 1 };
        let mut evidence = Evidence::default();
        loop {
            requests += 1;
            stable.serve(others, &mut to_come[0], &mut evidence.stable, random);
            let has_failed = candidate.serve(1, &mut to_come[1], &mut evidence.candidate, random);
            if has_failed || requests.is_multiple_of(JUDGE_EVERY) {
                let case = Case { stage, age: Duration::ZERO, evidence: &evidence, earlier: &earlier };
                match judge(settings, &case) {
                    Finding::Undecided => {}
                    Finding::Passed => break,
                    Finding::Rejected(_) => return Some(requests),
                }
            }
        }
        earlier.merge(&evidence.stable);
    }
    None
}

/// The share of `trials` that end in a rejection within `requests`.
fn rejected(stages: &[&str], [stable, candidate]: [Version; 2], requests: u64, trials: u32) -> f64 {
    let (settings, mut random) = (RolloutSettings::with_stages(stages), Rng::with_seed(1));
    let ends = (0..trials).filter_map(|_| trial(&settings, stable, candidate, &mut random));
    let share = ends.filter(|end| *end <= requests).count() as f64 / f64::from(trials);
    println!("{stages:?}, errors {} and {}: {share}", stable.errors, candidate.errors);
    share
}

/// It is likeliest where both fail about 1.5% of requests.
#[test]
fn an_equal_version_is_rejected_under_once_in_a_hundred() {
    for (errors, trials) in [(0.0, 1), (0.005, 500), (0.015, 3000), (0.05, 500), (0.3, 300)] {
        let share = rejected(&["shadow", "5%", "50%"], [Version::failing(errors); 2], u64::MAX, trials);
        assert!(share < 0.01, "{errors}: {share}");
    }
}

/// Chance alone keeps it to five failures or fewer in one trial of sixteen, and to four in one of forty.
#[test]
fn five_percent_of_errors_are_caught_within_200_requests() {
    let versions = [Version::default(), Version::failing(0.05)];
    assert!(rejected(&["5%"], versions, 200, 2000) > 0.96);
    assert!(rejected(&["shadow"], versions, 200, 2000) > 0.92);
    assert!(rejected(&["shadow"], versions, 400, 2000) > 0.99);
    assert_eq!(rejected(&["shadow"], versions, u64::MAX, 2000), 1.0);
}

#[test]
fn a_slowdown_is_caught_only_beyond_the_limit() {
    let taking = |millis| Version { errors: 0.0, millis };
    assert_eq!(rejected(&["shadow"], [taking(10.0), taking(13.0)], u64::MAX, 50), 0.0);
    assert_eq!(rejected(&["shadow"], [taking(0.01), taking(0.1)], u64::MAX, 10), 0.0);
    assert_eq!(rejected(&["shadow"], [taking(10.0), taking(30.0)], 200, 50), 1.0);
}
