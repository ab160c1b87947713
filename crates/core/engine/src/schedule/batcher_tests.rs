use std::sync::LazyLock;

use infermux_triton_config::batch_rules;
use infermux_wire::inference::model_queue_policy::TimeoutAction;
use infermux_wire::inference::{ModelDynamicBatching, ModelQueuePolicy};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

fn at(micros: u64) -> Instant {
    *EPOCH + Duration::from_micros(micros)
}

fn ticket(id: u32, rows: usize, arrived: u64) -> Ticket<u32> {
    Ticket::plain(id, Measure { shape: 1, rows, bytes: rows * 4 }, at(arrived))
}

fn shaped(id: u32, shape: u64) -> Ticket<u32> {
    Ticket::plain(id, Measure { shape, rows: 1, bytes: 4 }, at(0))
}

fn batcher(config: ModelDynamicBatching, tickets: impl IntoIterator<Item = Ticket<u32>>) -> Batcher<u32> {
    let mut batcher = Batcher::new(batch_rules(&config, 8, false), Instances::new(1, 1));
    tickets.into_iter().for_each(|ticket| batcher.push(ticket));
    batcher
}

fn with_policy(policy: ModelQueuePolicy) -> ModelDynamicBatching {
    ModelDynamicBatching { default_queue_policy: Some(policy), ..Default::default() }
}

/// The batches that run at `now`, each ending at once.
fn drain(batcher: &mut Batcher<u32>, now: u64) -> Vec<Vec<u32>> {
    let mut batches = Vec::new();
    while let Step::Run(grant, items) = batcher.step(at(now), |_| true) {
        batcher.finish(&grant, None);
        batches.push(items);
    }
    batches
}

#[test]
fn a_batch_stops_short_of_the_maximum_and_nothing_overtakes() {
    let tickets = [ticket(1, 5, 0), ticket(2, 4, 0), ticket(3, 1, 0)];
    assert_eq!(drain(&mut batcher(Default::default(), tickets), 0), [vec![1], vec![2, 3]]);
}

#[test]
fn the_largest_preferred_size_runs_at_once_and_the_rest_waits_out_the_delay() {
    let config = ModelDynamicBatching {
        preferred_batch_size: vec![2, 4],
        max_queue_delay_microseconds: 100,
        ..Default::default()
    };
    let mut batcher = batcher(config, (1..=5).map(|id| ticket(id, 1, 10)));
    assert_eq!(drain(&mut batcher, 10), [vec![1, 2, 3, 4]]);
    assert!(matches!(batcher.step(at(109), |_| true), Step::WaitUntil(due) if due == at(110)));
    assert_eq!(drain(&mut batcher, 110), [vec![5]]);
}

fn patient() -> ModelDynamicBatching {
    ModelDynamicBatching {
        preferred_batch_size: vec![2, 6],
        max_queue_delay_microseconds: 100,
        ..Default::default()
    }
}

#[test]
fn a_batch_that_can_reach_no_preferred_size_does_not_wait() {
    assert_eq!(drain(&mut batcher(patient(), [ticket(1, 7, 0)]), 0), [[1]]);
    assert_eq!(drain(&mut batcher(patient(), [ticket(1, 3, 0), ticket(2, 7, 0)]), 0), [[1], [2]]);
    assert_eq!(drain(&mut batcher(patient(), [ticket(1, 3, 0), ticket(2, 4, 0)]), 0), [[1]]);
    assert_eq!(drain(&mut batcher(patient(), [ticket(1, 3, 0), ticket(2, 4, 0)]), 100), [[1, 2]]);
}

#[test]
fn another_shape_ends_the_delay_of_all_that_came_before_it() {
    assert_eq!(drain(&mut batcher(patient(), [shaped(1, 7), shaped(2, 9)]), 0), [[1]]);
    let mut mixed = batcher(patient(), [shaped(1, 7), shaped(2, 9), shaped(3, 7), shaped(4, 5)]);
    assert_eq!(drain(&mut mixed, 0), [vec![1, 3], vec![2]]);
    assert_eq!(drain(&mut mixed, 100), [[4]]);
}

#[test]
fn under_tensorflow_servings_rules_each_shape_waits_out_its_delay() {
    let mut rules = BatchRules::up_to(8);
    rules.size.delay = Duration::from_micros(100);
    let mut batcher = Batcher::new(rules, Instances::new(1, 1));
    [shaped(1, 7), shaped(2, 9)].into_iter().for_each(|ticket| batcher.push(ticket));
    assert!(drain(&mut batcher, 99).is_empty());
    assert_eq!(drain(&mut batcher, 100), [[1], [2]]);
}

#[test]
fn shapes_do_not_break_each_others_batches() {
    let tickets = [shaped(1, 7), shaped(2, 9), shaped(3, 7), shaped(4, 9)];
    assert_eq!(drain(&mut batcher(Default::default(), tickets), 0), [vec![1, 3], vec![2, 4]]);
    let misfits = [shaped(1, Measure::ALONE), shaped(2, Measure::ALONE)];
    assert_eq!(drain(&mut batcher(Default::default(), misfits), 0), [vec![1], vec![2]]);
}

#[test]
fn priority_one_is_the_most_urgent_unless_the_order_is_reversed() {
    let config = ModelDynamicBatching { priority_levels: 3, default_priority_level: 2, ..Default::default() };
    for (high_first, expected) in [(false, [1, 0, 9, 3]), (true, [3, 0, 9, 1])] {
        let mut batcher = Batcher::new(batch_rules(&config, 8, high_first), Instances::new(1, 1));
        for priority in [3, 0, 9, 1] {
            batcher.push(Ticket { priority, ..ticket(priority as u32, 1, 0) });
        }
        assert_eq!(drain(&mut batcher, 0), [expected]);
    }
}

#[test]
fn a_full_queue_refuses_all_but_inner_steps() {
    let config = with_policy(ModelQueuePolicy { max_queue_size: 1, ..Default::default() });
    let batcher = batcher(config, [ticket(1, 1, 0)]);
    assert_eq!(batcher.refusal(&ticket(2, 1, 0)), Some(Refusal::QueueFull(1)));
    assert_eq!(batcher.refusal(&Ticket { is_nested: true, ..ticket(2, 1, 0) }), None);
}

#[test]
fn requests_are_not_gathered_into_a_queue_that_could_refuse_them() {
    let request = ticket(1, 1, 0).measure;
    assert!(batcher(Default::default(), []).may_coalesce(&request, false));
    let bounded = with_policy(ModelQueuePolicy { max_queue_size: 1, ..Default::default() });
    assert!(!batcher(bounded, []).may_coalesce(&request, true));
}

#[test]
fn a_timeout_that_only_the_request_sets_fires_while_the_instance_is_busy() {
    let mut batcher = batcher(Default::default(), [ticket(1, 8, 0)]);
    assert!(matches!(batcher.step(at(0), |_| true), Step::Run(..)));
    batcher.push(Ticket { queue_timeout: Some(Duration::from_micros(50)), ..ticket(2, 1, 0) });
    assert!(matches!(batcher.step(at(1), |_| true), Step::WaitUntil(due) if due == at(50)));
    assert!(matches!(batcher.step(at(50), |_| true), Step::Refuse(2, Refusal::QueueTimeout)));
}

#[test]
fn the_delay_action_puts_a_late_request_behind_the_others() {
    let timeout_action = TimeoutAction::Delay.into();
    let config = with_policy(ModelQueuePolicy {
        default_timeout_microseconds: 50,
        timeout_action,
        ..Default::default()
    });
    assert_eq!(drain(&mut batcher(config, [ticket(1, 8, 0), ticket(2, 8, 40)]), 60), [vec![2], vec![1]]);
}

#[test]
fn work_avoids_an_instance_that_is_not_ready() {
    let mut batcher: Batcher<u32> = Batcher::new(BatchRules::default(), Instances::new(2, 1));
    let request = ticket(1, 1, 0).measure;
    assert_eq!(batcher.bypass_queue(at(0), &request, |instance| instance == 1).unwrap().instance, 1);
    assert!(batcher.bypass_queue(at(0), &request, |instance| instance == 1).is_none());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn every_request_ends_once_in_a_lawful_batch(
        requests in prop::collection::vec((1..=8usize, 0..3u64, 0..4u64, 0..40u64, 0..300u64), 1..60),
        delay in 0..100u64,
        instances in 1..4usize,
    ) {
        let config = ModelDynamicBatching {
            preferred_batch_size: vec![4],
            max_queue_delay_microseconds: delay,
            priority_levels: 3,
            default_priority_level: 2,
            ..Default::default()
        };
        let mut batcher = Batcher::new(batch_rules(&config, 8, false), Instances::new(instances, 1));
        let arrivals: Vec<u64> = requests.iter().scan(0, |now, it| { *now += it.3; Some(*now) }).collect();
        let (mut ended, mut running) = (Vec::new(), Vec::<(u64, Grant)>::new());
        for now in 0..arrivals[arrivals.len() - 1] + 60 * 50 + 400 {
            for (_, grant) in running.extract_if(.., |(until, _)| *until == now) {
                batcher.finish(&grant, None);
            }
            for id in (0..requests.len()).filter(|&id| arrivals[id] == now) {
                let (rows, shape, priority, _, timeout) = requests[id];
                let plain = Ticket::plain(id, Measure { shape, rows, bytes: rows }, at(now));
                batcher.push(Ticket { priority, queue_timeout: Some(Duration::from_micros(timeout)), ..plain });
            }
            loop {
                match batcher.step(at(now), |_| true) {
                    Step::Run(grant, ids) => {
                        prop_assert_eq!(grant.measure.rows, ids.iter().map(|&id| requests[id].0).sum::<usize>());
                        prop_assert!(grant.measure.rows <= 8);
                        prop_assert!(ids.iter().all(|&id| requests[id].1 == grant.measure.shape));
                        prop_assert!(running.iter().all(|(_, other)| other.instance != grant.instance));
                        running.push((now + 50, grant));
                        ended.extend(ids);
                    }
                    Step::Refuse(id, _) => {
                        prop_assert_eq!(now, arrivals[id] + requests[id].4);
                        ended.push(id);
                    }
                    _ => break,
                }
            }
            if ended.len() == requests.len() {
                break;
            }
        }
        ended.sort_unstable();
        prop_assert_eq!(ended, (0..requests.len()).collect::<Vec<_>>());
    }
}
