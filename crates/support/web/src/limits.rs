//! The bounds that all requests share, whichever API they come by.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use infermux_engine::{Code, Error, Result};

/// What a client must send of a body, or read of an answer, in each [`Limits::stall_timeout`].
pub const LEAST_PROGRESS: usize = 16 << 10;
/// The most that a probe may carry. It needs no key, so it must not use up the memory for authenticated
/// requests.
pub const PROBE_BYTES: usize = 4 << 10;
/// Bodies up to this size are refused last, so that large ones cannot crowd them out.
const SMALL_BODY: usize = 64 << 10;

static LIMITS: OnceLock<Limits> = OnceLock::new();
static BUFFERED: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub stall_timeout: Duration,
    /// While other requests' bodies hold more than this, a body that is arriving is refused.
    pub buffered_bytes: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self { stall_timeout: Duration::from_secs(60), buffered_bytes: 2 << 30 };

    /// For the whole process. Only the first call counts.
    pub fn install(self) {
        LIMITS.get_or_init(|| self);
    }

    pub fn get() -> &'static Self {
        LIMITS.get().unwrap_or(&Self::DEFAULT)
    }
}

/// One body's part of [`Limits::buffered_bytes`]. A body that comes in one piece has none.
#[derive(Default)]
pub(crate) struct Share(usize);

impl Share {
    /// Its own size is left to the limit on requests, so a lone request of any size gets through.
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let others = BUFFERED.fetch_add(bytes - self.0, Relaxed) - self.0;
        self.0 = bytes;
        let limit = Limits::get().buffered_bytes;
        if others <= limit || (bytes <= SMALL_BODY && others / 2 <= limit) {
            return Ok(());
        }
        let message = format!("other requests hold the {limit} bytes that the server has for bodies");
        Err(Error::new(Code::Overloaded, message).with_hint("try again, or raise --max-buffered-size"))
    }

    /// Keeps a large body's share until its last slice has gone: it may yet wait for a core or a load.
    pub fn attach(self, body: Vec<u8>) -> Bytes {
        if self.0 <= SMALL_BODY { body.into() } else { Bytes::from_owner(Held { body, _share: self }) }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.0 > 0 {
            BUFFERED.fetch_sub(self.0, Relaxed);
        }
    }
}

struct Held {
    body: Vec<u8>,
    _share: Share,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
