//! Passes on the parts of a job that is answered more than once.
//!
//! Each stream has a task, so a slow reader holds up no other. The worker gets credit only for
//! parts that were delivered, which is what bounds the channel here.

use infermux_model::{Request, Responder, Response, Result};
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::frame::WINDOW;
use crate::worker::Event;

pub enum Item {
    Part { response: Result<Response>, cost: usize },
    Last(Result<Response>),
    Reschedule(Box<Request>),
}

pub fn forward(job: u64, mut responder: Responder, events: UnboundedSender<Event>) -> UnboundedSender<Item> {
    let (sender, mut items) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let (mut delivered, mut caller_left) = (0, false);
        loop {
            let item = tokio::select! {
                biased;
                () = responder.cancelled(), if !caller_left => {
                    caller_left = true;
                    events.send(Event::Cancelled(job)).ok();
                    continue;
                }
                item = items.recv() => item,
            };
            match item {
                Some(Item::Part { response, cost }) => {
                    responder.send(response).await;
                    delivered += cost;
                }
                Some(Item::Last(response)) => return responder.finish(response),
                Some(Item::Reschedule(request)) => return responder.reschedule(*request),
                None => return,
            }
            if delivered >= WINDOW / 4 {
                events.send(Event::Delivered { job, cost: std::mem::take(&mut delivered) }).ok();
            }
        }
    });
    sender
}
