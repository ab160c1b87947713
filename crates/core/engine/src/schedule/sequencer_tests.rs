use infermux_model::Owner;
use infermux_model::scheduling::SizeRules;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const IDLE: Duration = Duration::from_secs(1);

fn key(id: u64) -> SequenceKey {
    SequenceKey { owner: Owner::Nobody, id: SequenceId::Number(id) }
}

/// Items are a sequence's id and the step's number within it.
struct Harness {
    sequencer: Sequencer<(u64, u32), ()>,
    now: Instant,
}

impl Harness {
    fn new(instances: usize, places: usize, keeps_row: bool) -> Self {
        let size = SizeRules { max_rows: if keeps_row { places } else { 2 }, ..SizeRules::default() };
        let rules = SequenceRules { size, places, keeps_row, idle_timeout: IDLE };
        Self { sequencer: Sequencer::new(rules, Instances::new(instances, 1)), now: Instant::now() }
    }

    fn ticket(&self, item: (u64, u32)) -> Ticket<(u64, u32)> {
        Ticket::plain(item, Measure { shape: 1, rows: 1, bytes: 4 }, self.now)
    }

    /// Step 0 starts its sequence.
    fn push(&mut self, id: u64, number: u32, end: bool) {
        let step = SequenceStep { id: SequenceId::Number(id), start: number == 0, end };
        self.sequencer.push(&key(id), &step, self.ticket((id, number)), || ());
    }

    fn complete(&mut self, grant: &Grant, rows: &Rows<(u64, u32)>) {
        for (id, _) in rows.iter().flatten() {
            self.sequencer.end_step(self.now, &key(*id), 0);
        }
        self.sequencer.finish(grant);
    }

    fn run(&mut self) -> Rows<(u64, u32)> {
        let Step::Run(grant, rows) = self.sequencer.step(self.now) else { return Vec::new() };
        self.complete(&grant, &rows);
        rows
    }

    fn refusal(&mut self) -> Option<((u64, u32), Refusal)> {
        let Step::Refuse(item, refusal) = self.sequencer.step(self.now) else { return None };
        Some((item, refusal))
    }
}

#[test]
fn a_direct_sequence_keeps_its_row() {
    let mut harness = Harness::new(1, 3, true);
    harness.push(1, 0, false);
    harness.push(2, 0, false);
    assert_eq!(harness.run(), [Some((1, 0)), Some((2, 0))]);
    harness.push(2, 1, false);
    assert_eq!(harness.run(), [None, Some((2, 1))]);
}

#[test]
fn a_step_needs_a_live_sequence() {
    let mut harness = Harness::new(1, 2, true);
    harness.push(1, 1, false);
    assert_eq!(harness.refusal(), Some(((1, 1), Refusal::SequenceNotStarted)));
    harness.push(2, 0, true);
    harness.push(2, 1, false);
    assert_eq!(harness.refusal(), Some(((2, 1), Refusal::SequenceNotStarted)));
}

#[test]
fn an_idle_sequence_gives_its_place_to_the_backlog() {
    let mut harness = Harness::new(1, 1, true);
    harness.push(1, 0, false);
    harness.push(2, 0, false);
    assert_eq!(harness.run(), [Some((1, 0))]);
    assert!(matches!(harness.sequencer.step(harness.now), Step::WaitUntil(due) if due == harness.now + IDLE));
    harness.now += IDLE;
    assert_eq!(harness.run(), [Some((2, 0))]);
    harness.push(1, 1, false);
    assert_eq!(harness.refusal(), Some(((1, 1), Refusal::SequenceNotStarted)));
}

#[test]
fn a_timeout_applies_in_the_backlog() {
    let mut harness = Harness::new(1, 1, true);
    harness.push(1, 0, false);
    harness.run();
    let impatient = Ticket { queue_timeout: Some(IDLE / 2), ..harness.ticket((2, 0)) };
    harness.sequencer.push(
        &key(2),
        &SequenceStep { id: SequenceId::Number(2), start: true, end: false },
        impatient,
        || (),
    );
    harness.now += IDLE / 2;
    assert_eq!(harness.refusal(), Some(((2, 0), Refusal::SequenceTimeout)));
    assert_eq!(harness.sequencer.waiting(), 0);
}

#[test]
fn a_cancelled_step_ends_its_sequence() {
    let mut harness = Harness::new(1, 1, true);
    harness.push(1, 0, false);
    harness.push(1, 1, false);
    let Step::Run(grant, rows) = harness.sequencer.step(harness.now) else { panic!("the start must run") };
    harness.sequencer.abort(harness.now, &key(1));
    harness.complete(&grant, &rows);
    assert_eq!(harness.refusal(), Some(((1, 1), Refusal::SequenceBroken)));
    assert!(harness.sequencer.sequences.is_empty());
}

#[test]
fn owners_of_one_id_have_separate_sequences_with_different_ids_for_the_model() {
    let mut harness = Harness::new(1, 2, true);
    harness.push(1, 0, false);
    let other = SequenceKey { owner: Owner::Key("other".into()), ..key(1) };
    for (number, start) in [(1, false), (0, true)] {
        let step = SequenceStep { id: other.id.clone(), start, end: false };
        harness.sequencer.push(&other, &step, harness.ticket((9, number)), || ());
    }
    assert_eq!(harness.refusal(), Some(((9, 1), Refusal::SequenceNotStarted)));
    assert_eq!(harness.run(), [Some((1, 0)), Some((9, 0))]);
    assert_eq!(harness.sequencer.model_id(&key(1)), Some(&other.id));
    assert!(harness.sequencer.model_id(&other).is_some_and(|id| *id != other.id));
}

#[test]
fn under_the_oldest_strategy_a_step_of_another_shape_ends_the_delay() {
    let mut harness = Harness::new(1, 4, false);
    harness.sequencer.rules.size.delay = IDLE / 2;
    harness.push(1, 0, false);
    assert_eq!(harness.run(), []);
    let wide = Ticket::plain((2, 0), Measure { shape: 2, rows: 1, bytes: 8 }, harness.now);
    harness.sequencer.push(&key(2), &SequenceStep { id: key(2).id, start: true, end: false }, wide, || ());
    assert_eq!(harness.run(), [Some((1, 0))]);
    assert_eq!(harness.run(), []);
}

#[test]
fn a_retried_step_runs_alone_in_its_row() {
    let mut harness = Harness::new(1, 2, true);
    harness.push(1, 0, false);
    harness.push(2, 0, false);
    let Step::Run(grant, _) = harness.sequencer.step(harness.now) else { panic!("the starts must run") };
    for id in [1, 2] {
        let alone = Measure { shape: Measure::ALONE, rows: 1, bytes: 4 };
        harness.sequencer.repeat(&key(id), Ticket::plain((id, 0), alone, harness.now), true);
    }
    harness.sequencer.finish(&grant);
    assert_eq!(harness.run(), [Some((1, 0))]);
    assert_eq!(harness.run(), [None, Some((2, 0))]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

    #[test]
    fn no_step_runs_after_a_missing_one_and_every_place_is_given_up(
        actions in prop::collection::vec((1..6u64, 0..5u8), 0..120),
        places in 1..4usize,
        keeps_row: bool,
    ) {
        let mut harness = Harness::new(1, places, keeps_row);
        let (mut sent, mut ran, mut ended) = ([0u32; 6], [0u32; 6], 0);
        let mut running = None::<(Grant, Rows<(u64, u32)>)>;
        let rest = (1..6).map(|id| (id, 5)).chain([(1, 2); 4]);
        for (id, action) in actions.into_iter().chain(rest) {
            match action {
                0 | 1 => {
                    harness.push(id, sent[id as usize], false);
                    sent[id as usize] += 1;
                }
                2 => running.take().iter().for_each(|(grant, rows)| harness.complete(grant, rows)),
                3 => harness.sequencer.withdraw(harness.now, |item| *item == (id, sent[id as usize] / 2)),
                4 => harness.sequencer.abort(harness.now, &key(id)),
                _ => {
                    harness.sequencer.withdraw(harness.now, |item| item.0 == id);
                    harness.sequencer.abort(harness.now, &key(id));
                }
            }
            loop {
                match harness.sequencer.step(harness.now) {
                    Step::Run(grant, rows) => {
                        for &(id, number) in rows.iter().flatten() {
                            prop_assert_eq!(number, ran[id as usize]);
                            ran[id as usize] += 1;
                        }
                        running = Some((grant, rows));
                    }
                    Step::Refuse(..) => ended += 1,
                    _ => break,
                }
            }
        }
        let Sequencer { sequences, model_ids, backlog, idle, by_instance, waiting, .. } = &harness.sequencer;
        prop_assert_eq!(ended + ran.iter().sum::<u32>(), sent.iter().sum::<u32>());
        prop_assert_eq!([sequences.len(), model_ids.len(), backlog.len(), idle.len(), by_instance[0].used, *waiting], [0; 6]);
    }

    #[test]
    fn steps_run_in_order_one_at_a_time_in_one_place(
        actions in prop::collection::vec((1..8u64, any::<bool>()), 0..80),
        instances in 1..3usize,
        places in 1..4usize,
        keeps_row: bool,
    ) {
        const LAST: u32 = 5;
        let mut harness = Harness::new(instances, places, keeps_row);
        let (mut sent, mut ran, mut homes) = ([0u32; 8], [0u32; 8], [None; 8]);
        let mut running = VecDeque::<(Grant, Rows<(u64, u32)>)>::new();
        let rest = (0..100).flat_map(|_| (1..8).map(|id| (id, true)));
        for (id, completes) in actions.into_iter().chain(rest) {
            if sent[id as usize] <= LAST {
                harness.push(id, sent[id as usize], sent[id as usize] == LAST);
                sent[id as usize] += 1;
            }
            if let Some((grant, rows)) = running.pop_front_if(|_| completes) {
                harness.complete(&grant, &rows);
            }
            while let Step::Run(grant, rows) = harness.sequencer.step(harness.now) {
                for (row, (id, number)) in rows.iter().enumerate().filter_map(|(row, it)| Some((row, (*it)?))) {
                    prop_assert!(running.iter().flat_map(|(_, rows)| rows).flatten().all(|it| it.0 != id));
                    prop_assert_eq!(number, ran[id as usize]);
                    ran[id as usize] += 1;
                    let home = (grant.instance, keeps_row.then_some(row));
                    prop_assert_eq!(*homes[id as usize].get_or_insert(home), home);
                }
                running.push_back((grant, rows));
            }
        }
        prop_assert_eq!(&ran[1..], [LAST + 1; 7]);
        prop_assert!(harness.sequencer.sequences.is_empty());
    }
}
