//! The frames that the server and a worker exchange. `python/infermux/_worker/frames.py` is the
//! other end, and describes the protocol.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub mod kind {
    pub const JOB: u8 = 1;
    pub const RESULT: u8 = 2;
    pub const RELEASE: u8 = 3;
    pub const RESCHEDULE: u8 = 4;
    pub const CANCEL: u8 = 5;
    pub const CREDIT: u8 = 6;
    pub const CALL: u8 = 7;
    pub const REPLY: u8 = 8;
    pub const LOAD: u8 = 9;
    pub const FORGET: u8 = 10;
    pub const FLUSH: u8 = 11;
    pub const LOADED: u8 = 12;
    pub const FAILED: u8 = 13;
    pub const RESTART: u8 = 14;
    pub const LOG: u8 = 15;
    pub const BORROW: u8 = 16;
    pub const FETCH: u8 = 17;
    pub const HELD: u8 = 18;
    pub const CONFIGURED: u8 = 19;
}

pub mod flag {
    pub const TENSORS: u8 = 1;
    pub const MESSAGE: u8 = 2;
    pub const ERROR: u8 = 4;
    pub const LAST: u8 = 8;
    pub const NO_CLIENT: u8 = 16;
    pub const STEP: u8 = 32;
}

/// A stream's sender waits while this many bytes are unacknowledged.
pub const WINDOW: usize = 4 << 20;

/// What a part of a stream counts against [`WINDOW`]. The floor bounds the number of parts too.
pub fn cost(body_size: usize) -> usize {
    body_size.max(16 << 10)
}

const HEADER_SIZE: usize = 28;
const MAX_FRAME_SIZE: u64 = 16 << 30;
/// A piece above this size is written from, or read into, its own buffer.
const LARGE: usize = 16 << 10;
pub const READ_SIZE: usize = 64 << 10;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Header {
    pub kind: u8,
    pub flags: u8,
    pub signature: u16,
    pub id: u64,
}

impl Header {
    pub fn new(kind: u8, id: u64) -> Self {
        Self { kind, id, ..Self::default() }
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[must_use]
    pub fn with(self, flags: u8) -> Self {
        Self { flags: self.flags | flags, ..self }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frame {
    pub header: Header,
    pub meta: Bytes,
    pub head: Bytes,
    pub body: Bytes,
}

/// Frames on their way out. Small ones are gathered into one buffer, and large bodies are borrowed.
#[derive(Default)]
pub struct Outbox {
    sealed: VecDeque<Bytes>,
    open: BytesMut,
}

impl Outbox {
    /// Starts a frame, whose body must follow by [`Self::append`].
    pub fn begin(&mut self, header: Header, meta: &[u8], head: &[u8], body_size: usize) {
        self.open.reserve(HEADER_SIZE + meta.len() + head.len());
        self.open.put_slice(&[header.kind, header.flags]);
        self.open.put_u16_le(header.signature);
        self.open.put_u32_le(meta.len() as u32);
        self.open.put_u32_le(head.len() as u32);
        self.open.put_u64_le(body_size as u64);
        self.open.put_u64_le(header.id);
        self.open.put_slice(meta);
        self.open.put_slice(head);
    }

    pub fn append(&mut self, piece: &Bytes) {
        if piece.len() <= LARGE {
            return self.open.put_slice(piece);
        }
        if !self.open.is_empty() {
            self.sealed.push_back(self.open.split().freeze());
        }
        self.sealed.push_back(piece.clone());
    }

    pub fn pad(&mut self, count: usize) {
        self.open.put_bytes(0, count);
    }

    pub fn signal(&mut self, kind: u8, id: u64) {
        self.begin(Header::new(kind, id), &[], &[], 0);
    }

    pub fn json(&mut self, header: Header, value: &serde_json::Value) {
        self.begin(header, value.to_string().as_bytes(), &[], 0);
    }

    pub fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.open.is_empty()
    }

    /// Fills `slices` with what is to be written next, and returns how many it used.
    pub fn slices<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let pieces = self.sealed.iter().map(|piece| &piece[..]).chain([&self.open[..]]);
        slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece)).count()
    }

    pub fn advance(&mut self, mut count: usize) {
        while let Some(piece) = self.sealed.front_mut() {
            if count < piece.len() {
                return piece.advance(count);
            }
            count -= piece.len();
            self.sealed.pop_front();
        }
        self.open.advance(count);
    }
}

/// Cuts frames from the bytes that have come. Each frame gets a buffer of its own, so that an
/// answer kept in a cache pins no other's bytes.
#[derive(Default)]
pub struct Inbox {
    buffer: BytesMut,
    /// A frame whose body is still being read, straight into its final place.
    unfinished: Option<(Frame, Vec<u8>, usize)>,
}

impl Inbox {
    /// Where to put the next bytes. Call it only when [`Self::next`] has no frame.
    pub fn room(&mut self) -> impl BufMut {
        let (target, size): (&mut dyn BufMut, _) = match &mut self.unfinished {
            Some((_, body, size)) => {
                let missing = *size - body.len();
                (body, missing)
            }
            None => {
                self.buffer.reserve(READ_SIZE);
                (&mut self.buffer, READ_SIZE)
            }
        };
        target.limit(size)
    }

    pub fn next(&mut self) -> io::Result<Option<Frame>> {
        if self.unfinished.is_some() {
            let whole = self.unfinished.take_if(|(_, body, size)| body.len() == *size);
            return Ok(whole.map(|(frame, body, _)| Frame { body: body.into(), ..frame }));
        }
        let Some((mut fields, rest)) = self.buffer.split_at_checked(HEADER_SIZE) else { return Ok(None) };
        let (kind, flags, signature) = (fields.get_u8(), fields.get_u8(), fields.get_u16_le());
        let (meta_size, head_size) = (fields.get_u32_le() as usize, fields.get_u32_le() as usize);
        let (body_size, id) = (fields.get_u64_le(), fields.get_u64_le());
        if !(kind::JOB..=kind::CONFIGURED).contains(&kind) {
            return Err(io::Error::other("it wrote something to its socket that is no frame"));
        }
        if body_size > MAX_FRAME_SIZE {
            return Err(io::Error::other(format!(
                "it sent {body_size} bytes at once, and the limit is 16 GiB"
            )));
        }
        let body_size = body_size as usize;
        let Some((sections, rest)) = rest.split_at_checked(meta_size + head_size) else { return Ok(None) };
        let present = &rest[..body_size.min(rest.len())];
        if present.len() < body_size && body_size <= LARGE {
            return Ok(None);
        }
        let mut body = Vec::new();
        body.try_reserve_exact(body_size).map_err(io::Error::other)?;
        body.extend_from_slice(present);
        let (meta, head) = sections.split_at(meta_size);
        let frame = Frame {
            header: Header { kind, flags, signature, id },
            meta: Bytes::copy_from_slice(meta),
            head: Bytes::copy_from_slice(head),
            body: Bytes::new(),
        };
        self.buffer.advance(HEADER_SIZE + meta_size + head_size + body.len());
        self.unfinished = Some((frame, body, body_size));
        self.next()
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Moves everything from `outbox` to frames, in pieces of the sizes that `step` gives.
    pub fn carry(outbox: &mut Outbox, mut step: impl FnMut() -> usize) -> Vec<Frame> {
        let (mut inbox, mut frames) = (Inbox::default(), Vec::new());
        while !outbox.is_empty() {
            let mut slices = [IoSlice::new(&[])];
            outbox.slices(&mut slices);
            let mut room = inbox.room();
            let count = step().min(slices[0].len()).min(room.remaining_mut());
            room.put_slice(&slices[0][..count]);
            drop(room);
            outbox.advance(count);
            frames.extend(std::iter::from_fn(|| inbox.next().unwrap()));
        }
        frames
    }

    #[test]
    fn frames_survive_any_division_into_reads_and_writes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30 {
            let mut bytes = |limit: usize| -> Bytes {
                let mut bytes = vec![0; random.usize(..limit)];
                random.fill(&mut bytes);
                bytes.into()
            };
            let frames: Vec<Frame> = (0..12)
                .map(|id| Frame {
                    header: Header::new(kind::RESULT, id).with(flag::MESSAGE),
                    meta: bytes(20),
                    head: bytes(40),
                    body: bytes([2, 300, 5 * LARGE][id as usize % 3]),
                })
                .collect();
            let mut outbox = Outbox::default();
            for frame in &frames {
                outbox.begin(frame.header, &frame.meta, &frame.head, frame.body.len());
                outbox.append(&frame.body);
            }
            let longest = [30, 3000, 200_000][random.usize(..3)];
            assert_eq!(carry(&mut outbox, || random.usize(1..longest)), frames);
        }
    }

    #[test]
    fn stray_text_and_absurd_sizes_are_refused() {
        let mut inbox = Inbox::default();
        inbox.room().put_slice(b"a print that went to the wrong descriptor");
        assert!(inbox.next().is_err());

        let (mut outbox, mut inbox) = (Outbox::default(), Inbox::default());
        outbox.begin(Header::new(kind::RESULT, 1), &[], &[], usize::MAX);
        inbox.room().put_slice(&outbox.open);
        assert!(inbox.next().is_err());
    }
}
