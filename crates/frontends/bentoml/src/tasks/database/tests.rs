use std::collections::HashSet;

use super::limits::{KEPT_FOR, OVERHEAD};
use super::*;

const SMALL: Limits = Limits { tasks: 12, bytes: 64_000, result_bytes: 16_000 };
const NOW: SystemTime = SystemTime::UNIX_EPOCH;

fn task(id: impl ToString) -> Owned {
    Owned { id: id.to_string(), owner: None }
}

fn record(bytes: usize) -> Record {
    Record { body: vec![7; bytes].into(), ..Record::default() }
}

fn submit(database: &mut Database, id: &str, bytes: usize) -> Result<(), NoRoom> {
    database.submit(&task(id), "/a", &record(bytes), NOW).unwrap()
}

fn run(database: &mut Database, id: &str, result_bytes: usize) {
    assert_eq!(database.claim(vec![id.into()]).unwrap().len(), 1);
    database.finish(id, State::Completed, &record(result_bytes), NOW).unwrap();
}

fn state(database: &mut Database, id: &str) -> Option<State> {
    database.status(&task(id)).unwrap().map(|status| status.state)
}

#[test]
fn only_ended_tasks_make_room_and_only_for_what_then_fits() {
    let folder = tempfile::tempdir().unwrap();
    let database = &mut Database::open(folder.path(), SMALL, NOW).unwrap();
    for id in ["old", "huge", "large"] {
        submit(database, id, 10_000).unwrap();
    }
    assert_eq!(submit(database, "more", 20_000), Err(NoRoom::ForNow));
    assert_eq!(submit(database, "more", 48_000), Err(NoRoom::Ever));
    run(database, "old", 20_000);
    run(database, "huge", 50_000);
    assert_eq!(["old", "huge"].map(|id| state(database, id)), [Some(State::Completed), Some(State::Failed)]);
    run(database, "large", 30_000);
    assert_eq!(["old", "large"].map(|id| state(database, id)), [None, Some(State::Completed)]);
}

#[test]
fn a_task_leaves_a_day_after_it_ends_and_the_file_shrinks() {
    let folder = tempfile::tempdir().unwrap();
    let database = &mut Database::open(folder.path(), LIMITS, NOW).unwrap();
    ["ended", "queued"].into_iter().for_each(|id| submit(database, id, 1).unwrap());
    run(database, "ended", 3 << 20);
    database.expire(NOW + KEPT_FOR).unwrap();
    assert_eq!(database.result(&task("ended")).unwrap().unwrap().1.unwrap().body, record(3 << 20).body);
    database.expire(NOW + KEPT_FOR * 2).unwrap();
    assert_eq!(["ended", "queued"].map(|id| state(database, id)), [None, Some(State::InProgress)]);
    assert!(folder.path().join(FILE).metadata().unwrap().len() < 1 << 20);
}

#[test]
fn a_result_is_in_memory_once_however_many_fetch_it() {
    let folder = tempfile::tempdir().unwrap();
    let database = &mut Database::open(folder.path(), SMALL, NOW).unwrap();
    submit(database, "a", 1).unwrap();
    run(database, "a", 100);
    let [first, second] = ["a"; 2].map(|id| database.result(&task(id)).unwrap().unwrap().1.unwrap().body);
    assert_eq!(first.as_ptr(), second.as_ptr());
}

#[test]
fn whatever_replicas_do_and_whenever_they_die_each_task_runs_at_most_once_within_the_limits() {
    for seed in 0..4 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let open = || {
            let database = Database::open(folder.path(), SMALL, NOW).unwrap();
            database.connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
            (database, Vec::<String>::new())
        };
        let mut replicas = [open(), open(), open()];
        let (mut waiting, mut begun) = (HashSet::new(), HashSet::new());
        for step in 0..400 {
            let (database, running) = &mut replicas[random.usize(..3)];
            match random.u8(..10) {
                0..=2 => {
                    if submit(database, &step.to_string(), random.usize(..9000)).is_ok() {
                        waiting.insert(step.to_string());
                    }
                }
                3 | 4 => {
                    // It asks for every task, and not only for those that it is offered.
                    let mut ids: Vec<_> = (0..step).rev().take(40).map(|it: i32| it.to_string()).collect();
                    ids.retain(|_| random.bool());
                    for Claimed { id, .. } in database.claim(ids).unwrap() {
                        assert!(waiting.remove(&id) && begun.insert(id.clone()), "seed {seed}: {id}");
                        running.push(id);
                    }
                }
                5 | 6 => {
                    if let Some(id) = running.pop() {
                        let was_live = state(database, &id) == Some(State::InProgress);
                        database.finish(&id, State::Completed, &record(random.usize(..16_000)), NOW).unwrap();
                        assert_eq!(state(database, &id) == Some(State::Completed), was_live, "seed {seed}");
                    }
                }
                7 => {
                    let id = random.i32(step - 10..=step).to_string();
                    database.cancel(&task(&id), NOW).unwrap();
                    waiting.remove(&id);
                }
                8 => database.recover(NOW).unwrap(),
                _ => (*database, *running) = open(),
            }
            let query = "SELECT tasks, bytes, (SELECT count(*) FROM tasks),
                (SELECT coalesce(sum(length(data)), 0) FROM bodies) FROM totals";
            let (tasks, bytes, rows, stored): (i64, i64, i64, i64) =
                database.connection.query_row(query, [], |row| row.try_into()).unwrap();
            assert!(tasks == rows && tasks <= SMALL.tasks, "seed {seed}");
            assert!(stored <= bytes && bytes <= (stored + rows * OVERHEAD).min(SMALL.bytes), "seed {seed}");
        }
        drop(replicas);
        let (mut last, _) = open();
        let queued = last.queued(&["/a"], 100).unwrap().into_iter().map(|(id, _)| id);
        assert_eq!(queued.collect::<HashSet<_>>(), waiting, "seed {seed}");
        assert!(begun.len() > 20 && begun.iter().all(|id| state(&mut last, id) != Some(State::InProgress)));
    }
}
