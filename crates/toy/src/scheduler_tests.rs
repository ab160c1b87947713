//! The scheduler's driver, with a model whose batches the test answers by hand.

use std::time::Duration;

use futures_util::FutureExt;
use infermux_model::{Code, Job, Reason, Reply, Request, Response, SequenceId, SequenceStep};

use crate::{Batch, Served, request, serve, values};

async fn manual(config: &str) -> Served {
    let served = serve([("m/1/model.manual", ""), ("m/config.pbtxt", config)]).await;
    assert_eq!(served.server.ready_models().len(), 1, "{:?}", served.server.report());
    served
}

fn named(id: &str) -> Request {
    Request { id: id.into(), ..request(&[1.0]) }
}

fn step(id: &str, sequence: u64, start: bool) -> Request {
    Request {
        sequence: Some(SequenceStep { id: SequenceId::Number(sequence), start, end: false }),
        ..named(id)
    }
}

/// Answers a batch, frees its instance, and gives its requests' ids.
fn answer((_slot, jobs): Batch) -> Vec<String> {
    let answer = |Job { request, responder }: Job| {
        responder.finish(Ok(Response::default()));
        request.id.to_string()
    };
    jobs.into_iter().map(answer).collect()
}

async fn code(reply: Reply) -> Option<Code> {
    reply.single().await.err().map(|error| error.code())
}

impl Served {
    async fn next_batch(&mut self) -> Batch {
        self.batches.recv().await.unwrap()
    }

    /// Keeps the only instance busy until the batch is dropped.
    async fn occupy(&mut self) -> (Reply, Batch) {
        (self.send("m", named("first")).await, self.next_batch().await)
    }
}

#[tokio::test]
async fn a_runtime_written_against_the_traits_is_detected_probed_and_served() {
    let served = serve([("double/1/anything.scale", "2")]).await;
    assert_eq!(values(served.send("double", request(&[1.0, 2.5])).await).await, Ok(vec![2.0, 5.0]));
    let model = &served.server.ready_models()[0];
    assert_eq!((model.platform(), &model.spec().reason), ("scale", &Reason::Probed { max_rows: 64 }));
    assert_eq!(model.config().max_batch_size, 64);
}

#[tokio::test]
async fn the_rows_of_a_joined_batch_go_back_to_their_own_callers() {
    let config = "max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 600000000 }";
    let served = serve([("m/1/model.scale", "10"), ("m/config.pbtxt", config)]).await;
    let (one, two) = (served.send("m", request(&[1.0])).await, served.send("m", request(&[2.0, 3.0])).await);
    assert_eq!((values(one).await, values(two).await), (Ok(vec![10.0]), Ok(vec![20.0, 30.0])));
    assert_eq!(served.server.ready_models()[0].statistics().execution_count, 1);
}

#[tokio::test]
async fn requests_that_queue_behind_a_busy_instance_share_its_next_batch() {
    let mut served = manual("max_batch_size: 2 dynamic_batching {}").await;
    let (_first, busy) = served.occupy().await;
    let mut replies = Vec::new();
    for id in ["a", "b", "c"] {
        replies.push(served.send("m", named(id)).await);
    }
    assert!(served.batches.is_empty());
    answer(busy);
    assert_eq!(answer(served.next_batch().await), ["a", "b"]);
    assert_eq!(answer(served.next_batch().await), ["c"]);
}

#[tokio::test]
async fn the_timer_starts_a_batch_that_stays_short_and_ends_a_wait_that_is_too_long() {
    let mut served =
        manual("max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 1000 }").await;
    let (_first, _busy) = served.occupy().await;
    let impatient = Request { queue_timeout: Some(Duration::from_millis(1)), ..named("late") };
    assert_eq!(code(served.send("m", impatient).await).await, Some(Code::Overloaded));
}

#[tokio::test]
async fn a_caller_that_leaves_gives_up_its_place_in_a_full_queue() {
    let mut served = manual("dynamic_batching { default_queue_policy { max_queue_size: 1 } }").await;
    let (_first, busy) = served.occupy().await;
    let leaver = served.send("m", named("leaver")).await;
    assert_eq!(code(served.send("m", named("refused")).await).await, Some(Code::Overloaded));
    drop(leaver);
    let _next = served.send("m", named("next")).await;
    answer(busy);
    assert_eq!(answer(served.next_batch().await), ["next"]);
    assert_eq!(served.server.ready_models()[0].statistics().failures.cancelled, 1);
}

#[tokio::test]
async fn ordered_answers_wait_for_earlier_ones() {
    let mut served = manual("dynamic_batching { preserve_ordering: true }").await;
    let (first, (slot, jobs)) = served.occupy().await;
    drop(slot);
    let mut second = served.send("m", named("second")).await;
    answer(served.next_batch().await);
    assert!(second.next().now_or_never().is_none());
    drop(jobs);
    assert_eq!((code(first).await, code(second).await), (Some(Code::Internal), None));
}

#[tokio::test]
async fn a_panic_while_a_queued_batch_starts_fails_that_batch_alone() {
    let mut served = manual("").await;
    let (_first, busy) = served.occupy().await;
    let (second, third) = (served.send("m", named("panic")).await, served.send("m", named("third")).await);
    answer(busy);
    assert_eq!(answer(served.next_batch().await), ["third"]);
    assert_eq!((code(second).await, code(third).await), (Some(Code::Internal), None));
    assert!(served.server.is_live());
}

#[tokio::test]
async fn a_sequence_keeps_its_row_and_ends_when_a_step_is_lost() {
    let config = "max_batch_size: 2 sequence_batching { max_sequence_idle_microseconds: 600000000 }";
    let mut served = manual(config).await;
    for (sequence, rows) in [(1, &["start"][..]), (2, &["", "start"])] {
        let _reply = served.send("m", step("start", sequence, true)).await;
        assert_eq!(answer(served.next_batch().await), rows);
    }
    let lost = served.send("m", step("lost", 1, false)).await;
    let running = served.next_batch().await;
    let later = served.send("m", step("later", 1, false)).await;
    drop((lost, running));
    assert_eq!(code(later).await, Some(Code::Aborted));
}
