//! `InFlightJobs`, with the test in the worker's place.

use std::sync::{Arc, Weak};

use infermux_model::{Code, Error, Owner, Reply, Request, SequenceId, SequenceStep};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{body, code, jobs, request, slot};
use crate::frame::tests::carry;
use crate::frame::{Frame, Header, Outbox, WINDOW, flag, kind};
use crate::in_flight::{Batch, InFlightJobs};
use crate::worker::Event;

/// Jobs are numbered from 1, in the order in which they are sent.
struct Fixture {
    in_flight: InFlightJobs,
    events: UnboundedReceiver<Event>,
    to_worker: Outbox,
}

impl Fixture {
    fn new(is_replacement: bool) -> Self {
        let (sender, events) = unbounded_channel();
        Self { in_flight: InFlightJobs::new(0, sender, is_replacement), events, to_worker: Outbox::default() }
    }

    fn send<const N: usize>(&mut self, requests: [Request; N]) -> ([Reply; N], Weak<()>) {
        let ((jobs, replies), (slot, held)) = (jobs(requests), slot());
        self.in_flight.send(Batch { slot: Some(Arc::new(slot)), jobs }, None, &mut self.to_worker);
        (replies, held)
    }

    fn receive(&mut self, header: Header, body: impl Into<bytes::Bytes>) {
        self.in_flight.receive(Frame { header, body: body.into(), ..Frame::default() }, &mut self.to_worker);
    }

    fn answer(&mut self, id: u64, body: &'static str) {
        self.receive(Header::new(kind::RESULT, id).with(flag::MESSAGE | flag::LAST), body);
    }

    /// The kind and id of each frame written since the last call.
    fn written(&mut self) -> Vec<(u8, u64)> {
        carry(&mut self.to_worker, || usize::MAX).iter().map(|it| (it.header.kind, it.header.id)).collect()
    }
}

fn step(sequence: u64, start: bool) -> Request {
    Request {
        sequence: Some(SequenceStep { id: SequenceId::Number(sequence), start, end: false }),
        ..request("")
    }
}

#[tokio::test]
async fn answers_find_their_callers_in_any_order_and_only_once() {
    let mut fixture = Fixture::new(false);
    let ([first, second], slot) = fixture.send([request("a"), request("b")]);
    let ends_batch: Vec<_> =
        carry(&mut fixture.to_worker, || usize::MAX).iter().map(|it| it.header.has(flag::LAST)).collect();
    assert_eq!(ends_batch, [false, true]);
    fixture.answer(2, "second");
    fixture.answer(2, "a repeat, as from the journal");
    fixture.answer(9, "for no job");
    assert!(slot.upgrade().is_some());
    fixture.answer(1, "first");
    assert!(slot.upgrade().is_none() && fixture.in_flight.is_empty());
    assert_eq!((body(first).await, body(second).await), (Ok("first".into()), Ok("second".into())));
}

#[tokio::test]
async fn a_released_job_frees_its_slot_and_is_exempt_from_the_timeout() {
    let mut fixture = Fixture::new(false);
    let ([reply], slot) = fixture.send([request("")]);
    assert!(fixture.in_flight.has_answers_due());
    fixture.receive(Header::new(kind::RELEASE, 1), "");
    assert!(slot.upgrade().is_none() && !fixture.in_flight.has_answers_due());
    fixture.answer(1, "late");
    assert_eq!(body(reply).await, Ok("late".into()));
}

#[tokio::test]
async fn a_caller_that_leaves_is_reported_once_and_forgotten_at_the_answer() {
    let mut fixture = Fixture::new(false);
    let ([_stays, leaves], _) = fixture.send([request(""), request("")]);
    fixture.written();
    drop(leaves);
    for _ in 0..2 {
        fixture.in_flight.cancel_abandoned(&mut fixture.to_worker);
    }
    fixture.answer(2, "");
    assert_eq!(fixture.written(), [(kind::CANCEL, 2), (kind::FORGET, 2)]);
}

#[tokio::test]
async fn a_slow_reader_suspends_the_timeout_until_its_parts_are_delivered() {
    let mut fixture = Fixture::new(false);
    let ([mut stream, _waiting], _) = fixture.send([request(""), request("")]);
    fixture.written();
    fixture.receive(Header::new(kind::RESULT, 1).with(flag::MESSAGE), vec![0; WINDOW]);
    assert!(!fixture.in_flight.has_answers_due());
    assert_eq!(stream.next().await.unwrap().unwrap().payload.byte_size(), WINDOW);
    let Some(Event::Delivered { job, cost }) = fixture.events.recv().await else { panic!("no credit") };
    fixture.in_flight.credit(job, cost, &mut fixture.to_worker);
    assert!(fixture.in_flight.has_answers_due());
    assert_eq!(fixture.written(), [(kind::CREDIT, 1)]);
}

#[tokio::test]
async fn a_crash_fails_the_jobs_that_were_begun_and_keeps_the_rest_in_their_batches() {
    let mut fixture = Fixture::new(false);
    let ([begun], begun_slot) = fixture.send([request("")]);
    let named = |id: &str| Request { id: id.into(), ..request("") };
    let (_replies, slot) = fixture.send([named("a"), named("b")]);
    let _last = fixture.send([named("c")]);
    let batches = fixture.in_flight.fail_begun(1, &Error::internal("it crashed"));
    let ids = |batch: &Batch| batch.jobs.iter().map(|job| job.request.id.as_str()).collect::<String>();
    assert_eq!(batches.iter().map(ids).collect::<Vec<_>>(), ["ab", "c"]);
    assert!(begun_slot.upgrade().is_none() && slot.upgrade().is_some());
    assert_eq!(code(begun).await, Some(Code::Internal));
}

#[tokio::test]
async fn a_replacement_takes_only_the_sequences_that_began_on_it() {
    let mut fixture = Fixture::new(true);
    let another_keys = Request { owner: Owner::Key("other".into()), ..step(2, false) };
    let ([lost, _start, _next, foreign], _) =
        fixture.send([step(1, false), step(2, true), step(2, false), another_keys]);
    assert_eq!(fixture.in_flight.len(), 2);
    assert_eq!((code(lost).await, code(foreign).await), (Some(Code::Aborted), Some(Code::Aborted)));
}

#[tokio::test]
async fn a_nested_call_belongs_to_a_key_only_if_no_other_could_be_meant() {
    let key = |name: &str| Owner::Key(name.into());
    let mut fixture = Fixture::new(false);
    let of = |name, sequence| Request { owner: key(name), ..step(sequence, true) };
    let _replies = fixture.send([of("a", 1), of("b", 2), request("a filler row")]);
    let owner = |ids: &[u64], sequence: Option<u64>| {
        fixture.in_flight.owner_of(ids, sequence.map(SequenceId::Number).as_ref())
    };
    assert_eq!((owner(&[1, 3], None), owner(&[], Some(2))), (key("a"), key("b")));
    assert_eq!((owner(&[1, 2], None), owner(&[], Some(7))), (Owner::Several, Owner::Several));
}
