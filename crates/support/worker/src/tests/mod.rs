//! Tests that drive jobs through this crate, with no server around it.

mod fake_worker;
mod in_flight;
mod supervision;

use std::sync::{Arc, Weak};

use infermux_model::{Code, Error, Job, Message, Payload, Reply, Request, Slot};

/// The fake worker does what `word` says.
fn request(word: &'static str) -> Request {
    Request {
        payload: Payload::Opaque(Message { head: word.into(), ..Message::default() }),
        ..Request::default()
    }
}

fn jobs<const N: usize>(requests: [Request; N]) -> (Vec<Job>, [Reply; N]) {
    let mut jobs = Vec::new();
    let replies = requests.map(|request| {
        let (job, reply) = infermux_toy::job(request);
        jobs.push(job);
        reply
    });
    (jobs, replies)
}

/// A slot of instance 0, and a reference that can be upgraded for as long as the slot is held.
fn slot() -> (Slot, Weak<()>) {
    let guard = Arc::new(());
    let held = Arc::downgrade(&guard);
    (Slot::new(0, guard), held)
}

async fn body(reply: Reply) -> Result<String, Error> {
    match reply.single().await?.payload {
        Payload::Opaque(message) => Ok(String::from_utf8_lossy(&message.body).into()),
        other => panic!("the answer is no message: {other:?}"),
    }
}

async fn code(reply: Reply) -> Option<Code> {
    reply.single().await.err().map(|error| error.code())
}
