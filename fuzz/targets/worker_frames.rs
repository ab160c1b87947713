//! What a Python worker writes to its socket. The modules are private to their crate, and need
//! nothing else of it, so they are compiled here as they are.
#![no_main]
#![allow(dead_code)]

#[path = "../../crates/support/worker/src/frame.rs"]
mod frame;
#[path = "../../crates/support/worker/src/payload.rs"]
mod payload;

use std::io::IoSlice;

use bytes::BufMut;
use frame::{Frame, Header, Inbox, Outbox, kind};

/// The frames in `bytes`, up to the first fault, when they come in reads of `step` bytes.
fn frames(mut bytes: &[u8], step: usize) -> Vec<Frame> {
    let (mut inbox, mut frames) = (Inbox::default(), Vec::new());
    while !bytes.is_empty() {
        let mut room = inbox.room();
        let count = step.min(bytes.len()).min(room.remaining_mut());
        room.put_slice(bytes.split_off(..count).unwrap());
        drop(room);
        loop {
            match inbox.next() {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(_) => return frames,
            }
        }
    }
    frames
}

fn written(outbox: &Outbox) -> Vec<u8> {
    let mut slices = [IoSlice::new(&[]); 16];
    let count = outbox.slices(&mut slices);
    slices[..count].iter().flat_map(|slice| slice.iter().copied()).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&step, bytes)) = input.split_first() else { return };
    let whole = frames(bytes, usize::MAX);
    assert_eq!(frames(bytes, usize::from(step) + 1), whole);
    for frame in whole {
        if let Ok(meta) = serde_json::from_slice::<payload::RequestMeta>(&frame.meta) {
            let request = meta.into_request(Default::default());
            payload::write_request(&mut Outbox::default(), frame.header, &request, Default::default());
        }
        let Ok(response) = payload::read_response(frame) else { continue };
        let mut outbox = Outbox::default();
        payload::write_response(&mut outbox, Header::new(kind::REPLY, 1), &Ok(response.clone()));
        let again = payload::read_response(frames(&written(&outbox), usize::MAX).remove(0)).unwrap();
        assert_eq!(again.payload, response.payload);
    }
});
