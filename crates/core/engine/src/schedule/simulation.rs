//! The batcher under simulated load, on a fake clock, on hardware that a test machine lacks: 64
//! cores, an accelerator, a thousand models. Arrivals and noise are seeded, so runs repeat exactly.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::batcher::Batcher;
use super::instances::Instances;
use super::{BatchRules, Grant, Measure, Step, Ticket};

/// Milliseconds for a batch of so many rows of so many tokens, at so many seconds into the run.
type Cost = fn(usize, usize, f64) -> f64;

/// Batching saves nothing.
const CPU: Cost = |rows, tokens, _| 0.3 * (rows * tokens) as f64;
/// A launch costs as much as 50 rows.
const ACCELERATOR: Cost = |rows, _, _| 5.0 + 0.1 * rows as f64;

#[derive(Clone)]
struct Scenario {
    models: usize,
    instances: usize,
    cost: Cost,
    tokens: std::ops::RangeInclusive<usize>,
    /// Poisson arrivals a second, over all models.
    rate: f64,
    seconds: f64,
    target_ms: Option<f64>,
    deadline_ms: Option<f64>,
}

const BASE: Scenario = Scenario {
    models: 1,
    instances: 1,
    cost: CPU,
    tokens: 32..=32,
    rate: 0.0,
    seconds: 20.0,
    target_ms: None,
    deadline_ms: None,
};

/// Of the second half of the run, by when the batcher has had time to learn.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    latencies_ms: Vec<f64>,
    batches: usize,
    refused: usize,
    /// Admitted, and then expired in the queue.
    lost: usize,
    longest_queue: usize,
}

impl Outcome {
    fn percentile(&self, share: f64) -> f64 {
        self.latencies_ms[((self.latencies_ms.len() - 1) as f64 * share) as usize]
    }

    fn mean_batch(&self) -> f64 {
        self.latencies_ms.len() as f64 / self.batches as f64
    }

    fn rate_within(&self, limit_ms: f64, scenario: &Scenario) -> f64 {
        self.latencies_ms.partition_point(|&latency| latency <= limit_ms) as f64 / (scenario.seconds / 2.0)
    }
}

enum Event {
    Arrival,
    Ended(usize, Grant, Duration, Vec<Instant>),
    Alarm(usize),
}

fn millis(count: f64) -> Duration {
    Duration::from_secs_f64(count / 1000.0)
}

fn simulate(scenario: &Scenario) -> Outcome {
    let mut rules = BatchRules::up_to(64);
    (rules.learns, rules.latency_target) = (true, scenario.target_ms.map(millis));
    let new_batcher = |_| Batcher::new(rules.clone(), Instances::new(scenario.instances, 1));
    let mut batchers: Vec<Batcher<Instant>> = (0..scenario.models).map(new_batcher).collect();
    let mut random = fastrand::Rng::with_seed(6);
    let start = Instant::now();
    let (halfway, end) =
        (start + millis(scenario.seconds * 500.0), start + millis(scenario.seconds * 1000.0));
    let mut events = BTreeMap::from([((start, 0), Event::Arrival)]);
    let mut serials = 1u64..;
    let mut outcome = Outcome::default();
    while let Some(((now, _), event)) = events.pop_first().filter(|((now, _), _)| *now < end) {
        let counts = usize::from(now >= halfway);
        let mut schedule = |moment, event| events.insert((moment, serials.next().unwrap()), event);
        let model = match event {
            Event::Arrival => {
                schedule(now + millis(-1000.0 * (1.0 - random.f64()).ln() / scenario.rate), Event::Arrival);
                let (model, tokens) =
                    (random.usize(..scenario.models), random.usize(scenario.tokens.clone()));
                let plain =
                    Ticket::plain(now, Measure { shape: tokens as u64, rows: 1, bytes: tokens * 8 }, now);
                let ticket =
                    Ticket { deadline: scenario.deadline_ms.map(|limit| now + millis(limit)), ..plain };
                match batchers[model].refusal(&ticket) {
                    Some(_) => outcome.refused += counts,
                    None => batchers[model].push(ticket),
                }
                outcome.longest_queue = outcome.longest_queue.max(counts * batchers[model].waiting());
                model
            }
            Event::Ended(model, grant, took, arrivals) => {
                batchers[model].finish(&grant, Some(took));
                outcome.batches += counts;
                let latencies = arrivals.iter().map(|&arrived| (now - arrived).as_secs_f64() * 1000.0);
                outcome.latencies_ms.extend(latencies.filter(|_| counts == 1));
                model
            }
            Event::Alarm(model) => model,
        };
        loop {
            match batchers[model].step(now, |_| true) {
                Step::Run(grant, arrivals) => {
                    let Measure { shape: tokens, rows, .. } = grant.measure;
                    let cost = (scenario.cost)(rows, tokens as usize, (now - start).as_secs_f64());
                    let took = millis(cost * (0.98 + 0.04 * random.f64()));
                    schedule(now + took, Event::Ended(model, grant, took, arrivals));
                }
                Step::Refuse(..) => outcome.lost += counts,
                Step::WaitUntil(moment) => break drop(events.insert((moment, 0), Event::Alarm(model))),
                Step::Idle => break,
            }
        }
    }
    outcome.latencies_ms.sort_by(f64::total_cmp);
    outcome
}

#[test]
fn runs_repeat_exactly() {
    let scenario = Scenario { cost: ACCELERATOR, rate: 1000.0, seconds: 2.0, ..BASE };
    assert_eq!(simulate(&scenario), simulate(&scenario));
}

#[test]
fn a_lone_request_waits_for_nothing() {
    let outcome = simulate(&Scenario { cost: ACCELERATOR, rate: 5.0, ..BASE });
    assert!(outcome.percentile(0.5) < 5.3, "{}", outcome.percentile(0.5));
}

#[test]
fn batches_stay_at_one_where_they_save_nothing() {
    let outcome = simulate(&Scenario { rate: 200.0, ..BASE });
    assert!(outcome.mean_batch() < 1.2, "{}", outcome.mean_batch());
}

#[test]
fn batches_grow_to_the_limit_on_an_accelerator() {
    let scenario = Scenario { cost: ACCELERATOR, rate: 7000.0, seconds: 4.0, ..BASE };
    let best = 64.0 * 1000.0 / ACCELERATOR(64, 0, 0.0);
    assert!(simulate(&scenario).rate_within(f64::MAX, &scenario) > 0.98 * best);
}

#[test]
fn batches_stop_at_the_knee_of_the_curve() {
    // Past 8 rows the working set leaves the cache.
    let cost: Cost = |rows, _, _| (4.0 + rows as f64) * if rows > 8 { 2.0 } else { 1.0 };
    let scenario = Scenario { cost, rate: 900.0, ..BASE };
    assert!(simulate(&scenario).rate_within(f64::MAX, &scenario) > 0.95 * 8000.0 / 12.0);
}

#[test]
fn a_change_in_costs_is_followed() {
    let cost: Cost =
        |rows, _, seconds| if seconds < 3.0 { 2.0 * rows as f64 } else { 1.9 + 0.1 * rows as f64 };
    let outcome = simulate(&Scenario { cost, rate: 2000.0, seconds: 12.0, ..BASE });
    assert!(outcome.percentile(0.9) < 10.0, "{}", outcome.percentile(0.9));
}

#[test]
fn at_twice_the_sustainable_load_answers_stay_on_time_at_the_peak_rate() {
    let cpu = |instances| Scenario { instances, tokens: 8..=256, target_ms: Some(400.0), ..BASE };
    let per_core = 1000.0 / CPU(1, 132, 0.0);
    let accelerator = Scenario { cost: ACCELERATOR, seconds: 3.0, target_ms: Some(40.0), ..BASE };
    for (scenario, peak) in [
        (Scenario { seconds: 200.0, ..cpu(1) }, per_core),
        (Scenario { seconds: 8.0, ..cpu(64) }, 64.0 * per_core),
        (accelerator, 64.0 * 1000.0 / ACCELERATOR(64, 0, 0.0)),
    ] {
        let scenario = Scenario { rate: 2.0 * peak, ..scenario };
        let (outcome, target) = (simulate(&scenario), scenario.target_ms.unwrap());
        assert!(outcome.percentile(0.99) <= target, "p99 {} of {target}", outcome.percentile(0.99));
        assert!(outcome.rate_within(target, &scenario) >= 0.95 * peak, "{peak}");
        assert!(outcome.refused > 0 && outcome.lost == 0);
        assert!((outcome.longest_queue as f64) < 2.0 * peak * target / 1000.0);
    }
}

#[test]
fn a_target_refuses_nothing_under_moderate_load() {
    let outcome =
        simulate(&Scenario { instances: 64, rate: 5000.0, seconds: 4.0, target_ms: Some(50.0), ..BASE });
    assert_eq!(outcome.refused, 0);
}

#[test]
fn a_target_holds_batches_below_the_most_efficient_size() {
    let outcome =
        simulate(&Scenario { cost: ACCELERATOR, rate: 9000.0, seconds: 3.0, target_ms: Some(18.0), ..BASE });
    assert!(outcome.percentile(0.99) <= 18.0, "{}", outcome.percentile(0.99));
    assert!((8.0..32.0).contains(&outcome.mean_batch()), "{}", outcome.mean_batch());
}

#[test]
fn doomed_requests_are_refused_on_arrival() {
    let scenario = Scenario { rate: 200.0, deadline_ms: Some(100.0), ..BASE };
    let outcome = simulate(&scenario);
    assert!(outcome.lost * 20 < outcome.refused, "{} lost, {} refused", outcome.lost, outcome.refused);
    let on_time = outcome.rate_within(100.0, &scenario);
    assert!(on_time > 0.9 * 1000.0 / CPU(1, 32, 0.0), "{on_time}");
}

#[test]
fn a_thousand_models_answer_as_one_would() {
    let outcome = simulate(&Scenario { models: 1000, rate: 5000.0, seconds: 4.0, ..BASE });
    assert!(outcome.percentile(0.9) < 1.05 * CPU(1, 32, 0.0), "{}", outcome.percentile(0.9));
}
