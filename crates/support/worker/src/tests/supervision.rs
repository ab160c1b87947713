//! A `Pool` of real processes that crash, hang and fail to load.

use std::sync::Arc;
use std::time::Duration;

use infermux_model::{Code, LoadedFiles, Reply, RequestExecutor, Result};
use parking_lot::Mutex;
use rustix::process::{Pid, test_kill_process};

use super::fake_worker::FakeProgram;
use super::{body, code, jobs, request, slot};
use crate::{Description, Pool, PoolOptions};

/// `loads` is as in [`FakeProgram`].
fn options(loads: &[&'static str]) -> PoolOptions {
    PoolOptions {
        name: "m".into(),
        program: Arc::new(FakeProgram(Mutex::new(Vec::from(loads).into_iter()))),
        caller: Arc::new(infermux_toy::NoModels),
        is_reentrant: true,
        files: LoadedFiles::default(),
        default_instances: 1,
        hang_timeout: None,
        memory_limit: None,
    }
}

fn load(options: PoolOptions) -> Result<(Pool, Description)> {
    let mut pool = Pool::new(options);
    let description = pool.start(1).next_loaded()?;
    pool.finish_loading(&description);
    Ok((pool, description))
}

fn send(pool: &Pool, word: &'static str) -> Reply {
    let (jobs, [reply]) = jobs([request(word)]);
    pool.execute(slot().0, jobs);
    reply
}

fn is_running(process: &str) -> bool {
    test_kill_process(Pid::from_raw(process.parse().unwrap()).unwrap()).is_ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_serves_until_its_pool_is_dropped() {
    let (pool, _) = load(options(&[])).unwrap();
    let process = body(send(&pool, "")).await.unwrap();
    assert!(pool.is_ready(0) && is_running(&process));
    assert_eq!(pool.process_ids(), [process.parse::<u32>().unwrap()]);
    drop(pool);
    assert!(!is_running(&process));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_fails_only_the_request_that_was_running() {
    let (pool, _) = load(options(&[])).unwrap();
    let [before, crash, after] = ["", "crash", ""].map(|word| send(&pool, word));
    assert_eq!(body(crash).await.unwrap_err().message(), "the worker of model 'm' exited with status 3");
    assert_ne!(body(before).await.unwrap(), body(after).await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_was_not_yet_written_is_recovered_from_the_journal() {
    let (pool, _) = load(options(&[])).unwrap();
    let first = pool.process_ids()[0].to_string();
    assert_eq!(body(send(&pool, "crash with the answer buffered")).await, Ok(first));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_worker_is_killed_and_replaced() {
    let (pool, _) = load(PoolOptions { hang_timeout: Some(Duration::from_secs(1)), ..options(&[]) }).unwrap();
    let first = pool.process_ids()[0].to_string();
    let [hang, after] = ["hang", ""].map(|word| send(&pool, word));
    assert_eq!(code(hang).await, Some(Code::DeadlineExceeded));
    assert!(body(after).await.unwrap() != first && !is_running(&first));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_breaks_the_protocol_is_replaced() {
    let (pool, _) = load(options(&[])).unwrap();
    let error = body(send(&pool, "print to the socket")).await.unwrap_err();
    assert!(error.message().contains("could not be understood"), "{error}");
    assert_eq!(code(send(&pool, "")).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_load_gives_the_workers_own_cause() {
    let error = load(options(&["fail"])).err().unwrap();
    assert_eq!((error.message(), error.hint()), ("no weights", Some("add them")));
    let error = load(options(&["exit"])).err().unwrap();
    assert!(error.message().ends_with("status 3 while loading; it last printed: its last line"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_may_restart_with_arguments_but_not_for_ever() {
    assert_eq!(load(options(&["restart"; 3])).unwrap().1.engine, "restarted");
    assert_eq!(load(options(&["restart"; 4])).err().unwrap().code(), Code::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_are_refused_after_a_replacement_fails_until_another_loads() {
    for bad_load in ["fail", "another signature"] {
        let (pool, _) = load(options(&["", bad_load])).unwrap();
        let [crash, waiting] = ["crash", ""].map(|word| send(&pool, word));
        assert_eq!((code(crash).await, code(waiting).await), (Some(Code::Internal), Some(Code::Unavailable)));
        let ready = async {
            while !pool.is_ready(0) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), ready).await.unwrap();
        assert_eq!(code(send(&pool, "")).await, None);
    }
}
